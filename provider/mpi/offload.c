// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Runs a collective at the switch, and recovers if the switch fails.
 *
 * A switch may die when it has completed a call at only some ranks. Those ranks have returned to
 * the program, and may never enter this library again. So each rank records how the call ended, in
 * memory that the others can read by RDMA. A rank at which the call failed takes the result from
 * any rank at which it succeeded. If it failed at every rank, all repeat it in MPI.
 */
#include "provider/mpi/offload.h"

#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <stdlib.h>
#include <string.h>

#include "util/system.h"
#include "libbraid/device/memory.h"
#include "util/log.h"

/* The back-off between RDMA reads of the record of a rank that has not yet finished the call. */
#define MIN_READ_INTERVAL (100 * USEC)
#define MAX_READ_INTERVAL (20 * MSEC)

/* How a call ended at one rank. */
enum call_state {
	UNKNOWN, /* the call has not ended there, or the rank cannot be reached */
	OFFLOADED, /* the switch completed the call */
	DECLINED, /* no buffer was touched, and every rank passes the call to MPI */
	FAILED, /* the group failed, and the call may still have completed at other ranks */
	CALL_STATES
};

static _Atomic uint64_t offloaded;

uint64_t offloaded_calls(void)
{
	return offloaded;
}

static size_t source_blocks(const struct group *group, const struct call *call)
{
	return call->kind == FI_ALLTOALL || call->kind == FI_REDUCE_SCATTER ||
			       call->kind == FI_SCATTER ?
		       group->size :
		       1;
}

static size_t result_blocks(const struct group *group, const struct call *call)
{
	return call->kind == FI_ALLTOALL || call->kind == FI_ALLGATHER || call->kind == FI_GATHER ?
		       group->size :
		       1;
}

static size_t block_size(const struct call *call)
{
	return call->count * call->element_size;
}

static bool reduces(const struct call *call)
{
	return call->kind == FI_ALLREDUCE || call->kind == FI_REDUCE ||
	       call->kind == FI_REDUCE_SCATTER;
}

static bool comes_from_root(const struct call *call)
{
	return call->kind == FI_BROADCAST || call->kind == FI_SCATTER;
}

static bool receives_result(const struct group *group, const struct call *call)
{
	if (call->kind == FI_REDUCE || call->kind == FI_GATHER)
		return group->rank == call->root;
	if (call->kind == FI_BROADCAST)
		return group->rank != call->root;
	return call->kind != FI_SCATTER || call->result || group->rank != call->root;
}

static ssize_t post(const struct group *group, const struct call *call, struct completion *context)
{
	fi_addr_t address = fi_mc_addr(group->mc), root = group->members[call->root].address;

#define BUFFERS endpoint.ep, call->source, call->count, NULL, call->result, NULL, address
	switch (call->kind) {
	case FI_BROADCAST:
		return fi_broadcast(endpoint.ep, call->result, call->count, NULL, address, root,
				    call->type, 0, context);
	case FI_ALLTOALL:
		return fi_alltoall(BUFFERS, call->type, 0, context);
	case FI_ALLREDUCE:
		return fi_allreduce(BUFFERS, call->type, call->op, 0, context);
	case FI_ALLGATHER:
		return fi_allgather(BUFFERS, call->type, 0, context);
	case FI_REDUCE_SCATTER:
		return fi_reduce_scatter(BUFFERS, call->type, call->op, 0, context);
	case FI_REDUCE:
		return fi_reduce(BUFFERS, root, call->type, call->op, 0, context);
	case FI_SCATTER:
		return fi_scatter(BUFFERS, root, call->type, 0, context);
	case FI_GATHER:
		return fi_gather(BUFFERS, root, call->type, 0, context);
	default:
		return fi_barrier(endpoint.ep, address, context);
	}
#undef BUFFERS
}

static enum call_state run_at_switch(const struct group *group, const struct call *call)
{
	/*
	 * To force a fall-back, a rank posts this descriptor, which no MPI call translates to. The
	 * switch then reports a disagreement to every rank, or success if every rank has posted it.
	 */
	static const struct call forced_fallback = { .kind = FI_ALLGATHER, .type = FI_INT8 };
	struct completion completion = {};
	bool forced;
	int err;

	if (!group->mc)
		return FAILED;
	forced = !call || post(group, call, &completion);
	if (forced && post(group, &forced_fallback, &completion))
		return FAILED;
	err = endpoint_wait(&completion);
	if (err == FI_EFAULT && !group->rank)
		braid_warn("a collective is left to MPI, as later ones may be: a rank's buffer is "
			   "not in host memory, or cannot be pinned (check ulimit -l)");
	if (err == FI_EINVAL || err == FI_EFAULT)
		return DECLINED;
	return err ? FAILED : forced ? DECLINED : OFFLOADED;
}

static struct call_record *current_record(struct group *group)
{
	return &group->records[group->calls % CALL_RECORDS];
}

/* Tags the state with the low bits of the call's number, so that a stale record is recognised. */
static uint8_t tag_state(const struct group *group, enum call_state state)
{
	return group->calls * CALL_STATES + state;
}

/* Reads another rank's copy of a field. field points into this rank's own records. */
static bool read_remote(const struct group *group, int rank, const void *field, void *to,
			size_t size)
{
	const struct member *member = &group->members[rank];
	uint64_t address = member->records + (field - (const void *)group->records);
	struct completion completion = {};
	unsigned int iteration = 0;
	ssize_t err;

	while ((err = fi_read(endpoint.ep, to, size, NULL, member->address, address, member->key,
			      &completion)) == -FI_EAGAIN)
		endpoint_progress(++iteration);
	return !err && !endpoint_wait(&completion);
}

