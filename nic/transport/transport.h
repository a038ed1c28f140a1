/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The interface of the reliable, connectionless transport. Each message arrives exactly once, and
 * in no particular order unless it asks for one, or else its sender gets an error status.
 *
 * The transport carries QP numbers and keys in its frames but never interprets them. It does no I/O
 * and reads no clock, so the same code runs in real time and in the simulator.
 */
#ifndef BRAID_NIC_TRANSPORT_TRANSPORT_H
#define BRAID_NIC_TRANSPORT_TRANSPORT_H

#include "util/list.h"
#include "nic/link/link.h"
#include "nic/transport/cipher.h"
#include "nic/transport/wire.h"

/*
 * The limit on flows in each direction. At the limit, a new outgoing flow evicts an idle one, and a
 * new sender is ignored unless a stale rx_flow can be evicted.
 */
#define BRAID_MAX_PEERS 65536

/* A message that has waited this long for a silent peer causes a warning, and keeps waiting. */
#define BRAID_SILENCE_WARNING (10 * SEC)

/* A frame of up to this length reaches place() in one call. */
#define BRAID_MAX_UNDIVIDED (4 * KIB)

struct braid_transport;

/* One outgoing operation. The caller embeds it in its own object and sets the public fields. */
struct braid_message {
	struct braid_operation operation;
	struct braid_sockaddr to;
	uint16_t max_packet; /* the peer's largest packet; at least BRAID_MIN_PACKET */
	bool delay_ack; /* nobody waits for the completion, so the peer may delay its ACK */
	uint8_t tenant; /* the tenant whose quotas and share of the link the message uses */
	/*
	 * The peer asked for this message, so nobody on this NIC waits for it. The message never
	 * causes a call of silent(), and counts in braid_transport_peer_backlog().
	 */
	bool peer_requested;
	/* After an RNR NAK, the messages to the same peer with the same value back off together. */
	uint32_t rnr_group;
	/*
	 * Messages to one peer with equal values and timeouts share one warning, and fail together.
	 */
	uint64_t timeout_group;
	uint64_t timeout; /* how long the peer may stay silent before the message fails */
	/*
	 * NULL, or a list in which the transport keeps the unfinished messages of one sequence. They
	 * must have the same peer, QPs, job key and timeout. The peer admits each of them only after
	 * the one before has finished there, or has failed.
	 */
	struct list *sequence;

	/* The remaining fields are private to the transport. */
	struct flow *flow; /* NULL unless the message is submitted and unfinished */
	struct list flow_entry;
	struct list queue_entry; /* in its tenant's send queue, or in an RNR queue */
	struct list rr_entry; /* in the flow's round robin, while it heads its tenant's queue */
	struct list sequence_entry;
	uint64_t after_psn; /* the first_psn of its predecessor in the sequence */
	uint64_t submitted; /* in uptime; zeroed to make it time out with an earlier message */
	uint64_t first_psn; /* zero until the first frame is sent */
	uint64_t segmented; /* how many bytes have been put into frames */
	uint32_t outstanding; /* unacknowledged frames, plus segments that await resegmentation */
	uint32_t first_pkt_num; /* the flow's next packet number at submission */
	uint16_t slot;
	bool has_slot;
	bool admitted; /* the receiver has accepted one of its frames */
	bool started; /* its sequence has let it into the flow's queues */
	bool retried; /* it was rewound, so its successors wait until it has ended */
	bool warned; /* silent() was called for this message or for its timeout_group */
};

/* The remote NIC that sent an operation, as the frame's context describes it. */
struct braid_sender {
	struct braid_sockaddr addr;
	uint16_t max_packet;
	uint8_t features;
	uint64_t timeout;
};

/*
 * Callbacks into the layer above. Any of them may submit messages, but only admit(), place() and
 * finish() may cancel one.
 */
struct braid_transport_user {
	/*
	 * Returns the message's payload at this offset, and shortens *length to the part that is
	 * contiguous, but not to zero. Returns NULL if the payload cannot be read. The transport
	 * drops the pointer before its next call of map(). A retransmission calls this again.
	 */
	const void *(*map)(void *user, struct braid_message *message, uint64_t offset,
			   size_t *length);
	/* Completes a message. The caller owns the message again. */
	void (*done)(void *user, struct braid_message *message, enum transport_status status);

