/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The state of a CollNet communicator, which collnet_group.c and collnet_call.c share. */
#ifndef BRAID_PROVIDER_NCCL_COLLNET_GROUP_H
#define BRAID_PROVIDER_NCCL_COLLNET_GROUP_H

#include "libbraid/msg/collective.h"
#include "provider/nccl/comm.h"

struct collnet {
	uint32_t ranks, rank;
	struct nccl_handle *handles; /* by rank */
	struct braid_address *addresses; /* the same ranks' first rails, for keep-alives */
	struct {
		struct rail *rail;
		struct coll_group *group;
	} groups[MAX_GROUPS];
	uint32_t group_count; /* zero after collnet_leave() */
	uint32_t joined, next_group;
	struct coll_failure join_failure;
	struct list queued; /* calls that wait for room in their group, in order */
	struct list posted; /* the other unfinished calls */
};

/* Says why a join or a call failed, naming the rank or the switch at fault. The caller frees it. */
char *collnet_explain(const struct collnet *collnet, const struct braid_sockaddr *culprit,
		      enum msg_status status);
/* Leaves the groups, which fails every unfinished call. No call touches its buffers afterwards. */
void collnet_leave(struct collnet *collnet);
/* Fails the queued calls and forgets the posted ones, which fail as their groups are left. */
void collnet_drop_calls(struct collnet *collnet);

#endif
