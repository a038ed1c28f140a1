/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * A bounded pool of objects of one size. Freed objects are reused, so steady traffic never calls
 * malloc().
 */
#ifndef BRAID_UTIL_POOL_H
#define BRAID_UTIL_POOL_H

#include <stdlib.h>

#include "util/base.h"

/*
 * The pool keeps this many free objects and gives the rest back to malloc(), so that memory shrinks
 * after a burst.
 */
#ifndef POOL_MAX_SPARE
#define POOL_MAX_SPARE 4096
#endif

struct pool_spare {
	struct pool_spare *next;
};

struct pool {
	size_t size;
	size_t available; /* how many more objects may be allocated */
	size_t spare_count;
	struct pool_spare *spares;
};

/* Returns uninitialised memory, or NULL at the limit or if memory is short. */
static inline void *pool_alloc(struct pool *pool)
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

/* Frees an object without keeping it as a spare. */
static inline void pool_discard(struct pool *pool, void *object)
{
	pool->available++;
	free(object);
}

static inline void pool_free(struct pool *pool, void *object)
{
	struct pool_spare *spare = object;

	if (unlikely(pool->spare_count == POOL_MAX_SPARE)) {
		pool_discard(pool, object);
		return;
	}
	pool->available++;
	spare->next = pool->spares;
	pool->spares = spare;
	pool->spare_count++;
}

static inline void pool_destroy(struct pool *pool)
{
	for (struct pool_spare *spare = pool->spares, *next; spare; spare = next) {
		next = spare->next;
		free(spare);
	}
}

#endif
