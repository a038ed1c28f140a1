// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* FI_MULTI_RECV buffers, used as MPICH uses them. */
#include "tests/harness/message.h"
#include "tests/harness/pattern.h"

#define MIN_MULTI_RECV 100

/* The cases read the receiver's CQ themselves, since one context gets many entries. */
static struct endpoint *receiver, *sender;

static void set_up(void)
{
	struct fi_info *hints = open_mpi_hints();
	size_t min_multi_recv = MIN_MULTI_RECV;

	hints->caps |= FI_MULTI_RECV;
	receiver = endpoint_open_with(hints);
	receiver->polling = POLL_ONLY;
	sender = endpoint_open();
	ASSERT_OK(fi_setopt(&receiver->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV,
			    &min_multi_recv, sizeof(min_multi_recv)));
}

static struct op *post_buffer_with(size_t size, uint64_t flags)
{
	struct op *op = op_new(receiver, size);
	const struct iovec iov = { op->buffer, size };
	const struct fi_msg msg = {
		.msg_iov = &iov, .iov_count = 1, .addr = FI_ADDR_UNSPEC, .context = op
	};

	ASSERT_OK(fi_recvmsg(receiver->ep, &msg, FI_MULTI_RECV | flags));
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

/* Checks the entry of one message. `release` is FI_MULTI_RECV if it must release the buffer. */
static void expect_entry(const struct op *buffer, size_t offset, size_t size, uint64_t release)
{
	struct fi_cq_err_entry entry = next_entry(receiver->cq);

	ASSERT_OK(-entry.err);
	ASSERT(entry.op_context == buffer && entry.buf == buffer->buffer + offset);
	ASSERT_EQUAL(entry.flags, FI_MSG | FI_RECV | release);
	ASSERT_EQUAL(entry.len, size);
	pattern_require(entry.buf, size, size);
}

/* Checks an entry that only releases the buffer, and has no message. */
static void expect_release(const struct op *buffer, int error)
{
	struct fi_cq_err_entry entry = next_entry(receiver->cq);

	ASSERT(entry.op_context == buffer);
	ASSERT_EQUAL(entry.err, error);
	ASSERT_EQUAL(entry.flags, FI_MULTI_RECV | (error ? FI_MSG | FI_RECV : 0));
	ASSERT_EQUAL(entry.len, 0);
}

static void expect_no_entry(void)
{
	struct fi_cq_tagged_entry entry;

	ASSERT_EQUAL(fi_cq_read(receiver->cq, &entry, 1), -FI_EAGAIN);
}

/* Returns once every message sent so far has been matched or queued as unexpected. */
static void await_arrivals(struct endpoint *from)
{
	struct op *marker = op_new(from, 0);
	const struct fi_msg_tagged msg = { .addr = address_of(from, &receiver->name),
					   .context = marker };

	ASSERT_OK(fi_trecvmsg(receiver->ep, &(struct fi_msg_tagged){ .addr = FI_ADDR_UNSPEC }, 0));
	post(fi_tsendmsg(from->ep, &msg, FI_COMPLETION | FI_MATCH_COMPLETE));
	expect_sent(marker);
}

TEST(messages_are_packed_until_less_than_the_minimum_is_left)
{
	const size_t sizes[] = { SMALL, 0, MEDIUM, 40 * KIB, LARGE };
	size_t total = SMALL + MEDIUM + 40 * KIB + LARGE, offset = 0;
	struct op *first, *second;

	set_up();
	first = post_buffer(total + MIN_MULTI_RECV);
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

TEST(unexpected_messages_fill_buffer_after_buffer_in_order)
{
	set_up();
	for (size_t i = 0; i < 6; i++)
		send_from(sender, MEDIUM + i);
	send_from(sender, LARGE);
	await_arrivals(sender);
	for (size_t i = 0; i < 6; i += 2) {
		struct op *buffer = post_buffer(2 * MEDIUM + MIN_MULTI_RECV);

		expect_entry(buffer, 0, MEDIUM + i, 0);
		expect_entry(buffer, MEDIUM + i, MEDIUM + i + 1, FI_MULTI_RECV);
	}
	expect_entry(post_buffer(LARGE), 0, LARGE, FI_MULTI_RECV);
	expect_no_entry();
}

/*
 * Posts a buffer whose first message stays in progress: its sender has sent the RTS, and is
 * then no longer polled. Returns that sender.
 */
static struct endpoint *begin_slow_message(struct op **buffer, size_t size)
{
	struct endpoint *slow = endpoint_open();
	static uint8_t bytes[MEDIUM];
	static struct op send;
	const struct iovec iov = { bytes, sizeof(bytes) };
	const struct fi_msg msg = { .msg_iov = &iov,
				    .iov_count = 1,
				    .addr = address_of(slow, &receiver->name),
				    .context = &send };

	pattern_fill(bytes, sizeof(bytes), sizeof(bytes));
	/* The send is signaled, or else the provider's progress thread would finish it. */
	post(fi_sendmsg(slow->ep, &msg, FI_COMPLETION | FI_MATCH_COMPLETE));
	await_arrivals(slow);
	slow->polling = POLL_NEVER;
	*buffer = post_buffer(size);
	return slow;
}

TEST(release_waits_for_every_message_in_the_buffer)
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

TEST(cancel_lets_messages_in_progress_finish_and_then_releases)
{
	struct endpoint *slow;
	struct op *buffer;

	set_up();
	slow = begin_slow_message(&buffer, MIB);
	ASSERT_OK(fi_cancel(&receiver->ep->fid, buffer));
	send_from(sender, SMALL);
	await_arrivals(sender);
	expect_no_entry();
	slow->polling = POLL_AND_READ;
	expect_entry(buffer, 0, MEDIUM, 0);
	expect_release(buffer, FI_ECANCELED);
	op_release(buffer, MEDIUM);
	expect_entry(post_buffer(KIB), 0, SMALL, 0);
}

TEST(closing_drops_a_buffer_with_a_message_in_progress)
{
	struct op *buffer;

	set_up();
	begin_slow_message(&buffer, MIB);
	ASSERT_OK(fi_close(&receiver->ep->fid));
	receiver->ep = NULL;
	expect_no_entry();
	op_release(buffer, 0);
}

TEST(message_that_does_not_fit_goes_whole_to_the_next_buffer)
{
	set_up();
	for (int posted_first = 0; posted_first < 2; posted_first++) {
		struct op *first = posted_first ? post_buffer(MEDIUM) : NULL;
		struct op *second = posted_first ? post_buffer(MEDIUM) : NULL;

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

TEST(message_longer_than_a_whole_buffer_is_truncated)
{
	struct fi_cq_err_entry entry;
	struct op *buffer;

	set_up();
	buffer = post_buffer(KIB);
	send_from(sender, LARGE);
	entry = next_entry(receiver->cq);
	ASSERT_EQUAL(entry.err, FI_ETRUNC);
	ASSERT(entry.buf == buffer->buffer && entry.len == KIB && entry.olen == LARGE - KIB);
	expect_release(buffer, 0);
	op_release(buffer, KIB);
}

TEST(release_is_reported_even_if_messages_are_not)
{
	struct op *buffer;

	set_up();
	buffer = post_buffer_with(SMALL + MEDIUM, 0);
	send_from(sender, SMALL);
	send_from(sender, MEDIUM);
	expect_release(buffer, 0);
	pattern_require(buffer->buffer + SMALL, MEDIUM, MEDIUM);
}

TEST(default_flag_applies_to_untagged_receives_alone)
{
	uint64_t flags = FI_RECV | FI_MULTI_RECV | FI_COMPLETION;
	struct op *buffer, *tagged;

	set_up();
	ASSERT_OK(fi_control(&receiver->ep->fid, FI_SETOPSFLAG, &flags));
	buffer = post_receive(receiver, WANTED(.size = KIB, .untagged = true));
	tagged = post_receive(receiver, WANTED(.size = KIB));
	for (size_t i = 0; i < 2; i++) {
		send_from(sender, SMALL);
		expect_entry(buffer, i * SMALL, SMALL, 0);
	}
	post_send(sender, &receiver->name, MESSAGE(.size = SMALL));
	ASSERT(next_entry(receiver->cq).op_context == tagged);
	ASSERT_EQUAL(fi_trecvmsg(receiver->ep, &(struct fi_msg_tagged){}, FI_MULTI_RECV),
		     -FI_EBADFLAGS);
	ASSERT_EQUAL(fi_recvmsg(receiver->ep, &(struct fi_msg){}, FI_MULTI_RECV), -FI_EINVAL);
}
