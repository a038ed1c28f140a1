// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* An endpoint's pinned packet buffers: as many as the locked-memory limit comfortably allows. */
#include <errno.h>
#include <inttypes.h>
#include <sys/mman.h>

#include "provider/protocol/internal.h"

/* A third of them are for sending. */
#define MIN_BUFFERS 3
#define MAX_BUFFERS (3ULL * MSG_MAX_SEND_BUFFERS)
/* The nth endpoint takes an nth of this fraction of what can still be pinned, so that many fit. */
#define SHARE 4

static int map_and_pin(struct msg_buffers *buffers, struct pinner *pinner, uint32_t count)
{
	size_t size = count * MSG_MAX_PACKET;
	int err;

	buffers->memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
			       0);
	if (buffers->memory == MAP_FAILED)
		return -ENOMEM;
	err = pin_acquire_private(pinner, buffers->memory, size, BRAID_ACCESS_LOCAL_WRITE,
				  &buffers->pin);
	if (err)
		munmap(buffers->memory, size);
	return err;
}

static int explain(int err, uint64_t limit, struct braid_error *error)
{
	uint64_t needed = pin_size(NULL, MIN_BUFFERS * MSG_MAX_PACKET);

	if (err != -ENOMEM || limit == UINT64_MAX)
		return braid_fail(error, err, "cannot register an endpoint's buffers: %s",
				  strerror(-err));
	return braid_fail(error, err,
			  "cannot pin %" PRIu64 " KiB more for an endpoint: the locked-memory "
			  "limit is %" PRIu64 " KiB (raise it with ulimit -l)",
			  needed >> 10, limit >> 10);
}

int msg_buffers_create(struct msg_buffers *buffers, struct pinner *pinner, uint32_t rivals,
		       struct braid_error *error)
{
	uint32_t count = min_u64(pin_room(pinner) / SHARE / (rivals + 1) / MSG_MAX_PACKET,
				 MAX_BUFFERS);
	int err;

	/* Other domains and libraries draw on the same limit, unseen. */
	for (;; count /= 2) {
		count = max_u64(count, MIN_BUFFERS);
		err = map_and_pin(buffers, pinner, count);
		if (!err)
			break;
		if (err != -ENOMEM || count == MIN_BUFFERS)
			return explain(err, pinner->device->pin_limit, error);
	}
	buffers->send_count = count / 3;
	buffers->receive_count = count - buffers->send_count;
	for (uint32_t i = buffers->receive_count; i < count; i++)
		buffers->free[buffers->free_count++] = msg_buffer(buffers, i);
	return 0;
}

void msg_buffers_destroy(struct msg_buffers *buffers, struct pinner *pinner)
{
	pin_release(pinner, &buffers->pin);
	munmap(buffers->memory, (buffers->receive_count + buffers->send_count) * MSG_MAX_PACKET);
}
