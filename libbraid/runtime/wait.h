/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Blocking until a condition on a domain holds, such as that a completion queue has an entry.
 *
 * A sleeping waiter polls three descriptors. The domain's wait set becomes readable when the worker
 * needs a thread to make progress, and msg_worker_shm_fd() when a local peer does. The waiter's own
 * eventfd becomes readable when another thread has found the waiter's condition met. Two rules keep
 * a wake-up from being lost:
 *
 *  1. A thread that clears the wait set then re-arms the NIC's interrupt and polls the CQ.
 *  2. A thread that unlocks the domain first wakes the waiters whose conditions are met.
 */
#ifndef BRAID_LIBBRAID_RUNTIME_WAIT_H
#define BRAID_LIBBRAID_RUNTIME_WAIT_H

#include "libbraid/device/wait_set.h"
#include "util/list.h"

struct braid_domain;
struct waiter;

/* Any thread that holds the domain's lock may call met(). The next four fields are its input. */
struct wait_condition {
	bool (*met)(const struct braid_domain *domain, const struct wait_condition *condition);
	const void *object;
	uint64_t threshold;
	uint64_t last_seen; /* an earlier value of a counter whose change ends the wait */
	uint32_t domains; /* the front end's name for the set of domains that are waited on */
	bool interruptible; /* a signal handler ends the wait, as the deadline does */
};

enum wait_mode {
	WAIT_SLEEP, /* block until the NIC's interrupt */
	WAIT_YIELD, /* poll, with sched_yield() between polls */
};

/* The waiters of one domain. */
struct waiters {
	struct list asleep;
	struct list all;
	struct wait_set wait_set;
};

int waiters_init(struct braid_domain *domain);
void waiters_destroy(struct waiters *waiters);
/* Closes the descriptors that a forked child has inherited. */
void waiters_fork_child(struct waiters *waiters);

/* The descriptor that the application polls, or -1 in a forked child. */
int waiter_fd(const struct waiter *waiter);

#define WAIT_MAX_DOMAINS 32

/*
 * As wait_until(), but the condition may be met on any of these domains. It takes their locks, one at
 * a time.
 */
int wait_until_any(struct braid_domain *const *domains, size_t count,
		   const struct wait_condition *condition, enum wait_mode mode, uint64_t deadline);

/* The caller of the remaining functions holds the domain's lock. */

/*
 * Makes progress until the condition is met, and releases the lock while it sleeps or yields. A
 * deadline of zero polls once. Returns 0, -ETIMEDOUT, or the error of making a descriptor.
 */
int wait_until(struct braid_domain *domain, const struct wait_condition *condition,
	       enum wait_mode mode, uint64_t deadline);
/* Wakes the waiters whose conditions are met, and sets the wait set's timer for the others. */
void waiters_wake(struct braid_domain *domain);

/*
 * Opens a waiter for an application that calls poll(2) itself. If sibling is not NULL, its descriptor
 * serves the new waiter too, and the two may be of different domains.
 */
int waiter_open(struct braid_domain *domain, const struct waiter *sibling, struct waiter **opened);
/* Leaves the waiter's descriptor to its siblings alone. */
void waiter_retire(struct braid_domain *domain, struct waiter *waiter);
void waiter_close(struct braid_domain *domain, struct waiter *waiter);
/*
 * Returns -EAGAIN if the condition is met already. Otherwise returns 0, and the waiter's descriptor
 * becomes readable no later than the condition is met.
 */
int waiter_arm(struct braid_domain *domain, struct waiter *waiter,
	       const struct wait_condition *condition);

#endif
