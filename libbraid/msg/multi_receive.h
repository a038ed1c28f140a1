/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Multi-receive buffers (FI_MULTI_RECV), each of which takes many messages. */
#ifndef BRAID_LIBBRAID_MSG_MULTI_RECEIVE_H
#define BRAID_LIBBRAID_MSG_MULTI_RECEIVE_H

#include "libbraid/msg/msg.h"

struct msg_receive;

struct msg_multi_receive {
	uint64_t used; /* bytes */
	uint64_t min_multi_recv;
	uint32_t pending; /* entries that have not completed */
	bool retired; /* it is no longer posted */
};

bool msg_multi_fits(const struct msg_receive *multi, uint64_t length);
/* Returns a receive for the buffer's next free bytes, or NULL if memory is short. */
struct msg_receive *msg_multi_alloc_entry(struct msg_endpoint *endpoint, struct msg_receive *multi,
					  uint64_t length);
/* Unposts the buffer. It is released once all its entries have completed. */
void msg_multi_retire(struct msg_endpoint *endpoint, struct msg_receive *multi,
		      enum msg_status status);
void msg_multi_entry_complete(struct msg_receive *receive);

#endif
