// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/braid-sim/carrier.h"

#include <stdlib.h>

#include "tools/braid-sim/traffic.h"

/* A transfer's message, or the response to a read. Addresses are this process's own. */
struct errand {
	struct braid_message message;
	struct list link;
	struct coll_transfer *transfer; /* NULL for a response */
	const uint8_t *bytes;
	unsigned int waits; /* for its acknowledgement, and if it is a read, for the response */
};

struct arrival {
	struct braid_sender sender;
	struct braid_operation operation;
	uint8_t bytes[]; /* of a send */
};

static struct errand *submit(struct carrier *carrier, const struct braid_host *to,
			     struct braid_operation operation, const void *bytes)
{
	struct errand *errand = allocate(1, sizeof(*errand));
	struct host *peer = host_at(carrier->fabric, to);

	errand->message.operation = operation;
	errand->message.operation.argument[0] = operation.argument[0] ?: (uintptr_t)errand;
	errand->message.timeout = WRITE_TIMEOUT;
	errand->message.lazy = operation.type == WIRE_RESPONSE;
	errand->bytes = bytes;
	errand->waits = operation.type == WIRE_READ ? 2 : 1;
	list_append(&carrier->errands, &errand->link);
	host_submit(host_facing(peer), &errand->message, peer);
	return errand;
}

static void post(struct coll_port *port, struct coll_transfer *transfer)
{
	struct braid_host to = address_host(&transfer->peer);
	struct braid_operation operation = { .type = WIRE_SEND, .total = transfer->length };

	if (transfer->opcode != BRAID_OP_SEND) {
		operation.type = WIRE_WRITE;
		operation.address = le64toh(transfer->remote.address);
	}
	if (transfer->opcode == BRAID_OP_READ) {
		operation.type = WIRE_READ;
		operation.argument[1] = operation.total;
		operation.total = 0;
	}
	submit(container_of(port, struct carrier, port), &to, operation, transfer->bytes)
		->transfer = transfer;
}

static void end(struct errand *errand, enum braid_status status)
{
	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses that this unlinks the errand */
	struct coll_transfer *transfer = errand->transfer;

	list_remove(&errand->link);
	free(errand);
	if (transfer)
		transfer->done(transfer, status);
}

static bool read_payload(void *user, struct braid_message *message, uint64_t offset, void *to,
			 size_t length)
{
	memcpy(to, container_of(message, struct errand, message)->bytes + offset, length);
	return true;
}

static void done(void *user, struct braid_message *message, unsigned int outcome)
{
	struct errand *errand = container_of(message, struct errand, message);
	struct carrier *carrier = user;

	if (outcome != WIRE_ACCEPTED)
		world_fail(carrier->fabric->world, "a transfer of the allreduce failed");
	else if (!--errand->waits)
		end(errand, BRAID_STATUS_OK);
}

static enum wire_verdict admit(void *user, const struct braid_sender *sender,
			       const struct braid_operation *operation, void **admission)
{
	struct arrival *arrival = must_have(
		malloc(sizeof(*arrival) + (operation->type == WIRE_SEND ? operation->total : 0)));

	arrival->sender = *sender;
	arrival->operation = *operation;
	*admission = arrival;
	return WIRE_ACCEPTED;
}

static struct errand *read_of(const struct arrival *response)
{
	return (struct errand *)(uintptr_t)response->operation.argument[0];
}

static enum wire_verdict place(void *user, void *admission, uint64_t offset, const void *bytes,
			       size_t length)
{
	struct arrival *arrival = admission;
	struct carrier *carrier = user;

	if (arrival->operation.type == WIRE_SEND)
		memcpy(arrival->bytes + offset, bytes, length);
	else if (arrival->operation.type == WIRE_RESPONSE)
		memcpy(read_of(arrival)->transfer->bytes + offset, bytes, length);
	else if (memcmp((void *)(uintptr_t)arrival->operation.address + offset, bytes, length) != 0)
		world_fail(carrier->fabric->world, "a member was written a wrong result");
	else
		carrier->written += length;
	return WIRE_ACCEPTED;
}

static bool finish(void *user, void *admission, bool whole)
{
	struct arrival *arrival = admission;
	const struct braid_operation *operation = &arrival->operation;
	struct carrier *carrier = user;

	if (whole && operation->type == WIRE_SEND) {
		struct braid_address from = coll_switch_address(&carrier->port,
								&arrival->sender.host);

		carrier->receive(carrier, &from, arrival->bytes, operation->total);
	} else if (whole && operation->type == WIRE_READ) {
		submit(carrier, &arrival->sender.host,
		       (struct braid_operation){ .type = WIRE_RESPONSE,
						 .total = operation->argument[1],
						 .argument = { operation->argument[0] } },
		       (void *)(uintptr_t)operation->address);
	} else if (whole && operation->type == WIRE_RESPONSE && !--read_of(arrival)->waits) {
		end(read_of(arrival), BRAID_STATUS_OK);
	}
	free(arrival);
	return true;
}

static uint64_t draw(void *user)
{
	return seeded_random(&((struct carrier *)user)->fabric->world->random);
}

const struct braid_transport_user carrier_callbacks = {
	.read = read_payload,
	.done = done,
	.admit = admit,
	.place = place,
	.finish = finish,
	.random = draw,
};

void carrier_init(struct carrier *carrier, struct fabric *fabric)
{
	*carrier = (struct carrier){ .port = { WIRE_VERSION, post }, .fabric = fabric };
	list_init(&carrier->errands);
}

void carrier_cancel(struct carrier *carrier)
{
	while (!list_empty(&carrier->errands)) {
		struct errand *errand = container_of(carrier->errands.next, struct errand, link);

		braid_transport_cancel(&errand->message);
		end(errand, BRAID_STATUS_UNREACHABLE);
	}
}
