// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Two ranks whose NICs do not share a key. test_encryption.py checks the reason that is printed. */
#include <stdio.h>

#include "tests/harness/message.h"
#include "tests/harness/oob.h"

TEST(send_fails_and_nothing_arrives)
{
	struct endpoint *self = endpoint_open();
	struct name peer = swap_names(self);

	if (my_rank() == 0) {
		struct op *send = post_send(self, &peer, MESSAGE(.size = LARGE));

		ASSERT_EQUAL(op_wait(send), FI_EACCES);
		puts(send->why);
	}
	meet("done");
	expect_nothing_waiting(self);
}
