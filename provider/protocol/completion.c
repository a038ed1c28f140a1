// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "collective/wire.h"
#include "provider/device/describe.h"
#include "provider/protocol/internal.h"

const char *msg_cause_text(int cause)
{
#define CAUSE_CASE(name, text) \
	case MSG_CAUSE_##name: \
		return text;
#define OUTCOME_CASE(name, text)                 \
	case MSG_CAUSE_COLLECTIVE + COLL_##name: \
		return text;

	switch (cause) {
		MSG_CAUSES(CAUSE_CASE)
		COLL_OUTCOMES(OUTCOME_CASE)
	default:
		return device_status_text(cause);
	}
}

static bool is_news_of_peer(uint8_t cause)
{
	return cause != MSG_CAUSE_CANCELED && cause != MSG_CAUSE_NO_MESSAGE;
}

void msg_complete_at(struct list *queue, struct msg_completion *completion)
{
	if (completion->counts && !completion->cause)
		completion->counts->successes++;
	else if (completion->counts && completion->cause != MSG_CAUSE_CLOSED)
		completion->counts->errors++;

	if (!queue || (!completion->cause && !completion->wanted)) {
		msg_completion_free(completion);
		return;
	}
	msg_buffer_done(completion);
	list_move_to_end(queue, &completion->link);
}

void msg_complete(struct list *queue, struct msg_completion *completion,
		  const struct msg_peer *peer)
{
	if (unlikely(completion->dmabuf) && completion->dmabuf->copier->failed)
		completion->cause = completion->cause ?: MSG_CAUSE_DEVICE_GONE;
	if (unlikely(completion->cause))
		completion->peer = peer && is_news_of_peer(completion->cause) ?
					   address_host(&peer->address) :
					   (struct braid_host){};
	msg_complete_at(queue, completion);
}
