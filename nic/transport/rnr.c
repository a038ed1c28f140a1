// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Receiver-not-ready (RNR) back-off. After an RNR NAK, all messages of the same rnr_group wait in
 * an RNR queue while the rest of the flow continues. One message at a time is retried, with
 * exponential back-off and no retry limit. When that message ends, the others are released.
 */
#include "nic/transport/flow.h"

#include <stdlib.h>

#define MIN_RNR_DELAY (50 * USEC)
#define MAX_RNR_DELAY (8 * MSEC)

struct rnr_queue {
	struct list flow_entry;
	struct list waiting;
	struct braid_message *retry; /* the message that is being retried, or NULL */
	uint64_t delay;
	uint64_t resume_at; /* when the next retry starts; NEVER while one is in progress */
	uint32_t group;
};

static struct rnr_queue *rnr_find(struct flow *flow, const struct braid_message *message)
{
	list_for_each(struct rnr_queue, queue, &flow->tx->rnr_queues, flow_entry)
		if (queue->group == message->rnr_group)
			return queue;
	return NULL;
}

static void rnr_release(struct flow *flow, struct rnr_queue *queue)
{
	list_for_each(struct braid_message, message, &queue->waiting, queue_entry)
		flow_enqueue(flow, message);
	list_remove(&queue->flow_entry);
	free(queue);
}

static void rnr_back_off(struct flow *flow, struct rnr_queue *queue, uint64_t delay)
{
	queue->retry = NULL;
	queue->delay = min_u64(delay, MAX_RNR_DELAY);
	queue->resume_at = flow->transport->now + queue->delay;
	flow_arm_timer(flow, queue->resume_at);
}

bool rnr_defer(struct flow *flow, struct braid_message *message)
{
	struct rnr_queue *queue = rnr_find(flow, message);

	if (queue)
		list_append(&queue->waiting, &message->queue_entry);
	return queue;
}

static struct rnr_queue *rnr_create(struct flow *flow, uint32_t group)
{
	struct rnr_queue *queue = malloc(sizeof(*queue));

	if (!queue)
		return NULL;
	queue->group = group;
	list_init(&queue->waiting);
	list_append(&flow->tx->rnr_queues, &queue->flow_entry);
	rnr_back_off(flow, queue, MIN_RNR_DELAY);
	return queue;
}

void rnr_retry_later(struct flow *flow, struct braid_message *message)
{
	struct rnr_queue *queue;

	sequence_go_back(message);
	message_rewind(message);
	queue = rnr_find(flow, message);
	if (!queue)
		queue = rnr_create(flow, message->rnr_group);
	if (!queue) {
		flow_enqueue(flow, message);
		return;
	}
	list_append(&queue->waiting, &message->queue_entry);
	/* Only ACKs keep the waiting messages from timing out, so retry well within the timeout. */
	if (queue->retry == message)
		rnr_back_off(flow, queue, min_u64(2 * queue->delay, message->timeout / 4));
}

void rnr_remove(struct flow *flow, const struct braid_message *message)
{
	struct rnr_queue *queue = rnr_find(flow, message);

	if (queue && (queue->retry == message || (!queue->retry && list_empty(&queue->waiting))))
		rnr_release(flow, queue);
}

uint64_t rnr_run(struct flow *flow)
{
	uint64_t next = NEVER;

	list_for_each(struct rnr_queue, queue, &flow->tx->rnr_queues, flow_entry) {
		if (queue->resume_at <= flow->transport->now) {
			queue->resume_at = NEVER;
			queue->retry = container_of(queue->waiting.next, struct braid_message,
						    queue_entry);
			flow_enqueue(flow, queue->retry);
		}
		next = min_u64(next, queue->resume_at);
	}
	return next;
}
