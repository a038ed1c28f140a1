// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/unit/transport_model.h"

#include <stdlib.h>

struct model model;

struct reservation {
	struct parcel *parcel;
	uint64_t placed;
	uint8_t seen[]; /* a flag for each byte */
};

static uint8_t content(const struct parcel *parcel, uint64_t offset)
{
	return (uint8_t)(offset + offset / 251 + (uint64_t)(parcel - model.parcels) * 7);
}

static bool read_bytes(void *user, struct braid_message *message, uint64_t offset, void *to,
		       size_t length)
{
	const struct parcel *parcel = container_of(message, struct parcel, message);

	assert_false(parcel->ended);
	assert_true(range_fits(offset, length, message->operation.total));
	for (size_t i = 0; i < length; i++)
		((uint8_t *)to)[i] = content(parcel, offset + i);
	return offset + length <= parcel->unreadable_from;
}

static void end(struct parcel *parcel, unsigned int outcome)
{
	assert_false(parcel->ended);
	parcel->ended = true;
	parcel->outcome = outcome;
	parcel->ended_at = model.network.now;
	model.pending--;
}

static void done(void *user, struct braid_message *message, unsigned int outcome)
{
	struct parcel *parcel = container_of(message, struct parcel, message);

	if (outcome < BRAID_UNREADABLE)
		assert_int_equal(parcel->arrived, outcome == WIRE_ACCEPTED);
	end(parcel, outcome);
}

static enum wire_verdict admit(void *user, const struct braid_sender *sender,
			       const struct braid_operation *operation, void **admission)
{
	struct parcel *parcel = &model.parcels[operation->job_key];
	struct reservation *reservation;

	assert_true(operation->job_key < model.count);
	assert_int_equal(operation->total, parcel->message.operation.total);
	assert_int_equal(operation->address, parcel->message.operation.address);
	if (operation->target_qp == QP_GONE)
		return WIRE_GONE;
	assert_false(parcel->arrived);
	if ((operation->target_qp == QP_FULL && model.full) ||
	    (operation->target_qp == QP_FLAKY && seeded_random(&model.seed) % 2)) {
		parcel->refusals++;
		return WIRE_NOT_READY;
	}
	reservation = calloc(1, sizeof(*reservation) + operation->total);
	reservation->parcel = parcel;
	assert_int_equal(parcel->admissions++, 0);
	model.admissions++;
	*admission = reservation;
	return WIRE_ACCEPTED;
}

static enum wire_verdict place(void *user, void *admission, uint64_t offset, const void *bytes,
			       size_t length)
{
	struct reservation *reservation = admission;
	const struct parcel *parcel = reservation->parcel;
	const struct braid_operation *operation = &parcel->message.operation;
	bool right = true;

	if (operation->type == WIRE_WRITE && offset)
		assert_int_equal((operation->address + offset) % WIRE_WRITE_ALIGNMENT, 0);
	if (operation->total <= 512)
		assert_int_equal(length, operation->total);
	if (offset + length > parcel->unwritable_from)
		return WIRE_NO_ACCESS;
	for (size_t i = 0; i < length; i++)
		right &= !reservation->seen[offset + i]++ &&
			 ((const uint8_t *)bytes)[i] == content(parcel, offset + i);
	assert_true(right);
	reservation->placed += length;
	return WIRE_ACCEPTED;
}

static bool finish(void *user, void *admission, bool whole)
{
	struct reservation *reservation = admission;
	struct parcel *parcel = reservation->parcel;

	assert_int_equal(whole, reservation->placed == parcel->message.operation.total);
	parcel->arrived = whole;
	parcel->admissions--;
	model.admissions--;
	free(reservation);
	return true;
}

static uint64_t draw(void *user)
{
	return seeded_random(&model.seed);
}

static const struct braid_transport_user callbacks = {
	read_bytes, done, admit, place, finish, draw
};

static void node_receive(struct port *port, const struct braid_delivery *delivery,
			 const void *packet, size_t length, uint64_t now)
{
	braid_transport_receive(container_of(port, struct node, port)->transport, delivery, packet,
				length, now);
}

static uint64_t node_run(struct port *port, uint64_t now)
{
	struct braid_transport *transport = container_of(port, struct node, port)->transport;

	return braid_transport_run(transport, now) ? 0 : braid_transport_deadline(transport);
}

void model_start(const char *faults, uint64_t seed)
{
	static const uint32_t max_packets[] = { 8972, BRAID_MIN_PACKET, BRAID_MAX_PACKET };

	memset(&model, 0, sizeof(model));
	model.seed = seed;
	model.timeout = TIMEOUT;
	network_init(&model.network);
	for (size_t i = 0; i < ARRAY_SIZE(model.nodes); i++) {
		struct node *node = &model.nodes[i];

		node->port.receive = node_receive;
		node->port.run = node_run;
		network_plug(&model.network, &node->port, max_packets[i], faults);
		node->transport = braid_transport_create(node->port.network, &callbacks, NULL);
	}
}

void model_stop(void)
{
	for (size_t i = 0; i < model.count; i++)
		model_cancel(&model.parcels[i]);
	for (size_t i = 0; i < ARRAY_SIZE(model.nodes); i++)
		braid_transport_destroy(model.nodes[i].transport);
	assert_int_equal(model.admissions, 0);
	network_free(&model.network);
}

void model_restart(int node)
{
	braid_transport_destroy(model.nodes[node].transport);
	model.nodes[node].transport = braid_transport_create(model.nodes[node].port.network,
							     &callbacks, NULL);
}

struct parcel *model_send(int from, int to, uint16_t qp, enum wire_type type, uint64_t length)
{
	const struct braid_network *target = model.nodes[to].port.network;
	struct parcel *parcel = &model.parcels[model.count];

	assert_true(model.count < MOST_PARCELS);
	*parcel = (struct parcel){
		.message = {
			.operation = {
				.type = type,
				.target_qp = qp,
				.job_key = model.count++,
				.total = length,
				.address = type == WIRE_WRITE ? seeded_random(&model.seed) / 2 : 0,
			},
			.to = target->local,
			.max_packet = (uint16_t)target->max_packet,
			.lazy = seeded_random(&model.seed) % 2,
			.timeout = model.timeout,
		},
		.unreadable_from = NEVER,
		.unwritable_from = NEVER,
	};
	model.pending++;
	assert_true(braid_transport_submit(model.nodes[from].transport, &parcel->message,
					   model.network.now));
	return parcel;
}

struct parcel *model_deliver(int from, int to, uint64_t length)
{
	struct parcel *parcel = model_send(from, to, QP_OPEN, WIRE_SEND, length);

	run_until(parcel->ended, SEC);
	assert_int_equal(parcel->outcome, WIRE_ACCEPTED);
	return parcel;
}

void model_cancel(struct parcel *parcel)
{
	if (parcel->ended)
		return;
	braid_transport_cancel(&parcel->message);
	end(parcel, WIRE_ABORTED);
}
