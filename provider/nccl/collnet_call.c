// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Turns NCCL's collectives into calls of the switch protocol. A long one is striped over the groups,
 * in a way that depends only on the sizes, and so is the same on every rank.
 *
 * A window of an allgather is a broadcast from each rank whose block it meets, and one of a
 * reduce-scatter is a reduction to each.
 */
#include <errno.h>

#include "provider/nccl/collnet.h"
#include "provider/nccl/collnet_group.h"
#include "provider/nccl/log.h"
#include "provider/nccl/mr.h"
#include "provider/nccl/plugin.h"
#include "provider/nccl/request.h"

#define MIN_STRIPE (4 * COLL_CHUNK_SIZE)

struct call {
	struct operation operation;
	struct list entry; /* in collnet.queued or collnet.posted */
	struct request *request;
	struct rail *rail;
	const struct nccl_mr *source_mr, *result_mr;
	struct msg_collective collective;
};

/* One collective, before it is striped. A buffer that this rank does not use is NULL. */
struct collective {
	struct coll_call_desc desc; /* but for its count */
	char *source, *result;
	const struct nccl_mr *source_mr, *result_mr;
	size_t size;
};

static const uint8_t datatypes[NCCL_TYPES] = {
	[NCCL_INT8] = BRAID_INT8,
	[NCCL_UINT8] = BRAID_UINT8,
	[NCCL_INT32] = BRAID_INT32,
	[NCCL_UINT32] = BRAID_UINT32,
	[NCCL_INT64] = BRAID_INT64,
	[NCCL_UINT64] = BRAID_UINT64,
	[NCCL_FLOAT16] = BRAID_FLOAT16,
	[NCCL_FLOAT32] = BRAID_FLOAT,
	[NCCL_FLOAT64] = BRAID_DOUBLE,
	[NCCL_BFLOAT16] = BRAID_BFLOAT16,
	[NCCL_FLOAT8_E4M3] = BRAID_FLOAT8_E4M3,
	[NCCL_FLOAT8_E5M2] = BRAID_FLOAT8_E5M2,
};

static const uint8_t operations[NCCL_OPS] = {
	[NCCL_SUM] = BRAID_REDUCE_SUM,
	[NCCL_PRODUCT] = BRAID_REDUCE_PRODUCT,
	[NCCL_MAX] = BRAID_REDUCE_MAX,
	[NCCL_MIN] = BRAID_REDUCE_MIN,
};

/* NCCL makes an average into a sum, and divides on the GPU. */
enum nccl_result collnet_reduce_support(enum nccl_type type, enum nccl_op op, int *supported)
{
	/* Some of AMD's GPUs encode FP8 with another bias, and RCCL does not say which it has. */
	*supported = type < (plugin_serves_rccl ? NCCL_FLOAT8_E4M3 : NCCL_TYPES) && op < NCCL_OPS;
	return NCCL_SUCCESS;
}

static bool describe_reduction(enum coll_kind kind, enum nccl_type type, enum nccl_op op,
			       struct coll_call_desc *desc)
{
	if (type >= NCCL_TYPES || op >= NCCL_OPS) {
		nccl_fail(NCCL_INVALID_ARGUMENT, "the switch has no operation %u on type %u", op,
			  type);
		return false;
	}
	*desc = (struct coll_call_desc){
		.kind = kind,
		.op = operations[op] | (type >= NCCL_FLOAT8_E4M3 ? COLL_SATURATE : 0),
		.input = datatypes[type],
		.result = datatypes[type],
	};
	return true;
}

/* collnet is NULL once the communicator has closed. */
static void fail_request(const struct collnet *collnet, struct request *request,
			 const struct braid_sockaddr *culprit, enum msg_status status)
{
	if (collnet && !request->status)
		request->failure_text = collnet_explain(collnet, culprit, status);
	request->status = request->status ?: status;
}

static void end_call(struct call *call)
{
	list_remove(&call->entry);
	request_step(call->request, MSG_STATUS_OK);
	free(call);
}

