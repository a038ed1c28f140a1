// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Remote CQ data and remote counters. The target's CPU takes no part in RMA, so an operation that
 * must be reported there ends with a write that has immediate data.
 */
#include "libbraid/msg/remote_event.h"

#include "libbraid/msg/endpoint.h"
#include "libbraid/msg/keepalive.h"
#include "libbraid/msg/op.h"
#include "libbraid/msg/shutdown.h"
#include "libbraid/msg/worker.h"
#include "uapi/braid_atomic.h"

static uint64_t index_of(uint64_t key)
{
	return key & BRAID_KEY_INDEX_MASK & ~MSG_KEY_COUNTED;
}

void msg_mr_counter_add(struct msg_worker *worker, struct msg_mr_counter *counter, uint64_t key)
{
	/* Pending CQEs may concern a closed MR that had the same index, so handle them first. */
	msg_worker_progress(worker);
	hash_insert(&worker->mr_counters, &counter->by_index, index_of(key));
}

void msg_mr_counter_remove(struct msg_worker *worker, struct msg_mr_counter *counter)
{
	hash_remove(&worker->mr_counters, &counter->by_index);
}

static bool changes_target(const struct msg_op_args *args)
{
	if (args->payload)
		return (uint8_t)args->atomic != BRAID_ATOMIC_READ;
	return !(args->flags & MSG_OP_READ);
}

const struct msg_rma_iov *msg_counted_target(const struct msg_bindings *bindings,
					     const struct msg_op_args *args)
{
	bool peer_counts = args->peer->features & MSG_ADDRESS_COUNTED;

	for (size_t i = 0; i < args->target_count; i++) {
		if (bindings->chosen_keys ? peer_counts : args->targets[i].key & MSG_KEY_COUNTED)
			return &args->targets[i];
	}
	return NULL;
}

uint64_t msg_imm_for(const struct msg_op_args *args, bool is_counted)
{
	uint64_t imm = args->flags & MSG_OP_CQ_DATA ? MSG_IMM_HAS_DATA : 0;

	if (is_counted)
		imm |= MSG_IMM_COUNTED;
	if (!imm)
		return 0;
	return imm | (args->length & MSG_IMM_LENGTH_MASK) |
	       (changes_target(args) ? MSG_IMM_MODIFIES : 0) |
	       (args->flags & MSG_OP_READ ? MSG_IMM_READ : 0) |
	       (args->payload ? MSG_IMM_ATOMIC : 0);
}

/* The MR's index can be trusted, because it comes from the NIC, which has checked the key. */
static void count(struct msg_endpoint *endpoint, uint64_t imm, uint64_t index)
{
	struct msg_counts *counts = imm & MSG_IMM_READ ? endpoint->bindings.remote_reads :
							 endpoint->bindings.remote_writes;

	if (counts)
		msg_count(&counts->successes);
	if (!(imm & MSG_IMM_MODIFIES))
		return;
	hash_for_each_match(node, &endpoint->worker->mr_counters, index)
		msg_count(&container_of(node, struct msg_mr_counter, by_index)->writes->successes);
}

bool msg_on_immediate(struct msg_endpoint *endpoint, const struct braid_cqe *cqe)
{
	const struct msg_bindings *bindings = &endpoint->bindings;
	uint64_t imm = le64toh(cqe->argument[1]);

	if (unlikely(imm & MSG_IMM_HELLO))
		return msg_hello_arrived(endpoint, cqe);
	if (unlikely(imm & MSG_IMM_GOODBYE))
		msg_goodbye_arrived(endpoint, cqe);
	if (imm & MSG_IMM_HAS_DATA) {
		struct pool *pool = &endpoint->worker->receives;
		struct msg_completion *done = pool_alloc(pool);

		if (unlikely(!done))
			return false;
		msg_completion_init(done, pool, &(struct msg_op_args){ .flags = MSG_OP_SIGNALED });
		done->cq_flags = imm & MSG_IMM_ATOMIC ? bindings->atomic_cq_flags :
							bindings->write_cq_flags;
		msg_set_source(done, bindings, &cqe->peer);
		done->has_data = true;
		done->data = le64toh(cqe->argument[0]);
		done->length = imm & MSG_IMM_LENGTH_MASK;
		msg_complete(bindings->receives, done, NULL);
	}
	if (imm & MSG_IMM_COUNTED)
		count(endpoint, imm, le32toh(cqe->wr_id));
	return true;
}
