// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The receiver's side of header compression. The contexts are only a cache: a frame whose context is
 * unknown is dropped, and the next ACK makes the sender define all its contexts again.
 */
#include <endian.h>
#include <stdlib.h>

#include "nic/transport/rx_flow.h"

/* The limit on contexts, of under 100 bytes each, for all rx_flows together. */
#define MAX_CONTEXTS (512UL * 1024)

static bool grow(struct rx_flow *rx_flow, uint16_t number)
{
	struct braid_transport *transport = rx_flow->transport;
	struct scoreboard *scoreboard = rx_flow->scoreboard;
	uint32_t old = scoreboard->context_capacity, capacity = old ?: 1;
	struct rx_context **contexts;

	while (capacity <= number)
		capacity *= 2;
	while (transport->rx_contexts + capacity - old > MAX_CONTEXTS)
		if (!rx_flow_evict(transport))
			return false;
	contexts = reallocarray(scoreboard->contexts, capacity, sizeof(struct rx_context *));
	if (!contexts)
		return false;
	memset(contexts + old, 0, (capacity - old) * sizeof(struct rx_context *));
	transport->rx_contexts += capacity - old;
	scoreboard->contexts = contexts;
	scoreboard->context_capacity = capacity;
	return true;
}

static struct rx_context *define(struct rx_flow *rx_flow, const struct wire_frame *frame)
{
	struct scoreboard *scoreboard = rx_flow->scoreboard;
	struct rx_context *context;

	if (frame->context >= scoreboard->context_capacity && !grow(rx_flow, frame->context))
		return NULL;
	context = scoreboard->contexts[frame->context];
	if (!context) {
		context = calloc(1, sizeof(*context));
		if (!context)
			return NULL;
		list_init(&context->buffered);
		scoreboard->contexts[frame->context] = context;
	}
	/* The order of other QPs' operations says nothing about those of the new QPs. */
	if (memcmp(&context->definition, frame->definition, sizeof(context->definition)) != 0)
		context->begun_psn = context->finished_psn = 0;
	context->definition = *frame->definition;
	rx_flow->timeout = max_u64(rx_flow->timeout, le16toh(context->definition.timeout_s) * SEC);
	return context;
}

static struct rx_context *look_up(struct rx_flow *rx_flow, uint16_t number)
{
	const struct scoreboard *scoreboard = rx_flow->scoreboard;

	if (likely(number < scoreboard->context_capacity && scoreboard->contexts[number]))
		return scoreboard->contexts[number];
	rx_flow->lacks_context = true;
	rx_flow_ack_now(rx_flow);
	return NULL;
}

bool rx_context_apply(struct rx_flow *rx_flow, struct rx_frame *frame)
{
	struct braid_operation *operation = &frame->operation;
	const struct wire_context *definition;

	frame->context = frame->wire.definition ? define(rx_flow, &frame->wire) :
						  look_up(rx_flow, frame->wire.context);
	if (!frame->context)
		return false;
	definition = &frame->context->definition;
	operation->source_qp = le16toh(definition->source_qp);
	operation->target_qp = le16toh(definition->target_qp);
	operation->source_nonce = le64toh(definition->source_nonce);
	operation->target_nonce = le64toh(definition->target_nonce);
	operation->job_key = le64toh(definition->job_key);
	return true;
}

struct braid_sender rx_context_sender(const struct rx_flow *rx_flow,
				      const struct rx_context *context)
{
	return (struct braid_sender){
		.addr = rx_flow->addr,
		.max_packet = le16toh(context->definition.max_packet),
		.features = context->definition.features,
		.timeout = le16toh(context->definition.timeout_s) * SEC,
	};
}

void rx_contexts_free(struct rx_flow *rx_flow)
{
	struct scoreboard *scoreboard = rx_flow->scoreboard;

	for (uint32_t number = 0; number < scoreboard->context_capacity; number++)
		free(scoreboard->contexts[number]);
	free(scoreboard->contexts);
	rx_flow->transport->rx_contexts -= scoreboard->context_capacity;
}
