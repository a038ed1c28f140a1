// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The fi_collective(3) calls. Each is checked, turned into a call descriptor and a plan
 * (collective/plan.h), and passed to the message layer, which runs it at the switch.
 */
#include "provider/libfabric/datatype.h"
#include "provider/libfabric/group.h"

/* The bit that marks a datatype as an FI_BRAID_CONVERT() pair. */
#define CONVERT_TAG ((unsigned int)FI_BRAID_CONVERT(0, 0))
#define COLLECTIVE_FLAGS (FI_COMPLETION | FI_SEND | FI_RECV | FI_MORE | BRAID_COMPLETION_LEVELS)

static_assert((int)FI_GATHER == COLL_GATHER, "enum coll_kind has libfabric's numbering");

static struct coll_call_desc desc_of(unsigned int kind, unsigned int type, unsigned int op)
{
	bool converts = (type & ~0xffffU) == CONVERT_TAG;

	if (kind == FI_BARRIER)
		return (struct coll_call_desc){ .kind = COLL_BARRIER };
	return (struct coll_call_desc){
		.kind = min_u64(kind, COLL_KINDS),
		.op = coll_reduces(kind) ? braid_fi_collective_op(op) : 0,
		.input = braid_fi_datatype(converts ? type & 0xff : type),
		.result = braid_fi_datatype(converts ? type >> 8 & 0xff : type),
	};
}

int braid_fi_query_collective(struct fid_domain *fid, enum fi_collective_op kind,
			      struct fi_collective_attr *attr, uint64_t flags)
{
	struct coll_call_desc desc;
	struct coll_plan plan;

	if (!attr || attr->mode)
		return -FI_EINVAL;
	if (flags)
		return -FI_EBADFLAGS;
	desc = desc_of(kind, attr->datatype, attr->op);
	if (!container_of(fid, struct braid_fi_domain, fid)->switch_address.port ||
	    !coll_plan_make(&desc, COLL_MAX_MEMBERS, &plan))
		return -FI_EOPNOTSUPP;
	attr->datatype_attr.count = kind == FI_BARRIER ? 0 : coll_max_count(&plan);
	attr->datatype_attr.size = kind == FI_BARRIER ? 0 : plan.input_size;
	attr->max_members = COLL_MAX_MEMBERS;
	return 0;
}

struct coll_args {
	enum fi_collective_op kind;
	const void *source;
	void *result;
	size_t count;
	fi_addr_t group, root;
	enum fi_datatype type;
	enum fi_op op;
	uint64_t flags;
	void *context;
};

/* Returns the group's size if the address is not a member. Usually an address equals its rank. */
static uint32_t rank_of(const struct braid_fi_group *group, fi_addr_t address)
{
	uint32_t rank = 0;

	if (address < group->count && group->members[address] == address)
		return address;
	while (rank < group->count && group->members[rank] != address)
		rank++;
	return rank;
}

/*
 * Chunks move in any order, so the source and the result may overlap only exactly in place, where
 * each result element overwrites its own operand.
 */
static bool buffers_are_valid(const struct msg_collective *call)
{
	const struct coll_plan *plan = &call->plan;
	uintptr_t source = (uintptr_t)call->source, result = (uintptr_t)call->result;
	uint64_t source_size = coll_source_size(plan, call->rank);
	uint64_t result_size = coll_result_size(plan, call->rank);
	struct coll_segment own;

	if ((source_size && !source) || (result_size && !result))
		return false;
	if (!source_size || !result_size || source + source_size <= result ||
	    result + result_size <= source)
		return true;
	own = coll_plan_block(plan, call->rank);
	return plan->kind != COLL_ALLTOALL && plan->input_size == plan->result_size &&
	       source + own.source_offset == result + own.result_offset;
}

static int build_call(const struct braid_fi_group *group, const struct coll_args *args,
		      struct msg_collective *call)
{
	*call = (struct msg_collective){
		.group = group->group,
		.rank = group->rank,
		.desc = desc_of(args->kind, args->type, args->op),
		.source = args->source,
		.result = args->result,
	};
	/*
	 * The first plan has no count and no root, so that each kind of mistake gets its own error.
	 */
	if (!coll_plan_make(&call->desc, group->count, &call->plan))
		return -FI_EOPNOTSUPP;
	if (args->count > coll_max_count(&call->plan))
		return -FI_EMSGSIZE;
	call->desc.count = htole64(args->count);
	if (coll_has_root(call->plan.kind))
		call->desc.root = htole32(rank_of(group, args->root));
	return coll_plan_make(&call->desc, group->count, &call->plan) && buffers_are_valid(call) ?
		       0 :
		       -FI_EINVAL;
}

