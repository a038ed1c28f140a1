// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/braid-sim/datagram.h"

#include <stdlib.h>
#include <string.h>

#include "tools/braid-sim/event_loop.h"

static struct datagram *take(struct datagram_pool *pool, struct datagram **spares, size_t size)
{
	struct datagram *datagram = *spares;

	if (datagram) {
		*spares = datagram->next;
		return datagram;
	}
	datagram = allocate(1, sizeof(*datagram) + size - DATAGRAM_OVERHEAD);
	datagram->older = pool->newest;
	pool->newest = datagram;
	return datagram;
}

struct datagram *datagram_get(struct datagram_pool *pool)
{
	struct datagram *datagram = take(pool, &pool->spare_full, DATAGRAM_FULL);

	datagram->length = DATAGRAM_MAX_LENGTH;
	datagram->marked = false;
	return datagram;
}

struct datagram *datagram_cut(struct datagram_pool *pool, struct datagram *datagram, size_t length)
{
	struct datagram *copy, *older;

	if (length + DATAGRAM_OVERHEAD > DATAGRAM_SMALL) {
		datagram->length = (uint16_t)length;
		return datagram;
	}
	copy = take(pool, &pool->spare_small, DATAGRAM_SMALL);
	older = copy->older;
	memcpy(copy, datagram, sizeof(*datagram) + length);
	copy->older = older;
	copy->length = (uint16_t)length;
	datagram_put(pool, datagram);
	return copy;
}

void datagram_put(struct datagram_pool *pool, struct datagram *datagram)
{
	struct datagram **spares = datagram_is_small(datagram) ? &pool->spare_small :
								 &pool->spare_full;

	datagram->next = *spares;
	*spares = datagram;
}

void datagram_pool_free(struct datagram_pool *pool)
{
	while (pool->newest) {
		struct datagram *datagram = pool->newest;

		pool->newest = datagram->older;
		free(datagram);
	}
}
