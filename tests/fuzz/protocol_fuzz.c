// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The provider's protocol headers. Two endpoints exchange messages over the fake
 * device, while the input loses and spoils their packets and forges others.
 */
#include <errno.h>

#include "provider/protocol/internal.h"
#include "tests/fuzz/input.h"
#include "tests/fuzz/system.h"
#include "tests/unit/fake_device.h"

#define LONGEST (128 * KIB)
#define MOST_OPS 128
#define MOST_TURNS 20000
#define TIMEOUT_MS 1000
#define FEW 4
#define LONGEST_HEADERS (sizeof(struct wire_header) + sizeof(struct wire_announce))

struct node {
	struct msg_engine *engine;
	struct msg_endpoint *endpoint;
	struct braid_address address;
	struct list completions;
	struct msg_counts remote;
};

/* An operation's context. */
struct op {
	struct node *node;
	uint8_t *
		buffer; /* a receive's: freed as it ends, so that the sanitizer sees a late write */
	uint64_t length;
	uint32_t flags;
	bool ended;
	bool failed;
};

static struct node nodes[2];
static struct op ops[MOST_OPS + 2], *next_op;
/* A message starts at the offset that is its data. Keys cover whole pages. */
static _Alignas(BRAID_PAGE_SIZE) uint8_t pattern[LONGEST + BRAID_PAGE_SIZE];
/* A bit for each of the next operations. */
static uint32_t to_lose, to_spoil;
static bool honest;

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

	if (to_spoil & 1 && sqe->opcode == BRAID_OP_SEND) {
		input_spoil((void *)packet, min_u64(le64toh(sqe->length), LONGEST_HEADERS));
		honest = false;
	}
	to_lose >>= 1;
	to_spoil >>= 1;
	return lost;
}

static void open_node(struct node *node)
{
	static const uint64_t pin_limits[] = { 512 * KIB, 64 * KIB, 28 * KIB, 2 * MIB };
	struct braid_error error;
	int err;

	fake_fabric.pin_limit = input_pick(pin_limits);
	err = msg_engine_open(&fake_device_info, NULL, &node->engine, &error) ?:
		      msg_endpoint_open(node->engine, 0, TIMEOUT_MS, &node->endpoint, &error);
	assert(!err);
	node->address = *msg_endpoint_address(node->endpoint);
	list_init(&node->completions);
	msg_endpoint_report_to(node->endpoint, &(struct msg_reports){
						       .sends = &node->completions,
						       .receives = &node->completions,
						       .remote_reads = &node->remote,
						       .remote_writes = &node->remote,
					       });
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
	op->failed |= done->cause != 0;
	if (op->buffer && done->length && !(op->flags & (REQUEST_PEEK | REQUEST_DISCARD))) {
		const uint8_t *bytes = done->place ?: op->buffer;

		assert(range_fits(bytes - op->buffer, done->length, op->length));
		assert(!honest || !memcmp(bytes, pattern + done->data, done->length));
	}
	if (!(op->flags & REQUEST_MULTI) || done->releases)
		end(op);
}

static void collect(struct node *node)
{
	list_for_each(struct msg_completion, done, &node->completions, link) {
		assert(*msg_cause_text(done->cause));
		if (done->context)
			check_completion(done->context, done);
		msg_completion_free(done);
	}
}

static void close_node(struct node *node)
{
	msg_endpoint_close(node->endpoint);
	collect(node);
	msg_engine_close(node->engine);
	node->engine = NULL;
	for (struct op *op = ops; op < next_op; op++) {
		if (op->node == node)
			end(op);
	}
}

static bool turn(void)
{
	bool busy = fake_fabric_run();

	for (struct node *node = nodes; node < nodes + ARRAY_SIZE(nodes); node++) {
		if (node->engine) {
			busy |= msg_engine_progress(node->engine);
			collect(node);
		}
	}
	return busy;
}

/* Whatever they were told, two endpoints must not keep each other busy for ever. */
static void settle(void)
{
	for (int turns = 0; turn(); turns++)
		assert(turns < MOST_TURNS);
}

static struct op *post(int (*call)(struct msg_endpoint *, const struct msg_request *),
		       struct op *op, uint8_t *buffer, struct msg_request request)
{
	size_t cut = request.flags & REQUEST_MULTI ? op->length : input_length(op->length);
	const struct iovec pieces[] = { { buffer, cut }, { buffer + cut, op->length - cut } };
	int err;

