/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Simulated packets, with their FIFO queues and their allocator. */
#ifndef BRAID_SIM_DATAGRAM_H
#define BRAID_SIM_DATAGRAM_H

#include "util/base.h"

/* The bytes of the Ethernet header and FCS, and of the IPv4 and UDP headers. */
#define DATAGRAM_OVERHEAD 46
/* These two sizes include the overhead. */
#define DATAGRAM_FULL 4150
#define DATAGRAM_SMALL 256

#define DATAGRAM_MAX_LENGTH (DATAGRAM_FULL - DATAGRAM_OVERHEAD)

struct datagram {
	struct datagram *next; /* in a queue or a free list */
	struct datagram *older; /* links every datagram that the pool has allocated */
	uint64_t arrives_at;
	uint32_t port; /* the port that last sent it */
	uint32_t source, destination; /* slots in the tree */
	uint16_t length;
	uint8_t path;
	bool marked;
	uint8_t bytes[];
};

struct datagram_queue {
	struct datagram *first, *last;
	uint64_t bytes; /* including the overhead */
};

/*
 * Has two sizes of buffer, so that ACKs and trimmed packets use little memory and cache. Unlike
 * util/pool.h it tracks the buffers in use, because a run ends with packets still in the fabric.
 */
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

/* Allocates a datagram of DATAGRAM_MAX_LENGTH. */
struct datagram *datagram_get(struct datagram_pool *pool);
/* Truncates a datagram from datagram_get(). Returns it, or a small copy that replaces it. */
struct datagram *datagram_cut(struct datagram_pool *pool, struct datagram *datagram, size_t length);
void datagram_put(struct datagram_pool *pool, struct datagram *datagram);
/* Frees every datagram, including those still in use. */
void datagram_pool_free(struct datagram_pool *pool);

#endif
