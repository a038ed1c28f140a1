/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The async progress thread. An inject, or a send that completed early, may still need progress
 * to be delivered, yet the application has no reason to poll for it. While such sends are
 * outstanding and the application does not poll, this thread makes progress instead. A domain
 * starts the thread when it first needs it.
 *
 * The thread also does for local peers what the NIC does for remote ones while the application
 * computes: it accepts their channels, serves their RMA, and empties their rings when they are full.
 *
 * With automatic progress, the thread takes over whenever the application stops polling.
 */
#ifndef BRAID_LIBBRAID_RUNTIME_ASYNC_H
#define BRAID_LIBBRAID_RUNTIME_ASYNC_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

struct braid_domain;

struct async_progress {
	pthread_t thread;
	int wake_fd;
	uint32_t own_polls; /* msg_worker_polls() after the thread's latest progress */
	bool started, idle, stopping, is_automatic, is_prompt; /* atomic */
	/* With automatic progress, and under the lock: the thread sleeps, so calls must set its timer. */
	bool has_taken_over;
};

/*
 * Starts or wakes the thread of the struct braid_domain in context. Any thread may call this
 * without the domain's lock, until process_remove_domain().
 */
void async_progress_start(void *context);
/*
 * Turns automatic progress on for good. is_prompt says that the application counts on it for speed.
 * Returns false, after a warning, if there is no thread.
 */
bool async_progress_make_automatic(struct braid_domain *domain, bool is_prompt);
/* Ends the thread's sleep if the application polls again. The caller holds the lock. */
void async_progress_note_call(struct braid_domain *domain);
/* Turns the same-host path on for a domain that is being opened, if the thread can serve it. */
void async_progress_serve_shm(struct braid_domain *domain);
void async_progress_stop(struct braid_domain *domain);
/* Resets the state in a forked child, which does not inherit the thread. */
void async_progress_fork_child(struct braid_domain *domain);

/*
 * Between these two calls, which may nest, the threads of all domains make progress even if they
 * have nothing to send, so that their domains receive.
 */
void async_progress_force_begin(void);
void async_progress_force_end(void);

#endif