	request.pieces = pieces;
	request.piece_count = request.flags & REQUEST_MULTI ? 1 : ARRAY_SIZE(pieces);
	request.length = op->length;
	request.context = op;
	op->flags = request.flags |= REQUEST_REPORT;
	err = call(op->node->endpoint, &request);
	if (err) {
		assert(err == -EAGAIN);
		op->failed = true;
		end(op);
	}
	return op;
}

static struct op *post_send(struct node *node, uint64_t length, struct msg_request request)
{
	*next_op = (struct op){ .node = node, .length = length };
	request.data = next_op - ops;
	request.flags |= REQUEST_WITH_DATA;
	return post(msg_send, next_op++, pattern + request.data, request);
}

static struct op *post_receive(struct node *node, uint64_t length, struct msg_request request)
{
	struct op *op = next_op++;

	*op = (struct op){ .node = node, .buffer = malloc(length ?: 1), .length = length };
	request.place = request.flags & REQUEST_MULTI ? op->buffer : NULL;
	return post(msg_receive, op, op->buffer, request);
}

static void send_some(void)
{
	struct node *node = &input_pick(nodes);
	uint64_t length = input_length(LONGEST);
	uint32_t allowed = REQUEST_TAGGED | REQUEST_AWAIT_MATCH | REQUEST_FENCE | REQUEST_HASTY |
			   (length <= MSG_MAX_INJECT ? REQUEST_INJECT : 0);
	struct msg_request request = { .peer = &opposite(node)->address };

	request.flags = input_below(REQUEST_MULTI) & allowed;
	request.tag = request.flags & REQUEST_TAGGED ? input_below(FEW) : 0;
	/* Until the next packet comes. Really using up the credit would take a megabyte. */
	if (input_rarely())
		peer_of(node)->returned = peer_of(node)->spent - MSG_CREDIT;
	for (int count = input_rarely() ? 2 * FEW : 1; count && next_op < ops + MOST_OPS; count--)
		post_send(node, length, request);
}

static void receive_one(void)
{
	static const uint32_t kinds[] = {
		0,
		REQUEST_TAGGED,
		REQUEST_MULTI,
		REQUEST_TAGGED | REQUEST_PEEK,
		REQUEST_TAGGED | REQUEST_PEEK | REQUEST_CLAIM,
		REQUEST_TAGGED | REQUEST_PEEK | REQUEST_DISCARD,
	};
	struct node *node = &input_pick(nodes);
	struct msg_request request = { .flags = input_pick(kinds), .min_room = input_below(KIB) };

	request.peer = input_below(2) ? &opposite(node)->address : NULL;
	if (request.flags & REQUEST_TAGGED) {
		request.tag = input_below(FEW);
		request.ignore = input_below(FEW);
	}
	if (next_op < ops + MOST_OPS)
		post_receive(node, LONGEST - input_length(LONGEST), request);
}

/* A peek that found nothing leaves nothing to claim. */
static void cancel_or_claim(void)
{
	struct msg_request request = { .flags = REQUEST_TAGGED | REQUEST_CLAIM | REQUEST_REPORT };
	struct op *op = next_op > ops ? &ops[input_below(next_op - ops)] : NULL;

	if (op && !op->ended) {
		msg_cancel(op->node->endpoint, op);
	} else if (op && op->flags & REQUEST_CLAIM) {
		request.flags |= input_below(2) ? REQUEST_DISCARD : 0;
		request.context = op;
		op->ended = msg_receive(op->node->endpoint, &request) != 0;
	}
}

static struct wire_window choose_window(void)
{
	const struct wire_window window = { htole64((uintptr_t)pattern),
					    htole64(input_length(LONGEST)), htole64(input_word()) };

	return window;
}

/* Returns the body's size. */
static size_t forge_body(const struct msg_peer *peer, enum msg_type type, void *body)
{
	struct wire_envelope envelope = { htole64(input_length(LONGEST)), htole64(input_below(FEW)),
					  0 };
	__le64 ours = htole64(peer->endpoint->last_id - input_below(FEW));
	__le64 theirs = htole64(peer->last_id + 1 - input_below(FEW));
	__le64 offset = htole64(input_rarely() ? input_length(LONGEST) : 0);

#define BODY(kind, ...) (*(struct kind *)body = (struct kind){ __VA_ARGS__ }, sizeof(struct kind))
	switch (type) {
	case MSG_EAGER:
		return BODY(wire_envelope, envelope.length, envelope.tag, 0);
	case MSG_ANNOUNCE:
		return BODY(wire_announce, envelope, theirs,
			    input_rarely() ? choose_window() : (struct wire_window){});
	case MSG_PULL:
		return BODY(wire_pull, { ours, offset }, envelope.length);
	case MSG_WINDOW:
		return BODY(wire_offer, { theirs, offset }, choose_window());
	case MSG_CHUNK:
		return BODY(wire_position, theirs, offset);
	case MSG_ABORT:
		return BODY(wire_id, theirs);
	case MSG_FINISH:
	case MSG_SKIP:
		return BODY(wire_id, ours);
	default:
		return 0;
	}
#undef BODY
}

