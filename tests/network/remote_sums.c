// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Atomics are executed exactly once, even on a lossy network. Rank 0 increments two words in rank
 * 1's memory, one with fetching atomics and one without.
 */
#include <rdma/fi_atomic.h>

#include "tests/harness/oob.h"
#include "tests/harness/region.h"

#define COUNT 1000

static void add_all(struct endpoint *self)
{
	static struct op *fetches[COUNT], *adds[COUNT];
	static const uint64_t one = 1;
	bool fetched[COUNT] = { 0 };
	struct target target;
	fi_addr_t peer;

	look_up(1, "target", &target, sizeof(target));
	peer = address_of(self, &target.owner);
	for (size_t i = 0; i < COUNT; i++) {
		fetches[i] = op_new(self, sizeof(one));
		adds[i] = op_new(self, 0);
		post(fi_fetch_atomic(self->ep, &one, 1, NULL, fetches[i]->buffer, NULL, peer,
				     target.address, target.key, FI_UINT64, FI_SUM, fetches[i]));
		post(fi_atomic(self->ep, &one, 1, NULL, peer, target.address + 8, target.key,
			       FI_UINT64, FI_SUM, adds[i]));
		/*
		 * Atomics posted together share a few packets, so a lossy network might drop none
		 * of them. Waiting spreads the second half over many packets.
		 */
		if (i >= COUNT / 2 && i % 2)
			op_wait(fetches[i]);
	}
	for (size_t i = 0; i < COUNT; i++) {
		uint64_t previous;

		ASSERT_OK(-op_wait(adds[i]));
		ASSERT_OK(-op_wait(fetches[i]));
		previous = *(uint64_t *)fetches[i]->buffer;
		ASSERT(previous < COUNT && !fetched[previous]);
		fetched[previous] = true;
	}
}

TEST(each_sum_happens_exactly_once)
{
	struct endpoint *self = endpoint_open_with(rma_hints(FI_ATOMIC));
	struct region region;

	if (my_rank() == 0) {
		add_all(self);
		meet("end");
		return;
	}
	region = region_open(self, 16, REMOTE_ACCESS);
	publish("target", &region.target, sizeof(region.target));
	meet("end");
	ASSERT_EQUAL(((uint64_t *)region.bytes)[0], COUNT);
	ASSERT_EQUAL(((uint64_t *)region.bytes)[1], COUNT);
	region_close(&region);
}
