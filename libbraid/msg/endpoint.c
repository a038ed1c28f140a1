// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Opens, stops and frees an endpoint. The orderly shutdown that comes first is in shutdown.c. */
#include "libbraid/msg/endpoint.h"

#include <errno.h>
#include <inttypes.h>

#include "libbraid/msg/member.h"
#include "libbraid/msg/memory_window.h"
#include "libbraid/msg/peer.h"
#include "libbraid/msg/receive.h"
#include "libbraid/msg/send.h"
#include "libbraid/msg/shm.h"
#include "libbraid/msg/tx.h"
#include "libbraid/msg/unexpected.h"
#include "libbraid/msg/worker.h"
#include "util/log.h"
#include "util/system.h"

#define SEND_DEPTH 256
#define RECEIVE_DEPTH 256

/* A third of the packet buffers are bounce buffers, and the rest are receive buffers. */
#define MIN_BUFFERS 3
#define MAX_BUFFERS (RECEIVE_DEPTH * 3 / 2)
/* The nth endpoint pins at most 1 / (n * BUDGET_DIVISOR) of what is left, so that many fit. */
#define BUDGET_DIVISOR 4

static void endpoint_free(struct msg_endpoint *endpoint)
{
	matcher_free(&endpoint->matchers[false]);
	matcher_free(&endpoint->matchers[true]);
	hash_free(&endpoint->rndv_sends);
	hash_free(&endpoint->claimed_by_context);
	hash_free(&endpoint->cancelable.sends);
	hash_free(&endpoint->cancelable.receives);
	hash_free(&endpoint->cancelable.rts);
	hash_free(&endpoint->peers_by_address);
	free(endpoint);
}

static struct msg_endpoint *endpoint_alloc(struct msg_worker *worker)
{
	struct msg_endpoint *endpoint = calloc(1, sizeof(*endpoint));

	if (!endpoint)
		return NULL;
	endpoint->worker = worker;
	endpoint->srx = endpoint;
	endpoint->seed = braid_random(NULL);
	for (size_t i = 0; i < ARRAY_SIZE(endpoint->mws.secret); i++)
		endpoint->mws.secret[i] = braid_random(NULL);
	list_init(&endpoint->peers);
	list_init(&endpoint->scheduled);
	list_init(&endpoint->keepalives.peers);
	list_init(&endpoint->claimed);
	list_init(&endpoint->deferred_errors);
	list_init(&endpoint->mws.invalidations_due);
	list_init(&endpoint->mws.invalidating);

	if (hash_init(&endpoint->peers_by_address) && hash_init(&endpoint->rndv_sends) &&
	    hash_init(&endpoint->claimed_by_context) && hash_init(&endpoint->cancelable.sends) &&
	    hash_init(&endpoint->cancelable.receives) && hash_init(&endpoint->cancelable.rts) &&
	    matcher_init(&endpoint->matchers[false], endpoint->seed) &&
	    matcher_init(&endpoint->matchers[true], endpoint->seed))
		return endpoint;
	endpoint_free(endpoint);
	return NULL;
}

static int explain_pin_failure(int err, uint64_t limit, struct braid_error *error)
{
	uint64_t needed = mr_pinned_size(NULL, MIN_BUFFERS * MSG_MAX_PACKET);

	if (err != -ENOMEM || limit == UINT64_MAX)
		return braid_fail(error, err, "cannot register an endpoint's buffers: %s",
				  strerror(-err));
	return braid_fail(error, err,
			  "cannot pin %" PRIu64 " KiB more for an endpoint: the locked-memory "
			  "limit is %" PRIu64 " KiB (raise it with ulimit -l)",
			  needed >> 10, limit >> 10);
}

static int init_client(struct msg_endpoint *endpoint, struct braid_error *error)
{
	struct msg_worker *worker = endpoint->worker;
	uint64_t budget = mr_cache_pin_budget(&worker->mr_cache) / BUDGET_DIVISOR /
			  (worker->endpoint_count + 1);
	struct qp_client_config config = {
		.wr_id_count = MSG_MAX_WQES,
		.receive_size = MSG_MAX_PACKET,
		.bounce_size = MSG_MAX_PACKET,
		.access = BRAID_ACCESS_LOCAL_WRITE,
	};

	/* Other domains and libraries share the limit, so the budget may be too high. */
	for (uint32_t count = min_u64(budget / MSG_MAX_PACKET, MAX_BUFFERS);; count /= 2) {
		int err;

		count = max_u64(count, MIN_BUFFERS);
		config.bounce_count = count / 3;
		config.receive_count = count - config.bounce_count;
		err = qp_client_init(&endpoint->client, &worker->mr_cache, &config);
		if (!err)
			return 0;
		if (err != -ENOMEM || count == MIN_BUFFERS)
			return explain_pin_failure(err, worker->device->pin_limit, error);
	}
}

