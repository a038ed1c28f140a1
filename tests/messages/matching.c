// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Tag matching: order, wildcards, directed receives, unexpected messages,
 * peek, claim and cancel.
 */
#include "tests/harness/message.h"

static const size_t sizes[] = { LARGE, 0, MEDIUM, SMALL };

#define COUNT 40

/*
 * Large messages take longest to arrive, so each is followed by smaller
 * ones that must not overtake it.
 */
static struct message nth_message(size_t n, bool untagged)
{
	return MESSAGE(.size = sizes[n % ARRAY_SIZE(sizes)], .seed = n, .tag = 7,
		       .untagged = untagged);
}

static void check_order(bool untagged, bool receives_first)
{
	struct endpoint *a = endpoint_open(), *b = endpoint_open();
	struct wanted any = { .size = LARGE, .tag = 7, .untagged = untagged };
	struct op *sends[COUNT], *receives[COUNT];

	for (size_t n = 0; receives_first && n < COUNT; n++)
		receives[n] = post_receive(b, any);
	for (size_t n = 0; n < COUNT; n++)
		sends[n] = post_send(a, &b->name, nth_message(n, untagged));
	flush_messages(a, b);
	for (size_t n = 0; !receives_first && n < COUNT; n++)
		receives[n] = post_receive(b, any);
	for (size_t n = 0; n < COUNT; n++) {
		expect_message(receives[n], nth_message(n, untagged));
		expect_sent(sends[n]);
	}
}

TEST(messages_fill_posted_receives_in_order)
{
	check_order(false, true);
	check_order(true, true);
}

TEST(unexpected_messages_are_received_in_order)
{
	check_order(false, false);
	check_order(true, false);
}

TEST(receive_skips_messages_with_other_tags)
{
	struct endpoint *a = endpoint_open(), *b = endpoint_open();
	struct message messages[ARRAY_SIZE(sizes)];
	struct op *sends[ARRAY_SIZE(sizes)];

	for (size_t n = 0; n < ARRAY_SIZE(sizes); n++) {
		messages[n] = MESSAGE(.size = sizes[n], .seed = n, .tag = n);
		sends[n] = post_send(a, &b->name, messages[n]);
	}
	for (size_t n = ARRAY_SIZE(sizes); n--;) {
		expect_message(post_receive(b, just(messages[n])), messages[n]);
		expect_sent(sends[n]);
	}
}

TEST(every_bit_of_a_tag_counts)
{
	struct endpoint *a = endpoint_open(), *b = endpoint_open();
	struct op *zero = post_receive(b, WANTED(.tag = 0));

	for (int bit = 0; bit < 64; bit++)
		transfer(a, b, MESSAGE(.size = SMALL, .seed = bit, .tag = 1ULL << bit));
	ASSERT(!zero->done);
}

TEST(wildcard_ignores_only_the_bits_that_it_names)
{
	struct endpoint *a = endpoint_open(), *b = endpoint_open();
	struct wanted wildcard = { .size = SMALL, .tag = 0x12ff, .ignore = 0xff };
	struct message miss = { .size = SMALL, .seed = 1, .tag = 0x1334 };
	struct message early = { .size = SMALL, .seed = 2, .tag = 0x1234 };
	struct message late = { .size = SMALL, .seed = 3, .tag = 0x1256 };
	struct op *posted = post_receive(b, wildcard);

	post_send(a, &b->name, miss);
	post_send(a, &b->name, early);
	post_send(a, &b->name, late);
	expect_message(posted, early);
	flush_messages(a, b);
	expect_message(post_receive(b, wildcard), late);
	expect_message(post_receive(b, WANTED(.size = SMALL, .ignore = ANY_TAG)), miss);
}

TEST(oldest_receive_wins_however_exact_it_is)
{
	struct endpoint *a = endpoint_open(), *b = endpoint_open();
	const struct wanted kinds[] = {
		{ .size = SMALL, .tag = 7 },
		{ .size = SMALL, .ignore = ANY_TAG },
		{ .size = SMALL, .tag = 7, .from = &a->name },
		{ .size = SMALL, .ignore = ANY_TAG, .from = &a->name },
	};
	struct op *receives[3 * ARRAY_SIZE(kinds)];

	for (size_t n = 0; n < ARRAY_SIZE(receives); n++)
		receives[n] = post_receive(b, kinds[n % ARRAY_SIZE(kinds)]);
	for (size_t n = 0; n < ARRAY_SIZE(receives); n++)
		post_send(a, &b->name, MESSAGE(.size = SMALL, .seed = n, .tag = 7));
	for (size_t n = 0; n < ARRAY_SIZE(receives); n++)
		expect_message(receives[n], MESSAGE(.size = SMALL, .seed = n, .tag = 7));
}

