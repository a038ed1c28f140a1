/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The plan of a collective call: which bytes go from which ranks to which, and whether by the eager
 * or the rendezvous protocol. Every member and switch computes the same plan from the call
 * descriptor and the group's size.
 *
 * A block is the "count" elements of the call. An allreduce or a broadcast has one block, an
 * allgather has one for each rank, and an alltoall has one for each pair of ranks.
 */
#ifndef BRAID_COLLECTIVE_PLAN_H
#define BRAID_COLLECTIVE_PLAN_H

#include "collective/wire.h"
#include "uapi/braid_datatype.h"

/* The values are on the wire. */
enum coll_kind {
	COLL_BARRIER,
	COLL_BROADCAST,
	COLL_ALLTOALL,
	COLL_ALLREDUCE,
	COLL_ALLGATHER,
	COLL_REDUCE_SCATTER,
	COLL_REDUCE,
	COLL_SCATTER,
	COLL_GATHER,
	COLL_KINDS
};

/* Every enum braid_reduce_op is a collective's operation too. These are the others. */
enum coll_op {
	COLL_AVERAGE = BRAID_REDUCE_OPS,
	COLL_MIN_WITH_RANK,
	COLL_MAX_WITH_RANK,
	COLL_OPS
};

/* In a call's op: an FP8 result that is out of range becomes the nearest finite value, as in NCCL. */
#define COLL_SATURATE 0x80

/*
 * Operands are widened to the accumulator's type and combined in it. Only the final value is
 * converted to the result's type, so it is narrowed once.
 */
struct coll_reduction {
	uint8_t op;
	bool saturates;
	uint8_t input, accum, result; /* enum braid_datatype */
	/*
	 * Bytes in one element. With MIN_WITH_RANK or MAX_WITH_RANK, the accumulator and the result
	 * are (value, rank) pairs, laid out as C structs.
	 */
	uint8_t input_size, accum_size, result_size;
};

struct coll_plan {
	uint8_t kind;
	bool reduces;
	uint32_t members;
	uint32_t root;
	uint64_t count; /* elements in a block */
	uint64_t blocks;
	uint8_t input_size, result_size;

	/*
	 * An eager call runs as an allreduce over all of its blocks, laid end to end. If the call
	 * only moves data, each member supplies zeroes for the other members' blocks, and the
	 * operation is a bitwise OR.
	 */
	bool is_eager;
	uint32_t eager_count; /* elements in that allreduce */
	struct coll_reduction reduction; /* unused in a rendezvous that only moves data */

	uint64_t chunk_elements; /* elements in a full chunk of a rendezvous */
	uint64_t chunks;
};

#define COLL_ALL_RANKS UINT32_MAX

/* A block, or one chunk of a block. Data that comes from COLL_ALL_RANKS is reduced. */
struct coll_segment {
	uint32_t from, to; /* a rank, or COLL_ALL_RANKS */
	uint64_t source_offset, result_offset; /* in bytes */
	uint64_t count;
};

static inline bool coll_is_ranked(uint8_t op)
{
	return op >= COLL_MIN_WITH_RANK;
}

static inline bool coll_reduces(enum coll_kind kind)
{
	return kind == COLL_ALLREDUCE || kind == COLL_REDUCE || kind == COLL_REDUCE_SCATTER;
}

static inline bool coll_has_root(enum coll_kind kind)
{
	return kind == COLL_BROADCAST || kind >= COLL_REDUCE;
}

static inline bool coll_includes(uint32_t ranks, uint32_t rank)
{
	return ranks == COLL_ALL_RANKS || ranks == rank;
}

/* Both return false if their arguments are invalid. */
bool coll_reduction_make(uint8_t op, uint8_t input, uint8_t result,
			 struct coll_reduction *reduction);
bool coll_plan_make(const struct coll_call_desc *desc, uint32_t members, struct coll_plan *plan);

/* The largest count for which every buffer of the call still fits in one MR. */
uint64_t coll_max_count(const struct coll_plan *plan);
/*
 * The sizes in bytes of this rank's buffers. A size is zero if the rank does not use that buffer.
 */
uint64_t coll_source_size(const struct coll_plan *plan, uint32_t rank);
uint64_t coll_result_size(const struct coll_plan *plan, uint32_t rank);

struct coll_segment coll_plan_block(const struct coll_plan *plan, uint64_t block);
struct coll_segment coll_plan_chunk(const struct coll_plan *plan, uint64_t chunk);

/*
 * In an eager call, pack copies this rank's blocks into a zeroed operand, and unpack copies this
 * rank's blocks out of the result.
 */
void coll_plan_pack(const struct coll_plan *plan, uint32_t rank, const void *source, void *operand);
void coll_plan_unpack(const struct coll_plan *plan, uint32_t rank, const void *eager_result,
		      void *result);

/* A broadcast's root receives nothing: it has the data already, and its buffer may be read-only. */
static inline bool coll_receives(const struct coll_plan *plan, const struct coll_segment *segment,
				 uint32_t rank)
{
	return coll_includes(segment->to, rank) &&
	       !(plan->kind == COLL_BROADCAST && rank == plan->root);
}

#endif