static void post_queued(struct collnet *collnet)
{
	list_for_each(struct call, call, &collnet->queued, entry) {
		const struct msg_op_args args = { .context = &call->operation,
						  .flags = MSG_OP_SIGNALED };
		int err;

		rail_lock(call->rail);
		err = msg_collective(call->rail->endpoint, &call->collective, &args);
		rail_unlock(call->rail);
		if (err == -EAGAIN)
			return;
		list_remove(&call->entry);
		if (err) {
			fail_request(collnet, call->request, &(struct braid_sockaddr){},
				     err == -ENODEV ? MSG_STATUS_DEVICE_GONE :
						      MSG_STATUS_NO_RESOURCES);
			end_call(call);
		} else {
			list_append(&collnet->posted, &call->entry);
		}
	}
}

void collnet_drop_calls(struct collnet *collnet)
{
	list_for_each(struct call, call, &collnet->queued, entry) {
		fail_request(collnet, call->request, &(struct braid_sockaddr){}, MSG_STATUS_CLOSED);
		end_call(call);
	}
	list_for_each(struct call, call, &collnet->posted, entry)
		list_remove(&call->entry);
}

static bool any_uses(const struct list *calls, const struct nccl_mr *mr)
{
	list_for_each(struct call, call, calls, entry) {
		if (call->source_mr == mr || call->result_mr == mr)
			return true;
	}
	return false;
}

/* The CPU copies a short call's data, so the end of the MR would not stop that call. */
enum nccl_result collnet_deregister(void *comm, void *mr)
{
	struct collnet *collnet = ((struct comm *)comm)->collnet;

	plugin_lock();
	if (mr && (any_uses(&collnet->queued, mr) || any_uses(&collnet->posted, mr)))
		collnet_leave(collnet);
	plugin_unlock();
	return mr_deregister(comm, mr);
}

static void call_completed(struct operation *operation, const struct msg_completion *completion)
{
	struct call *call = container_of(operation, struct call, operation);
	struct collnet *collnet = call->request->comm ? call->request->comm->collnet : NULL;

	if (completion->status) {
		struct braid_sockaddr culprit = address_sockaddr(&completion->peer);

		fail_request(collnet, call->request, &culprit, completion->status);
	}
	end_call(call);
	if (collnet)
		post_queued(collnet);
}

static void queue_stripe(struct request *request, const struct collective *whole, size_t offset,
			 size_t size)
{
	struct collnet *collnet = request->comm->collnet;
	uint32_t index = collnet->next_group;
	struct rail *rail = collnet->groups[index].rail;
	struct msg_collective stripe = {
		.group = collnet->groups[index].group,
		.rank = collnet->rank,
		.desc = whole->desc,
		.source = whole->source ? whole->source + offset : NULL,
		.result = whole->result ? whole->result + offset : NULL,
		.source_key = mr_key(whole->source_mr, rail - rails),
		.result_key = mr_key(whole->result_mr, rail - rails),
	};
	size_t element = braid_datatype_size(whole->desc.input);
	struct call *call;
	bool is_valid;

	collnet->next_group = (index + 1) % collnet->group_count;
	stripe.desc.count = htole64(size / element);
	is_valid = size % element == 0 &&
		   coll_plan_make(&stripe.desc, collnet->ranks, &stripe.plan);
	call = is_valid ? malloc(sizeof(*call)) : NULL;
	if (!call) {
		fail_request(collnet, request, &(struct braid_sockaddr){},
			     is_valid ? MSG_STATUS_NO_RESOURCES : MSG_STATUS_INVALID);
		return;
	}
	*call = (struct call){ .operation.done = call_completed,
			       .request = request,
			       .rail = rail,
			       .source_mr = whole->source_mr,
			       .result_mr = whole->result_mr,
			       .collective = stripe };
	list_append(&collnet->queued, &call->entry);
	request->pending++;
}

static void queue(struct request *request, const struct collective *whole)
{
	uint64_t stripes = min_u64(max_u64(whole->size / MIN_STRIPE, 1),
				   request->comm->collnet->group_count);
	uint64_t stripe = divide_up(whole->size, stripes * COLL_CHUNK_SIZE) * COLL_CHUNK_SIZE;

	for (size_t offset = 0; offset < whole->size; offset += stripe)
		queue_stripe(request, whole, offset, min_u64(stripe, whole->size - offset));
}

/* These two bracket the queueing of one request's calls, with the plugin's lock held between. */
static struct request *begin(struct comm *comm, size_t size)
{
	struct request *request;

