// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Receiver not ready. Messages for a queue pair that has no room wait in a lane
 * beside the flow, which carries on. One of them at a time goes out as a scout,
 * and when a scout gets through the rest follow. Each type of operation has its
 * own lane, since what is short for one may not be for another.
 */
#include "nic/transport/flow.h"

#include <stdlib.h>

#define FIRST_PAUSE (50 * USEC)
#define LONGEST_PAUSE (8 * MSEC)

struct lane {
	struct list in_flow;
	struct list waiting;
	struct braid_message *scout;
	uint64_t pause;
	uint64_t resume_at; /* NEVER while a scout is out */
	uint16_t qp;
	uint8_t type; /* enum wire_type */
};

static struct lane *lane_find(struct flow *flow, const struct braid_message *message)
{
	list_for_each(struct lane, lane, &flow->lanes, in_flow)
		if (lane->qp == message->operation.target_qp &&
		    lane->type == message->operation.type)
			return lane;
	return NULL;
}

static void lane_dissolve(struct flow *flow, struct lane *lane)
{
	list_for_each(struct braid_message, message, &lane->waiting, in_queue)
		flow_enqueue(flow, message);
	list_remove(&lane->in_flow);
	free(lane);
}

static void lane_pause(struct flow *flow, struct lane *lane, uint64_t pause)
{
	lane->scout = NULL;
	lane->pause = min_u64(pause, LONGEST_PAUSE);
	lane->resume_at = flow->transport->now + lane->pause;
	flow_fire_by(flow, lane->resume_at);
}

bool lane_holds(struct flow *flow, struct braid_message *message)
{
	struct lane *lane = lane_find(flow, message);

	if (lane)
		list_append(&lane->waiting, &message->in_queue);
	return lane;
}

static struct lane *lane_create(struct flow *flow, const struct braid_operation *operation)
{
	struct lane *lane = malloc(sizeof(*lane));

	if (!lane)
		return NULL;
	lane->qp = operation->target_qp;
	lane->type = operation->type;
	list_init(&lane->waiting);
	list_append(&flow->lanes, &lane->in_flow);
	lane_pause(flow, lane, FIRST_PAUSE);
	return lane;
}

void lane_retry_later(struct flow *flow, struct braid_message *message)
{
	struct lane *lane = lane_find(flow, message);

	message_rewind(message);
	if (!lane)
		lane = lane_create(flow, &message->operation);
	if (!lane) {
		flow_enqueue(flow, message);
		return;
	}
	list_append(&lane->waiting, &message->in_queue);
	/* Only answers keep the waiting messages from timing out. */
	if (lane->scout == message)
		lane_pause(flow, lane, min_u64(2 * lane->pause, message->timeout / 4));
}

void lane_forget(struct flow *flow, const struct braid_message *message)
{
	struct lane *lane = lane_find(flow, message);

	if (lane && (lane->scout == message || (!lane->scout && list_empty(&lane->waiting))))
		lane_dissolve(flow, lane);
}

uint64_t lanes_run(struct flow *flow)
{
	uint64_t next = NEVER;

	list_for_each(struct lane, lane, &flow->lanes, in_flow) {
		if (lane->resume_at <= flow->transport->now) {
			lane->resume_at = NEVER;
			lane->scout = container_of(lane->waiting.next, struct braid_message,
						   in_queue);
			flow_enqueue(flow, lane->scout);
		}
		next = min_u64(next, lane->resume_at);
	}
	return next;
}
