// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Ties a member of collectives to an endpoint: lends its buffers, and completes its calls. */
#include "provider/protocol/collective.h"

#include <errno.h>

#include "lib/system.h"
#include "provider/device/port.h"
#include "provider/protocol/internal.h"

#define RECEIVES 32
#define COPIES 16

struct msg_member {
	struct ring_port port;
	struct coll_member core;
	struct list calls; /* their completions */
};

struct msg_call {
	struct msg_completion done;
	struct coll_call call;
	struct msg_endpoint *endpoint;
	struct pin source, result;
};

static void receive(void *owner, const struct braid_address *from, const void *message,
		    size_t length)
{
	coll_member_receive(owner, message, length);
}

int msg_member_open(struct msg_endpoint *endpoint, const struct braid_host *its_switch,
		    uint32_t timeout_ms, struct braid_error *error)
{
	struct msg_engine *engine = endpoint->engine;
	struct msg_member *member = calloc(1, sizeof(*member));
	struct ring_port_config config = {
		.pinner = &engine->pinner,
		.cq = &engine->cq,
		.timeout_ms = timeout_ms,
		.receive_count = RECEIVES,
		.receive_size = COLL_MAX_SHORT,
		.copy_count = COPIES,
		.receive = receive,
	};
	int err;

	if (!member)
		return braid_fail(error, -ENOMEM, "cannot set up collectives: out of memory");
	config.owner = &member->core;
	err = ring_port_open(&member->port, &config, error);
	if (!err &&
	    !coll_member_init(&member->core, &member->port.port, its_switch, timeout_ms * MSEC)) {
		ring_port_close(&member->port);
		err = braid_fail(error, -ENOMEM, "cannot set up collectives: out of memory");
	}
	if (err) {
		free(member);
		return err;
	}
	engine->calls.size = sizeof(struct msg_call);
	engine->by_qp[member->port.qp.rings.number] = endpoint;
	list_init(&member->calls);
	endpoint->member = member;
	return 0;
}

void msg_member_close(struct msg_endpoint *endpoint)
{
	struct msg_member *member = endpoint->member;
	uint32_t number = member->port.qp.rings.number;

	ring_port_close(&member->port);
	cq_ring_disown(&endpoint->engine->cq, number);
	endpoint->engine->by_qp[number] = NULL;
	coll_member_destroy(&member->core);
	free(member);
	endpoint->member = NULL;
}

void msg_member_take(struct msg_member *member, const struct braid_cqe *cqe)
{
	ring_port_take(&member->port, cqe);
}

void msg_member_tend(struct msg_member *member)
{
	if (coll_member_deadline(&member->core) != NEVER)
		coll_member_run(&member->core, braid_now());
	ring_port_flush(&member->port);
}

uint64_t msg_member_deadline(const struct msg_member *member)
{
	return min_u64(coll_member_deadline(&member->core), ring_port_deadline(&member->port));
}

const struct list *msg_member_calls(const struct msg_member *member)
{
	return &member->calls;
}

bool msg_member_indebted(const struct msg_member *member)
{
	return member->core.ends;
}

void msg_member_stop(struct msg_member *member)
{
	coll_member_fail(&member->core);
	ring_port_fail(&member->port);
}

void msg_member_forget(struct msg_member *member)
{
	qp_ring_forget(&member->port.qp);
}

static void flush(struct msg_endpoint *endpoint)
{
	if (endpoint->stopped)
		ring_port_fail(&endpoint->member->port);
	else
		ring_port_flush(&endpoint->member->port);
}

int msg_join(struct msg_endpoint *endpoint, const struct coll_join *join, struct coll_group **group)
{
	int err;

	/* A timeout that is still unread would take the join with it, though the switch is back. */
	msg_engine_progress(endpoint->engine);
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

static void call_done(struct coll_call *done, struct coll_failure failure)
{
	struct msg_call *call = container_of(done, struct msg_call, call);
	struct msg_endpoint *endpoint = call->endpoint;

	if (failure.outcome)
		call->done.cause = endpoint->stopped ? MSG_CAUSE_DEVICE_GONE :
						       MSG_CAUSE_COLLECTIVE + failure.outcome;
	/* The switch may have transfers under way. */
	(failure.outcome ? pin_revoke : pin_release)(&endpoint->engine->pinner, &call->source);
	pin_release(&endpoint->engine->pinner, &call->result);
	call->done.peer = failure.host;
	msg_complete_at(endpoint->reports.sends, &call->done);
}

static bool lend(struct pinner *pinner, const void *start, size_t length, uint32_t access,
		 struct pin *pin, struct coll_window *window)
{
	if (length && pin_acquire(pinner, start, length, access, pin))
		return false;
	*window = (struct coll_window){ htole64((uintptr_t)start), htole64(pin->region.key) };
	return true;
}

int msg_collective(struct msg_endpoint *endpoint, const struct msg_collective *collective,
		   const struct msg_request *request)
{
	const struct coll_plan *plan = &collective->plan;
	struct msg_engine *engine = endpoint->engine;
	int err = endpoint->refusing ? -ENODEV : coll_may_call(collective->group);
	struct msg_call *call = err ? NULL : pool_take(&engine->calls);

	if (!call)
		return err ?: engine->calls.available ? -ENOMEM : -EAGAIN;
	*call = (struct msg_call){
		.call = { .shape = collective->shape,
			  .plan = *plan,
			  .source = collective->source,
			  .result = collective->result,
			  .done = call_done },
		.endpoint = endpoint,
	};
	msg_completion_init(&call->done, &engine->calls, request);
	call->done.length = plan->count * plan->input_size;
	list_append(&endpoint->member->calls, &call->done.link);
	call->call.not_lent =
		!plan->pushed &&
		!(lend(&engine->pinner, collective->source,
		       coll_source_size(plan, collective->rank), BRAID_ACCESS_REMOTE_READ,
		       &call->source, &call->call.source_window) &&
		  lend(&engine->pinner, collective->result,
		       coll_result_size(plan, collective->rank), BRAID_ACCESS_REMOTE_WRITE,
		       &call->result, &call->call.result_window));
	if (!coll_start(collective->group, &call->call, braid_now())) {
		pin_release(&engine->pinner, &call->source);
		pin_release(&engine->pinner, &call->result);
		msg_completion_free(&call->done);
		return -ENOMEM;
	}
	flush(endpoint);
	return 0;
}
