/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The switch group that stands for an MPI communicator: its join, its rejoin after a failure, and
 * its release.
 */
#ifndef BRAID_PROVIDER_MPI_GROUP_H
#define BRAID_PROVIDER_MPI_GROUP_H

#include <stdalign.h>

#include "collective/wire.h"
#include "util/list.h"
#include "provider/mpi/endpoint.h"

/*
 * How a call ended at one rank. If the switch dies during a call, the ranks at which the call
 * failed read this by RDMA (see offload.c).
 */
struct call_record {
	alignas(16) uint8_t result[COLL_MAX_EAGER]; /* the result of an eager call */
	_Atomic uint8_t tagged_state; /* from tag_state(); one byte, so that no read is torn */
};

/* No rank gets two calls ahead of another, so calls alternate between two records. */
#define CALL_RECORDS 2

/* What each rank tells the others before a join. */
struct member {
	uint64_t address; /* the rank's fi_addr_t */
	uint64_t records, key; /* the address and key of its call records; zero if unregistered */
	uint64_t comm_key; /* random; rank 0's value makes this join's group id unique */
};

struct group {
	struct call_record records[CALL_RECORDS];
	struct fid_mr *mr;
	uint64_t calls; /* how many calls have been sent to the switch */

	MPI_Comm comm;
	int rank, size;
	struct member *members; /* by rank; NULL if any is outside MPI_COMM_WORLD */

	struct fid_mc *mc;
	struct completion join;
	/* These three are the same at all ranks. */
	bool joined;
	unsigned int calls_until_join, join_interval;

	struct list entry;
};

/*
 * Communicators can be offloaded between these two calls. The second is collective over
 * MPI_COMM_WORLD.
 */
void groups_start(void);
void groups_stop(void);

/*
 * Finds or creates the communicator's group, without communication. Returns NULL, at all ranks, for
 * a communicator that is never offloaded.
 */
struct group *group_of(MPI_Comm comm);
/*
 * Every rank calls this once for each collective, and it joins the switch if an attempt is due. It
 * returns the same at all ranks: whether this collective goes to the switch.
 */
bool group_is_joined(struct group *group);
/* Ends the group at the switch, which fails the other ranks' current or next call. */
void group_leave(struct group *group);
/* All ranks call this in the same collective. They then use MPI until they have rejoined. */
void group_fall_back(struct group *group);

#endif
