// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The sender's side of header compression. Frames name a context by its number, and the number may
 * be given a new definition once the UNA has passed every frame that used the old one. Those frames
 * can then arrive only as duplicates, which the receiver drops before it looks at their context.
 */
#include <endian.h>
#include <stdlib.h>

#include "nic/transport/flow.h"

/* Beyond either of these counts, a context that no outstanding frame uses is redefined. */
#define FLOW_CONTEXTS 1024
#define NIC_CONTEXTS 65536

static uint64_t hash_context(const struct flow *flow, const struct wire_context *definition)
{
	uint64_t hash = mix64(flow->transport->hash_seed ^ flow->id ^ definition->source_nonce);

	hash = mix64(mix64(hash ^ definition->target_nonce) ^ definition->job_key);
	return mix64(hash ^ ((uint64_t)definition->timeout_s << 32 |
			     (uint32_t)definition->source_qp << 16 | definition->target_qp));
}

/*
 * If even the least recently used context is in use, each one has an outstanding frame of its own.
 * So there are never more than WIRE_CONTEXTS.
 */
static struct tx_context *take_context(struct flow *flow)
{
	struct hash_table *table = &flow->transport->tx_contexts;
	struct tx_state *tx = flow->tx;
	struct tx_context *context = container_of(tx->contexts.next, struct tx_context, entry);

	if (tx->context_count && context->last_psn < flow->una_psn &&
	    (tx->context_count >= FLOW_CONTEXTS || table->count >= NIC_CONTEXTS)) {
		hash_remove(table, &context->node);
		return context;
	}
	context = malloc(sizeof(*context));
	if (!context)
		return NULL;
	*context = (struct tx_context){ .flow = flow, .number = tx->context_count++ };
	list_prepend(&tx->contexts, &context->entry);
	return context;
}

/* The fields that are not compared are the same for all of a NIC's contexts. */
static bool serves(const struct tx_context *context, const struct braid_message *message)
{
	const struct braid_operation *operation = &message->operation;
	const struct wire_context *definition = &context->definition;

	return le64toh(definition->source_nonce) == operation->source_nonce &&
	       le64toh(definition->target_nonce) == operation->target_nonce &&
	       le64toh(definition->job_key) == operation->job_key &&
	       le16toh(definition->source_qp) == operation->source_qp &&
	       le16toh(definition->target_qp) == operation->target_qp &&
	       le16toh(definition->timeout_s) == (uint16_t)divide_up(message->timeout, SEC);
}

static never_inline struct tx_context *find_or_define(struct flow *flow,
						      const struct braid_message *message)
{
	const struct braid_operation *operation = &message->operation;
	struct braid_transport *transport = flow->transport;
	const struct wire_context definition = {
		.source_nonce = htole64(operation->source_nonce),
		.target_nonce = htole64(operation->target_nonce),
		.job_key = htole64(operation->job_key),
		.source_qp = htole16(operation->source_qp),
		.target_qp = htole16(operation->target_qp),
		.max_packet = htole16((uint16_t)transport->link->max_packet),
		.timeout_s = htole16((uint16_t)divide_up(message->timeout, SEC)),
		.features = braid_transport_features(transport),
	};
	struct tx_context *context;
	uint64_t hash;

	hash = hash_context(flow, &definition);
	hash_for_each_match(node, &transport->tx_contexts, hash) {
		context = container_of(node, struct tx_context, node);
		if (context->flow == flow && serves(context, message))
			return context;
	}
	context = take_context(flow);
	if (!context)
		return NULL;
	context->definition = definition;
	context->defined = false;
	hash_insert(&transport->tx_contexts, &context->node, hash);
	return context;
}

struct tx_context *tx_context_get(struct flow *flow, const struct braid_message *message)
{
	struct tx_context *latest = container_of(flow->tx->contexts.prev, struct tx_context, entry);

	if (likely(flow->tx->context_count && serves(latest, message)))
		return latest;
	return find_or_define(flow, message);
}

void tx_context_use(struct tx_context *context, uint64_t psn)
{
	context->last_psn = psn;
	list_move_to_end(&context->flow->tx->contexts, &context->entry);
}

void tx_contexts_undefine(struct flow *flow)
{
	list_for_each(struct tx_context, context, &flow->tx->contexts, entry)
		context->defined = false;
}

void tx_contexts_free(struct flow *flow)
{
	list_for_each(struct tx_context, context, &flow->tx->contexts, entry) {
		hash_remove(&flow->transport->tx_contexts, &context->node);
		free(context);
	}
}
