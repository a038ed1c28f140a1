// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The NIC's life, its main loop, and its ties to the transport. */
#include <stdlib.h>

#include "nic/internal.h"

void nic_address(const struct braid_host *host, uint32_t max_packet, uint16_t qp, uint64_t nonce,
		 struct braid_address *address)
{
	*address = (struct braid_address){
		.port = htole16(host->port),
		.max_packet = htole16((uint16_t)max_packet),
		.qp = htole16(qp),
		.wire_version = WIRE_VERSION,
		.nonce = htole64(nonce),
	};
	memcpy(address->ip, &host->ip, sizeof(address->ip));
}

static bool read_payload(void *user, struct braid_message *message, uint64_t offset, void *to,
			 size_t length)
{
	const struct outgoing *outgoing = container_of(message, struct outgoing, message);
	const struct braid_nic *nic = user;

	if (!outgoing->inline_data)
		return region_read(&nic->regions, &outgoing->source, offset, to, length);
	memcpy(to, outgoing->inline_data + offset, length);
	return true;
}

static void message_done(void *user, struct braid_message *message, unsigned int outcome)
{
	struct outgoing *outgoing = container_of(message, struct outgoing, message);

	outgoing->done(outgoing, outcome);
}

static uint64_t draw_random(void *user)
{
	const struct braid_nic *nic = user;

	return nic->config.random(nic->config.host);
}

static const struct braid_transport_user callbacks = {
	.read = read_payload,
	.done = message_done,
	.admit = admission_admit,
	.place = admission_place,
	.finish = admission_finish,
	.random = draw_random,
};

struct braid_nic *braid_nic_create(const struct braid_nic_config *config)
{
	struct braid_nic *nic = calloc(1, sizeof(*nic));

	if (!nic)
		return NULL;
	nic->config = *config;
	nic->regions.config = &nic->config;
	nic->hash_seed = config->random(config->host);
	for (size_t i = 0; i < ARRAY_SIZE(nic->contexts); i++) {
		list_init(&nic->contexts[i].in_active);
		list_init(&nic->contexts[i].active);
	}
	list_init(&nic->active);
	list_init(&nic->fresh);
	if (hash_init(&nic->awaited) && hash_init(&nic->responses))
		nic->transport = braid_transport_create(config->network, &callbacks, nic);
	if (nic->transport)
		return nic;

	hash_free(&nic->responses);
	hash_free(&nic->awaited);
	free(nic);
	return NULL;
}

/* The transport carries on, so that peers get answers and old packets are known for old. */
void braid_nic_reset(struct braid_nic *nic)
{
	for (uint32_t number = 1; number < BRAID_MAX_QPS; number++)
		qp_destroy(nic, number);
	for (uint32_t number = 1; number < BRAID_MAX_CQS; number++)
		cq_destroy(nic, number);
	regions_clear(&nic->regions);
}

void braid_nic_destroy(struct braid_nic *nic)
{
	braid_nic_reset(nic);
	braid_transport_destroy(nic->transport);
	hash_free(&nic->responses);
	hash_free(&nic->awaited);
	free(nic);
}

void braid_nic_doorbell(struct braid_nic *nic, uint32_t page, uint32_t qp)
{
	nic_count(nic, doorbells)++;
	if (qp < BRAID_MAX_QPS && nic->qps[qp] && nic->qps[qp]->doorbell_page == page)
		qp_activate(nic->qps[qp]);
}

void braid_nic_receive(struct braid_nic *nic, const struct braid_delivery *delivery,
		       const void *packet, size_t length, uint64_t now)
{
	nic->now = now;
	braid_transport_receive(nic->transport, delivery, packet, length, now);
}

bool braid_nic_run(struct braid_nic *nic, uint64_t now)
{
	bool worked = false;

	nic->now = now;
	timers_run(&nic->timers, now);
	list_for_each(struct context, context, &nic->active, in_active)
		worked |= context_poll(context);
	worked |= braid_transport_run(nic->transport, now);
	cqs_interrupt(nic);
	return worked;
}

uint64_t braid_nic_deadline(const struct braid_nic *nic)
{
	uint64_t due = min_u64(timers_next(&nic->timers), braid_transport_deadline(nic->transport));

	if (!list_empty(&nic->fresh))
		return 0;
	if (list_empty(&nic->active))
		return due;
	return nic->config.polls ? min_u64(due, nic->now + BRAID_POLLING_SOON_US * USEC) : 0;
}

bool braid_nic_rest(struct braid_nic *nic)
{
	if (!nic->config.polls)
		return list_empty(&nic->active);
	list_for_each(struct context, context, &nic->active, in_active)
		if (!context_rest(context))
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
