// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Well-known addresses: nodes and services, socket addresses, and clients that a server does not know. */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/harness/message.h"
#include "tests/harness/region.h"

/* Where a server listens. A PCI NIC has one port, so the server asks for any, and learns which. */
struct service {
	char nic[64];
	char node[INET_ADDRSTRLEN];
	char port[8];
};

static struct endpoint *sockaddr_endpoint_open(void)
{
	struct fi_info *hints = rma_hints(0);

	hints->addr_format = FI_SOCKADDR;
	return endpoint_open_with(hints);
}

static struct service service_of(const struct endpoint *endpoint)
{
	struct sockaddr_in name;
	struct service service;

	ASSERT_EQUAL(endpoint->info->addr_format, FI_SOCKADDR_IN);
	memcpy(&name, &endpoint->name, sizeof(name));
	snprintf(service.nic, sizeof(service.nic), "%s", endpoint->info->domain_attr->name);
	inet_ntop(AF_INET, &name.sin_addr, service.node, sizeof(service.node));
	snprintf(service.port, sizeof(service.port), "%u", ntohs(name.sin_port));
	return service;
}

static struct service unused_service(void)
{
	struct endpoint *endpoint = sockaddr_endpoint_open();
	struct service service = service_of(endpoint);

	endpoint_close(endpoint);
	return service;
}

static struct fi_info *server_info(const struct service *service, uint64_t caps)
{
	struct fi_info *hints = rma_hints(caps), *info;

	hints->domain_attr->name = strdup(service->nic);
	ASSERT_OK(fi_getinfo(API_VERSION, service->node, service->port, FI_SOURCE | FI_NUMERICHOST,
			     hints, &info));
	fi_freeinfo(hints);
	return info;
}

static struct endpoint *server_open(const struct service *service, uint64_t caps)
{
	return endpoint_open_with(server_info(service, caps));
}

static struct name name_of(const struct service *service)
{
	struct fi_info *hints = rma_hints(0), *info;
	struct name name = {};

	ASSERT_OK(fi_getinfo(API_VERSION, service->node, service->port, 0, hints, &info));
	memcpy(&name, info->dest_addr, info->dest_addrlen);
	fi_freeinfo(info);
	fi_freeinfo(hints);
	return name;
}

static void send_to(struct endpoint *client, const struct name *name, struct endpoint *server,
		    struct message message)
{
	struct op *receive = post_receive(server, just(message));

	expect_sent(post_send(client, name, message));
	expect_message(receive, message);
}

TEST(client_reaches_a_server_by_node_and_service)
{
	struct service service = unused_service();
	struct endpoint *server = server_open(&service, 0), *client = rma_endpoint_open();
	struct region region = region_open(server, LARGE, REMOTE_ACCESS);
	struct name name = name_of(&service);
	struct op *directed = post_receive(client, WANTED(.size = SMALL, .tag = 3, .from = &name));

	/* The first operation is RMA, which has to wait for the address too. */
	region.target.owner = name;
	expect_written(post_write(client, region.target, LARGE, 1));
	expect_read(post_read(client, region.target, LARGE), 1);
	send_to(client, &name, server, MESSAGE(.size = SMALL, .seed = 2));
	send_to(client, &name, server, MESSAGE(.size = LARGE, .seed = 3));
	expect_sent(post_send(server, &client->name, MESSAGE(.size = SMALL, .tag = 3)));
	expect_message(directed, MESSAGE(.size = SMALL, .tag = 3));
	region_close(&region);
}

TEST(socket_addresses_name_both_ends)
{
	struct endpoint *first = sockaddr_endpoint_open(), *second = sockaddr_endpoint_open();
	struct service service = service_of(second);
	struct name found = {};
	size_t size = sizeof(found);
	char text[64], expected[64];
	fi_addr_t address;

	transfer(first, second, MESSAGE(.size = MEDIUM, .seed = 1));
	transfer(second, first, MESSAGE(.size = LARGE, .seed = 2));
	ASSERT_EQUAL(fi_av_insertsvc(first->av, service.node, service.port, &address, 0, NULL), 1);
	ASSERT_OK(fi_av_lookup(first->av, address, &found, &size));
	ASSERT_EQUAL(size, sizeof(struct sockaddr_in));
	ASSERT(!memcmp(&found, &second->name, size));
	size = sizeof(text);
	snprintf(expected, sizeof(expected), "fi_sockaddr_in://%s:%s", service.node, service.port);
	ASSERT(!strcmp(fi_av_straddr(first->av, &found, text, &size), expected));
	ASSERT_EQUAL(fi_av_insertsvc(first->av, service.node, "65536", &address, 0, NULL), 0);
	ASSERT_EQUAL(fi_av_insertsvc(first->av, "0.0.0.0", "1", &address, 0, NULL), 0);
}

TEST(symmetric_insertion_counts_nodes_and_ports)
{
	struct endpoint *endpoint = sockaddr_endpoint_open(), *peer = sockaddr_endpoint_open();
	fi_addr_t addresses[4];
	struct sockaddr_in name;
	size_t size = sizeof(name);

	ASSERT_EQUAL(fi_av_insertsym(endpoint->av, "127.0.0.255", 2, "4000", 2, addresses, 0, NULL),
		     4);
	ASSERT_OK(fi_av_lookup(endpoint->av, addresses[3], &name, &size));
	ASSERT_EQUAL(ntohl(name.sin_addr.s_addr), 0x7f000100);
	ASSERT_EQUAL(ntohs(name.sin_port), 4001);
	transfer(endpoint, peer, MESSAGE(.size = SMALL));
}

