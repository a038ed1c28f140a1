// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Checks the result of every collective, datatype and operation against the reference. All ranks
 * are in this process, and SWITCHES places them in a tree of switches.
 */
#include <stdlib.h>
#include <string.h>

#include "tests/harness/pattern.h"
#include "tests/harness/reference.h"
#include "tests/harness/group.h"

/*
 * Operands repeat after this many elements, so that long ones are quick to generate and to check.
 */
#define PERIOD 61
#define CHUNK_SIZE (60 * KIB)
#define IN_FLIGHT 8

struct call {
	enum fi_collective_op kind;
	struct reduction reduction; /* a call that only moves data uses just the input type */
	size_t count;
	int root;
	bool in_place;
	uint64_t seed;
	struct op *ops[MAX_PEERS]; /* by rank; their buffers receive the results */
	uint8_t *sources[MAX_PEERS];
};

static const enum fi_collective_op reducing[] = { FI_ALLREDUCE, FI_REDUCE, FI_REDUCE_SCATTER };
static const enum fi_collective_op moving[] = { FI_BROADCAST, FI_ALLGATHER, FI_ALLTOALL, FI_SCATTER,
						FI_GATHER };
static struct job job;
static struct group group;

static bool reduces(const struct call *call)
{
	return call->kind == FI_ALLREDUCE || call->kind == FI_REDUCE ||
	       call->kind == FI_REDUCE_SCATTER;
}

static size_t block_size(const struct call *call)
{
	return call->count * reference_size(call->reduction.input);
}

static size_t source_size(const struct call *call)
{
	bool many = call->kind == FI_ALLTOALL || call->kind == FI_SCATTER ||
		    call->kind == FI_REDUCE_SCATTER;

	return block_size(call) * (many ? job.size : 1);
}

static size_t result_size(const struct call *call, int rank)
{
	if ((call->kind == FI_REDUCE || call->kind == FI_GATHER) && rank != call->root)
		return 0;
	if (reduces(call))
		return call->count * reference_result_size(call->reduction);
	return block_size(call) *
	       (call->kind == FI_BROADCAST || call->kind == FI_SCATTER ? 1 : job.size);
}

static void draw(const struct call *call, int rank, size_t index, void *element)
{
	reference_draw(call->reduction.input, (call->seed * MAX_PEERS + rank) * PERIOD + index,
		       element);
}

static uint8_t *make_source(const struct call *call, int rank)
{
	size_t size = reference_size(call->reduction.input), length = source_size(call);
	uint8_t *source = malloc(length + PERIOD * size);

	ASSERT(source);
	if (!reduces(call)) {
		pattern_fill(source, length, call->seed * MAX_PEERS + rank);
		return source;
	}
	for (size_t i = 0; i < PERIOD; i++)
		draw(call, rank, i, source + i * size);
	for (size_t at = PERIOD * size; at < length; at += PERIOD * size)
		memcpy(source + at, source, PERIOD * size);
	return source;
}

static ssize_t try_post(const struct call *call, const struct group *in, int rank,
			const void *source)
{
	struct endpoint *self = job.members[rank].endpoint;
	fi_addr_t root = address_of(self, &job.members[call->root].endpoint->name);
	fi_addr_t to = fi_mc_addr(in->mcs[rank]);
	enum fi_datatype type = call->reduction.input;
	enum fi_op op = call->reduction.op;
	struct op *context = call->ops[rank];

	if (reduces(call) && call->reduction.result != type)
		type = FI_BRAID_CONVERT(type, call->reduction.result);
#define BUFFERS self->ep, source, call->count, NULL, context->buffer, NULL, to
	switch (call->kind) {
	case FI_BROADCAST:
		return fi_broadcast(self->ep, context->buffer, call->count, NULL, to, root, type,
				    FI_COMPLETION, context);
	case FI_ALLTOALL:
		return fi_alltoall(BUFFERS, type, FI_COMPLETION, context);
	case FI_ALLREDUCE:
		return fi_allreduce(BUFFERS, type, op, FI_COMPLETION, context);
	case FI_ALLGATHER:
		return fi_allgather(BUFFERS, type, FI_COMPLETION, context);
	case FI_REDUCE_SCATTER:
		return fi_reduce_scatter(BUFFERS, type, op, FI_COMPLETION, context);
	case FI_REDUCE:
		return fi_reduce(BUFFERS, root, type, op, FI_COMPLETION, context);
	case FI_SCATTER:
		return fi_scatter(BUFFERS, root, type, FI_COMPLETION, context);
	default:
		return fi_gather(BUFFERS, root, type, FI_COMPLETION, context);
	}
}

