/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * A flow is everything that this NIC sends to one other, whatever the queue
 * pairs. flow.c keeps its messages, lane.c those whose receiver is not ready,
 * packer.c cuts them into packets, and recovery.c learns each frame's fate.
 */
#ifndef BRAID_TRANSPORT_FLOW_H
#define BRAID_TRANSPORT_FLOW_H

#include "nic/transport/internal.h"

/* What a flow may have in flight before its receiver has said. */
#define FIRST_WINDOW (64 * KIB)

enum frame_state {
	FRAME_SETTLED, /* accepted, refused or withdrawn */
	FRAME_IN_FLIGHT,
	FRAME_LOST, /* to be sent again */
};

struct sent_frame {
	struct braid_message *message;
	uint64_t offset;
	uint64_t sent_at;
	uint32_t serial; /* of the packet that last carried it */
	uint32_t cost; /* what it takes of the window */
	uint16_t length;
	uint8_t state; /* enum frame_state */
	bool resent;
};

struct flow {
	struct braid_transport *transport;
	struct hash_link by_host;
	struct list in_transport;
	struct list in_ready;
	struct braid_host host;
	uint16_t timeout_s; /* the longest that any of its messages had */
	uint64_t id;

	struct list messages; /* all of them */
	uint32_t responses; /* among them */
	struct list brief; /* short ones with bytes to cut */
	struct list bulk; /* long ones, which take turns */
	struct list lanes;
	bool bulk_turn;
	uint16_t slots_used;
	uint64_t slots[WIRE_SLOTS / 64];

	/* Frames from floor to next_psn, each at its sequence number's place in a ring. */
	struct sent_frame *frames;
	uint32_t capacity;
	uint64_t floor;
	uint64_t next_psn;
	uint64_t told_floor;
	uint32_t lost; /* frames */
	uint64_t first_lost; /* none is before this */
	uint32_t in_flight; /* the sum of their costs */
	uint32_t window;
	uint32_t next_serial;
	uint32_t arrived_serial; /* the newest packet known to have arrived */

	bool owes_floor;
	bool owes_probe;
	bool answered; /* ever */
	uint8_t probes; /* since the last progress */
	uint8_t reorder_quarters; /* how late a packet may be, in quarters of the round trip */
	uint64_t rtt; /* smoothed; zero until measured */
	uint64_t rtt_deviation;
	uint64_t last_rtt;

	uint64_t heard_at; /* the peer has moved our floor with a packet that we sent then */
	uint64_t active_at; /* the last send or answer */
	uint64_t loss_check_at;
	uint64_t expiry_check_at;
	struct timer timer;
};

static inline struct sent_frame *flow_frame(const struct flow *flow, uint64_t psn)
{
	return &flow->frames[psn & (flow->capacity - 1)];
}

static inline void flow_wake(struct flow *flow)
{
	if (list_empty(&flow->in_ready))
		list_append(&flow->transport->ready, &flow->in_ready);
}

static inline void flow_fire_by(struct flow *flow, uint64_t due)
{
	timer_fire_by(&flow->transport->timers, &flow->timer, due);
}

/* flow.c */
struct flow *flow_find(struct braid_transport *transport, const struct braid_host *host);
void flow_destroy(struct flow *flow);
void flow_enqueue(struct flow *flow, struct braid_message *message);
void flow_tell_floor(struct flow *flow);
/* Forgets the frames cut so far, and leaves the message in no queue. */
void message_rewind(struct braid_message *message);
void message_end(struct braid_message *message, unsigned int outcome);

/* lane.c */
/* Holds a new message back, and returns true, if its receiver is known not to be ready. */
bool lane_holds(struct flow *flow, struct braid_message *message);
void lane_retry_later(struct flow *flow, struct braid_message *message);
void lane_forget(struct flow *flow, const struct braid_message *message);
/* Retries what is due, and returns when to be called again. */
uint64_t lanes_run(struct flow *flow);

/* packer.c */
/* Returns the bytes sent. The flow leaves the ready list, or goes to its end. */
size_t flow_send_burst(struct flow *flow);

/* recovery.c */
void frame_settle(struct flow *flow, struct sent_frame *frame);
/* Returns false if the acknowledgement is malformed. */
bool flow_take_ack(struct braid_transport *transport, const struct braid_host *from,
		   struct wire_reader *body);
uint64_t recovery_probe_time(const struct flow *flow);
/* Finds losses and asks for probes, and returns when to be called again. */
uint64_t recovery_run(struct flow *flow);

#endif
