// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/harness/message.h"

#include "tests/harness/pattern.h"

#define FLUSH_TAG 0x5e771e

struct wanted just(struct message message)
{
	return WANTED(.size = message.size, .tag = message.tag, .untagged = message.untagged);
}

static ssize_t try_send(struct fid_ep *ep, fi_addr_t to, struct message message, struct op *op)
{
	if (message.untagged && message.data)
		return fi_senddata(ep, op->buffer, op->size, NULL, message.data, to, op);
	if (message.untagged)
		return fi_send(ep, op->buffer, op->size, NULL, to, op);
	if (message.data)
		return fi_tsenddata(ep, op->buffer, op->size, NULL, message.data, to, message.tag,
				    op);
	return fi_tsend(ep, op->buffer, op->size, NULL, to, message.tag, op);
}

struct op *post_send(struct endpoint *sender, const struct name *to, struct message message)
{
	struct op *op = op_new(sender, message.size);

	pattern_fill(op->buffer, op->size, message.seed);
	post(try_send(sender->ep, address_of(sender, to), message, op));
	return op;
}

static fi_addr_t source_of(struct endpoint *receiver, struct wanted wanted)
{
	return wanted.from ? address_of(receiver, wanted.from) : FI_ADDR_UNSPEC;
}

struct op *post_receive(struct endpoint *receiver, struct wanted wanted)
{
	struct op *op = op_new(receiver, wanted.size);
	fi_addr_t from = source_of(receiver, wanted);

	if (wanted.untagged)
		post(fi_recv(receiver->ep, op->buffer, op->size, NULL, from, op));
	else
		post(fi_trecv(receiver->ep, op->buffer, op->size, NULL, from, wanted.tag,
			      wanted.ignore, op));
	return op;
}

struct op *peek(struct endpoint *receiver, struct wanted wanted, uint64_t flags)
{
	struct op *op = op_new(receiver, wanted.size);
	struct fi_msg_tagged msg = {
		.addr = source_of(receiver, wanted),
		.tag = wanted.tag,
		.ignore = wanted.ignore,
		.context = op,
	};

	post(fi_trecvmsg(receiver->ep, &msg, FI_PEEK | FI_COMPLETION | flags));
	op_wait(op);
	return op;
}

void expect_sent(struct op *send)
{
	ASSERT_OK(-op_wait(send));
	ASSERT(send->result.flags & FI_SEND);
	op_release(send, send->size);
}

void expect_envelope(struct op *op, struct message message)
{
	if (!message.untagged)
		ASSERT_EQUAL(op->result.tag, message.tag);
	ASSERT_EQUAL(!!(op->result.flags & FI_REMOTE_CQ_DATA), !!message.data);
	if (message.data)
		ASSERT_EQUAL(op->result.data, message.data);
}

void expect_message(struct op *receive, struct message message)
{
	uint64_t kind = FI_RECV | (message.untagged ? FI_MSG : FI_TAGGED);

	ASSERT_OK(-op_wait(receive));
	ASSERT_EQUAL(receive->result.flags & (FI_SEND | FI_RECV | FI_MSG | FI_TAGGED), kind);
	expect_envelope(receive, message);
	ASSERT_EQUAL(receive->result.len, message.size);
	pattern_require(receive->buffer, message.size, message.seed);
	op_release(receive, message.size);
}

void expect_error(struct op *op, int error)
{
	ASSERT_EQUAL(op_wait(op), error);
	op_release(op, 0);
}

void expect_nothing_waiting(struct endpoint *receiver)
{
	expect_error(peek(receiver, WANTED(.ignore = ANY_TAG), 0), FI_ENOMSG);
}

void transfer(struct endpoint *sender, struct endpoint *receiver, struct message message)
{
	struct op *receive = post_receive(receiver, just(message));
	struct op *send = post_send(sender, &receiver->name, message);

	expect_message(receive, message);
	expect_sent(send);
}

/*
 * Messages are matched in the order sent, so once this one matches, all
 * earlier ones have arrived.
 */
void flush_messages(struct endpoint *sender, struct endpoint *receiver)
{
	transfer(sender, receiver, MESSAGE(.tag = FLUSH_TAG));
}
