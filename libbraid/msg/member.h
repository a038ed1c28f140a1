/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* How the worker and the endpoint drive the endpoint's member of collectives, in collective.c. */
#ifndef BRAID_LIBBRAID_MSG_MEMBER_H
#define BRAID_LIBBRAID_MSG_MEMBER_H

#include "libbraid/msg/msg.h"

struct msg_member;

void msg_member_handle_cqe(struct msg_member *member, const struct braid_cqe *cqe);
void msg_member_progress(struct msg_member *member);
/* Returns when to call msg_member_progress() if no completion comes first, or NEVER. */
uint64_t msg_member_deadline(const struct msg_member *member);
/* Returns the list of the unfinished calls' completions. */
const struct list *msg_member_calls(const struct msg_member *member);
/* Returns whether a group's END has yet to reach the switch. */
bool msg_member_lingers(const struct msg_member *member);
/* Fails every call. The NIC must have stopped using the member's QP. */
void msg_member_stop(struct msg_member *member);
void msg_member_fork_child(struct msg_member *member);
void msg_member_close(struct msg_endpoint *endpoint);

#endif
