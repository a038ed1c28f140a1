/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Thin wrappers for the clock, random numbers, threads, signals and file descriptors. */
#ifndef BRAID_UTIL_SYSTEM_H
#define BRAID_UTIL_SYSTEM_H

#include <poll.h>
#include <pthread.h>
#include <stdint.h>

#include "util/error.h"

/* Returns CLOCK_MONOTONIC in nanoseconds. */
uint64_t braid_now(void);

/* Like poll(), but the deadline is a time of braid_now(), which may be in the past, or NEVER. */
int braid_poll_until(struct pollfd *fds, nfds_t count, uint64_t deadline);

/*
 * Returns a random number that is fit for keys. The unused argument lets the function serve as the
 * NIC's callback.
 */
uint64_t braid_random(void *unused);

/*
 * Starts a thread with all signals blocked, so that the program's handlers never run on it. Returns
 * 0 or a negative errno.
 */
int braid_start_thread(pthread_t *thread, void *(*run)(void *), void *argument);

/*
 * Ignores SIGPIPE, and returns a signalfd for SIGINT, SIGTERM and the signal `also` (unless that is
 * zero), or a negative errno. A server must call this before it starts a thread.
 */
int braid_catch_signals(int also, struct braid_error *error);

/*
 * For a descriptor that Braid can do without. Returns fd if it is in the lower half of
 * RLIMIT_NOFILE. Otherwise closes it and returns -1, because the application needs descriptors more.
 */
int keep_if_spare(int fd);

/* Closes *fd unless it is negative, and sets it to -1. */
void close_fd(int *fd);

#endif
