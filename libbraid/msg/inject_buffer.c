// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Copies injected buffers, and limits the memory that a worker's copies take. */
#include "libbraid/msg/inject_buffer.h"

#include "libbraid/msg/worker.h"
#include "util/log.h"

bool msg_inject_buffer_fits(const struct msg_worker *worker, size_t length)
{
	if (likely(worker->inject_buffered_bytes + length <= MSG_MAX_INJECT_BUFFERED))
		return true;
	braid_warn("%llu MiB of injected data await their peers; "
		   "no more can be sent until some are received",
		   MSG_MAX_INJECT_BUFFERED / MIB);
	return false;
}

void *msg_inject_buffer_alloc(struct msg_worker *worker, struct msg_iov *buffer, size_t length)
{
	void *copy = malloc(length);

	if (!copy)
		return NULL;
	msg_iov_read(buffer, 0, copy, length);
	buffer->iov[0] = (struct iovec){ copy, length };
	worker->inject_buffered_bytes += length;
	return copy;
}

void msg_inject_buffer_free(struct msg_worker *worker, void *copy, size_t length)
{
	worker->inject_buffered_bytes -= length;
	free(copy);
}
