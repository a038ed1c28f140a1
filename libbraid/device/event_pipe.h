/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The soft NIC's stand-in for the kernel's completion channels and asynchronous event files. A pipe
 * holds thousands of events. While it is full, and so readable, further ones are dropped.
 */
#ifndef BRAID_LIBBRAID_DEVICE_EVENT_PIPE_H
#define BRAID_LIBBRAID_DEVICE_EVENT_PIPE_H

#include "libbraid/device/backend.h"

/* The events of one queue. All calls for the queues of one pipe must be serialised. */
struct event_source {
	struct braid_event_target target;
	uint32_t written;
};

/* The reader blocks, and belongs to the application. Returns 0 or a negative errno. */
int event_pipe_open(int *reader, int *writer);

void event_source_write_cq_event(struct event_source *source);
void event_source_write_async_event(struct event_source *source, enum braid_event event);
/*
 * Takes the source's unread events, each of event_size bytes, out of its pipe. Returns how many of
 * its events had been read.
 */
uint32_t event_source_withdraw(struct event_source *source, size_t event_size);

#endif