static void start(struct call *call, const struct group *in)
{
	for (int i = 0; i < job.size; i++) {
		int rank = (int)((call->seed + i) % job.size);
		struct op *op = op_new(job.members[rank].endpoint, result_size(call, rank));
		uint8_t *source = make_source(call, rank);

		call->ops[rank] = op;
		call->sources[rank] = source;
		if (op->size &&
		    (call->in_place || (call->kind == FI_BROADCAST && rank == call->root)))
			source = memcpy(op->buffer + (call->kind == FI_ALLGATHER ?
							      rank * block_size(call) :
							      0),
					source, block_size(call));
		post(try_post(call, in, rank, source));
	}
}

static void check_reduced(const struct call *call)
{
	size_t size = reference_size(call->reduction.input);
	size_t stride = reference_result_size(call->reduction);
	uint8_t expected[PERIOD][16], column[MAX_PEERS * sizeof(uint64_t)];

	for (size_t i = 0; i < PERIOD; i++) {
		for (int rank = 0; rank < job.size; rank++)
			memcpy(column + rank * size, call->sources[rank] + i * size, size);
		reference_reduce(call->reduction, column, job.leaves, job.size, expected[i]);
	}
	for (int rank = 0; rank < job.size; rank++) {
		size_t first = call->kind == FI_REDUCE_SCATTER ? rank * call->count : 0;
		const struct op *op = call->ops[rank];

		for (size_t i = 0; i < min_u64(op->size / stride, PERIOD); i++) {
			if (memcmp(op->buffer + i * stride, expected[(first + i) % PERIOD],
				   stride) != 0)
				fail("collective %d, op %d, type %d to %d: rank %d's element %zu of %zu is wrong",
				     call->kind, call->reduction.op, call->reduction.input,
				     call->reduction.result, rank, i, call->count);
		}
		ASSERT(op->size <= PERIOD * stride ||
		       !memcmp(op->buffer, op->buffer + PERIOD * stride,
			       op->size - PERIOD * stride));
	}
}

static void check_moved(const struct call *call)
{
	bool from_root = call->kind == FI_BROADCAST || call->kind == FI_SCATTER;
	bool scattered = call->kind == FI_SCATTER || call->kind == FI_ALLTOALL;
	size_t size = block_size(call);

	for (int rank = 0; rank < job.size; rank++) {
		for (size_t block = 0; block * size < call->ops[rank]->size; block++)
			ASSERT(!memcmp(call->ops[rank]->buffer + block * size,
				       call->sources[from_root ? (size_t)call->root : block] +
					       (scattered ? rank * size : 0),
				       size));
	}
}

static void finish(struct call *call)
{
	for (int rank = 0; rank < job.size; rank++) {
		if (op_wait(call->ops[rank]))
			fail("%s", call->ops[rank]->why);
		ASSERT_EQUAL(call->ops[rank]->result.flags, FI_COLLECTIVE);
	}
	(reduces(call) ? check_reduced : check_moved)(call);
	for (int rank = 0; rank < job.size; rank++) {
		op_release(call->ops[rank], call->ops[rank]->size);
		free(call->sources[rank]);
	}
}

static struct call in_flight[IN_FLIGHT];
static size_t started;

/* Starts a call, after checking the oldest if the group has its maximum in flight. */
static void submit(struct call call)
{
	struct call *slot = &in_flight[started % IN_FLIGHT];

	if (started >= IN_FLIGHT)
		finish(slot);
	*slot = call;
	slot->seed = started++;
	slot->root = (int)(mix64(started) % job.size);
	start(slot, &group);
}

static void set_up(void)
{
	job_open(&job);
	group = job_join(&job);
}

static void tear_down(void)
{
	for (size_t i = started - min_u64(started, IN_FLIGHT); i < started; i++)
		finish(&in_flight[i % IN_FLIGHT]);
	job_leave(&job, &group);
	job_close(&job);
}

static bool is_supported(enum fi_collective_op kind, struct reduction reduction)
{
	struct fi_collective_attr attr = {
		.op = reduction.op, .datatype = FI_BRAID_CONVERT(reduction.input, reduction.result)
	};

	return !fi_query_collective(job.members[0].endpoint->domain, kind, &attr, 0);
}

/* STRIDE=n in the environment tests only every nth reduction, for slow machines. */
TEST(every_valid_reduction_is_exact_by_eager_and_rendezvous)
{
	size_t stride = strtoul(getenv("STRIDE") ?: "1", NULL, 10), valid = 0;

	set_up();
	for (size_t i = 0; i < (size_t)REFERENCE_OPS * REFERENCE_TYPES * REFERENCE_TYPES; i++) {
		const struct reduction reduction = {
			reference_ops[i % REFERENCE_OPS],
			reference_types[i / REFERENCE_OPS % REFERENCE_TYPES],
			reference_types[i / REFERENCE_OPS / REFERENCE_TYPES],
		};

		for (size_t k = 0; k < ARRAY_SIZE(reducing); k++) {
			ASSERT_EQUAL(is_supported(reducing[k], reduction),
				     reference_is_valid(reduction));
			if (!reference_is_valid(reduction) || valid++ % stride)
				continue;
			submit((struct call){ reducing[k], reduction, .count = 5 });
			submit((struct call){ reducing[k], reduction, .count = 300 });
		}
	}
	/*
	 * Three collectives; 13 operations on pairs of 8 integer types, and 7 on pairs of 6 floats.
	 */
	ASSERT_EQUAL(valid, 3 * (13 * 8 * 8 + 7 * 6 * 6));
	tear_down();
}

