// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Buffers that take message after message, used as MPICH uses them. */
#include "tests/programs/harness/message.h"
#include "tests/programs/harness/pattern.h"

#define MIN_ROOM 100

/* The harness never reads its queue, since one context has many entries. */
static struct endpoint *receiver, *sender;

static void set_up(void)
{
	struct fi_info *hints = open_mpi_hints();
	size_t min_room = MIN_ROOM;

	hints->caps |= FI_MULTI_RECV;
	receiver = endpoint_open_with(hints);
	receiver->polling = POLL_ONLY;
	sender = endpoint_open();
	must(fi_setopt(&receiver->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &min_room,
		       sizeof(min_room)));
}

static struct op *post_buffer_with(size_t size, uint64_t flags)
{
	struct op *op = op_new(receiver, size);
	const struct iovec piece = { op->buffer, size };
	const struct fi_msg msg = {
		.msg_iov = &piece, .iov_count = 1, .addr = FI_ADDR_UNSPEC, .context = op
	};

	must(fi_recvmsg(receiver->ep, &msg, FI_MULTI_RECV | flags));
	return op;
}

static struct op *post_buffer(size_t size)
{
	return post_buffer_with(size, FI_COMPLETION);
}

static struct op *send_from(struct endpoint *from, size_t size)
{
	return post_send(from, &receiver->name,
			 MESSAGE(.size = size, .seed = size, .untagged = true));
}

static void expect_entry(const struct op *buffer, size_t offset, size_t size, uint64_t release)
{
	struct fi_cq_err_entry entry = next_entry(receiver->cq);

	must(-entry.err);
	require(entry.op_context == buffer && entry.buf == buffer->buffer + offset);
	require_equal(entry.flags, FI_MSG | FI_RECV | release);
	require_equal(entry.len, size);
	pattern_require(entry.buf, size, size);
}

static void expect_release(const struct op *buffer, int error)
{
	struct fi_cq_err_entry entry = next_entry(receiver->cq);

	require(entry.op_context == buffer);
	require_equal(entry.err, error);
	require_equal(entry.flags, FI_MULTI_RECV | (error ? FI_MSG | FI_RECV : 0));
	require_equal(entry.len, 0);
}

static void expect_no_entry(void)
{
	struct fi_cq_tagged_entry entry;

	require_equal(fi_cq_read(receiver->cq, &entry, 1), -FI_EAGAIN);
}

/* Returns once all that was sent has been matched, or kept. */
static void await_arrivals(struct endpoint *from)
{
	struct op *marker = op_new(from, 0);
	const struct fi_msg_tagged msg = { .addr = address_of(from, &receiver->name),
					   .context = marker };

	must(fi_trecvmsg(receiver->ep, &(struct fi_msg_tagged){ .addr = FI_ADDR_UNSPEC }, 0));
	post(fi_tsendmsg(from->ep, &msg, FI_COMPLETION | FI_MATCH_COMPLETE));
	expect_sent(marker);
}

PROMISE(messages_are_packed_until_less_than_the_minimum_is_left)
{
	const size_t sizes[] = { SMALL, 0, MEDIUM, 40 * KIB, LARGE };
	size_t total = SMALL + MEDIUM + 40 * KIB + LARGE, offset = 0;
	struct op *first, *second;

	set_up();
	first = post_buffer(total + MIN_ROOM);
	second = post_buffer(KIB);
	for (size_t i = 0; i < ARRAY_SIZE(sizes); offset += sizes[i++]) {
		send_from(sender, sizes[i]);
		expect_entry(first, offset, sizes[i], 0);
	}
	send_from(sender, 1);
	expect_entry(first, total, 1, FI_MULTI_RECV);
	send_from(sender, 2);
	expect_entry(second, 0, 2, 0);
	expect_no_entry();
	op_release(first, total + 1);
}

PROMISE(unexpected_messages_fill_buffer_after_buffer_in_order)
{
	set_up();
	for (size_t i = 0; i < 6; i++)
		send_from(sender, MEDIUM + i);
	send_from(sender, LARGE);
	await_arrivals(sender);
	for (size_t i = 0; i < 6; i += 2) {
		struct op *buffer = post_buffer(2 * MEDIUM + MIN_ROOM);

		expect_entry(buffer, 0, MEDIUM + i, 0);
		expect_entry(buffer, MEDIUM + i, MEDIUM + i + 1, FI_MULTI_RECV);
	}
	expect_entry(post_buffer(LARGE), 0, LARGE, FI_MULTI_RECV);
	expect_no_entry();
}

