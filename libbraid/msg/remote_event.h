/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The immediate data that tells a target about an RMA operation. */
#ifndef BRAID_LIBBRAID_MSG_REMOTE_EVENT_H
#define BRAID_LIBBRAID_MSG_REMOTE_EVENT_H

#include "libbraid/msg/msg.h"

/* Returns the first target whose owner counts accesses to it, or NULL. */
const struct msg_rma_iov *msg_counted_target(const struct msg_bindings *bindings,
					     const struct msg_op_args *args);
/* Returns the operation's MSG_IMM_* word, or zero if the target need not be told. */
uint64_t msg_imm_for(const struct msg_op_args *args, bool is_counted);
/* Returns false, to be called again, if memory is short or too many completions are unread. */
bool msg_on_immediate(struct msg_endpoint *endpoint, const struct braid_cqe *cqe);

#endif