static void forge(void)
{
	static _Alignas(uint64_t) uint8_t packet[MSG_MAX_PACKET];
	struct wire_header *header = (void *)packet;
	struct node *to = &input_pick(nodes);
	const struct msg_peer *peer = peer_of(to);
	uint16_t ahead = input_rarely() ? input_length(MSG_SPAN) : 0;
	size_t size;

	memset(packet, 0, LONGEST_HEADERS);
	*header = (struct wire_header){
		.type = input_below(MSG_TYPES),
		.flags = input_below(UINT8_MAX + 1),
		.above_floor = htole16(ahead),
		.number = htole32(peer->expected + ahead),
		.spent = htole32(peer->its_spent),
		.returned = htole32(peer->returned),
	};
	size = sizeof(*header) + forge_body(peer, header->type, header + 1);
	input_rarely_spoil(packet, size);
	size = input_rarely() ? input_length(size) : size + input_length(sizeof(packet) - size);
	honest = false;
	fake_fabric_deliver(&peer->address, &to->address, packet, size);
	msg_engine_progress(to->engine);
}

/* The fake device has no writes, so their immediate data is handed over directly. */
static void forge_notice(void)
{
	struct node *to = &input_pick(nodes);
	struct braid_cqe cqe = { .peer = opposite(to)->address,
				 .request = htole32(input_below(FEW)) };
	struct msg_watch watch = { .writes = &to->remote };
	bool taken;

	input_bytes(&cqe.argument[1], sizeof(cqe.argument[1]));
	msg_region_watch(to->engine, &watch, input_below(FEW));
	taken = msg_notice_arrived(to->endpoint, &cqe);
	assert(taken);
	msg_region_unwatch(to->engine, &watch);
}

static void plan_mischief(void)
{
	*(input_below(2) ? &to_lose : &to_spoil) = input_word();
}

static void run(void)
{
	if (input_rarely()) {
		system_now += input_time();
		settle();
	}
	for (uint32_t turns = 1 + input_below(FEW); turns; turns--)
		turn();
}

static void collect_all(void)
{
	collect(&nodes[0]);
	collect(&nodes[1]);
}

/* Once its peer is gone, nothing of the survivor's may hang, and it must serve other peers. */
static void check_survivor(struct node *node)
{
	struct op *sent, *received;

	for (int probes = 0; probes < FEW; probes++) {
		system_now += SEC;
		settle();
	}
	for (struct op *op = ops; op < next_op; op++) {
		if (!op->ended)
			msg_cancel(node->endpoint, op);
		collect(node);
		assert(op->ended);
	}
	assert(!msg_endpoint_indebted(node->endpoint));

	honest = true;
	received = post_receive(node, KIB, (struct msg_request){ .peer = &node->address });
	sent = post_send(node, KIB,
			 (struct msg_request){ .peer = &node->address,
					       .flags = REQUEST_AWAIT_MATCH });
	settle();
	assert(sent->ended && !sent->failed && received->ended && !received->failed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static void (*const actions[])(void) = {
		send_some, send_some, receive_one, receive_one,	 cancel_or_claim, run,
		run,	   forge,     forge,	   forge_notice, plan_mischief,
	};
	bool settles;

	input_open(data, size);
	settles = input_below(2);
	fake_fabric = (struct fake_fabric){ .loses = intercept };
	next_op = ops;
	honest = true;
	open_node(&nodes[0]);
	open_node(&nodes[1]);
	input_play(actions, ARRAY_SIZE(actions), collect_all);

	to_lose = to_spoil = 0;
	if (settles)
		settle();
	close_node(&nodes[1]);
	check_survivor(&nodes[0]);
	close_node(&nodes[0]);
	assert(!fake_fabric.regions && !fake_fabric.pinned);
	return 0;
}