	plugin_lock();
	if (!comm->collnet->group_count) {
		nccl_fail(
			NCCL_SYSTEM_ERROR,
			"this communicator has left the switch, since a buffer was deregistered during a collective");
		return NULL;
	}
	request = request_new(comm);
	if (request)
		request->buffers[0].size = size;
	return request;
}

static enum nccl_result submit(struct request *request, void **submitted)
{
	if (request)
		post_queued(request->comm->collnet);
	plugin_unlock();
	*submitted = request;
	return request ? NCCL_SUCCESS : NCCL_SYSTEM_ERROR;
}

enum nccl_result collnet_allreduce(void *comm, void *source, void *result, size_t count,
				   enum nccl_type type, enum nccl_op op, void *source_mr,
				   void *result_mr, void **submitted)
{
	struct collective whole = {
		.source = source, .result = result, .source_mr = source_mr, .result_mr = result_mr
	};
	struct request *request;

	if (!describe_reduction(COLL_ALLREDUCE, type, op, &whole.desc))
		return NCCL_INVALID_ARGUMENT;
	whole.size = count * braid_datatype_size(whole.desc.input);
	request = begin(comm, whole.size);
	if (request)
		queue(request, &whole);
	return submit(request, submitted);
}

struct window {
	struct coll_call_desc desc;
	const struct nccl_part_v9 *parts;
	size_t rank_size, offset, size;
	char *own; /* this rank's bytes of the window */
	const struct nccl_mr *own_mr;
};

/* Queues the collective for bytes of one part that lie within one rank's block. */
static void queue_range(struct request *request, struct window *window, uint32_t root, char *bytes,
			const struct nccl_mr *mr, size_t size)
{
	struct collective range = { .desc = window->desc, .size = size };
	char *own = root == request->comm->collnet->rank ? window->own : NULL;
	bool gathers = window->desc.kind == COLL_BROADCAST;

	range.desc.root = htole32(root);
	range.source = gathers ? own : bytes;
	range.source_mr = gathers ? window->own_mr : mr;
	range.result = gathers ? bytes : own;
	range.result_mr = gathers ? mr : window->own_mr;
	queue(request, &range);
	if (!own)
		return;
	/* The switch sends nothing back to the root of a broadcast. */
	if (gathers && own != bytes)
		memcpy(bytes, own, size);
	window->own += size;
}

static enum nccl_result start_window(struct comm *comm, struct window window, int part_count,
				     void **submitted)
{
	size_t at = window.offset, end = window.offset + window.size;
	struct request *request;

	if (window.size &&
	    (!window.rank_size || (end - 1) / window.rank_size >= comm->collnet->ranks))
		return nccl_fail(NCCL_INVALID_ARGUMENT, "a window lies beyond the last rank");
	request = begin(comm, window.size);
	for (int i = 0; request && i < part_count; i++) {
		const struct nccl_part_v9 *part = &window.parts[i];

		for (size_t done = 0, size; done < part->size && at < end;
		     done += size, at += size) {
			size = min_u64(min_u64(part->size - done, end - at),
				       window.rank_size - at % window.rank_size);
			queue_range(request, &window, at / window.rank_size,
				    (char *)part->data + done, part->mr, size);
		}
	}
	return submit(request, submitted);
}

enum nccl_result collnet_allgather(void *comm, void *source, int count, struct nccl_part_v9 parts[],
				   size_t rank_size, size_t offset, size_t size, void *source_mr,
				   void **request)
{
	const struct coll_call_desc desc = { .kind = COLL_BROADCAST,
					     .input = BRAID_UINT8,
					     .result = BRAID_UINT8 };

	return start_window(
		comm, (struct window){ desc, parts, rank_size, offset, size, source, source_mr },
		count, request);
}

enum nccl_result collnet_reduce_scatter(void *comm, int count, struct nccl_part_v9 parts[],
					void *result, size_t rank_size, size_t offset, size_t size,
					enum nccl_type type, enum nccl_op op, void *result_mr,
					void **request)
{
	struct coll_call_desc desc;

	if (!describe_reduction(COLL_REDUCE, type, op, &desc))
		return NCCL_INVALID_ARGUMENT;
	return start_window(
		comm, (struct window){ desc, parts, rank_size, offset, size, result, result_mr },
		count, request);
}
