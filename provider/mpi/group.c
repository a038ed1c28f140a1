// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/mpi/group.h"

#include <stdlib.h>

#include "util/log.h"
#include "provider/mpi/stopwatch.h"

/*
 * How long a collective waits for the join. After that, calls go to MPI while the join continues,
 * and later communicators do not wait, so a silent switch delays a job only once.
 */
#define JOIN_WAIT (10 * SEC)
/* The interval between attempts to join, counted in collectives, doubles up to this limit. */
#define MAX_JOIN_INTERVAL 1024
/* This many freed communicators keep their call records, which a slower rank may still read. */
#define MAX_RETIRED 64

/* The values are in this order so that the minimum over all ranks is the group's state. */
enum join_state {
	JOIN_FAILED,
	JOIN_PENDING,
	JOIN_DONE
};

/*
 * An MPI_Comm_free in progress. The program's attribute delete callbacks may still run collectives
 * on the communicator, or free other communicators.
 */
struct freeing {
	MPI_Comm comm;
	struct group *group;
	struct freeing *outer;
};

static bool started;
static int keyval;
static atomic_bool switch_is_silent;
static _Thread_local struct freeing *innermost_freeing;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* protects the three below */
static struct list live = { &live, &live };
static struct group *retired[MAX_RETIRED];
static unsigned int next_retired;

void group_leave(struct group *group)
{
	if (group->mc)
		endpoint_leave(group->mc);
	group->mc = NULL;
}

static void group_free(struct group *group)
{
	if (!group)
		return;
	group_leave(group);
	if (group->mr)
		fi_close(&group->mr->fid);
	free(group->members);
	free(group);
}

static void retire(struct group *group)
{
	struct group *evicted = group;

	group_leave(group);
	pthread_mutex_lock(&lock);
	list_remove(&group->entry);
	if (group->joined) {
		evicted = retired[next_retired];
		retired[next_retired] = group;
		next_retired = (next_retired + 1) % MAX_RETIRED;
	}
	pthread_mutex_unlock(&lock);
	group_free(evicted);
}

static struct freeing *freeing_of(MPI_Comm comm)
{
	struct freeing *freeing = innermost_freeing;

	while (freeing && freeing->comm != comm)
		freeing = freeing->outer;
	return freeing;
}

static int delete_attribute(MPI_Comm comm, int key, void *group, void *unused)
{
	if (started && !freeing_of(comm))
		retire(group);
	return MPI_SUCCESS;
}

void groups_start(void)
{
	PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, delete_attribute, &keyval, NULL);
	started = true;
}

void groups_stop(void)
{
	started = false;
	/* A rank that is still in its last collective may need to read this rank's call records. */
	REAL(Barrier)(endpoint.comm);
	list_for_each(struct group, group, &live, entry) {
		PMPI_Comm_delete_attr(group->comm, keyval);
		list_remove(&group->entry);
		group_free(group);
	}
	for (size_t i = 0; i < MAX_RETIRED; i++)
		group_free(retired[i]);
	PMPI_Comm_free_keyval(&keyval);
}

/* The vote in MPI_Init covers only MPI_COMM_WORLD, so a spawned process may lack this library. */
static bool is_within_world(MPI_Comm comm, int size)
{
	MPI_Group own, world, common;
	int common_size;

	PMPI_Comm_group(comm, &own);
	PMPI_Comm_group(endpoint.comm, &world);
	PMPI_Group_intersection(own, world, &common);
	PMPI_Group_size(common, &common_size);
	PMPI_Group_free(&common);
	PMPI_Group_free(&world);
	PMPI_Group_free(&own);
	return common_size == size;
}

static struct group *group_new(MPI_Comm comm, int size)
{
	struct group *group = calloc(1, sizeof(*group));

	if (group && is_within_world(comm, size)) {
		group->members = calloc(size, sizeof(*group->members));
		if (!group->members) {
			free(group);
			group = NULL;
		}
	}
	if (!group) {
		PMPI_Comm_call_errhandler(comm, MPI_ERR_NO_MEM);
		return NULL;
	}
	group->comm = comm;
	group->size = size;
	PMPI_Comm_rank(comm, &group->rank);
	pthread_mutex_lock(&lock);
	list_append(&live, &group->entry);
	pthread_mutex_unlock(&lock);
	return group;
}

static struct group *attribute_of(MPI_Comm comm)
{
	struct group *group;
	int found = false;

	PMPI_Comm_get_attr(comm, keyval, &group, &found);
	return found ? group : NULL;
}

struct group *group_of(MPI_Comm comm)
{
	struct freeing *freeing;
	struct group *group;

	if (!started || comm == MPI_COMM_NULL)
		return NULL;
	freeing = freeing_of(comm);
	group = freeing ? freeing->group : attribute_of(comm);
	if (!group) {
		int is_inter, size;

		if (PMPI_Comm_test_inter(comm, &is_inter) || is_inter ||
		    PMPI_Comm_size(comm, &size) || size == 1)
			return NULL;
		group = group_new(comm, size);
		if (freeing)
			freeing->group = group;
		else if (group)
			PMPI_Comm_set_attr(comm, keyval, group);
	}
	return group && group->members ? group : NULL;
}

