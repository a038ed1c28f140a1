/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * An inflow is the receiving end of one flow. inflow.c lets each frame through
 * once, arrival.c gathers frames into operations, share.c says how much may be
 * on its way, and ack.c reports back.
 */
#ifndef BRAID_TRANSPORT_INFLOW_H
#define BRAID_TRANSPORT_INFLOW_H

#include "nic/transport/internal.h"

/* The fates of the frames from cumulative to highest, each at its number's place in a ring. */
struct ledger {
	uint64_t accepted[WIRE_WINDOW / 64];
	uint8_t refused[WIRE_WINDOW]; /* enum wire_verdict */
	uint32_t refusals;

	/* For the next acknowledgement. */
	uint8_t note_count;
	struct wire_note notes[WIRE_MAX_NOTES];
};

struct inflow {
	struct braid_transport *transport;
	struct hash_link by_host;
	struct list in_transport;
	struct braid_sender sender;
	uint64_t id;
	/* It has named a living queue pair. Until then, nothing about it is worth keeping. */
	bool vouched;

	uint64_t floor; /* the sender's */
	uint64_t cumulative;
	uint64_t highest; /* one past the last frame seen */
	struct ledger *ledger; /* NULL while idle */

	struct arrival *arrivals; /* by slot */
	uint32_t slots;

	uint32_t newest_serial;
	bool more; /* that packet said WIRE_MORE */
	bool saw_duplicate;
	/* The packet that arrived last, which acknowledgements echo. */
	uint8_t path;
	bool repeated; /* it came twice in a row, which is the network's doing */
	uint32_t serial;
	uint32_t psn;
	uint64_t arrived_at;

	uint64_t heard_at;
	uint64_t forget_at; /* NEVER until it is found to have been silent for long enough */
	struct list in_senders;
	uint64_t counted_until; /* as one of them, or NEVER */

	struct list ack_due; /* on the transport's list, if it must go now */
	uint64_t ack_at; /* when it must go, or NEVER if there is nothing new */
	struct timer timer;
};

static inline bool ledger_accepted(const struct ledger *ledger, uint64_t psn)
{
	return ledger->accepted[psn % WIRE_WINDOW / 64] >> psn % 64 & 1;
}

/* inflow.c */
/* Returns false if the packet is malformed. */
bool inflow_receive(struct braid_transport *transport, const struct braid_sender *sender,
		    struct incoming *packet);
void inflow_destroy(struct inflow *inflow);
/* Whether its sender could still be waiting for an acknowledgement that was lost. */
bool inflow_sender_may_wait(const struct inflow *inflow);

/* arrival.c */
/* Returns false if there is no room to remember an operation in this slot. */
bool arrivals_reach(struct inflow *inflow, uint16_t slot);
enum wire_verdict arrival_take(struct inflow *inflow, uint64_t psn,
			       const struct braid_operation *operation,
			       const struct wire_piece *piece, const uint8_t *payload);
/* Gives back what unfinished operations have reserved. Their senders must start again. */
void arrivals_abandon(struct inflow *inflow);
/* Frees the table, unless it remembers an operation of which more frames could come. */
void arrivals_trim(struct inflow *inflow);
void arrivals_free(struct inflow *inflow);

/* share.c */
/* For a packet of this length, with frames. */
void share_claim(struct inflow *inflow, size_t length);
void share_release(struct inflow *inflow);
uint32_t share_of(const struct inflow *inflow);

/* ack.c */
void inflow_note(struct inflow *inflow, const struct wire_header *header, enum wire_note_kind kind);
void inflow_ack_now(struct inflow *inflow);
void inflow_ack_soon(struct inflow *inflow);
void inflow_send_ack(struct inflow *inflow);
/* Adds an acknowledgement that is owed to the packet's destination, if it fits in room. */
void inflow_offer_ride(struct braid_transport *transport, struct packet *packet, uint64_t host_hash,
		       size_t room);

#endif
