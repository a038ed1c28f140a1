// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* FI_EP_MSG: passive endpoints, connection events, and transfers over a connection. */
#include <stdlib.h>
#include <unistd.h>

#include "tests/harness/message.h"
#include "tests/harness/oob.h"
#include "tests/harness/pattern.h"
#include "tests/harness/waiter.h"

#define MAX_CM_DATA 256

/* One side, with the objects that all its connections share. */
struct side {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_eq *eq;
	struct fid_cq *cq;
	struct fid_pep *pep;
	struct name name; /* the passive endpoint's */
};

struct event {
	struct fid *fid;
	struct fi_info *info;
	uint8_t data[MAX_CM_DATA];
	size_t data_size;
};

/* In a guest with several NICs, the sides take different ones. */
static struct side side_open(int index, size_t rx_ctx_cnt)
{
	struct fi_info *hints = rma_hints(0), *list;
	struct side side = {};

	hints->caps = FI_MSG | FI_RMA;
	hints->ep_attr->type = FI_EP_MSG;
	hints->ep_attr->rx_ctx_cnt = rx_ctx_cnt;
	ASSERT_OK(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &list));
	side.info = fi_dupinfo(index && list->next ? list->next : list);
	fi_freeinfo(list);
	fi_freeinfo(hints);
	ASSERT_OK(fi_fabric(side.info->fabric_attr, &side.fabric, NULL));
	ASSERT_OK(fi_domain(side.fabric, side.info, &side.domain, NULL));
	ASSERT_OK(fi_eq_open(side.fabric, &(struct fi_eq_attr){ .wait_obj = FI_WAIT_UNSPEC },
			     &side.eq, NULL));
	ASSERT_OK(fi_cq_open(side.domain,
			     &(struct fi_cq_attr){ .format = FI_CQ_FORMAT_TAGGED,
						   .wait_obj = FI_WAIT_UNSPEC },
			     &side.cq, NULL));
	return side;
}

static struct side server_open(size_t rx_ctx_cnt)
{
	struct side side = side_open(0, rx_ctx_cnt);
	size_t size = sizeof(side.name);

	ASSERT_OK(fi_passive_ep(side.fabric, side.info, &side.pep, NULL));
	ASSERT_EQUAL(fi_listen(side.pep), -FI_ENOEQ);
	ASSERT_OK(fi_pep_bind(side.pep, &side.eq->fid, 0));
	ASSERT_OK(fi_listen(side.pep));
	ASSERT_OK(fi_getname(&side.pep->fid, &side.name, &size));
	return side;
}

static void stop_listening(struct side *side)
{
	if (side->pep)
		ASSERT_OK(fi_close(&side->pep->fid));
	side->pep = NULL;
}

static void side_close(struct side *side)
{
	stop_listening(side);
	ASSERT_OK(fi_close(&side->cq->fid));
	ASSERT_OK(fi_close(&side->domain->fid));
	ASSERT_OK(fi_close(&side->eq->fid));
	ASSERT_OK(fi_close(&side->fabric->fid));
	fi_freeinfo(side->info);
}

static struct fid_ep *ep_open(const struct side *side, struct fi_info *info)
{
	struct fid_ep *ep;

	ASSERT_OK(fi_endpoint(side->domain, info, &ep, NULL));
	ASSERT_OK(fi_ep_bind(ep, &side->eq->fid, 0));
	ASSERT_OK(fi_ep_bind(ep, &side->cq->fid, FI_TRANSMIT | FI_RECV));
	return ep;
}

/* No CQ is read meanwhile, so this shows too that connections need no progress from the caller. */
static struct event expect_event(const struct side *side, uint32_t expected)
{
	struct event event;
	uint32_t type;
	ssize_t size = fi_eq_sread(side->eq, &type, &event, offsetof(struct event, data_size),
				   FOR_EVER, 0);

	ASSERT(size >= (ssize_t)sizeof(struct fi_eq_cm_entry));
	ASSERT_EQUAL(type, expected);
	event.data_size = size - sizeof(struct fi_eq_cm_entry);
	return event;
}

static struct fi_eq_err_entry expect_refusal(const struct side *side, const struct fid_ep *ep)
{
	struct fi_eq_err_entry error = {};
	struct event event;
	uint32_t type;