TEST(wildcard_takes_the_oldest_unexpected_message)
{
	struct endpoint *a = endpoint_open(), *b = endpoint_open();
	struct wanted any = { .size = SMALL, .ignore = ANY_TAG };

	for (size_t n = 0; n < COUNT; n++)
		post_send(a, &b->name, MESSAGE(.size = SMALL, .seed = n, .tag = mix64(n)));
	flush_messages(a, b);
	for (size_t n = 0; n < COUNT; n++)
		expect_message(post_receive(b, any),
			       MESSAGE(.size = SMALL, .seed = n, .tag = mix64(n)));
}

TEST(tagged_and_untagged_messages_never_mix)
{
	struct endpoint *a = endpoint_open(), *b = endpoint_open();
	struct message plain = { .size = SMALL, .seed = 1, .untagged = true };
	struct message tagged = { .size = SMALL, .seed = 2 };
	struct op *any_tag = post_receive(b, WANTED(.size = SMALL, .ignore = ANY_TAG));
	struct op *no_tag;

	transfer(a, b, plain);
	post_send(a, &b->name, tagged);
	expect_message(any_tag, tagged);

	no_tag = post_receive(b, just(plain));
	transfer(a, b, tagged);
	ASSERT(!no_tag->done);
}

TEST(directed_receive_waits_for_its_sender)
{
	struct endpoint *a = endpoint_open(), *b = endpoint_open(), *c = endpoint_open();
	struct message from_a = { .size = MEDIUM, .seed = 1, .tag = 7 };
	struct message from_b = { .size = MEDIUM, .seed = 2, .tag = 7 };
	struct op *directed = post_receive(c, WANTED(.size = MEDIUM, .tag = 7, .from = &b->name));

	post_send(a, &c->name, from_a);
	flush_messages(a, c);
	ASSERT(!directed->done);
	post_send(b, &c->name, from_b);
	expect_message(directed, from_b);
	expect_message(post_receive(c, just(from_a)), from_a);
}

TEST(message_from_an_unknown_sender_matches_once_it_is_inserted)
{
	for (size_t n = 0; n < ARRAY_SIZE(sizes); n++) {
		struct endpoint *a = endpoint_open(), *b = endpoint_open(), *c = endpoint_open();
		struct message from_a = { .size = sizes[n], .seed = 1 };
		struct message from_b = { .size = sizes[n], .seed = 2 };

		post_send(a, &c->name, from_a);
		flush_messages(a, c);
		post_send(b, &c->name, from_b);
		flush_messages(b, c);
		ASSERT_EQUAL(c->peer_count, 0);
		expect_message(post_receive(c, WANTED(.size = LARGE, .from = &b->name)), from_b);
		expect_message(post_receive(c, WANTED(.size = LARGE, .from = &a->name)), from_a);
		endpoint_close_all();
	}
}

TEST(order_survives_removing_and_inserting_a_peer)
{
	struct endpoint *a = endpoint_open(), *b = endpoint_open();

	for (int round = 0; round < 3; round++) {
		fi_addr_t address = address_of(a, &b->name);

		transfer(a, b, MESSAGE(.size = SMALL, .seed = round));
		ASSERT_OK(fi_av_remove(a->av, &address, 1, 0));
		a->peer_count = 0;
	}
}

TEST(peek_that_misses_gives_enomsg)
{
	struct endpoint *a = endpoint_open(), *b = endpoint_open();

	expect_nothing_waiting(b);
	post_send(a, &b->name, MESSAGE(.size = SMALL, .tag = 7));
	flush_messages(a, b);
	expect_error(peek(b, WANTED(.tag = 8), 0), FI_ENOMSG);
	expect_error(peek(b, WANTED(.tag = 7, .from = &b->name), FI_CLAIM), FI_ENOMSG);
}

static void expect_peeked(struct op *op, struct message message)
{
	ASSERT_OK(-op_wait(op));
	ASSERT_EQUAL(op->result.len, message.size);
	expect_envelope(op, message);
}

TEST(peek_describes_a_message_and_leaves_it)
{
	struct endpoint *a = endpoint_open(), *b = endpoint_open();

	for (size_t n = 0; n < ARRAY_SIZE(sizes); n++) {
		struct message message = { .size = sizes[n], .seed = n, .tag = n, .data = 99 };
		struct op *send = post_send(a, &b->name, message);

		flush_messages(a, b);
		expect_peeked(peek(b, WANTED(.ignore = ANY_TAG), 0), message);
		expect_peeked(peek(b, WANTED(.tag = n, .from = &a->name), 0), message);
		expect_message(post_receive(b, just(message)), message);
		expect_sent(send);
		expect_nothing_waiting(b);
	}
}

