// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Fuzzes the message protocol. Two endpoints exchange messages over the fake device, while the
 * input drops and corrupts their packets and forges others. In half of the runs they share memory,
 * and the input writes garbage there too.
 */
#include <errno.h>

#include "libbraid/msg/endpoint.h"
#include "libbraid/msg/peer.h"
#include "libbraid/msg/remote_event.h"
#include "libbraid/msg/shm.h"
#include "libbraid/shm/ring.h"
#include "tests/device/fake_device.h"
#include "tests/fuzz/input.h"
#include "tests/fuzz/system.h"

#define MAX_LENGTH (128 * KIB)
#define MAX_OPS 128
#define MAX_ROUNDS 20000
#define TIMEOUT_MS 1000
#define SMALL_BOUND 4
#define MAX_HEADERS (sizeof(struct msg_header) + sizeof(struct msg_wire_rts))

struct node {
	struct msg_worker *worker;
	struct msg_endpoint *endpoint;
	struct braid_address address;
	struct list completions;
	struct msg_counts remote;
};

/* An operation's context. */
struct op {
	struct node *node;
	/* A receive's buffer is freed as it ends, so that ASan catches a late write. */
	uint8_t *buffer;
	uint64_t length;
	uint32_t flags;
	bool ended;
	bool failed;
};

static struct node nodes[2];
static struct op ops[MAX_OPS + 2], *next_op;
/* A message starts at the offset that is its data. Keys cover whole pages. */
static _Alignas(BRAID_PAGE_SIZE) uint8_t pattern[MAX_LENGTH + BRAID_PAGE_SIZE];
/* Each has one bit for each of the next WQEs. */
static uint32_t to_lose, to_corrupt;
static bool untampered;

static void __attribute__((constructor)) fill_pattern(void)
{
	for (size_t i = 0; i < sizeof(pattern); i++)
		pattern[i] = mix64(i);
}

static struct node *opposite(const struct node *node)
{
	return &nodes[node == nodes];
}

static struct msg_peer *peer_of(const struct node *node)
{
	struct msg_peer *peer;
	int err = msg_peer_get(node->endpoint, &opposite(node)->address, &peer);

	assert(!err);
	return peer;
}

static bool intercept(const struct braid_sqe *sqe)
{
	uintptr_t packet = sqe->flags & BRAID_SQE_INLINE ? (uintptr_t)sqe->data :
							   le64toh(sqe->local_address);
	bool lost = to_lose & 1;

	if (to_corrupt & 1 && sqe->opcode == BRAID_OP_SEND) {
		input_spoil((void *)packet, min_u64(le64toh(sqe->length), MAX_HEADERS));
		untampered = false;
	}
	to_lose >>= 1;
	to_corrupt >>= 1;
	return lost;
}

static void open_node(struct node *node)
{
	static const uint64_t pin_limits[] = { 512 * KIB, 64 * KIB, 28 * KIB, 2 * MIB };
	struct braid_error error;
	int err;

	fake_fabric.pin_limit = input_pick(pin_limits);
	err = msg_worker_open(&fake_device_info, NULL, &node->worker, &error) ?:
		      msg_endpoint_open(node->worker,
					&(struct msg_endpoint_config){ .timeout_ms = TIMEOUT_MS },
					&node->endpoint, &error);
	assert(!err);
	node->address = *msg_endpoint_address(node->endpoint);
	list_init(&node->completions);
	msg_endpoint_bind(node->endpoint, &(struct msg_bindings){
						  .sends = &node->completions,
						  .receives = &node->completions,
						  .remote_reads = &node->remote,
						  .remote_writes = &node->remote,
					  });
}

