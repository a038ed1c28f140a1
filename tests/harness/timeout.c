// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/harness/timeout.h"

#include <endian.h>
#include <stdlib.h>

#include "util/parse.h"
#include "util/peer_name.h"
#include "tests/harness/pauses.h"

#define GRACE (2 * SEC)

uint64_t peer_timeout(void)
{
	const char *text = getenv("FI_BRAID_TIMEOUT");
	uint64_t timeout;

	ASSERT(text && braid_parse_duration(text, SEC, &timeout));
	return timeout;
}

void assert_within_timeout(uint64_t since)
{
	uint64_t taken = running_time_since(since);

	if (taken > peer_timeout() + GRACE)
		fail("it took %llu ms", taken / MSEC);
}

int expect_lost(struct op *op, const struct name *peer, uint64_t since)
{
	char text[BRAID_PEER_TEXT];
	struct braid_sockaddr nic;
	struct braid_name name;

	for (; !op->done; progress())
		assert_within_timeout(since);
	ASSERT(op->result.err);

	memcpy(&name, peer, sizeof(name));
	nic = address_sockaddr(&name.address);
	ASSERT(name.process.pid && *name.process.host);
	if (!strstr(op->why, braid_format_peer(&nic, &name.process, text)))
		fail("\"%s\" does not name %s", op->why, text);
	return op->result.err;
}
