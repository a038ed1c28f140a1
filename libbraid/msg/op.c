// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Counts a finished operation, and queues its completion for the application. */
#include "libbraid/msg/op.h"

#include "libbraid/msg/peer.h"

static bool concerns_peer(enum msg_status status)
{
	return status != MSG_STATUS_CANCELED && status != MSG_STATUS_NO_MESSAGE;
}

void msg_complete_at(struct list *queue, struct msg_completion *completion)
{
	if (completion->counts && !completion->status)
		completion->counts->successes++;
	else if (completion->counts && completion->status != MSG_STATUS_CLOSED)
		completion->counts->errors++;

	if (!queue || (!completion->status && !completion->signaled)) {
		msg_completion_free(completion);
		return;
	}
	msg_buffer_done(completion);
	list_move_to_end(queue, &completion->entry);
}

void msg_complete(struct list *queue, struct msg_completion *completion,
		  const struct msg_peer *peer)
{
	if (unlikely(completion->dmabuf) && completion->dmabuf->hmem_copy->failed)
		completion->status = completion->status ?: MSG_STATUS_DEVICE_GONE;
	if (unlikely(completion->status))
		completion->peer = peer && concerns_peer(completion->status) ?
					   address_sockaddr(&peer->address) :
					   (struct braid_sockaddr){};
	msg_complete_at(queue, completion);
}
