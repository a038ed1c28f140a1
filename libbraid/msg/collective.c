// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Connects an endpoint to collective/member.c: gives the member a QP, registers the buffers of its
 * calls, and completes them.
 */
#include "libbraid/msg/collective.h"

#include <errno.h>

#include "libbraid/device/coll_qp.h"
#include "libbraid/msg/endpoint.h"
#include "libbraid/msg/member.h"
#include "libbraid/msg/op.h"
#include "libbraid/msg/peer.h"
#include "libbraid/msg/worker.h"
#include "util/log.h"
#include "util/system.h"

/* coll_qp sends 32 calls at a time, and the switch may answer each with a RECEIPT and a DONE. */
#define RECEIVES 64
#define BOUNCE_BUFFERS 16

struct msg_member {
	struct coll_qp qp;
	struct coll_member core;
	struct list calls; /* the completions of the unfinished calls */
};

struct msg_call {
	struct msg_completion done;
	struct coll_call call;
	struct msg_endpoint *endpoint;
	struct mr_ref source, result;
	/* The source's MR may stay cached, so the switch reads it through a memory window. */
	struct coll_xfer bind, invalidate;
	uint32_t references; /* one for the group, and one for each of the two transfers */
};

static void receive(void *owner, const struct braid_address *from, const void *message,
		    size_t length)
{
	coll_member_receive(owner, from, message, length);
}

static void warn_of_silence(void *owner, const struct braid_address *peer)
{
	coll_member_note_silence(owner, peer);
	if (!coll_member_waits(owner))
		return;
	braid_warn("a collective waits for %s, which has been silent for %d s (is it stopped, or "
		   "cut off by a link or a firewall?); it fails after FI_BRAID_TIMEOUT",
		   braid_nic_text(peer), BRAID_SILENCE_WARNING_MS / 1000);
}

int msg_member_open(struct msg_endpoint *endpoint, const struct braid_sockaddr *switch_address,
		    uint32_t timeout_ms, struct braid_error *error)
{
	struct msg_worker *worker = endpoint->worker;
	struct msg_member *member = calloc(1, sizeof(*member));
	struct coll_qp_config config = {
		.mr_cache = &worker->mr_cache,
		.cq = &worker->cq,
		.timeout_ms = timeout_ms,
		.receive_count = RECEIVES,
		.receive_size = COLL_MAX_SHORT,
		.bounce_count = BOUNCE_BUFFERS,
		.receive = receive,
		.silence = warn_of_silence,
	};
	int err;

	if (!member)
		return braid_fail(error, -ENOMEM, "cannot set up collectives: out of memory");
	config.owner = &member->core;
	err = coll_qp_open(&member->qp, &config, error);
	if (!err && !coll_member_init(&member->core, &member->qp.transport, switch_address)) {
		coll_qp_close(&member->qp);
		err = braid_fail(error, -ENOMEM, "cannot set up collectives: out of memory");
	}
	if (err) {
		free(member);
		return err;
	}
	worker->calls.size = sizeof(struct msg_call);
	worker->by_qp[member->qp.client.ring.rings.number] = endpoint;
	list_init(&member->calls);
	endpoint->member = member;
	return 0;
}

void msg_member_close(struct msg_endpoint *endpoint)
{
	struct msg_member *member = endpoint->member;
	uint32_t number = member->qp.client.ring.rings.number;

	coll_qp_close(&member->qp);
	cq_ring_disown(&endpoint->worker->cq, number);
	endpoint->worker->by_qp[number] = NULL;
	coll_member_destroy(&member->core);
	free(member);
	endpoint->member = NULL;
}

void msg_member_handle_cqe(struct msg_member *member, const struct braid_cqe *cqe)
{
	coll_qp_handle_cqe(&member->qp, cqe);
}

void msg_member_progress(struct msg_member *member)
{
	coll_qp_flush(&member->qp);
}

uint64_t msg_member_deadline(const struct msg_member *member)
{
	return coll_qp_deadline(&member->qp);
}

const struct list *msg_member_calls(const struct msg_member *member)
{
	return &member->calls;
}

bool msg_member_lingers(const struct msg_member *member)
{
	return coll_member_owes_end(&member->core);
}

void msg_member_stop(struct msg_member *member)
{
	coll_member_fail(&member->core);
	coll_qp_fail(&member->qp);
}

void msg_member_fork_child(struct msg_member *member)
{
	qp_ring_fork_child(&member->qp.client.ring);
}

static void flush(struct msg_endpoint *endpoint)
{
	if (endpoint->stopped)
		coll_qp_fail(&endpoint->member->qp);
	else
		coll_qp_flush(&endpoint->member->qp);
}

int msg_join(struct msg_endpoint *endpoint, const struct coll_join *join, struct coll_group **group)
{
	int err;

	/*
	 * Handle pending CQEs first, or an old timeout would fail this join though the switch is
	 * back.
	 */
	msg_worker_progress(endpoint->worker);
	err = endpoint->refusing ? -ENODEV :
				   coll_join(&endpoint->member->core, join, braid_now(), group);
	flush(endpoint);
	return err;
}

