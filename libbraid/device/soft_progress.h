/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Decides which thread runs a soft NIC. While the application polls, its own thread runs the NIC,
 * which gives the lowest latency. When the application stops polling, a progress thread takes over,
 * so that the NIC still acknowledges, retransmits and serves RDMA.
 *
 * With braid_device_info.has_worker, that thread always runs the NIC, and the application only rings
 * doorbells and reads CQEs.
 */
#ifndef BRAID_LIBBRAID_DEVICE_SOFT_PROGRESS_H
#define BRAID_LIBBRAID_DEVICE_SOFT_PROGRESS_H

#include <pthread.h>
#include <stdatomic.h>

#include "nic/host/host_loop.h"
#include "nic/host/send_thread.h"
#include "libbraid/device/backend.h"
#include "libbraid/device/event_pipe.h"

struct soft_progress {
	/* Whoever holds this lock runs the NIC. It protects the fields down to the blank line. */
	pthread_mutex_t lock;
	struct host_loop loop;
	struct send_thread send_thread; /* unused unless it is the link's offload */
	unsigned int deferred; /* doorbells since the NIC last transmitted */
	bool just_received; /* the last poll received packets */
	bool thread_waiting; /* the progress thread sleeps on the socket, and has not been woken */
	uint64_t wake_at; /* when the sleeping progress thread will wake by itself */
	/* These are indexed by queue number. A CQ whose cookie is zero signals interrupt_fd. */
	struct event_source cq_events[BRAID_MAX_CQS];
	struct event_source qp_events[BRAID_MAX_QPS];
	struct event_source srq_events[BRAID_MAX_SRQS];

	/* Only the application uses these four, and its calls are serialised. */
	unsigned int burst; /* doorbells since the last poll; it saturates */
	bool may_answer; /* the last call ended a poll that gave the application completions */
	struct spin spin;
	uint64_t idle_at; /* when the last call began, if that was a poll with no work; or zero */

	bool has_worker;
	atomic_uint_least64_t doorbells[BRAID_MAX_QPS / 64]; /* a bit for each QP, for the worker */
	atomic_bool worker_sleeps;
	atomic_uint lock_waiters; /* the worker lets these in before it takes the lock again */

	atomic_bool polled; /* the application has polled since the progress thread last checked */
	atomic_bool is_async; /* the progress thread has taken over */
	atomic_uint batch_flags; /* BATCH_* */
	atomic_bool stopping;
	int wake_fd; /* an eventfd that wakes the progress thread */
	int interrupt_fd; /* an eventfd that signals CQ events */
	int maps_fd; /* from memory_maps_open() */
	pthread_t thread;
	pid_t owner; /* the process that has the progress thread */
	bool locked_for_fork;
	__le32 gone; /* set in a forked child */
};

/* Opens the link, and starts the NIC and the thread. All of *progress must be zero. */
int soft_progress_start(struct soft_progress *progress, const struct braid_device_info *info,
			const char *faults, const struct braid_cipher *cipher,
			struct braid_error *error);
/* Lingers for up to a second, so that peers get the last ACKs, and then destroys the NIC. */
void soft_progress_stop(struct soft_progress *progress);
/* Lingers without destroying the NIC, for a process that exits with the NIC open. */
void soft_progress_linger(struct soft_progress *progress);
/* See struct braid_backend. Only soft_progress_stop() may follow soft_progress_fork_child(). */
void soft_progress_fork_lock(struct soft_progress *progress, bool lock);
void soft_progress_fork_child(struct soft_progress *progress);

/* Takes progress->lock, ahead of a busy worker. */
void soft_progress_lock(struct soft_progress *progress);

enum braid_status soft_progress_command(struct soft_progress *progress,
					const struct braid_command *command,
					struct braid_response *response);
void soft_progress_counters(struct soft_progress *progress, struct braid_response *response);

/* Returns whether the CPU can access the range. context is the struct soft_progress. */
bool soft_progress_is_mapped(void *context, uint64_t address, uint64_t length, bool write);

/* These three implement the methods of the same names in struct braid_backend. */
void soft_progress_doorbell(struct soft_progress *progress, uint32_t qp, bool more_may_follow);
bool soft_progress_poll(struct soft_progress *progress);
void soft_progress_start_async(struct soft_progress *progress);

#endif
