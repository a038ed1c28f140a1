// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Copies of injected buffers whose operations could not leave before the call returned. */
#include "provider/protocol/internal.h"
#include "provider/warn.h"

#define MAX_PARKED (256 * MIB)

bool msg_can_park(const struct msg_engine *engine, size_t length)
{
	if (likely(engine->parked_bytes + length <= MAX_PARKED))
		return true;
	braid_warn("%llu MiB of injected data await their peers; "
		   "no more can be sent until some are received",
		   MAX_PARKED / MIB);
	return false;
}

void *msg_park(struct msg_engine *engine, struct vector *buffer, size_t length)
{
	void *copy = malloc(length);

	if (!copy)
		return NULL;
	vector_read(buffer, 0, copy, length);
	buffer->pieces[0] = (struct iovec){ copy, length };
	engine->parked_bytes += length;
	return copy;
}

void msg_unpark(struct msg_engine *engine, void *copy, size_t length)
{
	engine->parked_bytes -= length;
	free(copy);
}