	ASSERT_EQUAL(fi_eq_sread(side->eq, &type, &event, sizeof(event), FOR_EVER, 0), -FI_EAVAIL);
	ASSERT_EQUAL(fi_eq_readerr(side->eq, &error, 0), sizeof(error));
	ASSERT_EQUAL(error.err, FI_ECONNREFUSED);
	ASSERT(error.fid == &ep->fid);
	return error;
}

static struct fid_ep *start_connecting(const struct side *client, const struct name *name)
{
	struct fid_ep *ep = ep_open(client, client->info);

	ASSERT_OK(fi_connect(ep, name, NULL, 0));
	return ep;
}

static struct fid_ep *accept_next(const struct side *server, struct fid_ep *srx)
{
	struct event request = expect_event(server, FI_CONNREQ);
	struct fid_ep *ep = ep_open(server, request.info);

	fi_freeinfo(request.info);
	if (srx)
		ASSERT_OK(fi_ep_bind(ep, &srx->fid, 0));
	ASSERT_OK(fi_accept(ep, NULL, 0));
	ASSERT(expect_event(server, FI_CONNECTED).fid == &ep->fid);
	return ep;
}

/* Returns the error, or zero. */
static int complete(const struct side *side, const void *context)
{
	struct fi_cq_err_entry entry = {};

	if (fi_cq_sread(side->cq, &entry, 1, NULL, FOR_EVER) != 1)
		ASSERT_EQUAL(fi_cq_readerr(side->cq, &entry, 0), 1);
	ASSERT(entry.op_context == context);
	return entry.err;
}

static void pass(const struct side *from, struct fid_ep *sender, const struct side *to,
		 struct fid_ep *receiver, size_t size)
{
	uint8_t *sent = malloc(size), *received = malloc(size);

	pattern_fill(sent, size, size);
	post(fi_recv(receiver, received, size, NULL, 0, received));
	post(fi_send(sender, sent, size, NULL, 0, sent));
	ASSERT_OK(-complete(from, sent));
	ASSERT_OK(-complete(to, received));
	pattern_require(received, size, size);
	free(sent);
	free(received);
}

TEST(connection_carries_private_data_messages_and_rma)
{
	struct side server = server_open(0), client = side_open(1, 0);
	struct fid_ep *active = ep_open(&client, client.info), *accepted;
	uint8_t data[MAX_CM_DATA + 1], memory[MAX_CM_DATA] = {};
	struct event event;
	struct fid_mr *mr;

	pattern_fill(data, sizeof(data), 1);
	ASSERT_OK(fi_enable(active));
	ASSERT_EQUAL(fi_send(active, data, 1, NULL, 0, NULL), -FI_ENOTCONN);
	ASSERT_EQUAL(fi_trecv(active, data, 1, NULL, 0, 0, ANY_TAG, NULL), -FI_EOPNOTSUPP);
	ASSERT_EQUAL(fi_connect(active, &server.name, data, sizeof(data)), -FI_EINVAL);
	ASSERT_OK(fi_connect(active, &server.name, data, MAX_CM_DATA));
	ASSERT_EQUAL(fi_connect(active, &server.name, NULL, 0), -FI_EISCONN);
	event = expect_event(&server, FI_CONNREQ);
	ASSERT(event.fid == &server.pep->fid && event.data_size == MAX_CM_DATA);
	pattern_require(event.data, MAX_CM_DATA, 1);

	/* A request outlives its passive endpoint. */
	stop_listening(&server);
	accepted = ep_open(&server, event.info);
	fi_freeinfo(event.info);
	ASSERT_OK(fi_accept(accepted, data, 5));
	event = expect_event(&client, FI_CONNECTED);
	ASSERT(event.fid == &active->fid && event.data_size == 5);
	pattern_require(event.data, 5, 1);
	expect_event(&server, FI_CONNECTED);

	pass(&client, active, &server, accepted, SMALL);
	pass(&server, accepted, &client, active, LARGE);
	ASSERT_OK(fi_mr_reg(server.domain, memory, sizeof(memory), REMOTE_ACCESS, 0, 0, 0, &mr,
			    NULL));
	post(fi_write(active, data, sizeof(memory), NULL, 0, (uintptr_t)memory, fi_mr_key(mr),
		      data));
	ASSERT_OK(-complete(&client, data));
	ASSERT_OK(fi_close(&mr->fid));
	pattern_require(memory, sizeof(memory), 1);
	ASSERT_OK(fi_close(&active->fid));
	ASSERT_OK(fi_close(&accepted->fid));
	side_close(&server);
	side_close(&client);
}