/*
 * Polls a rank's record until the call has ended there. Returns UNKNOWN if the rank is unreachable.
 */
static enum call_state read_state(struct group *group, int rank)
{
	const void *field = (const void *)&current_record(group)->tagged_state;
	uint64_t interval = MIN_READ_INTERVAL;
	uint8_t tagged_state;

	while (read_remote(group, rank, field, &tagged_state, sizeof(tagged_state))) {
		enum call_state state = tagged_state % CALL_STATES;
		uint64_t next_read = braid_now() + interval;

		if (state != UNKNOWN && tagged_state == tag_state(group, state))
			return state;
		for (unsigned int iteration = 1; braid_now() < next_read; iteration++)
			endpoint_progress(iteration);
		interval = min_u64(2 * interval, MAX_READ_INTERVAL);
	}
	return UNKNOWN;
}

/*
 * After a local failure, adopts the state and the result of any rank at which the call did not
 * fail.
 */
static enum call_state recover(struct group *group, size_t result_size)
{
	uint8_t *result = current_record(group)->result;

	group_leave(group);
	for (int i = 1; i < group->size; i++) {
		int rank = (group->rank + i) % group->size;
		enum call_state state = read_state(group, rank);

		if (state == OFFLOADED && result_size &&
		    !read_remote(group, rank, result, result, result_size))
			return UNKNOWN;
		if (state != FAILED)
			return state;
	}
	/* No rank may reuse or free its records while another is still reading them. */
	REAL(Barrier)(group->comm);
	group_fall_back(group);
	return FAILED;
}

/* Every rank gets the same state, or UNKNOWN. The call writes result_size bytes into the record. */
static enum call_state run(struct group *group, const struct call *call, size_t result_size)
{
	enum call_state state = run_at_switch(group, call);

	current_record(group)->tagged_state = tag_state(group, state);
	if (state == FAILED)
		state = recover(group, result_size);
	group->calls++;
	return state;
}

/*
 * An eager call is rewritten as one that gives every block to every rank, so that any rank's record
 * can supply any other's result. This is free, because the switch sends all blocks of an eager call
 * to every rank anyway.
 */
static enum call_state run_eager(struct group *group, const struct call *call)
{
	size_t sources = source_blocks(group, call), results = result_blocks(group, call);
	bool sends = !comes_from_root(call) || group->rank == call->root;
	bool receives = receives_result(group, call);
	uint8_t *all = current_record(group)->result;
	size_t block = block_size(call);
	struct call to_all = *call;
	enum call_state state;

	/*
	 * The CPU copies eager buffers, and would fault on GPU memory, which MPI may be able to
	 * handle.
	 */
	if ((sends && !memory_usable(call->source, sources * block, false)) ||
	    (receives && !memory_usable(call->result, results * block, true)))
		return run(group, NULL, 0);
	if (call->kind != FI_BARRIER)
		to_all.kind = reduces(call)	    ? FI_ALLREDUCE :
			      comes_from_root(call) ? FI_BROADCAST :
						      FI_ALLGATHER;
	to_all.count *= sources;
	to_all.result = all;
	if (comes_from_root(call) && sends && block)
		memcpy(all, call->source, sources * block);
	state = run(group, &to_all, sources * results * block);
	for (size_t i = 0; state == OFFLOADED && receives && block && i < results; i++)
		memcpy(call->result + i * block,
		       all + (i * sources + group->rank % sources) * block, block);
	return state;
}

/*
 * The switch overwrites the operand chunk by chunk, so keep a copy for MPI in case the switch dies.
 */
static enum call_state run_rendezvous_in_place(struct group *group, const struct call *call)
{
	size_t size = block_size(call);
	void *operand = memory_usable(call->source, size, true) ? malloc(size) : NULL;
	enum call_state state;

	if (!operand)
		return run(group, NULL, 0);
	memcpy(operand, call->source, size);
	state = run(group, call, 0);
	if (state == FAILED)
		memcpy(call->result, operand, size);
	free(operand);
	return state;
}

/*
 * The record needs no result here: the switch completes a rendezvous at no rank until it has
 * written the results of all ranks.
 */
static enum call_state run_rendezvous(struct group *group, const struct call *call)
{
	struct call with_result = *call;
	enum call_state state;

	if (reduces(call) && call->source == call->result && receives_result(group, call))
		return run_rendezvous_in_place(group, call);
	if (call->kind != FI_SCATTER || receives_result(group, call))
		return run(group, call, 0);
	/*
	 * The root of an in-place scatter may have read-only memory, so its block goes to a scratch
	 * buffer.
	 */
	with_result.result = malloc(block_size(call));
	state = run(group, with_result.result ? &with_result : NULL, 0);
	free(with_result.result);
	return state;
}

bool offload(struct group *group, const struct call *call, int *status)
{
	enum call_state state;

	if (!group_is_joined(group))
		return false;
	if (!call)
		state = run(group, NULL, 0);
	else if (block_size(call) <=
		 COLL_MAX_EAGER / source_blocks(group, call) / result_blocks(group, call))
		state = run_eager(group, call);
	else
		state = run_rendezvous(group, call);

	if (state == OFFLOADED) {
		offloaded++;
		*status = MPI_SUCCESS;
	} else if (state == UNKNOWN) {
		braid_warn(
			"a collective failed at the switch, and one of its ranks cannot be reached");
		*status = MPI_ERR_OTHER;
		PMPI_Comm_call_errhandler(group->comm, *status);
	}
	return state == OFFLOADED || state == UNKNOWN;
}
