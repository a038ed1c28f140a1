// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Creates and runs the NIC, and connects its QPs to the transport. */
#include <stdlib.h>

#include "nic/core/internal.h"

/* The most UD datagrams that may be partly received at once. Further ones get RNR NAKs. */
#define MAX_DATAGRAMS 16384

void sender_address(const struct braid_sender *sender, uint16_t qp, uint64_t nonce,
		    struct braid_address *address)
{
	*address = (struct braid_address){
		.port = htole16(sender->addr.port),
		.max_packet = htole16(sender->max_packet),
		.qp = htole16(qp),
		.features = sender->features,
		.version = BRAID_WIRE_VERSION,
		.nonce = htole64(nonce),
	};
	memcpy(address->ip, &sender->addr.ip, sizeof(address->ip));
}

void nic_address(const struct braid_nic *nic, uint16_t qp, uint64_t nonce,
		 struct braid_address *address)
{
	const struct braid_sender self = {
		.addr = nic->config.link->local,
		.max_packet = (uint16_t)nic->config.link->max_packet,
		.features = braid_transport_features(nic->transport),
	};

	sender_address(&self, qp, nonce, address);
}

bool tx_op_submit(struct tx_op *op)
{
	struct braid_message *message = &op->message;
	const struct braid_operation *operation = &message->operation;
	struct braid_nic *nic = op->qp->nic;

	/* A QP that lacks receive buffers can still take writes, so each type backs off alone. */
	message->rnr_group = (uint32_t)operation->target_qp << 8 | operation->type;
	/* Each pair of QPs is a group. The secret seed keeps a tenant from joining another's. */
	message->timeout_group = mix64(nic->hash_seed ^ operation->source_qp ^
				       (uint64_t)operation->target_qp << 16) ^
				 operation->target_nonce;
	message->peer_requested = operation->type == WIRE_RESPONSE;
	return braid_transport_submit(nic->transport, message, nic->now);
}

static const void *map_payload(void *user, struct braid_message *message, uint64_t offset,
			       size_t *length)
{
	struct tx_op *op = container_of(message, struct tx_op, message);
	const struct braid_nic *nic = user;

	if (op->mw_key && !mw_is_bound(op))
		return NULL;
	if (op->inline_data)
		return op->inline_data + offset;
	return sge_map_start(&nic->mrs, &op->source, offset, length, false);
}

static void message_done(void *user, struct braid_message *message, enum transport_status status)
{
	struct tx_op *op = container_of(message, struct tx_op, message);

	op->done(op, status);
}

static bool message_silent(void *user, struct braid_message *message, enum transport_status status)
{
	return wqe_warn(container_of(message, struct tx_op, message), status);
}

static uint64_t get_random(void *user)
{
	const struct braid_nic *nic = user;

	return nic->config.random(nic->config.host);
}

static const struct braid_transport_user callbacks = {
	.map = map_payload,
	.done = message_done,
	.admit = rx_op_admit,
	.place = rx_op_place,
	.map_target = rx_op_map_target,
	.finish = rx_op_finish,
	.random = get_random,
	.silent = message_silent,
};

static void nic_free(struct braid_nic *nic)
{
	pool_destroy(&nic->wqe_pool);
	pool_destroy(&nic->rx_op_pool);
	pool_destroy(&nic->response_pool);
	pool_destroy(&nic->mw_pool);
	pool_destroy(&nic->rqe_pool);
	pool_destroy(&nic->datagram_pool);
	hash_free(&nic->sequences);
	hash_free(&nic->mws);
	mr_table_destroy(&nic->mrs);
	hash_free(&nic->responses);
	hash_free(&nic->awaiting_response);
	free(nic);
}

struct braid_nic *braid_nic_create(const struct braid_nic_config *config)
{
	struct braid_nic *nic = calloc(1, sizeof(*nic));

