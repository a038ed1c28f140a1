// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Completion channels and ibv_req_notify_cq(). */
#include <pthread.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "tests/verbs/work.h"

/* Both of b's CQs use the channel. */
static struct side *a, *b;
static struct ibv_comp_channel *channel;

static void open_with_channel(void)
{
	struct hca *hca = hca_open();

	channel = keep_channel(ibv_create_comp_channel(hca->context));
	a = side_new();
	b = side_new(.hca = hca, .channel = channel);
	connect_sides(a, b);
}

static void expect_cq_event(struct ibv_cq *expected)
{
	struct ibv_cq *cq;
	void *context;

	ASSERT_OK(ibv_get_cq_event(channel, &cq, &context));
	ASSERT(cq == expected && context == b->hca);
	ibv_ack_cq_events(cq, 1);
}

static void expect_no_cq_event(void)
{
	let_nics_run(a, b);
	ASSERT(!has_input(channel->fd));
}

static void send_to_b(enum ibv_wr_opcode opcode, unsigned int flags)
{
	struct wr wr = make_wr(a, opcode, 0, SMALL);

	wr.ibv.send_flags |= flags;
	post_recv(b, 0, SMALL);
	run_wr(a, wr, IBV_WC_SUCCESS);
}

TEST(each_arming_gives_one_event)
{
	open_with_channel();
	send_checked(a, b, SMALL);
	expect_no_cq_event();
	for (int round = 0; round < 3; round++) {
		ASSERT_OK(ibv_req_notify_cq(b->recv_cq, 0));
		ASSERT_OK(ibv_req_notify_cq(b->recv_cq, 0));
		expect_no_cq_event();
		send_to_b(IBV_WR_SEND, 0);
		expect_cq_event(b->recv_cq);
		expect_recv(b, IBV_WC_SUCCESS);
		send_checked(a, b, SMALL);
		expect_no_cq_event();
	}
}

TEST(event_names_its_cq_and_follows_its_completion)
{
	struct ibv_wc wc;

	open_with_channel();
	ASSERT_OK(ibv_req_notify_cq(b->send_cq, 0));
	ASSERT_OK(ibv_req_notify_cq(b->recv_cq, 0));
	post_wr(b, make_wr(b, IBV_WR_RDMA_READ, 0, BUFFER_SIZE));
	expect_cq_event(b->send_cq);
	ASSERT_EQUAL(ibv_poll_cq(b->send_cq, 1, &wc), 1);
	send_to_b(IBV_WR_SEND, 0);
	expect_cq_event(b->recv_cq);
	ASSERT_EQUAL(ibv_poll_cq(b->recv_cq, 1, &wc), 1);
}

TEST(reading_an_older_event_does_not_let_a_request_be_narrowed)
{
	open_with_channel();
	ASSERT_OK(ibv_req_notify_cq(b->recv_cq, 0));
	send_to_b(IBV_WR_SEND, 0);
	let_nics_run(a, b);
	ASSERT_OK(ibv_req_notify_cq(b->recv_cq, 0));
	expect_cq_event(b->recv_cq);
	ASSERT_OK(ibv_req_notify_cq(b->recv_cq, 1));
	send_to_b(IBV_WR_SEND, 0);
	expect_cq_event(b->recv_cq);
}

TEST(solicited_only_ignores_other_successes)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_SEND_WITH_IMM,
						      IBV_WR_RDMA_WRITE_WITH_IMM };

	open_with_channel();
	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++) {
		ASSERT_OK(ibv_req_notify_cq(b->recv_cq, 1));
		send_to_b(opcodes[i], 0);
		expect_recv(b, IBV_WC_SUCCESS);
		expect_no_cq_event();
		send_to_b(opcodes[i], IBV_SEND_SOLICITED);
		expect_cq_event(b->recv_cq);
		expect_recv(b, IBV_WC_SUCCESS);
	}
}

