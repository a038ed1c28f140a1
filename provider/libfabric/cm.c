// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Sending and receiving the connection manager's messages. */
#include "provider/libfabric/cm.h"

int braid_cm_message_init(struct braid_cm_message *message, enum braid_cm_type type,
			  const void *data, size_t size)
{
	if (size > BRAID_MAX_CM_DATA || (size && !data))
		return REFUSE(-FI_EINVAL, "the private data is longer than FI_OPT_CM_DATA_SIZE");
	*message = (struct braid_cm_message){ .type = htole64(type) };
	if (size)
		memcpy(message->data, data, size);
	return 0;
}

static struct msg_op_args op_args(struct braid_fi_worker *worker, struct braid_cm_end *end,
				  const struct braid_address *peer, const struct iovec *iov)
{
	return (struct msg_op_args){
		.iov = iov,
		.iov_count = 1,
		.length = iov->iov_len,
		.counts = &worker->cm_counts,
		.peer = peer,
		.tag = BRAID_CM_TAG,
		.context = end,
		.flags = MSG_OP_TAGGED,
	};
}

/* An inject with a fence is queued where another would be refused. */
int braid_cm_send(struct braid_fi_worker *worker, struct msg_endpoint *endpoint,
		  struct braid_cm_end *end, const struct braid_address *peer,
		  const struct braid_cm_message *message, size_t data_size)
{
	const struct iovec iov = { (void *)message, BRAID_CM_HEADER_SIZE + data_size };
	struct msg_op_args args = op_args(worker, end, peer, &iov);

	args.cq_flags = FI_SEND;
	args.flags |= MSG_OP_INJECT | MSG_OP_FENCE;
	return msg_send(endpoint, &args);
}

int braid_cm_receive(struct braid_fi_worker *worker, struct msg_endpoint *endpoint,
		     struct braid_cm_end *end, const struct braid_address *peer)
{
	const struct iovec iov = { &end->received, sizeof(end->received) };
	struct msg_op_args args = op_args(worker, end, peer, &iov);

	args.cq_flags = FI_RECV;
	args.flags |= MSG_OP_SIGNALED;
	return msg_receive(endpoint, &args);
}

uint64_t braid_cm_received_type(const struct braid_cm_end *end,
				const struct msg_completion *completion)
{
	return completion->status || completion->length < BRAID_CM_HEADER_SIZE ?
		       0 :
		       le64toh(end->received.type);
}

/* The operation is freed first, so that its successor finds room. */
static void handle(struct msg_completion *done)
{
	const struct msg_completion copy = *done;
	struct braid_cm_end *end = copy.context;

	msg_completion_free(done);
	if (end)
		end->completed(end, &copy);
}

bool braid_fi_cm_progress(struct braid_fi_worker *worker)
{
	bool any = !list_empty(&worker->cm_completions);

	/* Handling a completion may add others. */
	while (!list_empty(&worker->cm_completions)) {
		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): freeing one takes it out of the list */
		handle(container_of(worker->cm_completions.next, struct msg_completion, entry));
	}
	return any;
}