/* Each node waits for the other to accept, on this one thread, so the wait must expire at once. */
static void share_memory(void)
{
	for (struct node *node = nodes; node < nodes + ARRAY_SIZE(nodes); node++) {
		bool opened = msg_worker_open_shm(node->worker);

		assert(opened);
		msg_endpoint_use_shm(node->endpoint);
	}
	system_tick = 2 * SEC;
	msg_shm_choose_path(peer_of(&nodes[0]));
	msg_shm_choose_path(peer_of(&nodes[1]));
	system_tick = 0;
}

static void end(struct op *op)
{
	op->ended = true;
	free(op->buffer);
	op->buffer = NULL;
}

static void check_completion(struct op *op, const struct msg_completion *done)
{
	assert(!op->ended);
	op->failed |= done->status != 0;
	if (op->buffer && done->length && !(op->flags & (MSG_OP_PEEK | MSG_OP_DISCARD))) {
		const uint8_t *bytes = done->buf ?: op->buffer;

		assert(range_fits(bytes - op->buffer, done->length, op->length));
		assert(!untampered || !memcmp(bytes, pattern + done->data, done->length));
	}
	if (!(op->flags & MSG_OP_MULTI_RECV) || done->releases)
		end(op);
}

static void poll_completions(struct node *node)
{
	list_for_each(struct msg_completion, done, &node->completions, entry) {
		assert(*msg_status_text(done->status));
		if (done->context)
			check_completion(done->context, done);
		msg_completion_free(done);
	}
}

static void close_node(struct node *node)
{
	msg_endpoint_close(node->endpoint);
	poll_completions(node);
	msg_worker_close(node->worker);
	node->worker = NULL;
	for (struct op *op = ops; op < next_op; op++) {
		if (op->node == node)
			end(op);
	}
}

static bool progress_all(void)
{
	bool busy = fake_fabric_run();

	for (struct node *node = nodes; node < nodes + ARRAY_SIZE(nodes); node++) {
		if (node->worker) {
			msg_worker_note_shm_events(node->worker);
			busy |= msg_worker_progress(node->worker);
			poll_completions(node);
		}
	}
	return busy;
}

/* Whatever packets they got, two endpoints must not keep each other busy for ever. */
static void run_until_idle(void)
{
	for (int rounds = 0; progress_all(); rounds++)
		assert(rounds < MAX_ROUNDS);
}

static struct op *post(int (*call)(struct msg_endpoint *, const struct msg_op_args *),
		       struct op *op, uint8_t *buffer, struct msg_op_args args)
{
	size_t split = args.flags & MSG_OP_MULTI_RECV ? op->length : input_length(op->length);
	const struct iovec iov[] = { { buffer, split }, { buffer + split, op->length - split } };
	int err;

	args.iov = iov;
	args.iov_count = split == op->length ? 1 : ARRAY_SIZE(iov);
	args.length = op->length;
	args.context = op;
	op->flags = args.flags |= MSG_OP_SIGNALED;
	err = call(op->node->endpoint, &args);
	if (err) {
		assert(err == -EAGAIN);
		op->failed = true;
		end(op);
	}
	return op;
}

static struct op *post_send(struct node *node, uint64_t length, struct msg_op_args args)
{
	*next_op = (struct op){ .node = node, .length = length };
	args.data = next_op - ops;
	args.flags |= MSG_OP_CQ_DATA;
	return post(msg_send, next_op++, pattern + args.data, args);
}

static struct op *post_receive(struct node *node, uint64_t length, struct msg_op_args args)
{
	struct op *op = next_op++;

	*op = (struct op){ .node = node, .buffer = malloc(length ?: 1), .length = length };
	args.buf = args.flags & MSG_OP_MULTI_RECV ? op->buffer : NULL;
	return post(msg_receive, op, op->buffer, args);
}