TEST(every_type_moves_in_every_collective)
{
	set_up();
	for (size_t i = 0; i < ARRAY_SIZE(moving) * REFERENCE_TYPES; i++) {
		const struct reduction type = { .input = reference_types[i % REFERENCE_TYPES] };

		submit((struct call){ moving[i / REFERENCE_TYPES], type, .count = 1 });
		submit((struct call){ moving[i / REFERENCE_TYPES], type, .count = 1025 });
	}
	tear_down();
}

TEST(lengths_around_each_threshold_are_exact)
{
	const size_t lengths[] = { 0, KIB / 8, KIB, CHUNK_SIZE, 3 * CHUNK_SIZE };
	const struct reduction sums[] = { { FI_SUM, FI_FLOAT, FI_FLOAT },
					  { FI_SUM, FI_BRAID_BFLOAT16, FI_BRAID_BFLOAT16 } };

	set_up();
	for (size_t i = 1; i < 3 * ARRAY_SIZE(lengths); i++) {
		size_t length = lengths[i / 3];

		for (size_t k = 0; k < ARRAY_SIZE(moving); k++)
			submit((struct call){
				moving[k], { .input = FI_UINT8 }, .count = length + i % 3 - 1 });
		for (size_t k = 0; k < 2 * ARRAY_SIZE(reducing); k++)
			submit((struct call){ reducing[k / 2], sums[k % 2],
					      .count = length / 4 + i % 3 - 1 });
		submit((struct call){ FI_ALLREDUCE, sums[0], .count = length / 4,
				      .in_place = true });
		submit((struct call){
			FI_ALLGATHER, { .input = FI_UINT8 }, .count = length, .in_place = true });
	}
	tear_down();
}

static void reach_barrier_in_turn(struct group *other)
{
	struct op *ops[MAX_PEERS] = {};

	for (int rank = 0; rank < job.size; rank++) {
		struct call call = { FI_ALLGATHER, { .input = FI_UINT8 }, .count = 2 * KIB };

		/* A call in another group gives a faulty barrier time to complete early. */
		start(&call, other);
		finish(&call);
		for (int earlier = 0; earlier < rank; earlier++)
			ASSERT(!ops[earlier]->done);
		ops[rank] = op_new(job.members[rank].endpoint, 0);
		post(fi_barrier(job.members[rank].endpoint->ep, fi_mc_addr(group.mcs[rank]),
				ops[rank]));
	}
	for (int rank = 0; rank < job.size; rank++)
		ASSERT_OK(-op_wait(ops[rank]));
}

/* There are enough rounds that a lossy link is sure to drop some of their packets. */
TEST(barrier_waits_for_the_last_rank)
{
	struct group other;

	set_up();
	other = job_join(&job);
	for (int round = 0; round < 20; round++)
		reach_barrier_in_turn(&other);
	job_leave(&job, &other);
	tear_down();
}

TEST(many_groups_have_calls_in_flight_at_once)
{
	static struct group groups[120];
	static struct call calls[3 * ARRAY_SIZE(groups)];

	set_up();
	for (size_t i = 0; i < ARRAY_SIZE(groups); i++)
		groups[i] = job_join(&job);
	for (size_t i = 0; i < ARRAY_SIZE(calls); i++) {
		calls[i] = (struct call){ FI_ALLREDUCE,
					  { FI_SUM, FI_DOUBLE, FI_DOUBLE },
					  .count = i % 3 == 1 ? 1 : 1000,
					  .seed = i };
		start(&calls[i], &groups[i / 3]);
	}
	for (size_t i = 0; i < ARRAY_SIZE(calls); i++)
		finish(&calls[i]);
	for (size_t i = 0; i < ARRAY_SIZE(groups); i++)
		job_leave(&job, &groups[i]);
	tear_down();
}

/* test_collectives.py runs this, and then checks how many bytes each NIC has sent. */
TEST(one_allreduce_of_16_mib)
{
	set_up();
	submit((struct call){ FI_ALLREDUCE, { FI_SUM, FI_FLOAT, FI_FLOAT }, .count = 4 * MIB });
	tear_down();
}
