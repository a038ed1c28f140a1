/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * A thread that makes a UDP link's send calls during a long burst, while the NIC's own thread fills
 * the next packets. It starts at the first burst and sleeps between bursts. It gets no work for
 * SPIN_BACKOFF after it has shared its CPU, or has kept the NIC waiting.
 */
#ifndef BRAID_NIC_HOST_SEND_THREAD_H
#define BRAID_NIC_HOST_SEND_THREAD_H

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

#include "nic/link/udp_link.h"

struct send_thread {
	struct braid_udp_offload offload;
	atomic_int state;
	void (*transmit)(void *argument);
	void *argument;
	_Atomic uint64_t resume_at; /* the thread gets no work before this time */
	uint32_t max_awake;
	sem_t wake;
	pthread_t thread;
};

/* The thread is woken only while fewer than max_awake of the process's send threads are awake. */
void send_thread_init(struct send_thread *self, uint32_t max_awake);
/* Ends the thread if it was ever started. braid_udp_finish_offload() must come first. */
void send_thread_stop(struct send_thread *self);

#endif
