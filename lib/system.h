/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The real clock, randomness, threads, signals and descriptors, for the code that hosts a NIC. */
#ifndef BRAID_LIB_SYSTEM_H
#define BRAID_LIB_SYSTEM_H

#include <poll.h>
#include <pthread.h>
#include <stdint.h>

#include "lib/error.h"

uint64_t braid_now(void);

/* Like poll(), but until a time on that clock, which may be past, or NEVER. */
int braid_poll_until(struct pollfd *fds, nfds_t count, uint64_t deadline);

/* Fit for keys. The argument is unused; it lets this serve as the NIC's callback. */
uint64_t braid_random(void *unused);

/* The program's signal handlers never run on it. Returns 0 or a negative errno. */
int braid_start_thread(pthread_t *thread, void *(*run)(void *), void *argument);

/*
 * For a server, before it starts a thread. Ignores SIGPIPE, and returns a signalfd for
 * SIGINT, SIGTERM and also (unless that is zero), or a negative errno.
 */
int braid_catch_signals(int also, struct braid_error *error);

/* Leaves -1 behind, on which it does nothing. */
void descriptor_close(int *fd);

#endif
