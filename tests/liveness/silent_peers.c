// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Test cases with peers that never answer. Each such peer is a UDP socket that the case binds on
 * loopback and never reads, so these cases need the soft NIC.
 */
#include <netinet/in.h>
#include <rdma/fi_atomic.h>
#include <string.h>

#include "util/system.h"
#include "tests/harness/message.h"
#include "tests/harness/region.h"
#include "tests/harness/timeout.h"
#include "uapi/braid_types.h"

#define PEERS 10
#define SENDS 100

/* Returns the given endpoint's address, with the port changed to that of a new, unread socket. */
static struct name silent_peer(struct name name)
{
	struct sockaddr_in local = { .sin_family = AF_INET,
				     .sin_addr = { htonl(INADDR_LOOPBACK) } };
	socklen_t size = sizeof(local);
	int fd = socket(AF_INET, SOCK_DGRAM, 0);
	uint16_t port;

	ASSERT(fd >= 0 && !bind(fd, (struct sockaddr *)&local, size) &&
	       !getsockname(fd, (struct sockaddr *)&local, &size));
	port = htole16(ntohs(local.sin_port));
	memcpy(name.bytes + offsetof(struct braid_address, port), &port, sizeof(port));
	return name;
}

/*
 * Sends to silent peers use up every send buffer. RMA and atomics to a live peer must still work.
 */
TEST(peers_that_hold_every_buffer_hold_up_no_rma_or_atomic)
{
	struct endpoint *self = endpoint_open_with(rma_hints(FI_ATOMIC));
	struct region region = region_open(rma_endpoint_open(), 10000, REMOTE_ACCESS);
	struct op *fetch = op_new(self, 8);
	const uint64_t five = 5;

	for (int i = 0; i < PEERS; i++) {
		struct name silent = silent_peer(region.target.owner);

		for (int n = 0; n < SENDS; n++)
			post_send(self, &silent, MESSAGE(.size = MEDIUM));
	}
	*(uint64_t *)region.bytes = 2;
	post(fi_fetch_atomic(self->ep, &five, 1, NULL, fetch->buffer, NULL,
			     address_of(self, &region.target.owner), region.target.address,
			     region.target.key, FI_UINT64, FI_SUM, fetch));
	ASSERT_OK(-op_wait(fetch));
	ASSERT(*(uint64_t *)fetch->buffer == 2 && *(uint64_t *)region.bytes == 7);
	expect_written(post_write(self, region.target, region.size, 1));
	expect_read(post_read(self, region.target, region.size), 1);
	region_close(&region);
}

/*
 * Open MPI dereferences the context of every error entry, and an inject has none. So the provider
 * holds the inject's error back until it has reported that of the receive.
 */
TEST(failed_inject_is_reported_after_a_receive_from_the_same_peer)
{
	struct endpoint *self = endpoint_open();
	struct name silent = silent_peer(self->name);
	struct fi_cq_err_entry entry;
	struct op *receive;
	ssize_t result;

	post(fi_tinject(self->ep, "", 1, address_of(self, &silent), 0));
	receive = post_receive(self, WANTED(.from = &silent));
	ASSERT_EQUAL(op_wait(receive), FI_EHOSTUNREACH);
	result = fi_cq_sread(self->cq, &entry, 1, NULL, -1);
	ASSERT_EQUAL(result, -FI_EHOSTUNREACH);
	entry = next_entry(self->cq);
	ASSERT(entry.err == FI_EHOSTUNREACH && !entry.op_context && entry.flags & FI_SEND);
}

TEST(close_waits_for_injects_only_until_the_timeout)
{
	struct endpoint *self = endpoint_open();
	struct name silent = silent_peer(self->name);
	uint64_t start = braid_now();

	post(fi_tinject(self->ep, "", 1, address_of(self, &silent), 0));
	post_send(self, &silent, MESSAGE(.size = LARGE));
	endpoint_close(self);
	ASSERT(braid_now() >= start + peer_timeout());
	assert_within_timeout(start);
}
