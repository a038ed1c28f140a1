/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The receive side of the transport. An rx_flow is the receiver's state for one flow of a peer.
 *
 * rx_flow.c keeps the rx_flows, scoreboard.c drops duplicate frames, reorder.c buffers those that
 * came too early, and reassembly.c passes them to the layer above. rwnd.c computes the receive
 * window, and ack_output.c sends ACKs. UNA is the sender's oldest unacknowledged PSN, which every
 * packet carries.
 */
#ifndef BRAID_NIC_TRANSPORT_RX_FLOW_H
#define BRAID_NIC_TRANSPORT_RX_FLOW_H

#include "nic/transport/encryption.h"

/* The receiver's copy of a compression context, and the state of its ordered operations. */
struct rx_context {
	struct wire_context definition;
	/* The first PSNs of the newest ordered operations to have begun, and to have finished. */
	uint64_t begun_psn;
	uint64_t finished_psn;
	struct list buffered; /* the frames that wait for their turn, by first_psn */
};

/* A frame that has been parsed, and completed from its context. */
struct rx_frame {
	struct braid_operation operation;
	struct wire_frame wire;
	struct rx_context *context;
	const uint8_t *payload;
	bool placed; /* reassembly_place_unchecked() has stored the payload, and it was intact */
	const struct flow *looped_from; /* as in struct rx_packet */
};

/* The state that only an active rx_flow needs. */
struct scoreboard {
	/* The result of each frame from cumulative to sack_end, in rings by PSN. */
	uint64_t accepted[WIRE_SACK_WINDOW / 64];
	uint8_t nak_status[WIRE_SACK_WINDOW]; /* enum transport_status, or zero if not NAKed */
	uint32_t nak_count;
	struct buffered_frame **buffered; /* a ring too, or NULL before the first such frame */
	size_t buffered_bytes;

	struct rx_context **contexts; /* by number; NULL where none is defined */
	uint32_t context_capacity;

	/* Congestion reports that wait for the next ACK. */
	uint8_t report_count;
	struct wire_report reports[WIRE_MAX_REPORTS];
};

struct rx_flow {
	struct braid_transport *transport;
	struct hash_node node;
	struct list entry;
	struct braid_sockaddr addr;
	uint32_t largest_pkt_num;
	uint64_t timeout; /* the longest that the sender's contexts have had */
	uint64_t id;

	uint64_t una_psn; /* the highest UNA that the sender has reported */
	uint64_t cumulative; /* the cumulative ACK */
	uint64_t sack_end; /* one past the highest PSN received */
	struct scoreboard *scoreboard; /* NULL while the flow is idle */

	struct reassembly *reassembly; /* an array, indexed by slot */
	uint16_t slots; /* the length of that array */

	/*
	 * Set once a frame has addressed a live QP. Until then the rx_flow is freed after each ACK,
	 * so that strangers cannot use up memory.
	 */
	bool validated : 1;
	bool stale : 1; /* silent for so long that it may be evicted */
	bool ended : 1; /* the sender is dead, or has freed the flow */
	bool more : 1; /* the packet with largest_pkt_num had WIRE_MORE */
	bool saw_duplicate : 1; /* the next ACK sets WIRE_ACK_DUPLICATE */
	bool lacks_context : 1; /* the next ACK sets WIRE_ACK_NO_CONTEXT */
	bool wants_una : 1; /* the next ACK sets WIRE_ACK_SEND_UNA */
	bool has_new_frames : 1; /* frames have arrived since the last ACK */
	bool repeated : 1; /* the last packet arrived twice in a row, so the network duplicated it */
	uint8_t path; /* of the last packet that had frames */
	/* The next three fields describe the packet that arrived last, which ACKs echo. */
	uint32_t pkt_num;
	uint32_t psn;
	uint64_t arrived_at;
	uint64_t ack_paths; /* a bitmap of the paths on which a pure ACK is due */

	uint64_t heard_at; /* when the last packet arrived */
	uint64_t request_una_at;
	/* When to free the rx_flow; NEVER until it has been idle long enough. */
	uint64_t expires_at;
	struct list sender_entry;
	uint64_t counted_until; /* when it stops counting as an active sender, or NEVER */

	struct list ack_entry; /* on the transport's acks_due, if an ACK must be sent now */
	uint64_t ack_at; /* when the next ACK is due, or NEVER if there is nothing to acknowledge */
	struct timer timer;
	struct security security[]; /* one, if the transport has a cipher */
};

static inline bool scoreboard_accepted(const struct scoreboard *scoreboard, uint64_t psn)
{
	return scoreboard->accepted[psn % WIRE_SACK_WINDOW / 64] >> psn % 64 & 1;
}

/* rx_flow.c */
struct rx_flow *rx_flow_find(struct braid_transport *transport, const struct braid_sockaddr *addr,
			     uint64_t id);
/* Creates the rx_flow of a data packet. Returns NULL if there is no room. */
struct rx_flow *rx_flow_create(struct braid_transport *transport, const struct rx_packet *packet);
/* Processes a data packet's wire_data and frames. Returns false if the packet is malformed. */
bool rx_flow_receive(struct braid_transport *transport, struct rx_packet *packet);
void rx_flow_destroy(struct rx_flow *rx_flow);
/* Destroys the stale rx_flow that has been silent longest. Returns false if none is stale. */
bool rx_flow_evict(struct braid_transport *transport);
/* Handles WIRE_PACKET_END. */
void rx_flow_end(struct braid_transport *transport, const struct braid_sockaddr *addr, uint64_t id);
/* Handles an ICMP port unreachable that quotes one of this flow's ACKs. */
void rx_flow_port_unreachable(struct braid_transport *transport, const struct braid_sockaddr *addr,
			      uint64_t id);
