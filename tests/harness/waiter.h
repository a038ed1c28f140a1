/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Helpers for tests of blocking waits and threads. Unlike those in endpoint.h they never
 * busy-poll, and they time out only when the caller gives a timeout, so a lost wake-up hangs.
 */
#ifndef BRAID_TESTS_HARNESS_WAITER_H
#define BRAID_TESTS_HARNESS_WAITER_H

#include <pthread.h>

#include "tests/harness/region.h"

/* Timeouts are in milliseconds. */
#define FOR_EVER (-1)
/* Loops over FI_WAIT_UNSPEC and FI_WAIT_FD. */
#define for_each_wait_object(kind)                         \
	for (enum fi_wait_obj kind = FI_WAIT_UNSPEC; kind; \
	     (kind) = (kind) == FI_WAIT_UNSPEC ? FI_WAIT_FD : FI_WAIT_NONE)

/*
 * These open an FI_THREAD_SAFE endpoint whose CQ has this wait object. The first leaves
 * fi_enable() to the caller.
 */
struct endpoint *waitable_endpoint_prepare(enum fi_wait_obj kind);
struct endpoint *waitable_endpoint_open(enum fi_wait_obj kind);
struct fid_cntr *waitable_counter_open(const struct endpoint *endpoint, enum fi_wait_obj kind);

/* Returns the object's wait file descriptor, or -1 if its wait object is not FI_WAIT_FD. */
int descriptor_of(struct fid *object);
bool is_readable(int fd, int timeout);

/*
 * These act as fi_cq_sread() of one entry and fi_cntr_wait(). For an object with a wait file
 * descriptor, they block with fi_trywait() and poll() instead.
 */
ssize_t sleep_for_entry(const struct endpoint *endpoint, struct fi_cq_tagged_entry *entry,
			int timeout);
int wait_for_count(const struct endpoint *endpoint, struct fid_cntr *counter, uint64_t count,
		   int timeout);
/* Waits for the next CQ entry, asserts that it is an error, and returns the error. */
int sleep_for_failure(const struct endpoint *endpoint);

/* Asserts that a call blocks for its whole timeout, and neither spins nor wakes up often. */
void assert_sleep(void (*call)(void *argument, int timeout), void *argument);

pthread_t thread_start(void *(*run)(void *), void *argument);
void thread_join(pthread_t thread);
/* Varies the interleaving of threads: does nothing, yields, or sleeps for up to 300 us. */
void random_delay(uint64_t *seed);

#endif