	if (!nic)
		return NULL;
	nic->config = *config;
	nic->hash_seed = config->random(config->host);
	/* A restarted QP with a chosen nonce must not take a response to its predecessor. */
	nic->last_request_id = config->random(config->host) >> 24;
	nic->wqe_pool = (struct pool){ .size = sizeof(struct wqe), .available = SIZE_MAX };
	nic->rx_op_pool = (struct pool){ .size = sizeof(struct rx_op), .available = SIZE_MAX };
	nic->response_pool = (struct pool){ .size = response_size, .available = SIZE_MAX };
	nic->mw_pool = (struct pool){ .size = mw_size, .available = SIZE_MAX };
	nic->rqe_pool = (struct pool){ .size = sizeof(struct rqe), .available = SIZE_MAX };
	nic->datagram_pool = (struct pool){ .size = BRAID_GRH_SIZE + BRAID_MAX_DATAGRAM,
					    .available = MAX_DATAGRAMS };
	for (size_t i = 0; i < ARRAY_SIZE(nic->tenants); i++) {
		list_init(&nic->tenants[i].active_entry);
		list_init(&nic->tenants[i].active);
	}
	list_init(&nic->active);
	list_init(&nic->notify_list);
	if (hash_init(&nic->awaiting_response) && hash_init(&nic->responses) &&
	    hash_init(&nic->mws) && hash_init(&nic->sequences) &&
	    mr_table_init(&nic->mrs, &nic->config))
		nic->transport = braid_transport_create(config->link, config->cipher, &callbacks,
							nic);
	if (nic->transport)
		return nic;
	nic_free(nic);
	return NULL;
}

/*
 * The transport is not reset, so that peers get NAKs and old packets are still known as duplicates.
 */
void braid_nic_reset(struct braid_nic *nic)
{
	for (uint32_t number = 1; number < BRAID_MAX_QPS; number++)
		qp_destroy(nic, number);
	for (uint32_t number = 1; number < BRAID_MAX_SRQS; number++)
		srq_destroy(nic, number);
	for (uint32_t number = 1; number < BRAID_MAX_CQS; number++)
		cq_destroy(nic, number);
	mr_table_clear(&nic->mrs);
}

void braid_nic_destroy(struct braid_nic *nic)
{
	braid_nic_reset(nic);
	braid_transport_destroy(nic->transport);
	nic_free(nic);
}

void braid_nic_doorbell(struct braid_nic *nic, uint32_t page, uint32_t qp)
{
	nic_count(nic, doorbells)++;
	if (qp >= BRAID_MAX_QPS || !nic->qps[qp] || nic->qps[qp]->doorbell_page != page)
		return;
	qp_activate(nic->qps[qp]);
	if (is_verbs(nic->qps[qp]))
		verbs_qp_doorbell(nic->qps[qp]);
}

void braid_nic_receive(struct braid_nic *nic, const struct braid_rx_meta *meta, const void *packet,
		       size_t length, uint64_t now)
{
	nic->now = now;
	braid_transport_receive(nic->transport, meta, packet, length, now);
}

bool braid_nic_run(struct braid_nic *nic, uint64_t now)
{
	bool worked = false;

	nic->now = now;
	timers_run(&nic->timers, now);
	list_for_each(struct nic_tenant, tenant, &nic->active, active_entry)
		worked |= tenant_poll(tenant);
	worked |= braid_transport_run(nic->transport, now);
	cq_notify_all(nic);
	return worked;
}

uint64_t braid_nic_deadline(const struct braid_nic *nic)
{
	uint64_t due = min_u64(timers_next(&nic->timers), braid_transport_deadline(nic->transport));

	if (!list_empty(&nic->notify_list))
		return 0;
	if (list_empty(&nic->active))
		return due;
	return nic->config.polls ? min_u64(due, nic->now + BRAID_POLLING_SOON_US * USEC) : 0;
}

bool braid_nic_prepare_wait(struct braid_nic *nic)
{
	if (!nic->config.polls)
		return list_empty(&nic->active);
	list_for_each(struct nic_tenant, tenant, &nic->active, active_entry)
		if (!tenant_prepare_wait(tenant))
			return false;
	return true;
}

void braid_nic_close(struct braid_nic *nic, uint64_t now)
{
	nic->now = now;
	braid_transport_close(nic->transport, now);
}

bool braid_nic_lingers(const struct braid_nic *nic)
{
	return braid_transport_lingers(nic->transport);
}
