// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* What FI_BRAID_BUFFERED_SENDS changes, which these tests need to be on. */
#include "tests/harness/message.h"

#define BURST 50
#define ROUNDS 200

TEST(only_a_send_that_names_no_level_completes_before_its_ack)
{
	struct endpoint *sender = endpoint_open(), *receiver = endpoint_open();
	const struct message message = { .size = MEDIUM, .seed = 1 };
	struct op *op = op_new(sender, 0);
	struct fi_msg_tagged msg = { .context = op };
	struct name nobody = receiver->name;

	endpoint_close(receiver);
	msg.addr = address_of(sender, &nobody);
	post(fi_tsendmsg(sender->ep, &msg, FI_COMPLETION | FI_TRANSMIT_COMPLETE));
	ASSERT(op_wait(op));
	expect_sent(post_send(sender, &nobody, message));
}

/* The sender makes no call after each burst, so its NIC must send the last messages by itself. */
TEST(bursts_arrive_in_order_though_the_sender_makes_no_further_call)
{
	struct endpoint *sender = endpoint_open(), *receiver = endpoint_open();

	for (int round = 0; round < ROUNDS; round++) {
		struct op *sends[BURST];

		sender->polling = POLL_NEVER;
		for (size_t i = 0; i < BURST; i++)
			sends[i] = post_send(sender, &receiver->name,
					     MESSAGE(.size = i, .seed = round));
		for (size_t i = 0; i < BURST; i++)
			expect_message(post_receive(receiver, WANTED(.size = i)),
				       MESSAGE(.size = i, .seed = round));
		sender->polling = POLL_AND_READ;
		for (size_t i = 0; i < BURST; i++)
			expect_sent(sends[i]);
	}
}
