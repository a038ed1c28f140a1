/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Copies of injected buffers, for operations that cannot be posted before the call returns. */
#ifndef BRAID_LIBBRAID_MSG_INJECT_BUFFER_H
#define BRAID_LIBBRAID_MSG_INJECT_BUFFER_H

#include "libbraid/msg/msg.h"

/* Returns whether the worker is within MSG_MAX_INJECT_BUFFERED, and warns if it is not. */
bool msg_inject_buffer_fits(const struct msg_worker *worker, size_t length);
/* Points *buffer at a copy of its bytes. Returns the copy, or NULL if memory is short. */
void *msg_inject_buffer_alloc(struct msg_worker *worker, struct msg_iov *buffer, size_t length);
void msg_inject_buffer_free(struct msg_worker *worker, void *copy, size_t length);

#endif
