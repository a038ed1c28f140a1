/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Packets in the fabric: their sizes, their queues, and the pool that they come from. */
#ifndef BRAID_SIM_DATAGRAM_H
#define BRAID_SIM_DATAGRAM_H

#include "lib/base.h"

/* Ethernet with its checksum, IPv4 and UDP. */
#define DATAGRAM_OVERHEAD 46
/* These two count the overhead. */
#define DATAGRAM_FULL 4150
#define DATAGRAM_SMALL 256

#define DATAGRAM_MAX_LENGTH (DATAGRAM_FULL - DATAGRAM_OVERHEAD)

struct datagram {
	struct datagram *next; /* in a queue, or among the spares */
	struct datagram *older; /* in the pool */
	uint64_t lands_at;
	uint32_t port; /* the latest that it left */
	uint32_t source, destination; /* slots of the tree */
	uint16_t length;
	uint8_t path;
	bool marked;
	uint8_t bytes[];
};

struct datagram_queue {
	struct datagram *first, *last;
	uint64_t bytes; /* on the wire */
};

/* Holds two sizes, so that acknowledgements and trimmed packets take little memory and cache. */
struct datagram_pool {
	struct datagram *spare_small, *spare_full;
	struct datagram *newest;
};

static inline uint32_t datagram_size(const struct datagram *datagram)
{
	return datagram->length + DATAGRAM_OVERHEAD;
}

static inline bool datagram_is_small(const struct datagram *datagram)
{
	return datagram_size(datagram) <= DATAGRAM_SMALL;
}

static inline void datagram_push(struct datagram_queue *queue, struct datagram *datagram)
{
	datagram->next = NULL;
	if (queue->first)
		queue->last->next = datagram;
	else
		queue->first = datagram;
	queue->last = datagram;
	queue->bytes += datagram_size(datagram);
}

/* The queue must not be empty. */
static inline struct datagram *datagram_pop(struct datagram_queue *queue)
{
	struct datagram *datagram = queue->first;

	queue->first = datagram->next;
	queue->bytes -= datagram_size(datagram);
	return datagram;
}

/* Returns one of the greatest length. */
struct datagram *datagram_get(struct datagram_pool *pool);
/* Shortens one that is not small. Returns it, or the copy that replaces it. */
struct datagram *datagram_cut(struct datagram_pool *pool, struct datagram *datagram, size_t length);
void datagram_put(struct datagram_pool *pool, struct datagram *datagram);
/* Frees those in use too. */
void datagram_pool_free(struct datagram_pool *pool);

#endif
