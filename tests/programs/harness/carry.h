/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Messages between buffers that the test provides. */
#ifndef BRAID_TESTS_CARRY_H
#define BRAID_TESTS_CARRY_H

#include "tests/programs/harness/endpoint.h"

struct route {
	struct endpoint *sender, *receiver;
};

/* One message on its way. */
struct carriage {
	struct route route;
	const void *source;
	void *target;
	size_t size;
	struct op send, receive;
};

#define CARRIAGE(by, from, into, bytes) \
	((struct carriage){ .route = (by), .source = (from), .target = (into), .size = (bytes) })

struct route route_open(void);

/* The two halves may be posted in either order, and again once they have finished. */
void carriage_send(struct carriage *carriage);
void carriage_receive(struct carriage *carriage);
/* Requires that both halves succeed, but does not look at the bytes. */
void carriage_finish(struct carriage *carriage);

/* All three steps. */
void carry(struct route route, const void *source, void *target, size_t size);
/* Requires that the bytes arrive, in a target that held others. */
void carry_checked(struct route route, const void *source, void *target, size_t size);
/* Requires that this message pins its buffer, and that the same again finds it in the cache. */
void carry_until_cached(struct route route, const void *source, void *target, size_t size);

#endif