TEST(peeking_alone_makes_a_message_arrive)
{
	struct endpoint *a = endpoint_open(), *b = endpoint_open();
	struct message message = { .size = LARGE, .tag = 7 };

	post_send(a, &b->name, message);
	while (peek(b, WANTED(.tag = 7), 0)->result.err == FI_ENOMSG)
		continue;
	expect_message(post_receive(b, just(message)), message);
}

/* Receives a claimed message as Open MPI does: by its context alone, with no source or tag. */
static void claim(struct endpoint *receiver, struct op *peeked)
{
	struct iovec iov = { peeked->buffer, peeked->size };
	struct fi_msg_tagged msg = { .msg_iov = &iov, .iov_count = 1, .context = peeked };

	peeked->done = false;
	post(fi_trecvmsg(receiver->ep, &msg, FI_CLAIM | FI_COMPLETION));
}

TEST(claimed_message_goes_only_to_its_claimant)
{
	struct endpoint *a = endpoint_open(), *b = endpoint_open();

	for (size_t n = 0; n < ARRAY_SIZE(sizes); n++) {
		struct message messages[3];
		struct op *first, *second;

		for (size_t i = 0; i < ARRAY_SIZE(messages); i++) {
			messages[i] = MESSAGE(.size = sizes[n], .seed = i, .tag = 7, .data = i + 1);
			post_send(a, &b->name, messages[i]);
		}
		flush_messages(a, b);
		first = peek(b, just(messages[0]), FI_CLAIM);
		second = peek(b, just(messages[1]), FI_CLAIM);
		expect_peeked(first, messages[0]);
		expect_peeked(second, messages[1]);
		expect_message(post_receive(b, just(messages[2])), messages[2]);
		expect_nothing_waiting(b);
		claim(b, second);
		expect_message(second, messages[1]);
		claim(b, first);
		expect_message(first, messages[0]);
	}
}

TEST(discarded_message_is_gone_and_its_send_completes)
{
	struct endpoint *a = endpoint_open(), *b = endpoint_open();

	for (size_t n = 0; n < ARRAY_SIZE(sizes); n++) {
		struct message message = { .size = sizes[n], .tag = 7, .data = 99 };
		struct op *first = post_send(a, &b->name, message);
		struct op *second = post_send(a, &b->name, message);
		struct op *claimed;

		flush_messages(a, b);
		expect_peeked(peek(b, just(message), FI_DISCARD), message);
		expect_sent(first);
		claimed = peek(b, just(message), FI_CLAIM);
		claimed->done = false;
		post(fi_trecvmsg(b->ep, &(struct fi_msg_tagged){ .context = claimed },
				 FI_CLAIM | FI_DISCARD | FI_COMPLETION));
		expect_peeked(claimed, message);
		op_release(claimed, 0);
		expect_sent(second);
		expect_nothing_waiting(b);
	}
}

TEST(cancelled_receive_fails_and_the_next_gets_the_message)
{
	struct endpoint *a = endpoint_open(), *b = endpoint_open();

	for (int untagged = 0; untagged < 2; untagged++) {
		struct message message = { .size = MEDIUM, .tag = 7, .untagged = untagged };
		struct op *cancelled = post_receive(b, just(message));
		struct op *next = post_receive(b, just(message));

		ASSERT_OK(fi_cancel(&b->ep->fid, cancelled));
		post_send(a, &b->name, message);
		expect_message(next, message);
		expect_error(cancelled, FI_ECANCELED);
	}
}

TEST(cancel_that_races_a_message_has_one_outcome)
{
	struct endpoint *a = endpoint_open(), *b = endpoint_open();

	for (size_t n = 0; n < COUNT; n++) {
		struct message message = nth_message(n, false);
		struct op *receive = post_receive(b, just(message));
		struct op *send = post_send(a, &b->name, message);
		ssize_t result;

		for (size_t step = 0; step < n * n / 8; step++)
			progress();
		result = fi_cancel(&b->ep->fid, receive);
		ASSERT(!result || result == -FI_ENOENT);
		if (op_wait(receive)) {
			expect_error(receive, FI_ECANCELED);
			receive = post_receive(b, just(message));
		}
		expect_message(receive, message);
		expect_sent(send);
	}
}
