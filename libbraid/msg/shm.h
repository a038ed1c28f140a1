/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The same-host path of the message layer. shm.c opens and closes channels, shm_tx.c writes to
 * them, and shm_rx.c reads from them.
 *
 * The NIC stays behind every channel. It carries the packets until the peer has accepted the
 * channel, and again for good once the channel has ended, all in one sequence. It also carries the
 * keep-alives and the goodbye, so silence and closing mean the same for local and remote peers.
 */
#ifndef BRAID_LIBBRAID_MSG_SHM_H
#define BRAID_LIBBRAID_MSG_SHM_H

#include "libbraid/device/poll_schedule.h"
#include "libbraid/msg/peer.h"
#include "libbraid/shm/channel.h"

struct msg_receive;

/* One round of progress copies about this much by CMA, so that other peers are served meanwhile. */
#define MSG_CMA_BUDGET (4 * MIB)
#define MSG_SHM_MAX_REQUESTS 64

enum msg_record_type {
	MSG_RECORD_PACKET = 1,
	MSG_RECORD_RMA = 2, /* struct braid_local_rma, and its data */
	MSG_RECORD_COPY = 3, /* struct msg_copy_request */
};

/* The receiver of a rendezvous invites the sender to copy part of a segment. */
struct msg_copy_request {
	struct cma_shared_copy copy;
	struct msg_copy_range {
		uint64_t id; /* of the message */
		uint64_t offset;
		uint64_t length;
		uint64_t address; /* in the receiver */
	} range;
	/* Garbage in range would overwrite the receiver's memory. This is also the base of copy. */
	uint64_t checksum;
};

/* A record that the consumer answers in place, so its space is held until the answer is read. */
struct msg_shm_request {
	uint64_t position;
	struct msg_rma *rma; /* NULL in a copy request */
	struct msg_receive *receive; /* of a copy request, until the copy has ended */
	uint64_t offset; /* RMA: of the segment */
	uint64_t length; /* RMA: of the segment */
	uint64_t written; /* copy: the value of copy.written once the sender has done its part */
	bool failed; /* copy: the receiver's part has failed */
};

/* The channels to and from one peer. */
struct msg_shm_peer {
	struct msg_peer *peer;
	struct shm_rx *rx; /* or NULL */
	struct shm_tx *tx; /* or NULL */
	struct list entry;
	struct list busy_entry; /* in msg_shm.busy */
	uint32_t features; /* of tx, once it is in use */
	enum msg_status tx_status; /* why tx is being closed */
	uint64_t seen_consumed; /* when tx was last polled, or UINT64_MAX if a poll is due */
	bool blocked; /* tx was found full */
	uint64_t exposed_at; /* see msg_shm_expect_fetch() */
	uint64_t notify_at; /* zero while no fetch is expected */
	uint32_t first_request, next_request; /* running counts */
	struct msg_shm_request requests[MSG_SHM_MAX_REQUESTS];
};

/* A worker's state. */
struct msg_shm {
	struct shm_poller poller;
	struct list peers;
	struct list busy; /* peers whose tx is full, has requests, or is being closed */
	bool has_events; /* atomic */
	uint32_t polls_until_disarm; /* zero while no channel asks for wake-ups */
	bool expects_fetch; /* a peer may have notify_at set */
	uint64_t cma_bytes; /* copied in this round of progress */
	struct poll_schedule schedule;
	uint64_t counters[MSG_SHM_COUNTER_COUNT];
};

#define msg_shm_count(peer, name) (peer)->endpoint->worker->shm.counters[MSG_COUNTER_##name]

/* shm.c */
void msg_shm_init(struct msg_shm *shm);
void msg_shm_handle_events(struct msg_worker *worker);
/* Polls every channel. The CQ must have been emptied first. Returns whether anything came. */
bool msg_shm_progress(struct msg_worker *worker);
/* Asks peers for wake-ups. Returns when to poll even if none has come. */
uint64_t msg_shm_prepare_wait(struct msg_worker *worker);
/* Offers a channel, and changes to it once it is accepted. Returns false if packets must wait. */
bool msg_shm_choose_path(struct msg_peer *peer);
/* Has the peer's progress thread fetch a message that was just exposed, if it is slow to come. */
void msg_shm_expect_fetch(struct msg_peer *peer);
/* Stops using the channel to the peer. The next progress fails its requests, and closes it. */
void msg_shm_peer_failed(struct msg_peer *peer, enum msg_status status);
/* Warns of garbage in one of the peer's channels, and fails the peer. */
void msg_shm_reject(struct msg_peer *peer);
/* Handles what local peers have sent so far, and tells them that the endpoint takes no more. */
void msg_shm_shut_down(struct msg_endpoint *endpoint);
/* Closes the channels of an endpoint whose peers have all been failed. */
void msg_shm_stop(struct msg_endpoint *endpoint);
/* Lets a child of a raw clone(2), which ran no fork handlers, close without harming its parent. */
void msg_shm_detach_if_cloned(struct msg_worker *worker);

/* shm_tx.c */
bool msg_shm_has_space(const struct msg_shm_peer *shm);
/* Writes a whole message of host memory as one packet. The channel must have space. */
void msg_shm_send_eager(struct msg_peer *peer, uint8_t flags,
			const struct msg_wire_envelope *envelope, const void *data);
/* Completes the requests that have been answered or have failed. Returns whether there were any. */
bool msg_shm_reap(struct msg_shm_peer *shm, uint64_t consumed);
/* Reads the start of receive->rndv.rma_iov, and then calls msg_cma_read_completed(). */
void msg_shm_read(struct msg_receive *receive, void *to);
/* Call this before an exposed send completes, with the bytes that it delivered, or zero. */
void msg_shm_send_ended(struct msg_peer *peer, uint64_t id, uint64_t delivered);

/* shm_rx.c */
/* Handles the records that have arrived, and returns whether there were any. It may close rx. */
bool msg_shm_receive(struct msg_shm_peer *shm);
/* Handles the records that are next in order. peer may be NULL. Returns false if memory is short. */
bool msg_shm_drain(struct msg_peer *peer);
void msg_shm_close_rx(struct msg_shm_peer *shm);

static inline bool msg_shm_has_peers(const struct msg_shm *shm)
{
	return !list_empty(&shm->peers);
}

/* Returns whether progress with the peer depends on the peer reading its channel. */
static inline bool msg_shm_is_awaited(const struct msg_peer *peer)
{
	return peer->shm && !list_empty(&peer->shm->busy_entry);
}

static inline bool msg_shm_take_budget(struct msg_shm *shm, uint64_t bytes)
{
	if (shm->cma_bytes >= MSG_CMA_BUDGET)
		return false;
	shm->cma_bytes += bytes;
	return true;
}

static inline uint64_t msg_copy_checksum(const struct msg_copy_range *range)
{
	return mix64(mix64(mix64(mix64(range->id) + range->offset) + range->length) +
		     range->address);
}

#endif
