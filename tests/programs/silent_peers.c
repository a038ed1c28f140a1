// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* For the soft NIC on loopback: sockets of the test's own play peers that never answer. */
#include <netinet/in.h>
#include <rdma/fi_atomic.h>
#include <string.h>

#include "lib/system.h"
#include "tests/programs/harness/message.h"
#include "tests/programs/harness/region.h"
#include "tests/programs/harness/timeout.h"
#include "uapi/braid_types.h"

#define PEERS 10
#define SENDS 100

static struct name silent_peer(struct name name)
{
	struct sockaddr_in local = { .sin_family = AF_INET,
				     .sin_addr = { htonl(INADDR_LOOPBACK) } };
	socklen_t size = sizeof(local);
	int fd = socket(AF_INET, SOCK_DGRAM, 0);
	uint16_t port;

	require(fd >= 0 && !bind(fd, (struct sockaddr *)&local, size) &&
		!getsockname(fd, (struct sockaddr *)&local, &size));
	port = htole16(ntohs(local.sin_port));
	memcpy(name.bytes + offsetof(struct braid_address, port), &port, sizeof(port));
	return name;
}

PROMISE(peers_that_hold_every_buffer_hold_up_no_rma_or_atomic)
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
	must(-op_wait(fetch));
	require(*(uint64_t *)fetch->buffer == 2 && *(uint64_t *)region.bytes == 7);
	expect_written(post_write(self, region.target, region.size, 1));
	expect_read(post_read(self, region.target, region.size), 1);
	region_close(&region);
}

PROMISE(closing_waits_for_injected_messages_but_not_for_ever)
{
	struct endpoint *self = endpoint_open();
	struct name silent = silent_peer(self->name);
	uint64_t began = braid_now();

	post(fi_tinject(self->ep, "", 1, address_of(self, &silent), 0));
	post_send(self, &silent, MESSAGE(.size = LARGE));
	endpoint_close(self);
	require(braid_now() >= began + peer_timeout());
	require_prompt(began);
}
