// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Two ranks: rank 0 adds to a word of rank 1's, over whatever lies between them. */
#include <rdma/fi_atomic.h>

#include "tests/programs/harness/ranks.h"
#include "tests/programs/harness/region.h"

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
		/* Those posted together share a few packets, of which none might be lost. */
		if (i >= COUNT / 2 && i % 2)
			op_wait(fetches[i]);
	}
	for (size_t i = 0; i < COUNT; i++) {
		uint64_t former;

		must(-op_wait(adds[i]));
		must(-op_wait(fetches[i]));
		former = *(uint64_t *)fetches[i]->buffer;
		require(former < COUNT && !fetched[former]);
		fetched[former] = true;
	}
}

PROMISE(each_sum_happens_exactly_once)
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
	require_equal(((uint64_t *)region.bytes)[0], COUNT);
	require_equal(((uint64_t *)region.bytes)[1], COUNT);
	region_close(&region);
}
