/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Keeps a soft NIC running: on the caller's thread while that polls, and on a
 * service thread while it stays away.
 */
#ifndef BRAID_DEVICE_SOFT_HOST_H
#define BRAID_DEVICE_SOFT_HOST_H

#include <pthread.h>
#include <stdatomic.h>

#include "nic/link/link.h"
#include "nic/nic.h"

struct soft_host {
	/* The hand-over lock. Its holder is the NIC's processor, and owns the fields down to the gap. */
	pthread_mutex_t lock;
	struct braid_nic *nic;
	struct braid_link *link;
	uint64_t now; /* when the current turn began */
	uint64_t busy_at; /* when packets last came or went, or the caller did other things */
	unsigned int put_off; /* doorbells since the NIC last ran */
	bool just_received; /* in the last poll */
	bool asleep; /* the service thread waits on the socket, and has not been woken */
	uint64_t wake_at; /* if so, when it will wake by itself */

	atomic_bool polled; /* by the caller, since the service thread last looked */
	atomic_uint pace; /* PACE_* */
	atomic_bool stopping;
	int wake_fd;
	int interrupt_fd;
	pthread_t thread;
	pid_t owner;
	bool held; /* the lock is taken for a fork */
	__le32 forgotten; /* by a forked child */
};

/* The host starts out zeroed. Returns 0 or a negative errno. */
int soft_host_start(struct soft_host *host, const struct braid_link_config *config,
		    uint64_t public_nonce, struct braid_error *error);
/* Lingers first, for a second at most. */
void soft_host_stop(struct soft_host *host);
/* As in struct braid_backend. A forgotten host can only be stopped. */
void soft_host_hold(struct soft_host *host, bool held);
void soft_host_forget(struct soft_host *host);

enum braid_status soft_host_command(struct soft_host *host, const struct braid_command *command,
				    struct braid_response *response);
void soft_host_counters(struct soft_host *host, struct braid_response *response);
void soft_host_ring(struct soft_host *host, uint32_t qp, bool more_may_follow);
bool soft_host_poll(struct soft_host *host);
/* The service thread takes over at once. */
void soft_host_release(struct soft_host *host);

#endif
