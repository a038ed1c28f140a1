// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The collective calls. */
#include "provider/fabric/group.h"
#include "provider/fi_ext_braid.h"

#define CONVERTS ((unsigned int)FI_BRAID_CONVERT(0, 0))
#define FLAGS (FI_COMPLETION | FI_SEND | FI_RECV | FI_MORE | BRAID_COMPLETION_LEVELS)

static_assert((int)FI_GATHER == COLL_GATHER && (int)FI_BXOR == COLL_XOR &&
		      (int)FI_DOUBLE == COLL_F64,
	      "up to these, the numbers are libfabric's");

/* Each gives a number past the last for what it does not know. */
static uint8_t type_of(unsigned int type)
{
	if (type >= FI_BRAID_FLOAT16 && type <= FI_BRAID_FLOAT8_E5M2)
		return COLL_F16 + type - FI_BRAID_FLOAT16;
	return type <= FI_DOUBLE ? type : COLL_TYPES;
}

static uint8_t function_of(unsigned int op)
{
	if (op >= FI_BRAID_AVERAGE && op <= FI_BRAID_MAX_WITH_RANK)
		return COLL_AVERAGE + op - FI_BRAID_AVERAGE;
	return op <= FI_BXOR ? op : COLL_FUNCTIONS;
}

static struct coll_shape shape_of(unsigned int kind, unsigned int type, unsigned int op)
{
	bool converts = (type & ~0xffffU) == CONVERTS;

	if (kind == FI_BARRIER)
		return (struct coll_shape){ .kind = COLL_BARRIER };
	return (struct coll_shape){
		.kind = min_u64(kind, COLL_KINDS),
		.function = coll_reduces(kind) ? function_of(op) : 0,
		.input = type_of(converts ? type & 0xff : type),
		.result = type_of(converts ? type >> 8 & 0xff : type),
	};
}

int braid_fi_query_collective(struct fid_domain *fid, enum fi_collective_op kind,
			      struct fi_collective_attr *attr, uint64_t flags)
{
	struct coll_shape shape;
	struct coll_plan plan;

	if (!attr || attr->mode)
		return -FI_EINVAL;
	if (flags)
		return -FI_EBADFLAGS;
	shape = shape_of(kind, attr->datatype, attr->op);
	if (!container_of(fid, struct braid_fi_domain, fid)->its_switch.port ||
	    !coll_plan_make(&shape, COLL_MAX_MEMBERS, &plan))
		return -FI_EOPNOTSUPP;
	attr->datatype_attr.count = kind == FI_BARRIER ? 0 : coll_max_count(&plan);
	attr->datatype_attr.size = kind == FI_BARRIER ? 0 : plan.input_size;
	attr->max_members = COLL_MAX_MEMBERS;
	return 0;
}

struct arguments {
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

static uint32_t rank_of(const struct braid_fi_group *group, fi_addr_t address)
{
	uint32_t rank = 0;

	if (address < group->count && group->members[address] == address)
		return address;
	while (rank < group->count && group->members[rank] != address)
		rank++;
	return rank;
}

/* Steps go in any order, so buffers may overlap only where an element's result takes its place. */
static bool buffers_fit(const struct msg_collective *call)
{
	const struct coll_plan *plan = &call->plan;
	uintptr_t source = (uintptr_t)call->source, result = (uintptr_t)call->result;
	uint64_t given = coll_source_size(plan, call->rank);
	uint64_t got = coll_result_size(plan, call->rank);
	struct coll_leg own;

	if ((given && !source) || (got && !result))
		return false;
	if (!given || !got || source + given <= result || result + got <= source)
		return true;
	own = coll_plan_block(plan, call->rank);
	return plan->kind != COLL_ALLTOALL && plan->input_size == plan->result_size &&
	       source + own.source_offset == result + own.result_offset;
}

static int describe(const struct braid_fi_group *group, const struct arguments *arguments,
		    struct msg_collective *call)
{
	*call = (struct msg_collective){
		.group = group->group,
		.rank = group->rank,
		.shape = shape_of(arguments->kind, arguments->type, arguments->op),
		.source = arguments->source,
		.result = arguments->result,
	};
	if (!coll_plan_make(&call->shape, group->count, &call->plan))
		return -FI_EOPNOTSUPP;
	if (arguments->count > coll_max_count(&call->plan))
		return -FI_EMSGSIZE;
	call->shape.count = htole64(arguments->count);
	if (coll_has_root(call->plan.kind))
		call->shape.root = htole32(rank_of(group, arguments->root));
	return coll_plan_make(&call->shape, group->count, &call->plan) && buffers_fit(call) ?
		       0 :
		       -FI_EINVAL;
}

static ssize_t start(struct fid_ep *fid, struct arguments arguments)
{
	struct braid_fi_ep *ep = container_of(fid, struct braid_fi_ep, fid);
	const struct msg_request request = {
		.context = arguments.context,
		.label = FI_COLLECTIVE,
		.counts = braid_fi_counts(ep, FI_SEND),
		.flags = !ep->tx.selective || arguments.flags & FI_COMPLETION ? REQUEST_REPORT : 0,
	};
	const struct braid_fi_group *group;
	struct msg_collective call;
	int err;

	if (!ep->groups)
		return -FI_EOPNOTSUPP;
	if (arguments.flags & ~FLAGS)
		return -FI_EBADFLAGS;
	braid_fi_lock(ep->domain);
	group = braid_fi_group_find(ep, arguments.group);
	err = group ? describe(group, &arguments, &call) : -FI_EINVAL;
	if (!err)
		err = msg_collective(ep->endpoint, &call, &request);
	if (err == -FI_EAGAIN)
		msg_engine_progress(ep->domain->engine);
	braid_fi_unlock(ep->domain);
	return err;
}

static ssize_t barrier2(struct fid_ep *ep, fi_addr_t group, uint64_t flags, void *context)
{
	return start(ep, (struct arguments){ .kind = FI_BARRIER,
					     .group = group,
					     .flags = flags,
					     .context = context });
}

static ssize_t barrier(struct fid_ep *ep, fi_addr_t group, void *context)
{
	return barrier2(ep, group, container_of(ep, struct braid_fi_ep, fid)->tx.op_flags & FLAGS,
			context);
}

static ssize_t broadcast(struct fid_ep *ep, void *buffer, size_t count, void *descriptor,
			 fi_addr_t group, fi_addr_t root, enum fi_datatype type, uint64_t flags,
			 void *context)
{
	return start(ep, (struct arguments){ FI_BROADCAST, buffer, buffer, count, group, root, type,
					     FI_NOOP, flags, context });
}

#define BUFFERS                                                                              \
	struct fid_ep *ep, const void *source, size_t count, void *descriptor, void *result, \
		void *result_descriptor, fi_addr_t group
#define START(kind, root, op)                                                                    \
	start(ep, (struct arguments){ kind, source, result, count, group, root, type, op, flags, \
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
	.msg = UNSUPPORTED, /* no call of libfabric's leads here */
	.barrier2 = barrier2,
};