static void send_some(void)
{
	struct node *node = &input_pick(nodes);
	uint64_t length = input_length(MAX_LENGTH);
	uint32_t allowed = MSG_OP_TAGGED | MSG_OP_MATCH_COMPLETE | MSG_OP_FENCE |
			   MSG_OP_INJECT_COMPLETE | MSG_OP_DELIVERY_COMPLETE | MSG_OP_BUFFERED |
			   (length <= MSG_MAX_INJECT ? MSG_OP_INJECT : 0);
	struct msg_op_args args = { .peer = &opposite(node)->address };

	args.flags = input_below(2 * MSG_OP_BUFFERED) & allowed;
	/* A send has one completion level. */
	if (args.flags & (MSG_OP_MATCH_COMPLETE | MSG_OP_DELIVERY_COMPLETE))
		args.flags &= ~(MSG_OP_INJECT_COMPLETE | MSG_OP_BUFFERED);
	if (args.flags & MSG_OP_INJECT_COMPLETE)
		args.flags &= ~MSG_OP_BUFFERED;
	args.tag = args.flags & MSG_OP_TAGGED ? input_below(SMALL_BOUND) : 0;
	/* Take the credit away until the next packet. Using it up would take a megabyte. */
	if (input_rarely())
		peer_of(node)->credit.tx_returned = peer_of(node)->credit.tx_used - MSG_MAX_CREDIT;
	for (int count = input_rarely() ? 2 * SMALL_BOUND : 1; count && next_op < ops + MAX_OPS;
	     count--)
		post_send(node, length, args);
}

static void receive_one(void)
{
	static const uint32_t kinds[] = {
		0,
		MSG_OP_TAGGED,
		MSG_OP_MULTI_RECV,
		MSG_OP_TAGGED | MSG_OP_PEEK,
		MSG_OP_TAGGED | MSG_OP_PEEK | MSG_OP_CLAIM,
		MSG_OP_TAGGED | MSG_OP_PEEK | MSG_OP_DISCARD,
	};
	struct node *node = &input_pick(nodes);
	struct msg_op_args args = { .flags = input_pick(kinds),
				    .min_multi_recv = input_below(KIB) };

	args.peer = input_below(2) ? &opposite(node)->address : NULL;
	if (args.flags & MSG_OP_TAGGED) {
		args.tag = input_below(SMALL_BOUND);
		args.ignore = input_below(SMALL_BOUND);
	}
	if (next_op < ops + MAX_OPS)
		post_receive(node, MAX_LENGTH - input_length(MAX_LENGTH), args);
}

/* A peek that found nothing leaves nothing to claim. */
static void cancel_or_claim(void)
{
	struct msg_op_args args = { .flags = MSG_OP_TAGGED | MSG_OP_CLAIM | MSG_OP_SIGNALED };
	struct op *op = next_op > ops ? &ops[input_below(next_op - ops)] : NULL;

	if (op && !op->ended) {
		msg_cancel(op->node->endpoint, op);
	} else if (op && op->flags & MSG_OP_CLAIM) {
		args.flags |= input_below(2) ? MSG_OP_DISCARD : 0;
		args.context = op;
		op->ended = msg_receive(op->node->endpoint, &args) != 0;
	}
}

static struct msg_wire_rma_iov choose_rma_iov(void)
{
	const struct msg_wire_rma_iov rma_iov = { htole64((uintptr_t)pattern),
						  htole64(input_length(MAX_LENGTH)),
						  htole64(input_word()) };

	return rma_iov;
}

