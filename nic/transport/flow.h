/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The send side of the transport. A flow carries everything that this NIC sends to one other NIC,
 * for all QPs, in one PSN space and under one congestion window.
 *
 * flow.c queues messages, segmentation.c cuts them into frames, output.c puts those into packets,
 * ack_input.c processes ACKs, and recovery.c detects losses. The sections below name the others.
 *
 * UNA is the oldest unacknowledged PSN, like TCP's SND.UNA. The cost of a packet is its length plus
 * the link's per-packet overhead, and all windows are measured in cost.
 */
#ifndef BRAID_NIC_TRANSPORT_FLOW_H
#define BRAID_NIC_TRANSPORT_FLOW_H

#include "nic/transport/encryption.h"
#include "nic/transport/pacing.h"
#include "nic/transport/paths.h"
#include "nic/transport/pmtu.h"

/* Messages of up to this size have their own queue, so that they can overtake larger ones. */
#define MAX_SMALL_MESSAGE (16 * KIB)

/* The limit of the exponential back-off between tail loss probes (TLPs). */
#define MAX_TLP_TIMEOUT (100 * MSEC)

enum frame_state {
	FRAME_DONE, /* acknowledged, NAKed or cancelled */
	FRAME_IN_FLIGHT,
	FRAME_LOST, /* waiting for retransmission */
	FRAME_BUFFERED, /* in the receiver's reorder buffer, and so no longer in flight */
};

/* The sender's copy of a compression context: see tx_context.c. */
struct tx_context {
	struct hash_node node;
	struct list entry;
	struct flow *flow;
	uint64_t last_psn; /* of the newest frame that uses it */
	uint16_t number;
	bool defined; /* the receiver has it, so frames can leave the definition out */
	struct wire_context definition;
};

/* What the sender remembers about one PSN. The payload is read again for a retransmission. */
struct sent_frame {
	struct braid_message *message;
	struct tx_context *context;
	uint64_t offset;
	uint64_t sent_at;
	uint32_t pkt_num; /* of the packet that last carried the frame */
	uint32_t cost; /* what the frame adds to in_flight */
	uint16_t length;
	uint16_t packet_length; /* of the packet that last carried the frame */
	uint8_t state; /* enum frame_state */
	uint8_t path;
	bool resent : 1;
	bool starts_flowlet : 1; /* it was the first frame of a flowlet */
	bool probes_path : 1; /* it was sent on a suspect path, so its loss does not reduce cwnd */
	bool ecn_marked : 1;
	bool withdrawn : 1; /* a WIRE_WITHDRAW has been sent in its place */
	/* These three describe the last transmission. */
	bool direct : 1; /* its packet was looped back without the payload: see loopback.c */
	bool defines_context : 1;
	bool has_predecessor : 1;
};

/* The frame that is to be sent next, if the window and the packet have room for it. */
struct next_frame {
	struct braid_message *message;
	struct tx_context *context;
	struct segment *segment; /* set if the bytes come from a withdrawn frame */
	bool withdraws; /* it is a WIRE_WITHDRAW that replaces a lost frame */
	struct wire_frame wire;
	size_t header_length;
	uint8_t header[WIRE_MAX_FRAME_HEADER];
};

/* The byte range of a withdrawn frame, which waits to be sent again in smaller frames. */
struct segment {
	struct list entry;
	struct braid_message *message;
	uint64_t offset;
	uint64_t min_una; /* the bytes are not sent until the UNA has reached this */
	uint16_t length;
};

/* Whether paths other than path 0 work. A stateful firewall blocks them: see firewall.c. */
enum other_paths {
	PATHS_UNTRIED,
	PATHS_OPEN, /* an ACK has arrived on one of them */
	PATHS_BLOCKED,
};

struct firewall {
	bool probe_pending; /* a path probe must be sent, alongside the TLP */
	bool is_trial; /* the latest probe is from firewall_leave_path_zero(), and is unanswered */
	uint8_t tried_path; /* on which such a probe was answered, or zero */
	uint32_t lone_messages; /* that have taken path 0 */
	bool awaits_path_zero; /* a probe left on path 0, and no path has answered since */
	uint32_t path_zero_pkt_num; /* of that probe */
	uint64_t validate_at; /* when a flow that is confined to path 0 next probes another path */
	uint64_t interval; /* between those probes */
	/* The uptime of the first distrusted ICMP error since an ACK, or 0. */
	uint64_t rejected_since;
};