void msg_leave(struct msg_endpoint *endpoint, struct coll_group *group)
{
	coll_leave(group);
	flush(endpoint);
}

static void call_put(struct msg_call *call)
{
	struct msg_endpoint *endpoint = call->endpoint;

	if (--call->references)
		return;
	mr_put(&endpoint->worker->mr_cache, &call->source);
	msg_complete_at(endpoint->bindings.sends, &call->done);
}

/* If the window could not be bound, the switch's first read fails, and that fails the call. */
static void window_bound(struct coll_xfer *xfer, enum braid_status status)
{
	call_put(container_of(xfer, struct msg_call, bind));
}

static void window_invalidated(struct coll_xfer *xfer, enum braid_status status)
{
	call_put(container_of(xfer, struct msg_call, invalidate));
}

static void post_local(struct msg_call *call, struct coll_xfer *xfer)
{
	struct coll_transport *transport = &call->endpoint->member->qp.transport;

	call->references++;
	transport->post(transport, xfer);
}

static void bind_window(struct msg_call *call, size_t length)
{
	call->bind = (struct coll_xfer){ .opcode = BRAID_OP_BIND_MW,
					 .bytes = (void *)call->call.source,
					 .length = length,
					 .remote = call->call.source_window,
					 .local_key = call->source.handle.key,
					 .done = window_bound };
	post_local(call, &call->bind);
}

static void call_done(struct coll_call *done, struct coll_failure failure)
{
	struct msg_call *call = container_of(done, struct msg_call, call);
	struct msg_endpoint *endpoint = call->endpoint;

	if (failure.status)
		call->done.status = endpoint->stopped ? MSG_STATUS_DEVICE_GONE :
							msg_status_from_coll(failure.status);
	call->done.peer = (struct braid_address){ .port = htole16(failure.host.port) };
	memcpy(call->done.peer.ip, &failure.host.ip, sizeof(call->done.peer.ip));
	/*
	 * The switch may still be reading, and an application that closes the group may free the
	 * buffer, so the MR must not stay cached.
	 */
	if (failure.status)
		mr_revoke(&endpoint->worker->mr_cache, &call->source);
	mr_put(&endpoint->worker->mr_cache, &call->result);
	if (call->bind.opcode) {
		call->invalidate = (struct coll_xfer){ .opcode = BRAID_OP_LOCAL_INV,
						       .remote = call->bind.remote,
						       .done = window_invalidated };
		post_local(call, &call->invalidate);
	}
	call_put(call);
}

/* Returns false if a buffer cannot be registered. */
static bool register_buffers(struct msg_call *call, uint32_t rank)
{
	struct mr_cache *mr_cache = &call->endpoint->worker->mr_cache;
	struct coll_call *core = &call->call;
	size_t source_size = coll_source_size(&core->plan, rank),
	       result_size = coll_result_size(&core->plan, rank);

	if ((source_size && !call->source.handle.key &&
	     mr_get(mr_cache, core->source, source_size, 0, &call->source)) ||
	    (result_size && !call->result.handle.key &&
	     mr_get(mr_cache, core->result, result_size, BRAID_ACCESS_REMOTE_WRITE, &call->result)))
		return false;
	core->result_window = (struct coll_rma_iov){ htole64((uintptr_t)core->result),
						     htole64(call->result.handle.key) };
	if (source_size) {
		core->source_window = (struct coll_rma_iov){ htole64((uintptr_t)core->source),
							     braid_random(NULL) | 1 };
		bind_window(call, source_size);
	}
	return true;
}

int msg_collective(struct msg_endpoint *endpoint, const struct msg_collective *collective,
		   const struct msg_op_args *args)
{
	const struct coll_plan *plan = &collective->plan;
	struct msg_worker *worker = endpoint->worker;
	uint64_t now = braid_now();
	struct msg_call *call;
	int err;

	/* A report of silence from the time since the last call must not be taken for this call's. */
	if (now - endpoint->member->core.active_at >= BRAID_SILENCE_WARNING_MS * MSEC)
		msg_worker_progress(worker);
	err = endpoint->refusing ? -ENODEV : coll_may_call(collective->group);
	call = err ? NULL : pool_alloc(&worker->calls);
	if (!call)
		return err ?: worker->calls.available ? -ENOMEM : -EAGAIN;
	*call = (struct msg_call){
		.call = { .desc = collective->desc,
			  .plan = *plan,
			  .source = collective->source,
			  .result = collective->result,
			  .done = call_done },
		.endpoint = endpoint,
		.source = mr_borrow(collective->source_key),
		.result = mr_borrow(collective->result_key),
		.references = 1,
	};
	msg_completion_init(&call->done, &worker->calls, args);
	call->done.length = plan->count * plan->input_size;
	list_append(&endpoint->member->calls, &call->done.entry);
	call->call.unregistered = !plan->is_eager && !register_buffers(call, collective->rank);
	coll_start(collective->group, &call->call, now);
	flush(endpoint);
	return 0;
}