int msg_endpoint_open(struct msg_worker *worker, const struct msg_endpoint_config *config,
		      struct msg_endpoint **opened, struct braid_error *error)
{
	const struct braid_qp_params params = {
		.cq = &worker->cq.rings,
		.send_depth = SEND_DEPTH,
		.receive_depth = RECEIVE_DEPTH,
		.timeout_ms = config->timeout_ms,
		.job_key = config->job_key,
		.flags = BRAID_QP_ANY_RQE | (config->order ? BRAID_QP_ORDERED : 0),
		.nonce = config->nonce,
	};
	struct msg_endpoint *endpoint = endpoint_alloc(worker);
	int err;

	if (!endpoint)
		return braid_fail(error, -ENOMEM, "cannot open an endpoint: out of memory");
	endpoint->timeout_ms = config->timeout_ms;
	endpoint->job_key = config->job_key;
	endpoint->order = config->order;
	err = init_client(endpoint, error) ?: qp_client_start(&endpoint->client, &params, error);
	if (err) {
		endpoint_free(endpoint);
		return err == -EEXIST ?
			       braid_fail(error, -EADDRINUSE,
					  "another endpoint has the NIC's well-known address") :
			       err;
	}
	braid_log(BRAID_LOG_INFO, "QP %u has %u receive buffers and %u bounce buffers",
		  endpoint->client.ring.rings.number, endpoint->client.config.receive_count,
		  endpoint->client.config.bounce_count);
	worker->by_qp[endpoint->client.ring.rings.number] = endpoint;
	list_append(&worker->endpoints, &endpoint->entry);
	worker->endpoint_count++;
	*opened = endpoint;
	return 0;
}

const struct braid_address *msg_endpoint_address(const struct msg_endpoint *endpoint)
{
	return &endpoint->client.ring.address;
}

void msg_endpoint_bind(struct msg_endpoint *endpoint, const struct msg_bindings *bindings)
{
	struct msg_endpoint *former = endpoint->srx;

	endpoint->bindings = *bindings;
	endpoint->srx = bindings->srx ?: endpoint;
	if (bindings->srx)
		endpoint->shared_completions = bindings->receives;
	if (endpoint->srx != former)
		msg_unexp_move(endpoint, &former->matchers[false]);
}

void msg_endpoint_stop(struct msg_endpoint *endpoint, enum msg_status status)
{
	endpoint->stopped = true;
	endpoint->refusing = true;
	list_for_each(struct msg_peer, peer, &endpoint->peers, entry)
		msg_peer_fail(peer, status);
	msg_shm_stop(endpoint);
	for (size_t i = 0; i < endpoint->client.wr_ids.high_water; i++)
		msg_wqe_complete(&endpoint->wqes[i], status);
	msg_memory_windows_stop(endpoint, status);
	msg_posted_fail(endpoint, status);
	if (endpoint->member)
		msg_member_stop(endpoint->member);
}

void msg_endpoint_close(struct msg_endpoint *endpoint)
{
	struct msg_worker *worker = endpoint->worker;
	uint32_t number = endpoint->client.ring.rings.number;

	msg_shm_detach_if_cloned(worker);
	if (endpoint->member)
		msg_member_close(endpoint);
	qp_ring_destroy(&endpoint->client.ring);
	cq_ring_disown(&worker->cq, number);
	worker->by_qp[number] = NULL;
	list_remove(&endpoint->entry);
	worker->endpoint_count--;

	msg_endpoint_bind(endpoint, &(const struct msg_bindings){});
	msg_endpoint_stop(endpoint, MSG_STATUS_CLOSED);
	msg_deferred_errors_report(endpoint);
	msg_unexp_free_all(endpoint);
	list_for_each(struct msg_peer, peer, &endpoint->peers, entry)
		msg_peer_free(peer);
	qp_client_destroy(&endpoint->client);
	endpoint_free(endpoint);
}