/* The state of RACK-TLP loss detection: see recovery.c. */
struct recovery {
	uint32_t largest_acked; /* the largest packet number that is known to have arrived */
	uint8_t reo_wnd_steps; /* RACK's reordering window, in steps of about a quarter of an RTT */
	uint8_t losses; /* losses since reo_wnd_steps last changed */
	bool declared_loss; /* a loss was declared since the last spurious retransmission */
	bool probe_pending;
	uint8_t probes; /* TLPs sent since an ACK last acknowledged a frame */
	uint64_t probed_at;
	uint64_t probe_scheduled_at; /* when the rate limit allows the next TLP, or zero if unset */
	/* How often the frame that is now at the UNA has been lost, and when last. */
	uint32_t una_losses;
	uint64_t una_lost_at;
};

/* As in TCP, a report of failure that the peer's next answer would clear: see liveness.c. */
struct soft_error {
	enum transport_status status; /* TRANSPORT_OK if there is none */
	uint32_t pkt_num; /* of the packet that the peer could not take */
	uint64_t fails_at; /* in uptime */
};

/* The state that only an active flow needs. An idle flow frees it, to keep idle peers cheap. */
struct tx_state {
	/* A ring of the frames from una_psn up to next_psn, indexed by PSN. */
	struct sent_frame *frames;
	uint32_t capacity; /* of the ring; a power of two */
	uint32_t in_flight; /* the total cost of the frames in flight */
	uint32_t since_ack_req; /* the part of in_flight sent since the last WIRE_ACK_REQ */
	uint32_t lost_count; /* how many frames wait for retransmission */
	uint32_t buffered_count; /* how many are FRAME_BUFFERED */
	uint64_t first_lost; /* no lost frame has a lower PSN */
	struct list segments; /* of struct segment */
	uint64_t sent_at; /* when the last packet was sent */
	uint64_t paced_until; /* when pacing allows the next packet, or NEVER if not pacing */

	struct list small_q; /* the round robin of small messages with bytes to send */
	struct list large_q; /* the same for large messages */
	struct list rnr_queues;
	bool large_q_first; /* alternates with each packet */
	uint16_t slots_used;
	uint64_t slots[WIRE_SLOTS / 64]; /* a bitmap of the reassembly slots in use */

	struct list contexts; /* of struct tx_context, by last_psn */
	uint16_t context_count;
	uint64_t resent_all_before; /* the first packet number after recovery_resend_all() */

	struct soft_error soft_error;
	struct recovery recovery;
	struct rtt rtt;
	struct congestion congestion;
	struct pacing pacing;
	struct paths paths;
	struct firewall firewall;
};

struct flow {
	struct braid_transport *transport;
	struct hash_node node;
	struct list entry;
	struct list idle_entry;
	struct tenant *tenant; /* the tenant that the flow is, or was last, charged to */
	struct list ready_entry;
	struct braid_sockaddr addr;
	uint16_t timeout_s; /* the longest timeout that any of its messages has had */
	bool una_pending; /* a packet with the UNA must be sent, even if it has no frames */
	bool ever_acked;
	uint8_t other_paths : 2; /* enum other_paths */
	uint8_t spray_epoch : 6; /* when it last counted in the transport's path_budget */
	uint64_t id; /* random and non-zero */

	struct list messages; /* all unfinished messages, in order of submission */
	uint32_t peer_backlog; /* how many of the messages have peer_requested set */

	uint32_t sent_una; /* the low half of the UNA in the last packet sent */
	uint64_t next_pkt_num;
	struct braid_flow_counts sent;
	uint64_t una_psn;
	uint64_t next_psn;
	struct tx_state *tx; /* NULL only while the flow has no messages and is not scheduled */

	struct pmtu pmtu;

	uint64_t heard_at; /* the uptime when an ACK last advanced the UNA or found no messages */
	/* The next two times are in seconds, to keep an idle flow small. */
	uint32_t acked_at_s; /* when any ACK last arrived */
	uint32_t refresh_at_s; /* when firewall_refresh() next sends a probe */
	uint64_t active_at; /* when a frame was last sent or acknowledged */
	uint64_t expiry_check_at; /* when liveness_check() is next due */
	struct timer timer;
	struct security security[]; /* one, if the transport has a cipher */
};

static inline bool flow_is_encrypted(const struct flow *flow)
{
	return flow->transport->cipher &&
	       !braid_sockaddr_equal(&flow->addr, &flow->transport->link->local);
}