/* Returns the body's size. */
static size_t forge_body(const struct msg_peer *peer, enum msg_packet_type type, void *body)
{
	struct msg_wire_envelope envelope = { htole64(input_length(MAX_LENGTH)),
					      htole64(input_below(SMALL_BOUND)), 0 };
	__le64 ours = htole64(peer->endpoint->last_id - input_below(SMALL_BOUND));
	__le64 theirs = htole64(peer->last_id + 1 - input_below(SMALL_BOUND));
	__le64 expected_seq = htole64(peer->tx.next_seq - input_below(SMALL_BOUND));
	__le64 offset = htole64(input_rarely() ? input_length(MAX_LENGTH) : 0);

#define BODY(kind, ...) (*(struct kind *)body = (struct kind){ __VA_ARGS__ }, sizeof(struct kind))
	switch (type) {
	case MSG_PKT_EAGER:
		return BODY(msg_wire_envelope, envelope.length, envelope.tag, 0);
	case MSG_PKT_RTS:
		return BODY(msg_wire_rts, envelope, theirs,
			    input_rarely() ? choose_rma_iov() : (struct msg_wire_rma_iov){});
	case MSG_PKT_CTS:
		return BODY(msg_wire_cts, { ours, offset }, envelope.length);
	case MSG_PKT_RKEY:
		return BODY(msg_wire_rkey, { theirs, offset }, choose_rma_iov());
	case MSG_PKT_BUNDLE:
		return BODY(msg_wire_record, .flags = input_below(UINT8_MAX + 1),
			    .envelope = envelope);
	case MSG_PKT_DATA:
		return BODY(msg_wire_position, theirs, offset);
	case MSG_PKT_ABORT:
	case MSG_PKT_CANCEL:
		return BODY(msg_wire_id, theirs);
	case MSG_PKT_FIN:
	case MSG_PKT_CANCELED:
		return BODY(msg_wire_id, ours);
	case MSG_PKT_RESYNC:
		return BODY(msg_wire_resync, ours, { expected_seq });
	case MSG_PKT_ACK:
		return BODY(msg_wire_ack, expected_seq);
	default:
		return 0;
	}
#undef BODY
}

static struct shm_tx *tx_of(const struct node *node)
{
	const struct msg_peer *peer = peer_of(node);

	return peer->shm ? peer->shm->tx : NULL;
}

/* The forged packet takes the place of the sender's next one. Returns false if it cannot. */
static bool forge_record(const struct node *from, const void *packet, size_t size)
{
	struct msg_peer *peer = peer_of(from);
	struct msg_header *header;

	if (!peer->uses_shm || !msg_shm_has_space(peer->shm))
		return false;
	header = memcpy(shm_tx_body(peer->shm->tx), packet, size);
	header->seq = htole32(peer->tx.next_seq++);
	shm_tx_publish(peer->shm->tx,
		       input_rarely() ? input_below(MSG_RECORD_COPY + 2) : MSG_RECORD_PACKET, size);
	return true;
}

/*
 * A copy request's checksum is beyond the first line. It is left alone, since libFuzzer would work
 * it out, and that is a peer that asks for its own memory to be overwritten.
 */
static void spoil_shared_memory(void)
{
	struct shm_tx *tx = tx_of(&input_pick(nodes));
	struct shm_header *header;

	if (!tx)
		return;
	untampered = false;
	header = tx->map.header;
	if (!input_rarely())
		input_spoil(shm_record_at(&tx->map, input_below(2) ? header->consumed & -SHM_LINE :
								     tx->tail & -SHM_LINE),
			    SHM_LINE);
	else if (input_below(2))
		input_spoil(&header->consumed, sizeof(header->consumed));
	else
		input_spoil(input_below(2) ? &header->state : &header->producer_sleep,
			    4 * sizeof(uint32_t));
}

static void forge(void)
{
	static _Alignas(uint64_t) uint8_t packet[MSG_MAX_PACKET];
	struct msg_header *header = (void *)packet;
	struct node *to = &input_pick(nodes);
	const struct msg_peer *peer = peer_of(to);
	uint16_t ahead = input_rarely() ? input_length(MSG_REORDER_WINDOW) : 0;
	size_t size;

	memset(packet, 0, MAX_HEADERS);
	*header = (struct msg_header){
		.type = input_below(MSG_PKT_TYPES),
		.flags = input_below(UINT8_MAX + 1),
		.una_offset = htole16(ahead),
		.seq = htole32(peer->expected_seq + ahead),
		.credit_used = htole32(peer->credit.rx_used),
		.credit_returned = htole32(peer->credit.tx_returned),
	};
	size = sizeof(*header) + forge_body(peer, header->type, header + 1);
	input_rarely_spoil(packet, size);
	size = input_rarely() ? input_length(size) : size + input_length(sizeof(packet) - size);
	untampered = false;
	if (!forge_record(opposite(to), packet, size))
		fake_fabric_deliver(&peer->address, &to->address, packet, size);
	msg_worker_progress(to->worker);
}