TEST(shutdown_follows_the_data_and_cancels_the_receives)
{
	struct side server = server_open(0), client = side_open(1, 0);
	struct fid_ep *active = start_connecting(&client, &server.name);
	struct fid_ep *accepted = accept_next(&server, NULL);
	uint64_t value = 7, received = 0, never;

	expect_event(&client, FI_CONNECTED);
	post(fi_recv(accepted, &received, sizeof(received), NULL, 0, &received));
	post(fi_recv(accepted, &never, sizeof(never), NULL, 0, &never));
	post(fi_inject(active, &value, sizeof(value), 0));
	ASSERT_OK(fi_shutdown(active, 0));
	ASSERT_OK(fi_shutdown(active, 0));
	expect_event(&client, FI_SHUTDOWN);
	ASSERT(expect_event(&server, FI_SHUTDOWN).fid == &accepted->fid);
	ASSERT_OK(-complete(&server, &received));
	ASSERT_EQUAL(received, value);
	ASSERT_EQUAL(complete(&server, &never), FI_ECANCELED);
	ASSERT_EQUAL(fi_send(accepted, &value, 1, NULL, 0, NULL), -FI_ENOTCONN);
	ASSERT_OK(fi_close(&active->fid));
	ASSERT_OK(fi_close(&accepted->fid));
	side_close(&server);
	side_close(&client);
}

TEST(shutdown_frees_the_buffer_of_an_unmatched_send)
{
	struct side server = server_open(0), client = side_open(1, 0);
	struct fid_ep *active = start_connecting(&client, &server.name);
	struct fid_ep *accepted = accept_next(&server, NULL);
	uint8_t *sent = calloc(1, LARGE), *received = malloc(LARGE);

	expect_event(&client, FI_CONNECTED);
	post(fi_send(active, sent, LARGE, NULL, 0, sent));
	ASSERT_OK(fi_shutdown(active, 0));
	free(sent);
	expect_event(&server, FI_SHUTDOWN);
	post(fi_recv(accepted, received, LARGE, NULL, 0, received));
	ASSERT_OK(fi_cancel(&accepted->fid, received));
	ASSERT(complete(&server, received));
	free(received);
	ASSERT_OK(fi_close(&active->fid));
	ASSERT_OK(fi_close(&accepted->fid));
	side_close(&server);
	side_close(&client);
}

static void *accept_in_thread(void *server)
{
	ASSERT_OK(fi_close(&accept_next(server, NULL)->fid));
	return NULL;
}

TEST(event_queue_may_be_waited_on_early_or_bound_to_the_domain)
{
	struct side server = side_open(0, 0), client = side_open(1, 0);
	pthread_t thread = thread_start(accept_in_thread, &server);
	struct name name = {};
	size_t size = sizeof(name);
	struct fid_ep *active;
	struct fid_pep *pep;

	ASSERT_OK(fi_domain_bind(client.domain, &client.eq->fid, 0));
	ASSERT_OK(fi_endpoint(client.domain, client.info, &active, NULL));
	ASSERT_OK(fi_ep_bind(active, &client.cq->fid, FI_TRANSMIT | FI_RECV));
	ASSERT_OK(fi_passive_ep(server.fabric, server.info, &pep, NULL));
	ASSERT_OK(fi_getname(&pep->fid, &name, &size));
	ASSERT_OK(fi_pep_bind(pep, &server.eq->fid, 0));
	ASSERT_OK(fi_listen(pep));
	ASSERT_OK(fi_connect(active, &name, NULL, 0));
	expect_event(&client, FI_CONNECTED);
	thread_join(thread);
	ASSERT_OK(fi_close(&pep->fid));
	ASSERT_OK(fi_close(&active->fid));
	side_close(&server);
	side_close(&client);
}

TEST(passive_endpoint_keeps_no_other_messages)
{
	struct side server = server_open(0), client = side_open(1, 0);
	struct endpoint *stranger = endpoint_open();
	struct fid_ep *active;

	expect_sent(post_send(stranger, &server.name, MESSAGE(.size = MEDIUM)));
	active = start_connecting(&client, &server.name);
	ASSERT_OK(fi_close(&accept_next(&server, NULL)->fid));
	ASSERT_OK(fi_close(&active->fid));
	side_close(&server);
	side_close(&client);
}

