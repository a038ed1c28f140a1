/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Helpers for tests of collectives. A job is a set of members in this one process, each with its
 * own domain. The environment variable SWITCHES gives each rank's switch, and so the job's size:
 * "127.0.0.1:4000 127.0.0.1:4001".
 */
#ifndef BRAID_TESTS_HARNESS_GROUP_H
#define BRAID_TESTS_HARNESS_GROUP_H

#include <rdma/fi_collective.h>

#include "tests/harness/endpoint.h"

struct member {
	struct endpoint *endpoint;
	struct fid_eq *eq;
};

struct job {
	int size;
	struct member members[MAX_PEERS];
	int leaves[MAX_PEERS]; /* for each rank, the lowest rank that uses the same switch */
};

/* A group of all the job's members, with each rank's handle to it. */
struct group {
	struct fid_mc *mcs[MAX_PEERS];
};

/* Opens an endpoint for collectives, at the switch that FI_BRAID_SWITCH names. */
struct member member_open(void);
void member_close(struct member *member);
/* Starts to join the group of the named endpoints. The join's context is the member. */
struct fid_mc *member_join(struct member *member, const struct name *names, int count);
/* Waits for the next join to complete. Returns its error as a positive number, or 0. */
int member_wait_join(struct member *member);

void job_open(struct job *job);
void job_close(struct job *job);
struct group job_join(struct job *job);
void job_leave(const struct job *job, const struct group *group);

#endif
