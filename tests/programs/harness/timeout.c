// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/programs/harness/timeout.h"

#include <endian.h>
#include <stdlib.h>

#include "lib/inet.h"
#include "lib/parse.h"
#include "lib/system.h"
#include "uapi/braid_types.h"

#define GRACE (2 * SEC)

uint64_t peer_timeout(void)
{
	const char *text = getenv("FI_BRAID_TIMEOUT");
	uint64_t timeout;

	require(text && braid_parse_duration(text, SEC, &timeout));
	return timeout;
}

void require_prompt(uint64_t since)
{
	uint64_t taken = braid_now() - since;

	if (taken > peer_timeout() + GRACE)
		fail("it took %llu ms", taken / MSEC);
}

int expect_lost(struct op *op, const struct name *peer, uint64_t since)
{
	struct braid_address address;
	char text[BRAID_HOST_TEXT];
	struct braid_host host;

	for (; !op->done; progress())
		require_prompt(since);
	require(op->result.err);

	memcpy(&address, peer, sizeof(address));
	memcpy(&host.ip, address.ip, sizeof(host.ip));
	host.port = le16toh(address.port);
	if (!strstr(op->why, braid_format_host(&host, text)))
		fail("\"%s\" does not name %s", op->why, text);
	return op->result.err;
}