/*
 * MPI deletes attributes in any order, so the group is detached from its attribute and kept here
 * until every delete callback has run.
 */
static int free_comm(int (*real_free)(MPI_Comm *), MPI_Comm *comm)
{
	struct freeing freeing = { .outer = innermost_freeing };
	int status;

	if (!started || !comm || *comm == MPI_COMM_NULL)
		return real_free(comm);
	freeing.comm = *comm;
	freeing.group = attribute_of(*comm);
	innermost_freeing = &freeing;
	if (freeing.group)
		PMPI_Comm_delete_attr(*comm, keyval);
	status = real_free(comm);
	innermost_freeing = freeing.outer;
	if (freeing.group && status == MPI_SUCCESS)
		retire(freeing.group);
	else if (freeing.group)
		PMPI_Comm_set_attr(freeing.comm, keyval, freeing.group);
	return status;
}

INTERPOSE(Comm_free, (MPI_Comm * comm), comm)
{
	return free_comm(REAL(Comm_free), comm);
}

INTERPOSE(Comm_disconnect, (MPI_Comm * comm), comm)
{
	return free_comm(REAL(Comm_disconnect), comm);
}

/* Returns false, at all ranks, if any rank could not register its call records. */
static bool exchange_addresses(struct group *group)
{
	struct member own = { .comm_key = braid_random(NULL) };
	int world_rank;

	PMPI_Comm_rank(endpoint.comm, &world_rank);
	own.address = world_rank;
	if (group->mr || !fi_mr_reg(endpoint.domain, group->records, sizeof(group->records),
				    FI_REMOTE_READ, 0, 0, 0, &group->mr, NULL)) {
		own.records = (uintptr_t)group->records;
		own.key = fi_mr_key(group->mr);
	}
	REAL(Allgather)
	(&own, sizeof(own), MPI_BYTE, group->members, sizeof(own), MPI_BYTE, group->comm);
	for (int rank = 0; rank < group->size; rank++) {
		if (!group->members[rank].records)
			return false;
	}
	return true;
}

static bool start_join(struct group *group)
{
	struct fi_av_set_attr attr = {
		.start_addr = FI_ADDR_NOTAVAIL,
		.end_addr = FI_ADDR_NOTAVAIL,
		.comm_key = (uint8_t *)&group->members[0].comm_key,
		.comm_key_size = sizeof(group->members[0].comm_key),
	};
	struct fid_av_set *set;
	int err = 0;

	if (!exchange_addresses(group) || fi_av_set(endpoint.av, &attr, &set, NULL))
		return false;
	for (int rank = 0; !err && rank < group->size; rank++)
		err = fi_av_set_insert(set, group->members[rank].address);
	group->join.done = false;
	err = err   ?:
		      fi_join_collective(endpoint.ep, FI_ADDR_NOTAVAIL, set, 0, &group->mc,
					 &group->join);
	fi_close(&set->fid);
	return !err;
}

static void wait_for_join(const struct group *group)
{
	struct stopwatch stopwatch = {};

	for (unsigned int iteration = 1; !group->join.done && !switch_is_silent; iteration++) {
		endpoint_poll();
		endpoint_progress(iteration);
		if (stopwatch_read(&stopwatch) >= JOIN_WAIT)
			switch_is_silent = true;
	}
}

/*
 * Every rank is inside the same blocking collective, so it is safe to use the program's
 * communicator.
 */
static void try_join(struct group *group)
{
	int state = JOIN_FAILED;

	if (!group->mc && start_join(group))
		wait_for_join(group);
	if (group->mc)
		state = !group->join.done ? JOIN_PENDING :
			group->join.err	  ? JOIN_FAILED :
					    JOIN_DONE;
	REAL(Allreduce)(MPI_IN_PLACE, &state, 1, MPI_INT, MPI_MIN, group->comm);
	if (state == JOIN_DONE) {
		group->joined = true;
		switch_is_silent = false;
		return;
	}
	if (state == JOIN_FAILED)
		group_leave(group);
	if (!group->rank)
		braid_warn(
			"a communicator's collectives are left to MPI until all of its ranks can "
			"join at a switch");
	group->join_interval = min_u64(2 * group->join_interval + 1, MAX_JOIN_INTERVAL);
	group->calls_until_join = group->join_interval;
}

bool group_is_joined(struct group *group)
{
	if (group->joined)
		return true;
	if (group->mc)
		endpoint_poll();
	if (group->calls_until_join)
		group->calls_until_join--;
	else
		try_join(group);
	return group->joined;
}

void group_fall_back(struct group *group)
{
	group->joined = false;
	group->join_interval = 0;
	if (!group->rank)
		braid_warn("a communicator has lost its switch: its collectives are left to MPI "
			   "until it can join again");
}
