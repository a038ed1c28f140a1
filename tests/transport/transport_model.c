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

/* The payload is contiguous only within pages, as a guest's is. */
static uint8_t page[4 * KIB];

static const void *map_bytes(void *user, struct braid_message *message, uint64_t offset,
			     size_t *length)
{
	const struct test_message *msg = container_of(message, struct test_message, message);

	assert_false(msg->completed);
	assert_true(*length && range_fits(offset, *length, message->operation.total));
	*length = min_u64(*length,
			  sizeof(page) - (message->operation.address + offset) % sizeof(page));
	for (size_t i = 0; i < *length; i++)
		page[i] = content(msg, offset + i);
	return offset + *length <= msg->unreadable_from ? page : NULL;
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

/* An earlier message may be missing only if its sender has given it up, or has been NAKed. */
static void check_turn(struct test_message *msg)
{
	assert_true(msg >= msg->sequence->last_admitted);
	for (const struct test_message *before = msg->predecessor; before && !before->arrived;
	     before = before->predecessor)
		assert_true(before->completed && before->status != TRANSPORT_OK);
	msg->sequence->last_admitted = msg;
}

static enum transport_status admit(void *user, const struct braid_sender *sender,
				   const struct braid_operation *operation, void **rx_op)
{
	/* The model uses an argument to carry the message's index. */
	struct test_message *msg = &model.messages[operation->argument[1]];
	struct reservation *reservation;

	assert_true(operation->argument[1] < model.count);
	assert_int_equal(operation->job_key, msg->message.operation.job_key);
	assert_int_equal(operation->target_qp, msg->message.operation.target_qp);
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
	if (msg->sequence)
		check_turn(msg);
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

	if (msg->sequence)
		assert_ptr_equal(msg, msg->sequence->last_admitted);
	if (operation->type == WIRE_WRITE && offset)
		assert_int_equal((operation->address + offset) % WIRE_WRITE_ALIGNMENT, 0);
	if (operation->type == WIRE_WRITE && operation->total <= 512)
		assert_int_equal(length, operation->total);
	if (offset + length > msg->unwritable_from)
		return TRANSPORT_NO_ACCESS;
	for (size_t i = 0; i < length; i++)
		right &= !reservation->seen[offset + i]++ &&
			 ((const uint8_t *)bytes)[i] == content(msg, offset + i);
	assert_true(right);
	reservation->placed += length;
	model.placed_from_source += bytes == page ? length : 0;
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
	.map = map_bytes,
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
		node->transport = braid_transport_create(node->port.link, NULL, &callbacks, NULL);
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
	struct node *restarted = &model.nodes[node];
	const struct braid_cipher *cipher = &restarted->keyring.cipher;

	braid_transport_destroy(restarted->transport);
	restarted->transport = braid_transport_create(
		restarted->port.link, cipher->key_count ? cipher : NULL, &callbacks, NULL);
}

/* Node 1 has the other library, so that every test of encryption also compares the two. */
void model_restart_with_keys(int node, const char *keys)
{
	struct key_list list = { 0 };
	struct braid_error error;

	for (; *keys; keys++)
		memset(list.keys[list.count++], *keys, BRAID_KEY_SIZE);
	assert_int_equal(keyring_init(&model.nodes[node].keyring, &list,
				      node == 1 ? &gcm_nettle : &GCM_LIBRARY, &error),
			 0);
	model_restart(node);
}

void model_encrypt(void)
{
	for (int node = 0; node < 3; node++)
		model_restart_with_keys(node, "a");
}

static struct test_message *submit(int from, int to, uint16_t qp, enum wire_type type,
				   uint64_t length, struct test_sequence *sequence)
{
	const struct braid_link *target = model.nodes[to].port.link;
	struct test_message *msg = &model.messages[model.count];

	assert_true(model.count < MAX_MESSAGES);
	*msg = (struct test_message){
		.message = {
			.operation = {
				.type = type,
				.target_qp = qp,
				.job_key = sequence ? (uintptr_t)sequence : model.job_key,
				.argument = { 0, model.count++ },
				.total = length,
				.address = type == WIRE_WRITE ? seeded_random(&model.seed) / 2 : 0,
			},
			.to = target->local,
			.max_packet = (uint16_t)target->max_packet,
			.delay_ack = seeded_random(&model.seed) % 2,
			.rnr_group = (uint32_t)qp << 8 | type,
			.timeout = model.timeout,
			.sequence = sequence ? &sequence->messages : NULL,
		},
		.sequence = sequence,
		.predecessor = sequence ? sequence->last_sent : NULL,
		.unreadable_from = NEVER,
		.unwritable_from = NEVER,
	};
	model.pending++;
	assert_true(braid_transport_submit(model.nodes[from].transport, &msg->message,
					   model.network.now));
	return msg;
}

struct test_message *model_send(int from, int to, uint16_t qp, enum wire_type type, uint64_t length)
{
	return submit(from, to, qp, type, length, NULL);
}

void model_sequence_init(struct test_sequence *sequence, int from, int to, uint16_t qp)
{
	*sequence = (struct test_sequence){ .from = from, .to = to, .qp = qp };
	list_init(&sequence->messages);
}

struct test_message *model_send_ordered(struct test_sequence *sequence, enum wire_type type,
					uint64_t length)
{
	sequence->last_sent = submit(sequence->from, sequence->to, sequence->qp, type, length,
				     sequence);
	return sequence->last_sent;
}

struct test_message *model_deliver(int from, int to, uint64_t length)
{
	struct test_message *msg = model_send(from, to, QP_OPEN, WIRE_SEND, length);

	run_until(msg->completed, SEC);
	assert_int_equal(msg->status, TRANSPORT_OK);
	return msg;
}

void model_await_arrival(const struct test_message *msg)
{
	run_until(msg->arrived, TIMEOUT);
}

void model_cancel(struct test_message *msg)
{
	if (msg->completed)
		return;
	braid_transport_cancel(&msg->message);
	record_completion(msg, TRANSPORT_ABORTED);
}
