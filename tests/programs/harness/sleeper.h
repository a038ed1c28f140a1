/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Endpoints that threads can share and sleep on. Nothing here polls, or has a timeout unasked. */
#ifndef BRAID_TESTS_SLEEPER_H
#define BRAID_TESTS_SLEEPER_H

#include <pthread.h>

#include "tests/programs/harness/region.h"

#define FOR_EVER (-1)
#define for_each_wait_object(kind)                         \
	for (enum fi_wait_obj kind = FI_WAIT_UNSPEC; kind; \
	     (kind) = (kind) == FI_WAIT_UNSPEC ? FI_WAIT_FD : FI_WAIT_NONE)

/* FI_THREAD_SAFE, and not yet enabled. */
struct endpoint *sleeper_prepare(enum fi_wait_obj kind);
struct endpoint *sleeper_open(enum fi_wait_obj kind);
struct fid_cntr *sleeper_counter(const struct endpoint *endpoint, enum fi_wait_obj kind);

/* The object's descriptor, or -1 if it has another kind of wait object. */
int descriptor_of(struct fid *object);
bool is_readable(int fd, int timeout);

/* As fi_cq_sread() of one entry, and fi_cntr_wait(), but by the descriptor if there is one. */
ssize_t sleep_for_entry(const struct endpoint *endpoint, struct fi_cq_tagged_entry *entry,
			int timeout);
int sleep_for_count(const struct endpoint *endpoint, struct fid_cntr *counter, uint64_t count,
		    int timeout);
/* Requires that the next entry is a failure, and returns its error. */
int sleep_for_failure(const struct endpoint *endpoint);

/* Requires that a call which takes this timeout lasts so long, and neither spins nor naps. */
void require_sleep(void (*call)(void *argument, int timeout), void *argument);

pthread_t thread_start(void *(*run)(void *), void *argument);
void thread_join(pthread_t thread);
/* Lets other threads get ahead, by an amount that varies from none to their falling asleep. */
void dawdle(uint64_t *seed);

#endif