static inline struct sent_frame *flow_frame(const struct flow *flow, uint64_t psn)
{
	return &flow->tx->frames[psn & (flow->tx->capacity - 1)];
}

/* Returns the frame's payload from this offset, and sets *length to how much is contiguous. */
static inline const void *frame_map(const struct braid_transport *transport,
				    const struct sent_frame *frame, size_t offset, size_t *length)
{
	*length = frame->length - offset;
	return transport->callbacks->map(transport->user, frame->message, frame->offset + offset,
					 length);
}

static inline struct list *flow_rr_queue(struct flow *flow, const struct braid_message *message)
{
	return message->operation.total <= MAX_SMALL_MESSAGE ? &flow->tx->small_q :
							       &flow->tx->large_q;
}

/* One timer serves all of a flow's deadlines. This makes it fire no later than due. */
static inline void flow_arm_timer(struct flow *flow, uint64_t due)
{
	timer_reduce(&flow->transport->timers, &flow->timer, due);
}

/* flow.c */
struct flow *flow_find(struct braid_transport *transport, const struct braid_sockaddr *addr);
/* Returns the flow that a packet from a flow's receiver names, or NULL. */
struct flow *flow_of_packet(struct braid_transport *transport, const struct rx_packet *packet);
/* Aborts the flow's remaining messages, and frees the flow. */
void flow_destroy(struct flow *flow);
/* Frees a flow that has no messages. */
void flow_free(struct flow *flow);
/* Allocates flow->tx if the flow has none. Returns false if memory is short. */
bool flow_activate(struct flow *flow);
void flow_enqueue(struct flow *flow, struct braid_message *message);
/* Schedules a packet that carries the UNA, unless the current UNA has already been sent. */
void flow_send_una(struct flow *flow);
/* Drops the message's frames and dequeues it, so that it can be sent again from the start. */
void message_rewind(struct braid_message *message);
void message_complete(struct braid_message *message, enum transport_status status);
/* Completes a message that the sender gives up on, and tells the receiver with a WIRE_ABORT. */
void message_abort(struct braid_message *message, enum transport_status status);

/* sequence.c */
/* Adds a new message to its sequence, if any, and queues it unless it must wait for its turn. */
void sequence_add(struct flow *flow, struct braid_message *message);
/* Called when a message has been put into frames to its end. */
void sequence_segmented(struct braid_message *message);
/* Called before a message is rewound to be sent again. Rewinds its successors. */
void sequence_go_back(struct braid_message *message);
/* Handles a TRANSPORT_TOO_EARLY NAK for the message. */
void sequence_too_early(struct flow *flow, struct braid_message *message);
/* Handles a NAK that fails the message. Call this before completing the message. */
void sequence_failed(struct braid_message *message);
void sequence_remove(struct flow *flow, struct braid_message *message);

static inline struct braid_message *sequence_predecessor(const struct braid_message *message)
{
	if (!message->sequence || message->sequence->next == &message->sequence_entry)
		return NULL;
	return container_of(message->sequence_entry.prev, struct braid_message, sequence_entry);
}

/* tx_context.c */
/* Returns the context for the message's next frame, or NULL if memory is short. */
struct tx_context *tx_context_get(struct flow *flow, const struct braid_message *message);
/* Records that a new frame uses the context. */
void tx_context_use(struct tx_context *context, uint64_t psn);
/* Makes frames define their contexts again, because the receiver has lost them. */
void tx_contexts_undefine(struct flow *flow);
void tx_contexts_free(struct flow *flow);

/* rnr.c */
/* If the message's rnr_group is backing off, queues the message there and returns true. */
bool rnr_defer(struct flow *flow, struct braid_message *message);
/* Handles an RNR NAK for the message. */
void rnr_retry_later(struct flow *flow, struct braid_message *message);
/* Called when a message ends. If it was its group's retry, the rest of the group is released. */
void rnr_remove(struct flow *flow, const struct braid_message *message);
/* Starts the retries that are due, and returns when it must be called again. */
uint64_t rnr_run(struct flow *flow);

/* liveness.c */
/* Warns of, or fails, the messages that wait for a silent peer. Sets expiry_check_at. */
void liveness_check(struct flow *flow);
/* Returns for how long the flow has waited without progress, in uptime. */
uint64_t liveness_silence(const struct flow *flow);
/* Handles an ICMP port unreachable that quotes this packet. May free the flow. */
void liveness_port_unreachable(struct flow *flow, uint32_t pkt_num);
/* Handles an unauthenticated report that the peer cannot take this packet. May free the flow. */
void liveness_peer_failed(struct flow *flow, enum transport_status status, uint32_t pkt_num);
/* Called for each ACK or retry, which disproves such reports. */
void liveness_peer_answered(struct flow *flow);

