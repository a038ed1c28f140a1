// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The receiver announces each buffer with a CTS, and the sender fills it with RDMA writes.
 *
 * Writes are used because the NIC verifies them before it places them. With NCCL's LL protocol the
 * GPU reads a buffer as it fills, and would see a corrupt packet in that of a receive or a read.
 */
#include "provider/nccl/transfer.h"

#include <errno.h>

#include "provider/nccl/log.h"
#include "provider/nccl/mr.h"
#include "provider/nccl/request.h"

/* NCCL's own thread sends this much sooner than it could wake the workers at both ends. */
#define MAX_DIRECT (64 * KIB)
#define MIN_STRIPE (128 * KIB)
#define STRIPE_ALIGNMENT (4 * KIB)

struct send {
	struct request *request;
	const struct nccl_cts *cts;
	const struct nccl_mr *mr;
	char *data;
	uint64_t size;
};

static void post_write(const struct send *send, struct rail_pair pair, uint64_t offset,
		       uint64_t length)
{
	const struct comm *comm = send->request->comm;
	const struct msg_rma_iov target = { le64toh(send->cts->address) + offset, length,
					    le64toh(send->cts->keys[pair.theirs]) };
	uint64_t slot = le32toh(send->cts->slot) % (1 << SLOT_BITS);
	const struct msg_op_args args = {
		.iov = &(struct iovec){ send->data + offset, length },
		.iov_count = 1,
		.length = length,
		.local_key = mr_key(send->mr, pair.ours),
		.targets = &target,
		.target_count = 1,
		.peer = &comm->peer_rails[pair.theirs],
		.data = ((uint64_t)comm->peer_id << SLOT_BITS | slot) << SIZE_BITS | send->size,
		.context = &send->request->operation,
		.flags = MSG_OP_SIGNALED | MSG_OP_CQ_DATA,
	};
	struct rail *rail = &rails[pair.ours];
	int err;

	rail_lock(rail);
	err = msg_rma(rail->endpoint, &args);
	rail_unlock(rail);
	send->request->pending++;
	if (err)
		request_step(send->request,
			     err == -ENODEV ? MSG_STATUS_DEVICE_GONE : MSG_STATUS_NO_RESOURCES);
}

static void post_writes(struct comm *comm, const struct send *send)
{
	uint64_t stripes = min_u64(max_u64(send->size / MIN_STRIPE, 1), comm->pair_count);
	uint64_t stripe = divide_up(send->size, stripes * STRIPE_ALIGNMENT) * STRIPE_ALIGNMENT;

	if (send->size <= MAX_DIRECT) {
		post_write(send, (struct rail_pair){ 0, 0 }, 0, send->size);
		return;
	}
	for (uint64_t offset = 0; offset < send->size; offset += stripe) {
		comm->next_pair = (comm->next_pair + 1) % comm->pair_count;
		post_write(send, comm->pairs[comm->next_pair], offset,
			   min_u64(stripe, send->size - offset));
	}
}

static void watch_peer(struct comm *comm, bool on)
{
	comm_watch(comm, on ? &comm->peer.address : NULL);
}

static struct posted_buffer *find_buffer(const struct comm *comm, int tag)
{
	list_for_each(struct posted_buffer, posted, &comm->posted_buffers, entry) {
		if (le32toh(posted->cts.tag) == (uint32_t)tag)
			return posted;
	}
	return NULL;
}

static enum nccl_result try_send(struct comm *comm, struct send *send, int tag)
{
	struct posted_buffer *posted = find_buffer(comm, tag);

