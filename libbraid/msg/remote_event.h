/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The immediate data that tells a target about an RMA operation. */
#ifndef BRAID_LIBBRAID_MSG_REMOTE_EVENT_H
#define BRAID_LIBBRAID_MSG_REMOTE_EVENT_H

#include "libbraid/msg/msg.h"

/* Returns the NIC's key for the first target MR that has a counter bound, or zero. */
uint64_t msg_counted_key(const struct msg_op_args *args);
/* Returns the operation's MSG_IMM_* word, or zero if the target need not be told. */
uint64_t msg_imm_for(const struct msg_op_args *args);
/* Returns false, to be called again, if memory is short or too many completions are unread. */
bool msg_on_immediate(struct msg_endpoint *endpoint, const struct braid_cqe *cqe);

#endif