/* firewall.c */
/* Asks for a path probe, which is an empty packet that tests whether a firewall blocks paths. */
void firewall_probe(struct flow *flow);
/* Called when a lone message starts a flowlet on path 0. May move it to a path that has answered. */
void firewall_leave_path_zero(struct flow *flow);
/* Returns whether the pending path probe must be sent before the pending TLP. */
bool firewall_probe_is_next(const struct flow *flow);
/* Returns the path for the pending path probe, which must be the flow's next packet. */
uint8_t firewall_next_probe_path(struct flow *flow);
/* Called for each pure ACK. A pure ACK returns on the path of the packet that it answers. */
void firewall_process_ack(struct flow *flow, uint8_t path, uint32_t pkt_num);
/* Returns whether an ICMP port unreachable could be from a firewall, and not from a dead peer. */
bool firewall_may_have_rejected(struct flow *flow);
/*
 * Probes an idle flow, so that a firewall keeps admitting the peer's packets. Returns when it must
 * be called again, or NEVER if there is no firewall or the peer has timed out.
 */
uint64_t firewall_refresh(struct flow *flow);

/* path_budget.c */
/* Counts the flow as one that sprays, and returns how many paths it may use. */
uint8_t path_budget_share(struct flow *flow);

/* resegment.c */
/* Requeues the bytes of a frame whose withdrawal is confirmed. Does nothing if memory is short. */
void resegment_frame(struct flow *flow, struct sent_frame *frame);
/* Consumes the bytes that went into a new frame, and frees the segment when none are left. */
void resegment_advance(struct segment *segment, uint16_t length);
void resegment_remove(struct flow *flow, const struct braid_message *message);

/* segmentation.c */
/*
 * Chooses the next frame, for a packet whose frames already take `used` bytes, and encodes its
 * header. Returns false if there is none to send.
 */
bool frame_choose(struct flow *flow, size_t used, struct next_frame *next);
/* Gives a chosen frame its PSN, or takes it off the lost ones, and returns its record. */
struct sent_frame *frame_take(struct flow *flow, const struct next_frame *next);
/* Returns the size limit of a packet that carries a frame of this message. */
size_t frame_packet_limit(const struct flow *flow, const struct braid_message *message);

/* Returns how many bytes a data packet has besides its ACK and its frames. */
static inline size_t flow_packet_header(const struct flow *flow)
{
	return wire_overhead(flow->transport->cipher) + sizeof(struct wire_data);
}

/* output.c */
/*
 * Sends one burst and returns its bytes. The flow then goes to the back of the schedule, or leaves
 * the schedule if it can send no more.
 */
size_t flow_send_burst(struct flow *flow);

/* loopback.c */
/* Returns whether a frame that this NIC sends to itself can leave its payload out of the packet. */
bool loopback_can_place_directly(const struct sent_frame *frame);

/* ack_input.c */
/* Applies the ACK that is next in the packet to the flow with this ID. False if it is malformed. */
bool flow_process_ack(struct braid_transport *transport, uint64_t id, struct rx_packet *packet);

/* recovery.c */
/* Marks the frame as done, and advances the UNA past all frames that are done. */
void frame_complete(struct flow *flow, struct sent_frame *frame);
/* Takes a frame out of flight and queues it for retransmission. */
void frame_mark_lost(struct flow *flow, uint64_t psn);
void frame_mark_buffered(struct flow *flow, struct sent_frame *frame);
/* Resends every outstanding frame, because the receiver lacked the state to take them. */
void recovery_resend_all(struct flow *flow);
/* Called after each ACK. ack_time is the ACK's arrival time, less its delays in both hosts. */
void recovery_detect_losses(struct flow *flow, uint64_t ack_time);
/* Widens the reordering window, because a frame that was declared lost was only late. */
void recovery_spurious_retransmit(struct recovery *recovery);
/* Returns when the next TLP is due, or NEVER. */
uint64_t recovery_tlp_time(const struct flow *flow);
/* Schedules a TLP if one is due, and returns when it must be called again. */
uint64_t recovery_run(struct flow *flow);

static inline void recovery_packet_acked(struct recovery *recovery, uint32_t pkt_num)
{
	if (serial_before(recovery->largest_acked, pkt_num))
		recovery->largest_acked = pkt_num;
}

#endif