/* Returns whether the sender could still be waiting for an ACK that was lost. */
bool rx_flow_sender_may_wait(const struct rx_flow *rx_flow);

/* scoreboard.c */
/* Processes a packet's frames. At a malformed one, drops the rest and returns false. */
bool scoreboard_receive(struct rx_flow *rx_flow, struct rx_packet *packet);
/* Records the result of a frame that has none, or that is TRANSPORT_BUFFERED. */
void scoreboard_record(struct rx_flow *rx_flow, const struct wire_frame *frame,
		       enum transport_status status);
/* Forgets a frame's NAK, if it has one, and the frame itself, if it is buffered. */
void scoreboard_clear(struct rx_flow *rx_flow, uint64_t psn);
/* Advances the cumulative ACK past the UNA, and past the frames that were accepted. */
void scoreboard_advance(struct rx_flow *rx_flow);
void scoreboard_free(struct rx_flow *rx_flow);

/* rx_context.c */
/*
 * Applies the frame's definition, if it has one, and completes the frame from its context. Returns
 * false if the frame must be dropped, because the context is not defined or there is no room.
 */
bool rx_context_apply(struct rx_flow *rx_flow, struct rx_frame *frame);
struct braid_sender rx_context_sender(const struct rx_flow *rx_flow,
				      const struct rx_context *context);
void rx_contexts_free(struct rx_flow *rx_flow);

/* reorder.c */
/* Handles a new frame that has WIRE_ORDERED, and records its result. */
void reorder_receive(struct rx_flow *rx_flow, const struct rx_frame *frame);
/* Frees a buffered frame. Only scoreboard_clear() calls this. */
void reorder_free(struct rx_flow *rx_flow, uint64_t psn);
/* NAKs and frees all buffered frames. */
void reorder_nak_all(struct rx_flow *rx_flow);

/* reassembly.c */
/* Grows the reassembly table to include this slot. Returns false if there is no room. */
bool reassembly_grow(struct rx_flow *rx_flow, uint16_t slot);
/* Passes a new frame to the layer above, and returns the frame's status for the ACK. */
enum transport_status reassembly_receive(struct rx_flow *rx_flow, const struct rx_frame *frame);
/*
 * Copies the payload of a new frame to its place and returns its CRC, if the operation is under way
 * and its buffer may hold unverified bytes. No state changes, so a corrupt frame is just not received.
 */
bool reassembly_place_unchecked(struct rx_flow *rx_flow, const struct rx_frame *frame,
				uint32_t *crc);
/* Makes the other frames of this frame's operation fail too, with this status. */
void reassembly_nak(struct rx_flow *rx_flow, const struct rx_frame *frame,
		    enum transport_status status);
/* Returns whether a frame that has just been accepted has finished its operation. */
bool reassembly_finished(const struct rx_flow *rx_flow, const struct rx_frame *frame);
/* Releases what unfinished operations have reserved. Their later frames get RNR NAKs. */
void reassembly_abort_all(struct rx_flow *rx_flow);
/* Returns whether any operation is unfinished and has not been NAKed. */
bool reassembly_pending(const struct rx_flow *rx_flow);
/* Frees the reassembly table, unless more frames could arrive for an operation in it. */
void reassembly_trim(struct rx_flow *rx_flow);
/*
 * Shows the frame to the layer above as a keep-alive, and returns whether its QP exists. If so, the
 * rx_flow is validated, so it outlives its next ACK and remembers what became of the frame.
 */
bool reassembly_validate(struct rx_flow *rx_flow, const struct rx_frame *frame);
void reassembly_free(struct rx_flow *rx_flow);

/* loopback.c */
/* Calls place() for a frame that this NIC has sent to itself. */
enum transport_status loopback_place(struct braid_transport *transport, void *rx_op,
				     const struct rx_frame *frame);

/* rwnd.c */
/* Counts the flow as an active sender. Called for each packet that has frames. */
void rwnd_add_sender(struct rx_flow *rx_flow, size_t length);
void rwnd_remove_sender(struct rx_flow *rx_flow);
uint32_t rwnd_for(const struct rx_flow *rx_flow);

/* ack_output.c */
/* Queues a report that this packet, which has so many frames, was ECN-marked or trimmed. */
void rx_flow_report(struct rx_flow *rx_flow, const struct rx_packet *packet, uint16_t frames,
		    enum wire_report_kind kind);
/* Schedules an ACK for the next braid_transport_run(). */
void rx_flow_ack_now(struct rx_flow *rx_flow);
void rx_flow_ack_within(struct rx_flow *rx_flow, uint64_t delay);
/* Sends the pure ACKs that are due. Frees the rx_flow if it is not validated. */
void rx_flow_send_ack(struct rx_flow *rx_flow);
/* Adds an ACK to an outgoing packet, if one is due to its destination and fits in room bytes. */
void rx_flow_piggyback_ack(struct braid_transport *transport, struct tx_packet *packet,
			   uint64_t addr_hash, size_t room);

#endif
