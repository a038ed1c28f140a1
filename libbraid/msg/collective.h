/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Collectives that an endpoint offloads to braid-switch. The rules of msg.h hold here too. */
#ifndef BRAID_LIBBRAID_MSG_COLLECTIVE_H
#define BRAID_LIBBRAID_MSG_COLLECTIVE_H

#include "collective/member.h"
#include "libbraid/msg/msg.h"

struct msg_collective {
	struct coll_group *group;
	uint32_t rank;
	struct coll_call_desc desc;
	struct coll_plan plan;
	const void *source;
	void *result;
	/* The keys of MRs that hold those, or zero to register them for this call. */
	uint64_t source_key, result_key;
};

/* Gives the endpoint a second QP, whose address only the switch learns. */
int msg_member_open(struct msg_endpoint *endpoint, const struct braid_sockaddr *switch_address,
		    uint32_t timeout_ms, struct braid_error *error);

/* These wrap coll_join() and coll_leave(). Leave every group before its endpoint closes. */
int msg_join(struct msg_endpoint *endpoint, const struct coll_join *join,
	     struct coll_group **group);
void msg_leave(struct msg_endpoint *endpoint, struct coll_group *group);

/* Of args, only context, cq_flags, counts and MSG_OP_SIGNALED are used. */
int msg_collective(struct msg_endpoint *endpoint, const struct msg_collective *collective,
		   const struct msg_op_args *args);

#endif