TEST(server_outlives_clients_that_close_without_a_shutdown)
{
	struct side server = server_open(0), client = side_open(1, 0);

	for (int i = 0; i < 20; i++) {
		struct fid_ep *active = start_connecting(&client, &server.name);
		struct fid_ep *accepted = accept_next(&server, NULL);

		expect_event(&client, FI_CONNECTED);
		pass(&client, active, &server, accepted, MEDIUM);
		ASSERT_OK(fi_close(&active->fid));
		ASSERT(expect_event(&server, FI_SHUTDOWN).fid == &accepted->fid);
		ASSERT_OK(fi_close(&accepted->fid));
	}
	side_close(&server);
	side_close(&client);
}

TEST(every_way_of_not_accepting_refuses_the_client)
{
	struct side server = server_open(0), client = side_open(1, 0);
	struct fid_ep *first = start_connecting(&client, &server.name), *second;
	struct event request = expect_event(&server, FI_CONNREQ);
	struct fi_eq_err_entry error;
	uint32_t type;

	/* The backlog is full. */
	ASSERT_OK(fi_control(&server.pep->fid, FI_BACKLOG, &(int){ 1 }));
	second = start_connecting(&client, &server.name);
	expect_refusal(&client, second);
	ASSERT_OK(fi_close(&second->fid));

	ASSERT_OK(fi_reject(server.pep, request.info->handle, "busy", 5));
	fi_freeinfo(request.info);
	error = expect_refusal(&client, first);
	ASSERT(error.err_data_size == 5 && !strcmp(error.err_data, "busy"));
	ASSERT_OK(fi_close(&first->fid));

	/* The server closes the endpoint that it has opened for the request. */
	first = start_connecting(&client, &server.name);
	request = expect_event(&server, FI_CONNREQ);
	ASSERT_OK(fi_close(&ep_open(&server, request.info)->fid));
	fi_freeinfo(request.info);
	expect_refusal(&client, first);
	ASSERT_OK(fi_close(&first->fid));

	/* The server stops listening with the request unread, and then nobody listens. */
	first = start_connecting(&client, &server.name);
	ASSERT(fi_eq_sread(server.eq, &type, &request, sizeof(request), FOR_EVER, FI_PEEK) > 0);
	stop_listening(&server);
	expect_refusal(&client, first);
	second = start_connecting(&client, &server.name);
	expect_refusal(&client, second);
	ASSERT_OK(fi_close(&first->fid));
	ASSERT_OK(fi_close(&second->fid));
	side_close(&server);
	side_close(&client);
}

TEST(connections_share_a_receive_context)
{
	struct side server = server_open(FI_SHARED_CONTEXT), client = side_open(1, 0);
	struct fid_ep *srx, *active[2], *accepted[2];

	ASSERT_OK(fi_srx_context(server.domain, server.info->rx_attr, &srx, NULL));
	for (int i = 0; i < 2; i++) {
		active[i] = start_connecting(&client, &server.name);
		accepted[i] = accept_next(&server, srx);
		expect_event(&client, FI_CONNECTED);
	}
	for (int i = 0; i < 2; i++) {
		pass(&client, active[i], &server, srx, LARGE);
		ASSERT_OK(fi_close(&accepted[i]->fid));
		ASSERT_OK(fi_close(&active[i]->fid));
	}
	ASSERT_OK(fi_close(&srx->fid));
	side_close(&server);
	side_close(&client);
}

/* This case has two ranks. */
TEST(server_learns_that_a_client_has_died)
{
	struct side side = my_rank() ? side_open(0, 0) : server_open(0);
	struct fid_ep *ep;

	if (my_rank()) {
		look_up(0, "name", &side.name, sizeof(side.name));
		start_connecting(&side, &side.name);
		expect_event(&side, FI_CONNECTED);
		await(0, "accepted");
		_exit(0);
	}
	publish("name", &side.name, sizeof(side.name));
	ep = accept_next(&side, NULL);
	announce("accepted");
	ASSERT(expect_event(&side, FI_SHUTDOWN).fid == &ep->fid);
	ASSERT_OK(fi_close(&ep->fid));
	side_close(&side);
}
