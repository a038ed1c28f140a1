/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The reliable transport: operations arrive exactly once and in no order, or
 * their sender is told why not. It knows nothing of queues, does no I/O and
 * reads no clock, so the same code runs in real and in virtual time.
 */
#ifndef BRAID_TRANSPORT_H
#define BRAID_TRANSPORT_H

#include "lib/list.h"
#include "lib/network.h"
#include "nic/transport/wire.h"

/* Transport contexts in each direction. Beyond it, idle flows go and new senders go unheard. */
#define BRAID_MAX_PEERS 65536

struct braid_transport;

/* One operation on its way out. The owner embeds it, and fills in the first six fields. */
struct braid_message {
	struct braid_operation operation;
	struct braid_host to;
	uint16_t max_packet; /* the largest that the peer takes; BRAID_MIN_PACKET at least */
	bool lazy; /* nobody is waiting for it to end */
	uint8_t tenant; /* whose turns and quotas it uses */
	uint64_t timeout;

	struct flow *flow; /* NULL unless the transport has it */
	struct list in_flow;
	struct list in_queue; /* while it has bytes to cut, or waits for its receiver */
	struct list in_rota; /* while it is the one that its tenant cuts next */
	uint64_t submitted; /* zero once it is to expire with an earlier one */
	uint64_t first_psn; /* zero until its first frame is cut */
	uint64_t cut; /* bytes made into frames */
	uint32_t unsettled; /* frames */
	uint16_t slot;
	bool has_slot;
};

/* How a message ended: an enum wire_verdict other than WIRE_NOT_READY, or one of these. */
enum braid_outcome {
	BRAID_UNREADABLE = 256, /* read() failed */
	BRAID_NEVER_ANSWERED,
	BRAID_STOPPED_ANSWERING,
	BRAID_LARGE_LOST, /* it answers, but a frame never arrives */
};

struct braid_sender {
	struct braid_host host;
	uint16_t max_packet;
	uint64_t timeout;
};

/* The layer above. Its callbacks may submit messages; all but read() and done() may cancel. */
struct braid_transport_user {
	/* Copies out part of a message's payload, once for each time that it is sent. */
	bool (*read)(void *user, struct braid_message *message, uint64_t offset, void *to,
		     size_t length);
	void (*done)(void *user, struct braid_message *message, unsigned int outcome);

	/*
	 * The first frame of an operation has come: reserve all that the operation
	 * will need, or refuse it. If accepted, it ends with one call of finish().
	 */
	enum wire_verdict (*admit)(void *user, const struct braid_sender *sender,
				   const struct braid_operation *operation, void **admission);
	/* Stores verified bytes, which lie within the operation's total. */
	enum wire_verdict (*place)(void *user, void *admission, uint64_t offset, const void *bytes,
				   size_t length);
	/* Returns false if the arrival cannot be reported, which its sender learns as WIRE_GONE. */
	bool (*finish)(void *user, void *admission, bool whole);

	uint64_t (*random)(void *user);
};

/* uapi/braid_admin.h describes them. */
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
	X(live_peers)

struct braid_transport_counters {
#define BRAID_COUNTER_FIELD(name) uint64_t name;
	BRAID_TRANSPORT_COUNTERS(BRAID_COUNTER_FIELD)
#undef BRAID_COUNTER_FIELD
};

struct braid_flow_counts {
	uint64_t bytes;
	uint32_t packets, resends; /* they wrap: an idle peer has room for no more */
};

/* uapi/braid_admin.h describes these too. */
struct braid_flow_state {
	struct braid_host host;
	uint8_t paths_working, paths_failing;
	uint64_t round_trip;
	uint64_t in_flight;
	struct braid_flow_counts sent;
};

/* Returns NULL if memory is short. */
struct braid_transport *braid_transport_create(struct braid_network *network,
					       const struct braid_transport_user *callbacks,
					       void *user);
/* Cancel every message first. Unfinished arrivals are finished, as not whole. */
void braid_transport_destroy(struct braid_transport *transport);

const struct braid_transport_counters *braid_transport_counters(
	const struct braid_transport *transport);

/* Describes the flows, idle ones too, but for the first so many. Returns how many. */
size_t braid_transport_flows(const struct braid_transport *transport, uint64_t first,
			     struct braid_flow_state *states, size_t room);

/* Returns false if its tenant has no room for another peer. Otherwise done() will follow. */
bool braid_transport_submit(struct braid_transport *transport, struct braid_message *message,
			    uint64_t now);
/* Takes a message back, with no done(). It may have arrived. Harmless if it has ended. */
void braid_transport_cancel(struct braid_message *message);
/* How many messages of type WIRE_RESPONSE it has for this peer. */
uint32_t braid_transport_responses(struct braid_transport *transport, const struct braid_host *to);

void braid_transport_receive(struct braid_transport *transport,
			     const struct braid_delivery *delivery, const void *packet,
			     size_t length, uint64_t now);

/* Runs timers, and sends a bounded burst. Returns whether it sent anything. */
bool braid_transport_run(struct braid_transport *transport, uint64_t now);
/* When to run it next: zero for at once, or NEVER. */
uint64_t braid_transport_deadline(const struct braid_transport *transport);

/* See braid_nic_close(). */
void braid_transport_close(struct braid_transport *transport, uint64_t now);
bool braid_transport_lingers(const struct braid_transport *transport);

#endif
