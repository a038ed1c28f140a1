// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/transport/transport_model.h"

#include <stdlib.h>

struct model model;

struct reservation {
	struct test_message *msg;
	uint64_t placed;
	uint8_t seen[]; /* a flag for each byte */
};

static uint8_t content(const struct test_message *msg, uint64_t offset)
{
	return (uint8_t)(offset + offset / 251 + (uint64_t)(msg - model.messages) * 7);
}

static bool read_bytes(void *user, struct braid_message *message, uint64_t offset, void *to,
		       size_t length)
{
	const struct test_message *msg = container_of(message, struct test_message, message);

	assert_false(msg->completed);
	assert_true(range_fits(offset, length, message->operation.total));
	for (size_t i = 0; i < length; i++)
		((uint8_t *)to)[i] = content(msg, offset + i);
	return offset + length <= msg->unreadable_from;
}

static void record_completion(struct test_message *msg, enum transport_status status)
{
	assert_false(msg->completed);
	msg->completed = true;
	msg->status = status;
	msg->completed_at = model.network.now;
	model.pending--;
}

static void done(void *user, struct braid_message *message, enum transport_status status)
{
	struct test_message *msg = container_of(message, struct test_message, message);

	if (status <= UINT8_MAX && status != TRANSPORT_LARGE_LOST)
		assert_int_equal(msg->arrived, status == TRANSPORT_OK);
	record_completion(msg, status);
}

static enum transport_status admit(void *user, const struct braid_sender *sender,
				   const struct braid_operation *operation, void **rx_op)
{
	/* The model uses the job key to carry the message's index. */
	struct test_message *msg = &model.messages[operation->job_key];
	struct reservation *reservation;

	assert_true(operation->job_key < model.count);
	/* The transport presents a withdrawn frame as a keep-alive. */
	if (operation->type == WIRE_KEEPALIVE) {
		msg->withdrawals++;
		*rx_op = NULL;
		return operation->target_qp == QP_GONE ? TRANSPORT_NO_QP : TRANSPORT_OK;
	}
	assert_int_equal(operation->total, msg->message.operation.total);
	assert_int_equal(operation->address, msg->message.operation.address);
	if (operation->target_qp == QP_GONE)
		return TRANSPORT_NO_QP;
	assert_false(msg->arrived);
	if ((operation->target_qp == QP_RNR && model.full) ||
	    (operation->target_qp == QP_SOMETIMES_RNR && seeded_random(&model.seed) % 2)) {
		msg->rnr_naks++;
		return TRANSPORT_RNR;
	}
	reservation = calloc(1, sizeof(*reservation) + operation->total);
	reservation->msg = msg;
	assert_int_equal(msg->reservations++, 0);
	model.reservations++;
	*rx_op = reservation;
	return TRANSPORT_OK;
}

static enum transport_status place(void *user, void *rx_op, uint64_t offset, const void *bytes,
				   size_t length)
{
	struct reservation *reservation = rx_op;
	const struct test_message *msg = reservation->msg;
	const struct braid_operation *operation = &msg->message.operation;
	bool right = true;

	if (operation->type == WIRE_WRITE && offset)
		assert_int_equal((operation->address + offset) % WIRE_WRITE_ALIGNMENT, 0);
	if (operation->total <= 512)
		assert_int_equal(length, operation->total);
	if (offset + length > msg->unwritable_from)
		return TRANSPORT_NO_ACCESS;
	for (size_t i = 0; i < length; i++)
		right &= !reservation->seen[offset + i]++ &&
			 ((const uint8_t *)bytes)[i] == content(msg, offset + i);
	assert_true(right);
	reservation->placed += length;
	return TRANSPORT_OK;
}

static bool finish(void *user, void *rx_op, bool complete)
{
	struct reservation *reservation = rx_op;
	struct test_message *msg = reservation ? reservation->msg : NULL;

	if (!msg)
		return true;
	assert_int_equal(complete, reservation->placed == msg->message.operation.total);
	msg->arrived = complete;
	msg->reservations--;
	model.reservations--;
	free(reservation);
	return true;
}

static uint64_t get_random(void *user)
{
	return seeded_random(&model.seed);
}

static bool silent(void *user, struct braid_message *message, enum transport_status status)
{
	model.warnings++;
	model.warning_status = status;
	return true;
}

static const struct braid_transport_user callbacks = {
	.read = read_bytes,
	.done = done,
	.admit = admit,
	.place = place,
	.finish = finish,
	.random = get_random,
	.silent = silent,
};

static void node_receive(struct port *port, const struct braid_rx_meta *meta, const void *packet,
			 size_t length, uint64_t now)
{
	braid_transport_receive(container_of(port, struct node, port)->transport, meta, packet,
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
		network_attach(&model.network, &node->port, max_packets[i], faults);
		node->transport = braid_transport_create(node->port.link, &callbacks, NULL);
	}
}

void model_stop(void)
{
	for (size_t i = 0; i < model.count; i++)
		model_cancel(&model.messages[i]);
	for (size_t i = 0; i < ARRAY_SIZE(model.nodes); i++)
		braid_transport_destroy(model.nodes[i].transport);
	assert_int_equal(model.reservations, 0);
	network_free(&model.network);
}

void model_restart(int node)
{
	braid_transport_destroy(model.nodes[node].transport);
	model.nodes[node].transport = braid_transport_create(model.nodes[node].port.link,
							     &callbacks, NULL);
}

struct test_message *model_send(int from, int to, uint16_t qp, enum wire_type type, uint64_t length)
{
	const struct braid_link *target = model.nodes[to].port.link;
	struct test_message *msg = &model.messages[model.count];

	assert_true(model.count < MAX_MESSAGES);
	*msg = (struct test_message){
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
			.delay_ack = seeded_random(&model.seed) % 2,
			.rnr_group = (uint32_t)qp << 8 | type,
			.timeout = model.timeout,
		},
		.unreadable_from = NEVER,
		.unwritable_from = NEVER,
	};
	model.pending++;
	assert_true(braid_transport_submit(model.nodes[from].transport, &msg->message,
					   model.network.now));
	return msg;
}

struct test_message *model_deliver(int from, int to, uint64_t length)
{
	struct test_message *msg = model_send(from, to, QP_OPEN, WIRE_SEND, length);

	run_until(msg->completed, SEC);
	assert_int_equal(msg->status, TRANSPORT_OK);
	return msg;
}

void model_cancel(struct test_message *msg)
{
	if (msg->completed)
		return;
	braid_transport_cancel(&msg->message);
	record_completion(msg, TRANSPORT_ABORTED);
}