	if (!posted) {
		rails_progress();
		posted = find_buffer(comm, tag);
	}
	if (comm->failure)
		return comm_report(comm, comm->failure);
	watch_peer(comm, !posted);
	if (!posted)
		return NCCL_SUCCESS;
	if (send->size > min_u64(le32toh(posted->cts.size), MAX_MESSAGE))
		return nccl_fail(
			NCCL_INVALID_USAGE,
			"a message of %zu bytes does not fit its receive of %u (do all ranks "
			"make the same calls, with the same settings?)",
			(size_t)send->size, le32toh(posted->cts.size));
	send->request = request_new(comm);
	if (!send->request)
		return NCCL_SYSTEM_ERROR;
	send->request->buffers[0].size = send->size;
	send->cts = &posted->cts;
	post_writes(comm, send);
	list_remove(&posted->entry);
	comm->posted_count--;
	free(posted);
	return NCCL_SUCCESS;
}

enum nccl_result transfer_send(void *comm, void *data, size_t size, int tag, void *mr,
			       void **request)
{
	struct send send = { .mr = mr, .data = data, .size = size };
	enum nccl_result result;

	plugin_lock();
	result = try_send(comm, &send, tag);
	plugin_unlock();
	*request = send.request;
	return result;
}

static void send_cts(struct request *request, uint32_t index, void *data, size_t size, int tag,
		     const struct nccl_mr *mr)
{
	struct nccl_message message = { .type = NCCL_CTS, .count = rail_count };

	request->buffers[index].capacity = min_u64(size, MAX_MESSAGE);
	message.cts.address = htole64((uintptr_t)data);
	message.cts.size = htole32(request->buffers[index].capacity);
	message.cts.tag = htole32(tag);
	message.cts.slot = htole32(request->slot * MAX_GROUPED_RECEIVES + index);
	for (uint32_t i = 0; i < rail_count; i++)
		message.cts.keys[i] = htole64(mr_key(mr, i));
	comm_send(request->comm, &message,
		  offsetof(struct nccl_message, cts.keys) + rail_count * sizeof(*message.cts.keys));
}

enum nccl_result transfer_receive(void *receiver, int count, void **data, size_t *sizes, int *tags,
				  void **mrs, void **posted)
{
	struct request *request = NULL;
	struct comm *comm = receiver;
	uint32_t slot = 0;

	*posted = NULL;
	if (count < 1 || count > MAX_GROUPED_RECEIVES)
		return nccl_fail(NCCL_INVALID_ARGUMENT, "cannot group %d receives", count);
	plugin_lock();
	while (slot < NCCL_MAX_REQUESTS && comm->slots[slot])
		slot++;
	if (slot < NCCL_MAX_REQUESTS)
		request = request_new(comm);
	if (request) {
		request->is_receive = true;
		request->slot = slot;
		request->count = request->pending = count;
		comm->slots[slot] = request;
		comm->unfinished_buffers += count;
		for (int i = 0; i < count; i++)
			send_cts(request, i, data[i], sizes[i], tags[i], mrs ? mrs[i] : NULL);
		watch_peer(comm, true);
	}
	plugin_unlock();
	*posted = request;
	return request || slot == NCCL_MAX_REQUESTS ? NCCL_SUCCESS : NCCL_SYSTEM_ERROR;
}

/* Every write tells the whole message's size, so they may arrive in any order. */
void transfer_write_arrived(uint64_t data, uint64_t length)
{
	struct comm *comm = comm_find(data >> (SLOT_BITS + SIZE_BITS));
	uint32_t slot = (data >> SIZE_BITS) % (1 << SLOT_BITS), size = data & MAX_MESSAGE;
	struct request *request = comm ? comm->slots[slot / MAX_GROUPED_RECEIVES] : NULL;
	struct request_buffer *buffer;

	if (!request)
		return;
	buffer = &request->buffers[slot % MAX_GROUPED_RECEIVES];
	if (slot % MAX_GROUPED_RECEIVES >= request->count || buffer->is_full ||
	    size > buffer->capacity || buffer->received + length > size) {
		request->status = MSG_STATUS_BAD_PACKET;
		return;
	}
	buffer->size = size;
	buffer->received += length;
	buffer->is_full = buffer->received == size;
	request->pending -= buffer->is_full;
	comm->unfinished_buffers -= buffer->is_full;
	watch_peer(comm, comm->unfinished_buffers);
}
