/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Members of collectives, all in this process and each with a domain of its own.
 * SWITCHES lists each one's switch, by rank: "127.0.0.1:4000 127.0.0.1:4001".
 */
#ifndef BRAID_TESTS_TEAM_H
#define BRAID_TESTS_TEAM_H

#include <rdma/fi_collective.h>

#include "tests/programs/harness/endpoint.h"

struct member {
	struct endpoint *endpoint;
	struct fid_eq *eq;
};

struct team {
	int size;
	struct member members[MAX_PEERS];
	int leaves[MAX_PEERS]; /* equal for members on one switch */
};

/* One group of a whole team, as each member has it. */
struct group {
	struct fid_mc *mcs[MAX_PEERS];
};

/* Uses FI_BRAID_SWITCH as it is. */
struct member member_open(void);
void member_close(struct member *member);
/* Starts to join the group of these. The join's context is the member. */
struct fid_mc *member_join(struct member *member, const struct name *names, int count);
/* Waits for the next join to end. Returns its error. */
int member_joined(struct member *member);

void team_open(struct team *team);
void team_close(struct team *team);
struct group team_join(struct team *team);
void team_leave(const struct team *team, const struct group *group);

#endif