TEST(failure_counts_as_solicited)
{
	open_with_channel();
	ASSERT_OK(ibv_req_notify_cq(b->recv_cq, 1));
	post_recv(b, 0, 1);
	run_wr(a, make_wr(a, IBV_WR_SEND, 0, SMALL), IBV_WC_REM_INV_REQ_ERR);
	expect_cq_event(b->recv_cq);
	expect_recv(b, IBV_WC_LOC_LEN_ERR);
}

TEST(arming_for_any_completion_outranks_solicited_only)
{
	open_with_channel();
	for (int first = 0; first < 2; first++) {
		ASSERT_OK(ibv_req_notify_cq(b->recv_cq, first));
		ASSERT_OK(ibv_req_notify_cq(b->recv_cq, !first));
		send_to_b(IBV_WR_SEND, 0);
		expect_cq_event(b->recv_cq);
		expect_recv(b, IBV_WC_SUCCESS);
	}
}

TEST(nonblocking_descriptors_give_eagain_and_work_with_epoll)
{
	struct epoll_event ready = { .events = EPOLLIN };
	struct ibv_async_event event;
	int epoll = epoll_create1(0);
	struct ibv_cq *cq;
	void *context;

	open_with_channel();
	set_nonblocking(channel->fd);
	set_nonblocking(b->hca->context->async_fd);
	ASSERT(ibv_get_async_event(b->hca->context, &event) == -1 && errno == EAGAIN);
	ASSERT_OK(epoll_ctl(epoll, EPOLL_CTL_ADD, channel->fd, &ready));
	ASSERT_OK(ibv_req_notify_cq(b->recv_cq, 0));
	ASSERT(ibv_get_cq_event(channel, &cq, &context) == -1 && errno == EAGAIN);

	send_to_b(IBV_WR_SEND, 0);
	ASSERT_EQUAL(epoll_wait(epoll, &ready, 1, -1), 1);
	expect_cq_event(b->recv_cq);
	ASSERT_EQUAL(epoll_wait(epoll, &ready, 1, 0), 0);
	close(epoll);
}

TEST(destroying_a_cq_discards_only_its_own_unread_events)
{
	struct side *c, *d;

	open_with_channel();
	c = side_new(.hca = a->hca);
	d = side_new(.hca = b->hca, .channel = channel);
	connect_sides(c, d);
	ASSERT_OK(ibv_req_notify_cq(d->recv_cq, 0));
	ASSERT_OK(ibv_req_notify_cq(b->recv_cq, 0));
	send_checked(c, d, SMALL);
	send_checked(a, b, SMALL);
	release(d->qp);
	release(d->recv_cq);
	expect_cq_event(b->recv_cq);
	expect_no_cq_event();
}

#define MESSAGES 1000

static void *send_all(void *unused)
{
	for (int i = 0; i < MESSAGES; i++)
		run_wr(a, make_wr(a, IBV_WR_SEND, 0, SMALL), IBV_WC_SUCCESS);
	return NULL;
}

/* This is the loop of ibv_get_cq_event(3), which hangs if a wake-up is lost. */
TEST(sleeper_misses_no_completion)
{
	pthread_t sender;
	struct ibv_wc wc;

	open_with_channel();
	post_recv(b, 0, SMALL);
	ASSERT_OK(ibv_req_notify_cq(b->recv_cq, 0));
	ASSERT_OK(pthread_create(&sender, NULL, send_all, NULL));
	for (int received = 0; received < MESSAGES;) {
		expect_cq_event(b->recv_cq);
		ASSERT_OK(ibv_req_notify_cq(b->recv_cq, 0));
		for (; ibv_poll_cq(b->recv_cq, 1, &wc) == 1; received++) {
			assert_status(&wc, IBV_WC_SUCCESS);
			post_recv(b, 0, SMALL);
		}
	}
	ASSERT_OK(pthread_join(sender, NULL));
}