/* The fake device has no writes, so their immediate data is handed over directly. */
static void forge_immediate(void)
{
	struct node *to = &input_pick(nodes);
	struct braid_cqe cqe = { .peer = opposite(to)->address,
				 .wr_id = htole32(input_below(SMALL_BOUND)) };
	struct msg_mr_counter counter = { .writes = &to->remote };
	bool found;

	input_bytes(&cqe.argument[1], sizeof(cqe.argument[1]));
	if (!input_rarely())
		cqe.argument[1] &= ~htole64(MSG_IMM_GOODBYE | MSG_IMM_HELLO);
	msg_mr_counter_add(to->worker, &counter, input_below(SMALL_BOUND));
	found = msg_on_immediate(to->endpoint, &cqe);
	assert(found);
	msg_mr_counter_remove(to->worker, &counter);
}

static void plan_faults(void)
{
	*(input_below(2) ? &to_lose : &to_corrupt) = input_word();
}

static void run(void)
{
	if (input_rarely()) {
		system_now += input_time();
		fake_fabric_tick();
		run_until_idle();
	}
	for (uint32_t rounds = 1 + input_below(SMALL_BOUND); rounds; rounds--)
		progress_all();
}

static void poll_all_completions(void)
{
	poll_completions(&nodes[0]);
	poll_completions(&nodes[1]);
}

/* Once its peer is gone, none of the survivor's operations may hang, and it must still work. */
static void check_survivor(struct node *node)
{
	struct op *sent, *received;

	for (int intervals = 0; intervals < SMALL_BOUND; intervals++) {
		fake_fabric_tick();
		run_until_idle();
	}
	for (struct op *op = ops; op < next_op; op++) {
		if (!op->ended)
			msg_cancel(node->endpoint, op);
		poll_completions(node);
		assert(op->ended);
	}
	assert(!msg_endpoint_lingers(node->endpoint));

	untampered = true;
	received = post_receive(node, KIB, (struct msg_op_args){ .peer = &node->address });
	sent = post_send(node, KIB,
			 (struct msg_op_args){ .peer = &node->address,
					       .flags = MSG_OP_MATCH_COMPLETE });
	run_until_idle();
	assert(sent->ended && !sent->failed && received->ended && !received->failed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static void (*const actions[])(void) = {
		send_some, send_some, receive_one,     receive_one, cancel_or_claim,	 run, run,
		forge,	   forge,     forge_immediate, plan_faults, spoil_shared_memory,
	};
	bool runs_to_idle, says_goodbye;

	input_open(data, size);
	runs_to_idle = input_below(2);
	says_goodbye = input_below(2);
	fake_fabric = (struct fake_fabric){ .loses = intercept,
					    .holds_keepalives = true,
					    .defers_doorbells = true };
	next_op = ops;
	untampered = true;
	open_node(&nodes[0]);
	open_node(&nodes[1]);
	if (input_below(2))
		share_memory();
	input_play(actions, ARRAY_SIZE(actions), poll_all_completions);

	to_lose = to_corrupt = 0;
	if (runs_to_idle)
		run_until_idle();
	if (says_goodbye) {
		msg_endpoint_shut_down(nodes[1].endpoint);
		run_until_idle();
	}
	close_node(&nodes[1]);
	check_survivor(&nodes[0]);
	close_node(&nodes[0]);
	assert(!fake_fabric.mrs && !fake_fabric.pinned);
	return 0;
}
