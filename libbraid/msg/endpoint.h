/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The state of an endpoint: one QP, its peers, and its posted receives and unexpected messages. */
#ifndef BRAID_LIBBRAID_MSG_ENDPOINT_H
#define BRAID_LIBBRAID_MSG_ENDPOINT_H

#include "libbraid/device/qp_client.h"
#include "libbraid/msg/cancel.h"
#include "libbraid/msg/keepalive.h"
#include "libbraid/msg/match.h"
#include "libbraid/msg/member.h"
#include "libbraid/msg/memory_window.h"
#include "libbraid/msg/shutdown.h"
#include "libbraid/msg/tx.h"
#include "libbraid/shm/channel.h"

/* The wr_ids of WQEs that have no struct msg_wqe. Lower ones are indices of msg_endpoint.wqes. */
enum msg_wr_id {
	MSG_WR_ID_IGNORED = MSG_MAX_WQES,
	MSG_WR_ID_KEEPALIVE,
	MSG_WR_ID_HELLO,
	MSG_WR_ID_SHUTDOWN,
	MSG_WR_ID_GOODBYE,
};
#define MSG_WR_ID_INVALIDATE (1U << 31) /* the other bits identify the memory window */

struct msg_endpoint {
	struct msg_worker *worker;
	struct list entry;
	struct qp_client client;
	struct msg_member *member; /* for collectives, or NULL */
	struct msg_bindings bindings;
	struct shm_listener listener; /* for peers on this host */
	uint64_t job_key;
	bool stopped; /* the NIC is gone, and every operation has been failed */
	bool refusing; /* new operations fail, because the endpoint is closing or has stopped */
	uint32_t drain_count; /* the operations and control packets that closing waits for */
	uint32_t timeout_ms;
	uint32_t order; /* enum msg_order */
	enum msg_state state;

	struct hash_table peers_by_address;
	struct msg_peer *last_peer; /* the latest that msg_peer_get() returned, or NULL */
	struct list peers;
	struct list scheduled; /* peers that have something to post */
	uint64_t seed; /* for hashing */

	struct matcher matchers[2]; /* for untagged messages, then for tagged ones */
	struct msg_endpoint *srx; /* whose matcher takes the untagged messages; usually this one */
	/* Receives taken from a shared context complete here, even while the endpoint closes. */
	struct list *shared_completions;
	struct list claimed; /* unexpected messages that a peek has reserved */
	struct hash_table claimed_by_context;
	struct hash_table rndv_sends; /* by message id */
	uint64_t last_id; /* of the latest rendezvous send */
	struct list deferred_errors; /* failed sends that are not reported yet: see send.c */
	uint64_t deferred_errors_due;

	struct msg_keepalives keepalives;
	struct msg_goodbyes goodbyes;
	/* A closing endpoint has no AV, and keeps the names of the first peers that it waits for. */
	struct braid_name awaited[16];
	struct msg_cancel_index cancelable;
	struct msg_memory_windows mws;
	struct msg_wqe wqes[MSG_MAX_WQES]; /* by wr_id; those never used stay untouched */
};

/* Fails every operation. The NIC must have stopped using the QP. */
void msg_endpoint_stop(struct msg_endpoint *endpoint, enum msg_status status);

/* Returns whether a closing endpoint still has something to deliver, to a peer or a switch. */
static inline bool msg_endpoint_lingers(const struct msg_endpoint *endpoint)
{
	return endpoint->drain_count || (endpoint->member && msg_member_lingers(endpoint->member));
}

/* Returns the endpoint that holds this one's posted receives and unexpected messages of a kind. */
static inline struct msg_endpoint *msg_receiver(struct msg_endpoint *endpoint, bool tagged)
{
	return tagged ? endpoint : endpoint->srx;
}

static inline struct matcher *msg_matcher(struct msg_endpoint *endpoint, bool tagged)
{
	return &msg_receiver(endpoint, tagged)->matchers[tagged];
}

static inline struct list *msg_receive_completions(const struct msg_endpoint *endpoint, bool tagged)
{
	return unlikely(endpoint->shared_completions) && !tagged ? endpoint->shared_completions :
								   endpoint->bindings.receives;
}

static inline void msg_set_source(struct msg_completion *done, const struct msg_bindings *bindings,
				  const struct braid_address *sender)
{
	if (!bindings->with_sources)
		return;
	done->source = bindings->find_source(bindings->av, sender);
	if (done->source == MSG_NO_SOURCE && bindings->reports_unknown_sources) {
		done->source = MSG_UNKNOWN_SOURCE;
		done->peer = *sender;
		done->signaled = true;
	}
}

#endif
