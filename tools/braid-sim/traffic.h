/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The workload: submits RDMA writes to the transports, and checks that every byte is placed exactly
 * once.
 */
#ifndef BRAID_SIM_TRAFFIC_H
#define BRAID_SIM_TRAFFIC_H

#include "util/hash.h"
#include "tools/braid-sim/host.h"

/* The timeout of every simulated message. */
#define WRITE_TIMEOUT (10 * SEC)

/* The payload repeats with this period. It is prime, so that misplaced bytes do not match. */
#define PATTERN_PERIOD 4099

/* The payload of a full packet, which ends at an aligned address. */
#define TRAFFIC_PAYLOAD                                                           \
	((DATAGRAM_MAX_LENGTH - WIRE_FULL_PACKET_HEADER) / WIRE_WRITE_ALIGNMENT * \
	 WIRE_WRITE_ALIGNMENT)

/* All the writes from one host to another. The man page and the output call this a flow. */
struct stream {
	struct host *from, *to;
	uint64_t wire_bytes; /* the bytes that its writes take on a link without retransmissions */
	uint64_t placed; /* how many bytes the receiver has placed */
	struct series history; /* the bytes placed over time */
	uint64_t finished_at; /* when its latest write completed */
};

struct traffic {
	struct event_loop *loop;
	bool over_dctcp; /* the baseline carries the writes, and not the transport */
	/*
	 * Optional callbacks for a write's arrival at the receiver and its completion at the
	 * sender. Both may start more writes. step is the value that traffic_write() was given.
	 */
	void (*arrived)(struct traffic *traffic, struct stream *stream, uint64_t size,
			uint32_t step);
	void (*ended)(struct traffic *traffic, struct stream *stream);

	struct hash_table writes_by_key;
	struct list writes; /* the transport's writes that have not completed */
	size_t unfinished; /* how many writes of either kind have not */
	uint64_t last_key; /* each write has its own key, by which the receiver finds it */
	uint64_t placed; /* the bytes placed for all streams */
	uint8_t pattern[PATTERN_PERIOD + DATAGRAM_MAX_LENGTH];
};

/* The user argument of these callbacks is the struct traffic. */
extern const struct braid_transport_user traffic_callbacks;

void traffic_init(struct traffic *traffic, struct event_loop *loop);
/* Cancels every write, so that the transports can be destroyed. */
void traffic_cancel(struct traffic *traffic);
/* Call this after destroying the transports, because they call finish() on unfinished writes. */
void traffic_free(struct traffic *traffic);

/* Returns the bytes that a write of this size takes on a link, without retransmissions. */
uint64_t traffic_wire_bytes(uint64_t size);
void traffic_write(struct traffic *traffic, struct stream *stream, uint64_t size, uint32_t step);
/* These two record what the transport, or the baseline, has achieved. */
void traffic_count_placed(struct traffic *traffic, struct stream *stream, uint64_t length);
void traffic_write_ended(struct traffic *traffic, struct stream *stream);

#endif
