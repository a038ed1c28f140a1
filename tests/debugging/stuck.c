// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Processes for braidctl to inspect. They run until test_braidctl.py announces "end". */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/harness/message.h"
#include "tests/harness/oob.h"
#include "tests/harness/region.h"
#include "uapi/braid_types.h"

#define WANTED_TAG 0xaa
#define SENT_TAG 0xbb
#define LARGE_TAG 0xcc

/*
 * Leaves a receive and two messages unmatched, and sleeps outside the provider. It prints its QP's
 * nonce and an MR key, so that the test can check that no report contains them.
 */
TEST(tags_do_not_match)
{
	struct endpoint *sender = endpoint_open(), *receiver = rma_endpoint_open();
	struct region region = region_open(receiver, KIB, REMOTE_ACCESS);
	struct braid_address name;

	memcpy(&name, &receiver->name, sizeof(name));
	printf("%llu %llu\n", (unsigned long long)name.nonce,
	       (unsigned long long)region.target.key);
	post_receive(receiver, WANTED(.size = 64, .tag = WANTED_TAG, .from = &sender->name));
	post_send(sender, &receiver->name, MESSAGE(.size = SMALL, .tag = SENT_TAG));
	post_send(sender, &receiver->name, MESSAGE(.size = 3 * MIB, .tag = LARGE_TAG));
	flush_messages(sender, receiver);
	announce("ready");
	while (!is_published(DRIVER_RANK, "end"))
		usleep(10000);
	region_close(&region);
}

/* Rank 0 marks its last message with remote CQ data of 2, so that both ranks stop together. */
TEST(two_ranks_keep_talking)
{
	struct endpoint *self = endpoint_open();
	struct name peer = swap_names(self);

	for (uint64_t round = 0, last = 0; !last; round++) {
		struct message message = { .size = 20000, .seed = round };
		struct op *receive = post_receive(self, just(message)), *send;

		message.data = !my_rank() && is_published(DRIVER_RANK, "end") ? 2 : 1;
		send = post_send(self, &peer, message);
		ASSERT_OK(-op_wait(receive));
		last = message.data == 2 || receive->result.data == 2;
		message.data = receive->result.data;
		expect_message(receive, message);
		expect_sent(send);
		if (!round)
			announce("ready");
	}
}
