// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* An endpoint's beginning and end. */
#include <errno.h>

#include "lib/system.h"
#include "provider/protocol/internal.h"

#define SEND_DEPTH 256
#define RECEIVE_DEPTH (2 * MSG_MAX_SEND_BUFFERS)

static void endpoint_free(struct msg_endpoint *endpoint)
{
	matcher_free(&endpoint->matchers[false]);
	matcher_free(&endpoint->matchers[true]);
	hash_free(&endpoint->announced);
	hash_free(&endpoint->peers_by_address);
	free(endpoint);
}

static struct msg_endpoint *endpoint_alloc(struct msg_engine *engine)
{
	struct msg_endpoint *endpoint = calloc(1, sizeof(*endpoint));

	if (!endpoint)
		return NULL;
	endpoint->engine = engine;
	endpoint->seed = braid_random(NULL);
	list_init(&endpoint->peers);
	list_init(&endpoint->scheduled);
	list_init(&endpoint->watched);
	list_init(&endpoint->claimed);
	list_init(&endpoint->free_slots);
	endpoint->free_slot_count = MSG_SLOTS;

	if (hash_init(&endpoint->peers_by_address) && hash_init(&endpoint->announced) &&
	    matcher_init(&endpoint->matchers[false], endpoint->seed) &&
	    matcher_init(&endpoint->matchers[true], endpoint->seed))
		return endpoint;
	endpoint_free(endpoint);
	return NULL;
}

int msg_endpoint_open(struct msg_engine *engine, uint64_t job_key, uint32_t timeout_ms,
		      struct msg_endpoint **opened, struct braid_error *error)
{
	const struct braid_qp_params params = {
		.cq = &engine->cq.rings,
		.send_depth = SEND_DEPTH,
		.receive_depth = RECEIVE_DEPTH,
		.timeout_ms = timeout_ms,
		.job_key = job_key,
	};
	struct msg_endpoint *endpoint = endpoint_alloc(engine);
	int err;

	if (!endpoint)
		return braid_fail(error, -ENOMEM, "cannot open an endpoint: out of memory");
	err = msg_buffers_create(&endpoint->buffers, &engine->pinner, engine->endpoint_count,
				 error);
	if (err)
		goto free_endpoint;
	err = qp_ring_create(&endpoint->qp, engine->device, &params, error);
	if (err)
		goto destroy_buffers;

	for (uint32_t i = 0; i < endpoint->buffers.receive_count; i++)
		msg_post_buffer(endpoint, i);
	engine->by_qp[endpoint->qp.rings.number] = endpoint;
	list_append(&engine->endpoints, &endpoint->link);
	engine->endpoint_count++;
	*opened = endpoint;
	return 0;

destroy_buffers:
	msg_buffers_destroy(&endpoint->buffers, &engine->pinner);
free_endpoint:
	endpoint_free(endpoint);
	return err;
}

const struct braid_address *msg_endpoint_address(const struct msg_endpoint *endpoint)
{
	return &endpoint->qp.address;
}

void msg_endpoint_report_to(struct msg_endpoint *endpoint, const struct msg_reports *reports)
{
	endpoint->reports = *reports;
}

bool msg_endpoint_indebted(const struct msg_endpoint *endpoint)
{
	return endpoint->debts || (endpoint->member && msg_member_indebted(endpoint->member));
}

/* Fails every operation. The NIC must be done with the queue pair. */
void msg_endpoint_stop(struct msg_endpoint *endpoint, uint8_t cause)
{
	endpoint->stopped = true;
	endpoint->refusing = true;
	list_for_each(struct msg_peer, peer, &endpoint->peers, link)
		msg_peer_fail(peer, cause);
	for (size_t i = 0; i < endpoint->slots_ever_used; i++)
		msg_slot_settle(&endpoint->slots[i], cause);
	msg_posted_fail(endpoint, NULL, cause);
	if (endpoint->member)
		msg_member_stop(endpoint->member);
}

void msg_endpoint_close(struct msg_endpoint *endpoint)
{
	struct msg_engine *engine = endpoint->engine;
	uint32_t number = endpoint->qp.rings.number;

	if (endpoint->member)
		msg_member_close(endpoint);
	qp_ring_destroy(&endpoint->qp);
	cq_ring_disown(&engine->cq, number);
	engine->by_qp[number] = NULL;
	list_remove(&endpoint->link);
	engine->endpoint_count--;

	endpoint->reports = (struct msg_reports){};
	msg_endpoint_stop(endpoint, MSG_CAUSE_CLOSED);
	msg_arrivals_free(endpoint);
	list_for_each(struct msg_peer, peer, &endpoint->peers, link)
		msg_peer_free(peer);
	msg_buffers_destroy(&endpoint->buffers, &engine->pinner);
	endpoint_free(endpoint);
}
