/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * A thread that makes a UDP link's send calls during a long burst, while the NIC's own thread fills
 * the next packets. It starts at the first burst, sleeps between bursts, and takes no work while it
 * has no CPU to itself.
 */
#ifndef BRAID_NIC_HOST_SEND_THREAD_H
#define BRAID_NIC_HOST_SEND_THREAD_H

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

#include "nic/host/spin.h"
#include "nic/link/udp_link.h"

struct send_thread {
	struct braid_udp_offload offload;
	atomic_int state;
	void (*transmit)(void *argument);
	void *argument;
	struct spin spin; /* the caller reads this only while the thread sleeps */
	sem_t wake;
	pthread_t thread;
};

void send_thread_init(struct send_thread *self);
/* Finishes the work that the thread has taken, and ends the thread if it was ever started. */
void send_thread_stop(struct send_thread *self);

#endif
