// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/braid-sim/sim_port.h"

#include <stdlib.h>

#include "tools/braid-sim/traffic.h"

/*
 * An outgoing transfer, or the response to a read. All simulated hosts share this process's memory,
 * so remote addresses are plain pointers, and a read's request ID points to this struct.
 */
struct work_request {
	struct braid_message message;
	struct list entry;
	struct coll_xfer *transfer; /* NULL for a response */
	const uint8_t *bytes;
	unsigned int events_left; /* counts down the ACK and, for a read, the response */
};

/* An incoming operation. */
struct rx_op {
	struct braid_sender sender;
	struct braid_operation operation;
	uint8_t bytes[]; /* the payload of a send */
};

static struct work_request *submit(struct sim_port *nic, const struct braid_sockaddr *to,
				   struct braid_operation operation, const void *bytes)
{
	struct work_request *wr = allocate(1, sizeof(*wr));
	struct host *peer = host_at(nic->fabric, to);

	wr->message.operation = operation;
	wr->message.operation.argument[0] = operation.argument[0] ?: (uintptr_t)wr;
	wr->message.timeout = WRITE_TIMEOUT;
	wr->message.delay_ack = operation.type == WIRE_RESPONSE;
	wr->bytes = bytes;
	wr->events_left = operation.type == WIRE_READ ? 2 : 1;
	list_append(&nic->work_requests, &wr->entry);
	host_submit(host_facing(peer), &wr->message, peer);
	return wr;
}

static void post(struct coll_transport *port, struct coll_xfer *transfer)
{
	struct sim_port *nic = container_of(port, struct sim_port, port);
	struct braid_sockaddr to = address_sockaddr(&transfer->peer);
	struct braid_operation operation = { .type = WIRE_SEND, .total = transfer->length };

	if (transfer->opcode == BRAID_OP_KEEPALIVE) {
		list_append(&nic->keepalives, &transfer->entry);
		return;
	}
	if (transfer->opcode != BRAID_OP_SEND) {
		operation.type = WIRE_WRITE;
		operation.address = le64toh(transfer->remote.address);
	}
	if (transfer->opcode == BRAID_OP_READ) {
		operation.type = WIRE_READ;
		operation.argument[1] = operation.total;
		operation.total = 0;
	}
	submit(nic, &to, operation, transfer->bytes)->transfer = transfer;
}

static void complete_request(struct work_request *wr, enum braid_status status)
{
	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses that the request is unlinked */
	struct coll_xfer *transfer = wr->transfer;

	list_remove(&wr->entry);
	free(wr);
	if (transfer)
		transfer->done(transfer, status);
}

static const void *map_payload(void *user, struct braid_message *message, uint64_t offset,
			       size_t *length)
{
	return container_of(message, struct work_request, message)->bytes + offset;
}

static void done(void *user, struct braid_message *message, enum transport_status status)
{
	struct work_request *wr = container_of(message, struct work_request, message);
	struct sim_port *nic = user;

	if (status != TRANSPORT_OK)
		event_loop_fail(nic->fabric->loop, "a transfer of the allreduce failed");
	else if (!--wr->events_left)
		complete_request(wr, BRAID_STATUS_OK);
}

static enum transport_status admit(void *user, const struct braid_sender *sender,
				   const struct braid_operation *operation, void **rx_op)
{
	struct rx_op *op = must_have(
		malloc(sizeof(*op) + (operation->type == WIRE_SEND ? operation->total : 0)));

	op->sender = *sender;
	op->operation = *operation;
	*rx_op = op;
	return TRANSPORT_OK;
}

static struct work_request *read_request(const struct rx_op *response)
{
	return (struct work_request *)(uintptr_t)response->operation.argument[0];
}

static enum transport_status place(void *user, void *rx_op, uint64_t offset, const void *bytes,
				   size_t length)
{
	struct rx_op *op = rx_op;
	struct sim_port *nic = user;

	if (op->operation.type == WIRE_SEND)
		memcpy(op->bytes + offset, bytes, length);
	else if (op->operation.type == WIRE_RESPONSE)
		memcpy(read_request(op)->transfer->bytes + offset, bytes, length);
	else if (memcmp((void *)(uintptr_t)op->operation.address + offset, bytes, length) != 0)
		event_loop_fail(nic->fabric->loop, "a member was written a wrong result");
	else
		nic->written += length;
	return TRANSPORT_OK;
}

static bool finish(void *user, void *rx_op, bool complete)
{
	struct rx_op *op = rx_op;
	const struct braid_operation *operation = &op->operation;
	struct sim_port *nic = user;

	if (complete && operation->type == WIRE_SEND) {
		struct braid_address from = coll_switch_address(&op->sender.addr);

		nic->receive(nic, &from, op->bytes, operation->total);
	} else if (complete && operation->type == WIRE_READ) {
		submit(nic, &op->sender.addr,
		       (struct braid_operation){ .type = WIRE_RESPONSE,
						 .total = operation->argument[1],
						 .argument = { operation->argument[0] } },
		       (void *)(uintptr_t)operation->address);
	} else if (complete && operation->type == WIRE_RESPONSE &&
		   !--read_request(op)->events_left) {
		complete_request(read_request(op), BRAID_STATUS_OK);
	}
	free(op);
	return true;
}

static uint64_t get_random(void *user)
{
	return seeded_random(&((struct sim_port *)user)->fabric->loop->random);
}

const struct braid_transport_user sim_port_callbacks = {
	.map = map_payload,
	.done = done,
	.admit = admit,
	.place = place,
	.finish = finish,
	.random = get_random,
};

void sim_port_init(struct sim_port *nic, struct fabric *fabric)
{
	*nic = (struct sim_port){ .port = { post }, .fabric = fabric };
	list_init(&nic->work_requests);
	list_init(&nic->keepalives);
}

void sim_port_cancel(struct sim_port *nic)
{
	while (!list_empty(&nic->work_requests)) {
		struct work_request *wr = container_of(nic->work_requests.next, struct work_request,
						       entry);

		braid_transport_cancel(&wr->message);
		complete_request(wr, BRAID_STATUS_UNREACHABLE);
	}
}
