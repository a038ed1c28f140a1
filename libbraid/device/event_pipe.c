// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "libbraid/device/event_pipe.h"

#include <errno.h>
#include <fcntl.h>
#include <rdma/ib_user_verbs.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

/*
 * Withdrawing events takes reads that never block, whatever mode the application gives its own
 * descriptor. The writer is therefore a second opening of the pipe, for reading too.
 */
int event_pipe_open(int *reader, int *writer)
{
	char path[32];
	int ends[2], err;

	if (pipe2(ends, O_CLOEXEC))
		return -errno;
	snprintf(path, sizeof(path), "/proc/self/fd/%d", ends[0]);
	*writer = open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
	err = *writer < 0 ? -errno : 0;
	close(ends[1]);
	if (err)
		close(ends[0]);
	else
		*reader = ends[0];
	return err;
}

static void write_event(struct event_source *source, const void *event, size_t size)
{
	source->written += source->target.fd >= 0 && write(source->target.fd, event, size) > 0;
}

void event_source_write_cq_event(struct event_source *source)
{
	struct ib_uverbs_comp_event_desc desc = { .cq_handle = source->target.cookie };

	write_event(source, &desc, sizeof(desc));
}

void event_source_write_async_event(struct event_source *source, enum braid_event event)
{
	/* The kernel's headers for user space lack these values of enum ib_event_type. */
	static const uint8_t types[BRAID_EVENTS] = {
		[BRAID_EVENT_QP_FATAL] = 1,	     [BRAID_EVENT_QP_REQ_ERR] = 2,
		[BRAID_EVENT_QP_ACCESS_ERR] = 3,     [BRAID_EVENT_COMM_EST] = 4,
		[BRAID_EVENT_SQ_DRAINED] = 5,	     [BRAID_EVENT_SRQ_LIMIT] = 15,
		[BRAID_EVENT_LAST_WQE_REACHED] = 16,
	};
	struct ib_uverbs_async_event_desc desc = { .element = source->target.cookie,
						   .event_type = types[event] };

	write_event(source, &desc, sizeof(desc));
}

/* Both kinds of event start with the cookie. The events of other queues go back in their order. */
uint32_t event_source_withdraw(struct event_source *source, size_t event_size)
{
	struct ib_uverbs_async_event_desc event;
	int fd = source->target.fd, queued = 0;

	if (source->written)
		ioctl(fd, FIONREAD, &queued);
	for (; queued > 0 && read(fd, &event, event_size) > 0; queued -= (int)event_size) {
		if (event.element == source->target.cookie)
			source->written--;
		else if (write(fd, &event, event_size) < 0)
			break;
	}
	return source->written;
}
