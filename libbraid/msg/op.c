// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Counts a finished operation, and queues its completion for the application. */
#include "libbraid/msg/op.h"

#include "libbraid/msg/peer.h"
#include "libbraid/msg/worker.h"

static bool concerns_peer(enum msg_status status)
{
	return status != MSG_STATUS_CANCELED && status != MSG_STATUS_NO_MESSAGE;
}

void msg_complete_at(struct list *queue, struct msg_completion *completion)
{
	struct msg_counts *counts = completion->counts;

	if (counts) {
		if (unlikely(completion->status == MSG_STATUS_CLOSED))
			msg_count(&counts->dropped);
		else
			msg_count(completion->status ? &counts->errors : &counts->successes);
		queue = counts->queue ?: queue;
	}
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
					   peer->address :
					   (struct braid_address){};
	msg_complete_at(queue, completion);
}

void msg_fail(struct msg_endpoint *endpoint, const struct msg_op_args *args, bool is_receive,
	      enum msg_status status)
{
	struct pool *pool = &endpoint->worker->sends;
	struct msg_completion *done = pool_alloc(pool);

	if (!done) {
		if (args->counts)
			msg_count(&args->counts->errors);
		return;
	}
	msg_completion_init(done, pool, args);
	done->status = status;
	msg_complete(is_receive ? endpoint->bindings.receives : endpoint->bindings.sends, done,
		     NULL);
}