static ssize_t start(struct fid_ep *fid, struct coll_args args)
{
	struct braid_fi_ep *ep = braid_fi_ep_of(fid);
	const struct msg_op_args op_args = {
		.context = args.context,
		.cq_flags = FI_COLLECTIVE,
		.counts = braid_fi_counts(ep, FI_SEND),
		.flags = !ep->tx.selective || args.flags & FI_COMPLETION ? MSG_OP_SIGNALED : 0,
	};
	struct braid_fi_group *group;
	struct msg_collective call;
	int err;

	if (!ep->groups)
		return -FI_EOPNOTSUPP;
	if (args.flags & ~COLLECTIVE_FLAGS)
		return -FI_EBADFLAGS;
	braid_fi_lock(ep->domain);
	err = braid_fi_group_get(ep, args.group, &group) ?: build_call(group, &args, &call);
	if (!err)
		err = msg_collective(ep->endpoint, &call, &op_args);
	if (err == -FI_EAGAIN)
		msg_worker_progress(ep->worker->base.worker);
	braid_fi_unlock(ep->domain);
	return err;
}

static ssize_t barrier2(struct fid_ep *ep, fi_addr_t group, uint64_t flags, void *context)
{
	return start(ep, (struct coll_args){ .kind = FI_BARRIER,
					     .group = group,
					     .flags = flags,
					     .context = context });
}

static ssize_t barrier(struct fid_ep *ep, fi_addr_t group, void *context)
{
	return barrier2(ep, group, braid_fi_handle_of(&ep->fid)->tx_flags & COLLECTIVE_FLAGS,
			context);
}

static ssize_t broadcast(struct fid_ep *ep, void *buffer, size_t count, void *descriptor,
			 fi_addr_t group, fi_addr_t root, enum fi_datatype type, uint64_t flags,
			 void *context)
{
	return start(ep, (struct coll_args){ FI_BROADCAST, buffer, buffer, count, group, root, type,
					     FI_NOOP, flags, context });
}

#define BUFFERS                                                                              \
	struct fid_ep *ep, const void *source, size_t count, void *descriptor, void *result, \
		void *result_descriptor, fi_addr_t group
#define START(kind, root, op)                                                                    \
	start(ep, (struct coll_args){ kind, source, result, count, group, root, type, op, flags, \
				      context })

static ssize_t alltoall(BUFFERS, enum fi_datatype type, uint64_t flags, void *context)
{
	return START(FI_ALLTOALL, 0, FI_NOOP);
}

static ssize_t allreduce(BUFFERS, enum fi_datatype type, enum fi_op op, uint64_t flags,
			 void *context)
{
	return START(FI_ALLREDUCE, 0, op);
}

static ssize_t allgather(BUFFERS, enum fi_datatype type, uint64_t flags, void *context)
{
	return START(FI_ALLGATHER, 0, FI_NOOP);
}

static ssize_t reduce_scatter(BUFFERS, enum fi_datatype type, enum fi_op op, uint64_t flags,
			      void *context)
{
	return START(FI_REDUCE_SCATTER, 0, op);
}

static ssize_t reduce(BUFFERS, fi_addr_t root, enum fi_datatype type, enum fi_op op, uint64_t flags,
		      void *context)
{
	return START(FI_REDUCE, root, op);
}

static ssize_t scatter(BUFFERS, fi_addr_t root, enum fi_datatype type, uint64_t flags,
		       void *context)
{
	return START(FI_SCATTER, root, FI_NOOP);
}

static ssize_t gather(BUFFERS, fi_addr_t root, enum fi_datatype type, uint64_t flags, void *context)
{
	return START(FI_GATHER, root, FI_NOOP);
}

struct fi_ops_collective braid_fi_collective_ops = {
	.size = sizeof(struct fi_ops_collective),
	.barrier = barrier,
	.broadcast = broadcast,
	.alltoall = alltoall,
	.allreduce = allreduce,
	.allgather = allgather,
	.reduce_scatter = reduce_scatter,
	.reduce = reduce,
	.scatter = scatter,
	.gather = gather,
	.msg = UNSUPPORTED, /* no libfabric function calls this entry */
	.barrier2 = barrier2,
};
