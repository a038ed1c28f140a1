/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The receive side of the transport. An rx_flow is the receiver's state for one flow of a peer.
 *
 * rx_flow.c drops duplicate frames, reassembly.c passes the others to the layer above, rwnd.c
 * computes the receive window, and ack_output.c sends ACKs. UNA is the sender's oldest
 * unacknowledged PSN, which every packet carries.
 */
#ifndef BRAID_NIC_TRANSPORT_RX_FLOW_H
#define BRAID_NIC_TRANSPORT_RX_FLOW_H

#include "nic/transport/internal.h"

/* The SACK scoreboard: the result of each frame from cumulative to sack_end, in rings by PSN. */
struct scoreboard {
	uint64_t accepted[WIRE_SACK_WINDOW / 64];
	uint8_t nak_status[WIRE_SACK_WINDOW]; /* enum transport_status, or zero if not NAKed */
	uint32_t nak_count;

	/* Congestion reports that wait for the next ACK. */
	uint8_t report_count;
	struct wire_report reports[WIRE_MAX_REPORTS];
};

struct rx_flow {
	struct braid_transport *transport;
	struct hash_node node;
	struct list entry;
	struct braid_sender sender;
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
	bool wants_una : 1; /* the next ACK sets WIRE_ACK_SEND_UNA */
	bool has_new_frames : 1; /* frames have arrived since the last ACK */
	bool repeated : 1; /* the last packet arrived twice in a row, so the network duplicated it */
	uint8_t path; /* of the last packet that had frames */
	uint32_t largest_pkt_num;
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
};

static inline bool scoreboard_accepted(const struct scoreboard *scoreboard, uint64_t psn)
{
	return scoreboard->accepted[psn % WIRE_SACK_WINDOW / 64] >> psn % 64 & 1;
}

/* rx_flow.c */
/* Processes a packet's flow fields and frames. Returns false if the packet is malformed. */
bool rx_flow_receive(struct braid_transport *transport, const struct braid_sender *sender,
		     struct rx_packet *packet);
void rx_flow_destroy(struct rx_flow *rx_flow);
/* Destroys the stale rx_flow that has been silent longest. Returns false if none is stale. */
bool rx_flow_evict(struct braid_transport *transport);
/* Handles WIRE_FLOW_ENDED. */
void rx_flow_end(struct braid_transport *transport, const struct braid_sockaddr *addr, uint64_t id);
/* Handles an ICMP port unreachable that quotes one of this flow's ACKs. */
void rx_flow_port_unreachable(struct braid_transport *transport, const struct braid_sockaddr *addr,
			      uint64_t id);
/* Returns whether the sender could still be waiting for an ACK that was lost. */
bool rx_flow_sender_may_wait(const struct rx_flow *rx_flow);

/* reassembly.c */
/* Grows the reassembly table to include this slot. Returns false if there is no room. */
bool reassembly_grow(struct rx_flow *rx_flow, uint16_t slot);
/* Passes a new frame to the layer above, and returns the frame's status for the ACK. */
enum transport_status reassembly_receive(struct rx_flow *rx_flow, uint64_t psn,
					 const struct braid_operation *operation,
					 const struct wire_fragment *fragment,
					 const uint8_t *payload);
/* Releases what unfinished operations have reserved. Their later frames get RNR NAKs. */
void reassembly_abort_all(struct rx_flow *rx_flow);
/* Returns whether any operation is unfinished and has not been NAKed. */
bool reassembly_pending(const struct rx_flow *rx_flow);
/* Frees the reassembly table, unless more frames could arrive for an operation in it. */
void reassembly_trim(struct rx_flow *rx_flow);
void reassembly_free(struct rx_flow *rx_flow);

/* rwnd.c */
/* Counts the flow as an active sender. Called for each packet that has frames. */
void rwnd_add_sender(struct rx_flow *rx_flow, size_t length);
void rwnd_remove_sender(struct rx_flow *rx_flow);
uint32_t rwnd_for(const struct rx_flow *rx_flow);

/* ack_output.c */
/* Queues a report that this packet was ECN-marked or trimmed. */
void rx_flow_report(struct rx_flow *rx_flow, const struct packet_header *header,
		    enum wire_report_kind kind);
/* Schedules an ACK for the next braid_transport_run(). */
void rx_flow_ack_now(struct rx_flow *rx_flow);
/* Schedules an ACK within WIRE_ACK_DELAY. */
void rx_flow_ack_delayed(struct rx_flow *rx_flow);
/* Sends the pure ACKs that are due. Frees the rx_flow if it is not validated. */
void rx_flow_send_ack(struct rx_flow *rx_flow);
/* Adds an ACK to an outgoing packet, if one is due to its destination and fits in room bytes. */
void rx_flow_piggyback_ack(struct braid_transport *transport, struct tx_packet *packet,
			   uint64_t addr_hash, size_t room);

#endif