/* Receives a request from a stranger, and replies to the name in the error entry. */
static void serve_stranger(struct endpoint *server, struct endpoint *client,
			   const struct name *name)
{
	const struct message reply = { .size = SMALL, .seed = 7 };
	struct op *answer = post_receive(client, just(reply));
	struct op *request = post_receive(server, WANTED(.size = MEDIUM));
	struct name sender = {};
	struct fi_cq_err_entry entry = { .err_data = &sender, .err_data_size = sizeof(sender) };
	fi_addr_t address;

	server->polling = POLL_ONLY;
	expect_sent(post_send(client, name, MESSAGE(.size = MEDIUM)));
	while (fi_cq_read(server->cq, NULL, 0) != -FI_EAVAIL)
		progress();
	ASSERT_EQUAL(fi_cq_readerr(server->cq, &entry, 0), 1);
	server->polling = POLL_AND_READ;
	ASSERT(entry.err == FI_EADDRNOTAVAIL && entry.op_context == request && entry.len == MEDIUM);
	expect_sent(post_send(server, &sender, reply));
	expect_message(answer, reply);

	/* Now that the client is in the AV, its next message is no error. */
	send_to(client, name, server, MESSAGE(.size = SMALL));
	address = address_of(server, &sender);
	ASSERT_OK(fi_av_remove(server->av, &address, 1, 0));
	server->peer_count = 0;
}

TEST(server_outlives_clients_that_it_had_never_heard_of)
{
	struct service service = unused_service();
	struct endpoint *server = server_open(&service, FI_SOURCE | FI_SOURCE_ERR);
	struct name name = name_of(&service);

	for (int i = 0; i < 20; i++) {
		struct endpoint *client = rma_endpoint_open();

		serve_stranger(server, client, &name);
		endpoint_close(client);
	}
}

TEST(client_reaches_a_restarted_server)
{
	struct service service = unused_service();
	struct endpoint *server = server_open(&service, 0), *client = rma_endpoint_open();
	const struct message message = { .size = MEDIUM, .seed = 1 };
	struct name name = name_of(&service);

	for (int restarts = 0; restarts < 3; restarts++) {
		send_to(client, &name, server, message);
		endpoint_close(server);
		ASSERT_EQUAL(op_wait(post_send(client, &name, message)), FI_ECONNRESET);
		server = server_open(&service, 0);
	}
	send_to(client, &name, server, message);
	/* A server that has closed normally is replaced with no failure in between. */
	endpoint_close(server);
	server = server_open(&service, 0);
	transfer(server, client, message);
	send_to(client, &name, server, message);
}

TEST(message_of_a_server_that_has_gone_can_still_be_received_by_its_address)
{
	struct endpoint *client = sockaddr_endpoint_open(), *server = sockaddr_endpoint_open();
	const struct message message = { .size = SMALL, .seed = 1, .tag = 5 };
	struct name name = server->name;

	expect_sent(post_send(server, &client->name, message));
	endpoint_close(server);
	for (int i = 0; i < 2; i++)
		ASSERT_EQUAL(op_wait(post_send(client, &name, message)), FI_ECONNRESET);
	expect_message(post_receive(client, WANTED(.size = SMALL, .tag = 5, .from = &name)),
		       message);
}

TEST(ordinary_endpoint_cannot_be_reached_by_its_port)
{
	struct endpoint *ordinary = rma_endpoint_open(), *client = rma_endpoint_open();
	struct service service = {};
	char text[64];
	size_t size = sizeof(text);
	struct name name;

	ASSERT_EQUAL(sscanf(fi_av_straddr(ordinary->av, &ordinary->name, text, &size),
			    "braid://%15[^:]:%7[0-9]", service.node, service.port),
		     2);
	name = name_of(&service);
	ASSERT_EQUAL(op_wait(post_send(client, &name, MESSAGE(.size = SMALL))), FI_ECONNRESET);
	expect_nothing_waiting(ordinary);
	transfer(client, ordinary, MESSAGE(.size = SMALL));
}

TEST(address_is_held_by_one_endpoint_at_a_time)
{
	struct service service = unused_service();
	struct endpoint *server = server_open(&service, 0), *client = rma_endpoint_open();
	struct name name = name_of(&service);
	struct fid_ep *second;

	ASSERT_EQUAL(fi_endpoint(server->domain, server->info, &second, NULL), -FI_EADDRINUSE);
	send_to(client, &name, server, MESSAGE(.size = SMALL));
}

TEST(name_can_be_set_before_the_endpoint_is_enabled)
{
	struct service service = unused_service();
	struct fi_info *hints = rma_hints(0);
	struct name name = name_of(&service);
	struct endpoint *server;

	hints->domain_attr->name = strdup(service.nic);
	server = endpoint_prepare(hints);
	ASSERT_OK(fi_setname(&server->ep->fid, &name, server->info->src_addrlen));
	ASSERT_OK(fi_enable(server->ep));
	ASSERT_EQUAL(fi_setname(&server->ep->fid, &name, server->info->src_addrlen),
		     -FI_EOPBADSTATE);
	send_to(rma_endpoint_open(), &name, server, MESSAGE(.size = LARGE));
}
