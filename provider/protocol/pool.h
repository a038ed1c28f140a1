/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Objects of one size, up to a limit, recycled so that steady traffic never allocates. */
#ifndef BRAID_PROTOCOL_POOL_H
#define BRAID_PROTOCOL_POOL_H

#include <stdlib.h>

#include "lib/base.h"

/* Beyond this many, returned objects are freed, so that a burst's memory comes back. */
#ifndef POOL_MAX_SPARE
#define POOL_MAX_SPARE 4096
#endif

struct pool_spare {
	struct pool_spare *next;
};

struct pool {
	size_t size;
	size_t available; /* how many more may be taken */
	size_t spare_count;
	struct pool_spare *spares;
};

/* Returns uninitialised memory, or NULL at the limit or if memory is short. */
static inline void *pool_take(struct pool *pool)
{
	struct pool_spare *object = pool->spares;

	if (unlikely(!pool->available))
		return NULL;
	if (likely(object)) {
		pool->spares = object->next;
		pool->spare_count--;
	} else {
		object = malloc(pool->size);
		if (!object)
			return NULL;
	}
	pool->available--;
	return object;
}

static inline void pool_return(struct pool *pool, void *object)
{
	struct pool_spare *spare = object;

	pool->available++;
	if (unlikely(pool->spare_count == POOL_MAX_SPARE)) {
		free(object);
		return;
	}
	spare->next = pool->spares;
	pool->spares = spare;
	pool->spare_count++;
}

static inline void pool_free(struct pool *pool)
{
	for (struct pool_spare *spare = pool->spares, *next; spare; spare = next) {
		next = spare->next;
		free(spare);
	}
}

#endif
