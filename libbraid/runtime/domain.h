/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * A domain is one open NIC, ready for use inside an application. To the message protocol's worker
 * it adds what every front end needs: a lock, blocking waits, an async progress thread, and
 * correct behaviour across fork() and exit(). A front end embeds it in its own domain or context.
 *
 * One lock covers the worker, its endpoints and their completions.
 */
#ifndef BRAID_LIBBRAID_RUNTIME_DOMAIN_H
#define BRAID_LIBBRAID_RUNTIME_DOMAIN_H

#include <assert.h>

#include "libbraid/msg/msg.h"
#include "libbraid/runtime/async.h"
#include "libbraid/runtime/domain_lock.h"
#include "libbraid/runtime/settings.h"
#include "libbraid/runtime/wait.h"

struct braid_domain {
	struct msg_worker *worker;
	struct domain_lock lock;
	struct waiters waiters;
	struct async_progress async;
	/*
	 * The front end's own work after any call or round of progress, or NULL. It runs under the
	 * lock, and returns whether it has posted anything.
	 */
	bool (*follow_up)(struct braid_domain *domain);
	struct braid_device_info device;
	uint32_t users; /* objects that keep it from closing; the front end counts its own */
	uint32_t timeout_ms; /* FI_BRAID_TIMEOUT */
	bool buffered_sends; /* FI_BRAID_BUFFERED_SENDS */

	/* The remaining fields belong to process.c. */
	struct list entry; /* in the process's list of domains */
	pid_t owner_pid; /* the process that opened the domain */
	bool print_stats; /* FI_BRAID_STATS is on, and the counters have not been printed yet */
	bool locked_for_fork;
	bool exiting; /* exit() has shut the endpoints down, and has yet to wait for them */
};

/*
 * Opens one of settings->devices into a zeroed domain. thread_safe is false if the application
 * promises to serialise its calls. Returns 0, or a negative errno after warning the user.
 */
int braid_domain_open(struct braid_domain *domain, const struct settings *settings,
		      const struct braid_device_info *device, bool thread_safe);
/* Returns 0, or -EBUSY while the domain has users. */
int braid_domain_close(struct braid_domain *domain);

/* Prints the NIC's counters on standard error. The caller need not hold the lock. */
void braid_domain_print_stats(struct braid_domain *domain);

/*
 * These two wait until peers have received the sends that already completed, and have been told
 * goodbye. The caller holds the lock. They release it while they wait, because the receiver may be
 * another thread on this domain.
 */
void braid_domain_close_endpoint(struct braid_domain *domain, struct msg_endpoint *endpoint);
/* Waits for every endpoint that has been shut down, and leaves the endpoints allocated. */
void braid_domain_linger(struct braid_domain *domain);

/* Posts deferred work before a sleep, under the lock. Returns when to poll in any case. */
uint64_t braid_domain_prepare_wait(struct braid_domain *domain);

static inline bool braid_domain_is_held(const struct braid_domain *domain)
{
	return !DOMAIN_LOCK_TRACKS_HOLDER || pthread_equal(domain->lock.holder, pthread_self());
}

/* Compiles to nothing in the build that ships. A thread that has quiesced the domain passes. */
#define braid_domain_assert_locked(domain) assert(braid_domain_is_held(domain))

static inline void braid_domain_lock(struct braid_domain *domain)
{
	domain_lock_acquire(&domain->lock);
}

/* Any call may have produced the completion that another thread sleeps for, so this wakes it. */
static inline void braid_domain_unlock(struct braid_domain *domain)
{
	braid_domain_assert_locked(domain);
	if (unlikely(domain->follow_up))
		domain->follow_up(domain);
	if (unlikely(!list_empty(&domain->waiters.asleep) || domain->async.has_taken_over))
		waiters_wake(domain);
	domain_lock_release(&domain->lock);
}

#endif
