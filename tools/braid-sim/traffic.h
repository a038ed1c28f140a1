/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The layer above the transports: it submits writes, and checks what arrives. */
#ifndef BRAID_SIM_TRAFFIC_H
#define BRAID_SIM_TRAFFIC_H

#include "lib/hash.h"
#include "tools/braid-sim/host.h"

/* The provider's default. */
#define WRITE_TIMEOUT (10 * SEC)

/* A prime, so that bytes put in the wrong place do not match. */
#define PATTERN_PERIOD 4099

/* All the writes from one host to another. Users know it as a flow. */
struct stream {
	struct host *from, *to;
	uint64_t wire_bytes; /* that its writes take if nothing is resent */
	uint64_t placed; /* bytes */
	struct series history; /* of the bytes placed */
	uint64_t finished_at; /* when its latest write ended */
};

struct traffic {
	struct world *world;
	/* Either may be NULL, and may write. The step is what traffic_write() was given. */
	void (*arrived)(struct traffic *traffic, struct stream *stream, uint64_t size,
			uint32_t step);
	void (*ended)(struct traffic *traffic, struct stream *stream);

	struct hash_table writes_by_key;
	struct list writes; /* that have not ended */
	uint64_t last_key;
	uint64_t placed; /* bytes */
	uint8_t pattern[PATTERN_PERIOD + DATAGRAM_MAX_LENGTH];
};

/* Their user is the struct traffic. */
extern const struct braid_transport_user traffic_callbacks;

void traffic_init(struct traffic *traffic, struct world *world);
/* Takes back every write, so that the transports can be destroyed. */
void traffic_cancel(struct traffic *traffic);
/* Only after the transports are destroyed, which finishes their arrivals. */
void traffic_free(struct traffic *traffic);

/* What a write of this size takes on a link, if nothing is resent. */
uint64_t traffic_wire_bytes(uint64_t size);
void traffic_write(struct traffic *traffic, struct stream *stream, uint64_t size, uint32_t step);

#endif
