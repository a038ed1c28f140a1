/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* An endpoint's part in collectives. The rules of protocol.h hold here too. */
#ifndef BRAID_PROTOCOL_COLLECTIVE_H
#define BRAID_PROTOCOL_COLLECTIVE_H

#include "collective/member.h"
#include "provider/protocol/protocol.h"

struct msg_collective {
	struct coll_group *group;
	uint32_t rank;
	struct coll_shape shape;
	struct coll_plan plan;
	const void *source;
	void *result;
};

/* Gives the endpoint a second queue pair, whose address only the switch learns. */
int msg_member_open(struct msg_endpoint *endpoint, const struct braid_host *its_switch,
		    uint32_t timeout_ms, struct braid_error *error);

/* As coll_join() and coll_leave(). Groups must be left before their endpoint closes. */
int msg_join(struct msg_endpoint *endpoint, const struct coll_join *join,
	     struct coll_group **group);
void msg_leave(struct msg_endpoint *endpoint, struct coll_group *group);

/* The request gives only the completion's context, label, counts and REQUEST_REPORT. */
int msg_collective(struct msg_endpoint *endpoint, const struct msg_collective *collective,
		   const struct msg_request *request);

#endif
