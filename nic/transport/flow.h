/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * A flow is everything that this NIC sends to one other, whatever the queue
 * pairs. flow.c keeps its messages, lane.c those whose receiver is not ready,
 * and packer.c cuts them into packets. answer.c learns which frames arrived,
 * and recovery.c which did not.
 */
#ifndef BRAID_TRANSPORT_FLOW_H
#define BRAID_TRANSPORT_FLOW_H

#include "nic/transport/internal.h"
#include "nic/transport/paths.h"

/* Up to this size a message overtakes longer ones. */
#define BRIEF_MESSAGE (16 * KIB)

#define LONGEST_PROBE_WAIT (100 * MSEC)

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
	uint8_t path;
	bool resent;
	bool leads; /* it was the first of a run on its path */
	bool trial; /* see path_on_trial() */
	bool marked;
};

struct recovery {
	uint32_t arrived_serial; /* the newest packet known to have arrived */
	uint8_t slack_quarters; /* extra patience, in quarters of a round trip and some jitter */
	uint8_t losses; /* since it last changed */
	bool has_guessed; /* a loss, since the last false alarm */
	bool owes_probe;
	uint8_t probes; /* since the last progress */
	uint64_t probed_at;
	/* How often the frame at the floor was lost, since the floor last moved, and when last. */
	uint32_t floor_losses;
	uint64_t floor_lost_at;
};

/* What a flow needs only while it is in use. */
struct flight {
	/* Frames from floor to next_psn, each at its sequence number's place in a ring. */
	struct sent_frame *frames;
	uint32_t capacity;
	uint32_t cost; /* of those in flight */
	uint32_t unasked; /* of that, what was sent since an acknowledgement was last asked for */
	uint32_t lost; /* frames */
	uint64_t first_lost; /* none is before this */
	uint64_t sent_at; /* the last packet */
	uint64_t paced_until; /* or NEVER */

	bool bulk_turn;
	uint16_t slots_used;
	uint64_t slots[WIRE_SLOTS / 64];

	struct recovery recovery;
	struct rtt rtt;
	struct congestion congestion;
	struct paths paths;
};

struct flow {
	struct braid_transport *transport;
	struct hash_link by_host;
	struct list in_transport;
	struct list in_idle;
	struct tenant *tenant; /* the one that it is charged to, or last was */
	struct list in_ready;
	struct braid_host host;
	uint16_t timeout_s; /* the longest that any of its messages had */
	bool owes_floor;
	bool answered; /* ever */
	uint64_t id;

	struct list messages; /* all of them */
	struct list brief; /* a rota of short ones with bytes to cut */
	struct list bulk; /* one of long ones, which take turns */
	struct list lanes;
	uint32_t responses; /* among its messages */

	uint32_t next_serial;
	struct braid_flow_counts sent;
	uint64_t floor;
	uint64_t next_psn;
	uint64_t told_floor;
	struct flight *flight; /* NULL while idle: it has no message, and is not ready */

	uint64_t heard_at; /* the peer has moved our floor with a packet that we sent then */
	uint64_t active_at; /* when a frame was last sent or settled */
	uint64_t expiry_check_at;
	struct timer timer;
};

static inline struct sent_frame *flow_frame(const struct flow *flow, uint64_t psn)
{
	return &flow->flight->frames[psn & (flow->flight->capacity - 1)];
}

static inline struct list *flow_rota(struct flow *flow, const struct braid_message *message)
{
	return message->operation.total <= BRIEF_MESSAGE ? &flow->brief : &flow->bulk;
}

static inline void flow_fire_by(struct flow *flow, uint64_t due)
{
	timer_fire_by(&flow->transport->timers, &flow->timer, due);
}

/* flow.c */
struct flow *flow_find(struct braid_transport *transport, const struct braid_host *host);
void flow_destroy(struct flow *flow);
/* Gives it a flight, unless memory is short. */
bool flow_rouse(struct flow *flow);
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

/* answer.c */
/* Returns false if the acknowledgement is malformed. */
bool flow_take_ack(struct braid_transport *transport, const struct braid_host *from,
		   uint64_t waited, struct wire_reader *body);

/* recovery.c */
void frame_settle(struct flow *flow, struct sent_frame *frame);
/* Takes a frame out of flight, to be sent again. */
void frame_resend(struct flow *flow, uint64_t psn);
/* After an acknowledgement, which covers what could have been answered by this time. */
void recovery_find_losses(struct flow *flow, uint64_t as_of);
/* A frame that was taken for lost had only been late. */
void recovery_false_alarm(struct recovery *recovery);
uint64_t recovery_probe_time(const struct flow *flow);
/* Asks for a probe if one is due, and returns when to be called again. */
uint64_t recovery_run(struct flow *flow);

static inline void recovery_arrived(struct recovery *recovery, uint32_t serial)
{
	if (serial_before(recovery->arrived_serial, serial))
		recovery->arrived_serial = serial;
}

#endif
