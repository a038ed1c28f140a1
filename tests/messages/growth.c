// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* A long-lived endpoint must not grow as peers and addresses come and go. */
#include "tests/harness/heap.h"
#include "tests/harness/message.h"

#define CLIENTS 100
/* Pools and tables reach their final sizes within this many clients. */
#define WARM_UP 10
/* The bytes that the provider holds for one peer. */
#define PEER_SIZE 216

/* All clients open in one domain, so that the server's NIC has a single flow for them. */
static struct fid_ep *open_client(struct endpoint *clients, struct name *name)
{
	struct fid_ep *ep;

	ASSERT_OK(fi_endpoint(clients->domain, clients->info, &ep, NULL));
	ASSERT_OK(fi_ep_bind(ep, &clients->av->fid, 0));
	ASSERT_OK(
		fi_ep_bind(ep, &clients->cq->fid, FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION));
	ASSERT_OK(fi_enable(ep));
	ASSERT_OK(fi_getname(&ep->fid, name, &(size_t){ sizeof(*name) }));
	return ep;
}

/* One client exchanges a message with the server and closes, before or after its AV removal. */
static void serve_one(struct endpoint *server, struct endpoint *clients, bool removes_first)
{
	struct op receives[2] = {};
	struct name name;
	struct fid_ep *client = open_client(clients, &name);
	fi_addr_t address;

	ASSERT_EQUAL(fi_av_insert(server->av, &name, 1, &address, 0, NULL), 1);
	post(fi_trecv(server->ep, NULL, 0, NULL, address, 0, 0, &receives[0]));
	post(fi_trecv(client, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, 0, &receives[1]));
	post(fi_tinject(client, NULL, 0, address_of(clients, &server->name), 0));
	ASSERT_OK(-op_wait(&receives[0]));
	post(fi_tinject(server->ep, NULL, 0, address, 0));
	ASSERT_OK(-op_wait(&receives[1]));
	if (removes_first)
		ASSERT_OK(fi_av_remove(server->av, &address, 1, 0));
	ASSERT_OK(fi_close(&client->fid));
	progress();
	if (!removes_first)
		ASSERT_OK(fi_av_remove(server->av, &address, 1, 0));
}

TEST(server_keeps_nothing_of_clients_that_have_closed_and_been_removed)
{
	struct endpoint *server = endpoint_open(), *clients = endpoint_open();
	size_t before = 0;

	for (int i = 0; i < WARM_UP + CLIENTS; i++) {
		if (i == WARM_UP)
			before = heap_in_use();
		serve_one(server, clients, i % 2);
	}
	/*
	 * The last few peers are freed when their keep-alives complete. A
	 * leak shows as a timeout.
	 */
	while (heap_in_use() > before + WARM_UP * PEER_SIZE)
		progress();
}

TEST(av_reuses_its_lowest_free_index)
{
	enum {
		COUNT = 1000
	};
	struct endpoint *self = endpoint_open();
	bool used[COUNT] = {};
	uint64_t seed = 1;

	for (int step = 0; step < 20 * COUNT; step++) {
		fi_addr_t index = seeded_random(&seed) % COUNT, lowest = 0;

		if (used[index]) {
			ASSERT_OK(fi_av_remove(self->av, &index, 1, 0));
			used[index] = false;
			continue;
		}
		while (used[lowest])
			lowest++;
		ASSERT_EQUAL(fi_av_insert(self->av, &self->name, 1, &index, 0, NULL), 1);
		ASSERT_EQUAL(index, lowest);
		used[index] = true;
	}
}