/* Posts a buffer, whose first message is announced by a sender that is then left alone. */
static struct endpoint *begin_slow_message(struct op **buffer, size_t room)
{
	struct endpoint *slow = endpoint_open();
	static uint8_t bytes[MEDIUM];
	const struct iovec piece = { bytes, sizeof(bytes) };
	const struct fi_msg msg = { .msg_iov = &piece,
				    .iov_count = 1,
				    .addr = address_of(slow, &receiver->name) };

	pattern_fill(bytes, sizeof(bytes), sizeof(bytes));
	post(fi_sendmsg(slow->ep, &msg, FI_MATCH_COMPLETE));
	await_arrivals(slow);
	slow->polling = POLL_NEVER;
	*buffer = post_buffer(room);
	return slow;
}

PROMISE(release_waits_for_every_message_in_the_buffer)
{
	struct endpoint *slow;
	struct op *buffer;

	set_up();
	slow = begin_slow_message(&buffer, MEDIUM + 200);
	send_from(sender, 200);
	expect_entry(buffer, MEDIUM, 200, 0);
	expect_no_entry();
	slow->polling = POLL_AND_READ;
	expect_entry(buffer, 0, MEDIUM, FI_MULTI_RECV);
}

PROMISE(cancel_spares_the_messages_under_way_and_then_releases)
{
	struct endpoint *slow;
	struct op *buffer;

	set_up();
	slow = begin_slow_message(&buffer, MIB);
	must(fi_cancel(&receiver->ep->fid, buffer));
	send_from(sender, SMALL);
	await_arrivals(sender);
	expect_no_entry();
	slow->polling = POLL_AND_READ;
	expect_entry(buffer, 0, MEDIUM, 0);
	expect_release(buffer, FI_ECANCELED);
	op_release(buffer, MEDIUM);
	expect_entry(post_buffer(KIB), 0, SMALL, 0);
}

PROMISE(closing_drops_a_buffer_with_a_message_under_way)
{
	struct op *buffer;

	set_up();
	begin_slow_message(&buffer, MIB);
	must(fi_close(&receiver->ep->fid));
	receiver->ep = NULL;
	expect_no_entry();
	op_release(buffer, 0);
}

PROMISE(message_that_does_not_fit_goes_whole_to_the_next_buffer)
{
	set_up();
	for (int early = 0; early < 2; early++) {
		struct op *first = early ? post_buffer(MEDIUM) : NULL;
		struct op *second = early ? post_buffer(MEDIUM) : NULL;

		send_from(sender, SMALL);
		send_from(sender, MEDIUM);
		await_arrivals(sender);
		first = first ?: post_buffer(MEDIUM);
		second = second ?: post_buffer(MEDIUM);
		expect_entry(first, 0, SMALL, 0);
		expect_release(first, 0);
		expect_entry(second, 0, MEDIUM, FI_MULTI_RECV);
		op_release(first, SMALL);
	}
}

PROMISE(message_longer_than_a_whole_buffer_is_truncated)
{
	struct fi_cq_err_entry entry;
	struct op *buffer;

	set_up();
	buffer = post_buffer(KIB);
	send_from(sender, LARGE);
	entry = next_entry(receiver->cq);
	require_equal(entry.err, FI_ETRUNC);
	require(entry.buf == buffer->buffer && entry.len == KIB && entry.olen == LARGE - KIB);
	expect_release(buffer, 0);
	op_release(buffer, KIB);
}

PROMISE(release_is_reported_even_if_messages_are_not)
{
	struct op *buffer;

	set_up();
	buffer = post_buffer_with(SMALL + MEDIUM, 0);
	send_from(sender, SMALL);
	send_from(sender, MEDIUM);
	expect_release(buffer, 0);
	pattern_require(buffer->buffer + SMALL, MEDIUM, MEDIUM);
}

PROMISE(default_flag_applies_to_untagged_receives_alone)
{
	uint64_t flags = FI_RECV | FI_MULTI_RECV | FI_COMPLETION;
	struct op *buffer, *tagged;

	set_up();
	must(fi_control(&receiver->ep->fid, FI_SETOPSFLAG, &flags));
	buffer = post_receive(receiver, WANTED(.room = KIB, .untagged = true));
	tagged = post_receive(receiver, WANTED(.room = KIB));
	for (size_t i = 0; i < 2; i++) {
		send_from(sender, SMALL);
		expect_entry(buffer, i * SMALL, SMALL, 0);
	}
	post_send(sender, &receiver->name, MESSAGE(.size = SMALL));
	require(next_entry(receiver->cq).op_context == tagged);
	require_equal(fi_trecvmsg(receiver->ep, &(struct fi_msg_tagged){}, FI_MULTI_RECV),
		      -FI_EBADFLAGS);
	require_equal(fi_recvmsg(receiver->ep, &(struct fi_msg){}, FI_MULTI_RECV), -FI_EINVAL);
}
