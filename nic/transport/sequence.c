// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The sender's side of ordered delivery. The messages of a sequence are put into frames one after
 * another, without waiting for ACKs. Each frame names the message before its own, by that message's
 * first PSN, and the receiver buffers the frame until that one has finished (reorder.c). The oldest
 * unfinished message names none, so a sequence goes on whatever became of earlier messages.
 *
 * A message that must be sent again gets new PSNs, so the frames of its successors wait for a PSN
 * that will never finish. They are therefore sent again too, as in go-back-N. A mere loss needs none
 * of that, since a retransmitted frame keeps its PSN.
 */
#include "nic/transport/flow.h"

static struct braid_message *successor(const struct braid_message *message)
{
	if (!message->sequence)
		return NULL;
	return list_after(message->sequence, message, struct braid_message, sequence_entry);
}

/* A message that was NAKed once may be NAKed again, so it is sent with no other outstanding. */
static bool may_start(const struct braid_message *message)
{
	const struct braid_message *before = sequence_predecessor(message);

	return !before || (!message->retried && before->first_psn &&
			   before->segmented == before->operation.total && !before->retried);
}

static void try_start(struct flow *flow, struct braid_message *message)
{
	if (!message || message->started || !may_start(message))
		return;
	message->started = true;
	if (!rnr_defer(flow, message))
		flow_enqueue(flow, message);
}

void sequence_add(struct flow *flow, struct braid_message *message)
{
	message->started = false;
	message->retried = false;
	if (message->sequence)
		list_append(message->sequence, &message->sequence_entry);
	try_start(flow, message);
}

void sequence_segmented(struct braid_message *message)
{
	try_start(message->flow, successor(message));
}

static void stop(struct braid_message *message)
{
	message_rewind(message);
	rnr_remove(message->flow, message);
	message->started = false;
}

void sequence_go_back(struct braid_message *message)
{
	message->retried = true;
	while ((message = successor(message)) && message->started)
		stop(message);
}

void sequence_too_early(struct flow *flow, struct braid_message *message)
{
	sequence_go_back(message);
	stop(message);
	try_start(flow, message);
}

/* The successors may all fail too, one in each RTT, and must not hold the flow's PSNs meanwhile. */
void sequence_failed(struct braid_message *message)
{
	struct braid_message *next = successor(message);

	sequence_go_back(message);
	if (next)
		next->retried = true;
}

void sequence_remove(struct flow *flow, struct braid_message *message)
{
	struct braid_message *next = successor(message);

	if (!message->sequence)
		return;
	list_remove(&message->sequence_entry);
	try_start(flow, next);
}