	/*
	 * Called for the first frame of an operation to arrive. Must reserve everything that the
	 * operation will need, or return the status for a NAK. If it returns TRANSPORT_OK, the
	 * handle in *rx_op is passed to place(), and then to exactly one call of finish().
	 */
	enum transport_status (*admit)(void *user, const struct braid_sender *sender,
				       const struct braid_operation *operation, void **rx_op);
	/*
	 * Stores a fragment, whose integrity and bounds within the operation are checked. If this NIC
	 * sent it, the bytes may be those that map() returned, and so may overlap their target.
	 */
	enum transport_status (*place)(void *user, void *rx_op, uint64_t offset, const void *bytes,
				       size_t length);
	/*
	 * Optional: returns where place() would store these bytes, as map() does, or NULL. The bytes
	 * that are then written may be corrupt until their frame is sent again, so the buffer must be
	 * one that is undefined until the operation completes.
	 */
	void *(*map_target)(void *user, void *rx_op, uint64_t offset, size_t *length);
	/*
	 * Ends an operation, which is complete if every byte was placed. Returns false if the
	 * completion cannot be reported, and the sender then gets TRANSPORT_NO_QP.
	 */
	bool (*finish)(void *user, void *rx_op, bool complete);

	uint64_t (*random)(void *user);

	/*
	 * Warns that the message has waited for BRAID_SILENCE_WARNING, and would fail with this
	 * status if it timed out now. Returning false asks for the call to be repeated later.
	 * Messages whose timeout is no longer than that never cause a warning.
	 */
	bool (*silent)(void *user, struct braid_message *message, enum transport_status status);
};

/* uapi/braid_admin.h describes these counters. */
#define BRAID_TRANSPORT_COUNTERS(X) \
	X(packets_sent)             \
	X(packets_received)         \
	X(packets_resent)           \
	X(packets_corrupt)          \
	X(packets_wrong_version)    \
	X(packets_looped)           \
	X(packets_marked)           \
	X(packets_trimmed)          \
	X(frames_duplicate)         \
	X(frames_refused)           \
	X(frames_not_ready)         \
	X(bytes_sent)               \
	X(bytes_received)           \
	X(timeouts)                 \
	X(live_peers)               \
	X(frames_buffered)          \
	X(packets_rejected)         \
	X(packets_replayed)         \
	X(retries_sent)

struct braid_transport_counters {
#define BRAID_COUNTER_FIELD(name) uint64_t name;
	BRAID_TRANSPORT_COUNTERS(BRAID_COUNTER_FIELD)
#undef BRAID_COUNTER_FIELD
};

struct braid_flow_counts {
	uint64_t bytes;
	uint32_t packets, resends; /* 32 bits that wrap, to keep an idle flow small */
};

/* A snapshot of one flow. See struct braid_peer in uapi/braid_admin.h for the fields. */
struct braid_flow_state {
	struct braid_sockaddr addr;
	uint8_t paths_working, paths_failing;
	uint64_t round_trip;
	uint64_t in_flight;
	struct braid_flow_counts sent;
};

/* With a cipher, all that crosses the link is encrypted. Returns NULL if memory is short. */
struct braid_transport *braid_transport_create(struct braid_link *link,
					       const struct braid_cipher *cipher,
					       const struct braid_transport_user *callbacks,
					       void *user);
/* The caller must cancel every message first. Unfinished incoming operations get their finish(). */
void braid_transport_destroy(struct braid_transport *transport);

/* Returns the features that belong in this NIC's struct braid_address. */
uint8_t braid_transport_features(const struct braid_transport *transport);
const struct braid_transport_counters *braid_transport_counters(
	const struct braid_transport *transport);

/* Skips the first flows, describes up to room of the rest, and returns how many it described. */
size_t braid_transport_flows(const struct braid_transport *transport, uint64_t first,
			     struct braid_flow_state *states, size_t room);

/*
 * Queues a message, for which done() will be called. Returns false instead if the tenant's quota of
 * flows is used up or memory is short.
 */
bool braid_transport_submit(struct braid_transport *transport, struct braid_message *message,
			    uint64_t now);
/*
 * Cancels a message without calling done(). The message may still arrive. Does nothing if the
 * message has already completed.
 */
void braid_transport_cancel(struct braid_message *message);
/* Returns how many unfinished messages to this peer have peer_requested set. */
uint32_t braid_transport_peer_backlog(struct braid_transport *transport,
				      const struct braid_sockaddr *to);

void braid_transport_receive(struct braid_transport *transport, const struct braid_rx_meta *meta,
			     const void *packet, size_t length, uint64_t now);

/* Runs the timers and sends a bounded number of packets. Returns whether it sent any. */
bool braid_transport_run(struct braid_transport *transport, uint64_t now);
/* Returns when braid_transport_run() is next due: zero for at once, or NEVER. */
uint64_t braid_transport_deadline(const struct braid_transport *transport);

/* These implement braid_nic_close() and braid_nic_lingers(), which nic/core/nic.h describes. */
void braid_transport_close(struct braid_transport *transport, uint64_t now);
bool braid_transport_lingers(const struct braid_transport *transport);

#endif
