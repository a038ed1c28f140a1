// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Two ranks: rank 0 sends rank 1 a long stream of messages of every size, many at a time. */
#include "tests/harness/message.h"
#include "tests/harness/oob.h"

#define OUTSTANDING 32
#define RANDOM_SIZES 1500
#define EDGE_POWERS 23 /* one byte either side of 1, 2, 4 ... 4 MiB */

/* Each message's tag is its number. The receiver matches any tag, and so checks the order. */
static struct message nth(size_t n)
{
	struct message message = { .seed = n, .tag = n };

	if (n < 3 * EDGE_POWERS)
		message.size = (1ULL << n / 3) + n % 3 - 1;
	else if (n == 3 * EDGE_POWERS + RANDOM_SIZES / 2)
		message.size = 256 * MIB;
	else
		message.size = mix64(n) % (1ULL << mix64(~n) % 18);
	return message;
}

TEST(every_size_arrives_whole_once_and_in_order)
{
	const size_t count = 3 * EDGE_POWERS + RANDOM_SIZES;
	struct endpoint *self = endpoint_open();
	struct name peer = swap_names(self);
	bool sending = my_rank() == 0;
	struct op *ops[OUTSTANDING];

	for (size_t n = 0; n < count + OUTSTANDING; n++) {
		struct message message = nth(n);
		struct op **op = &ops[n % OUTSTANDING];

		if (n >= OUTSTANDING && sending)
			expect_sent(*op);
		else if (n >= OUTSTANDING)
			expect_message(*op, nth(n - OUTSTANDING));

		if (n < count && sending)
			*op = post_send(self, &peer, message);
		else if (n < count)
			*op = post_receive(self, WANTED(.size = message.size, .ignore = ANY_TAG));
	}
	meet("end");
	expect_nothing_waiting(self);
}
