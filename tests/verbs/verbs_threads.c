// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Verbs in a process that has several threads, or forks. */
#include <pthread.h>
#include <unistd.h>

#include "tests/harness/pages.h"
#include "tests/verbs/work.h"

#define THREADS 4
#define ROUNDS 200

static struct side *a, *b;

static void run_threads(void *(*body)(void *index))
{
	static size_t indexes[THREADS];
	pthread_t threads[THREADS];

	for (size_t i = 0; i < THREADS; i++) {
		indexes[i] = i;
		ASSERT_OK(pthread_create(&threads[i], NULL, body, &indexes[i]));
	}
	for (size_t i = 0; i < THREADS; i++)
		ASSERT_OK(pthread_join(threads[i], NULL));
}

static _Atomic int sent[THREADS * ROUNDS], received[THREADS * ROUNDS], arrived[THREADS * ROUNDS];

static void *share_the_qps(void *index)
{
	for (size_t id = *(size_t *)index; id < ARRAY_SIZE(sent); id += THREADS) {
		struct ibv_send_wr send = { .wr_id = id,
					    .opcode = IBV_WR_SEND_WITH_IMM,
					    .send_flags = IBV_SEND_SIGNALED,
					    .imm_data = id };
		struct ibv_recv_wr recv = { .wr_id = id }, *bad_recv;
		struct ibv_send_wr *bad_send;
		struct ibv_wc wc;

		ASSERT_OK(ibv_post_recv(b->qp, &recv, &bad_recv));
		ASSERT_OK(ibv_post_send(a->qp, &send, &bad_send));
		wc = next_wc(a->send_cq);
		assert_status(&wc, IBV_WC_SUCCESS);
		sent[wc.wr_id]++;
		wc = next_wc(b->recv_cq);
		assert_status(&wc, IBV_WC_SUCCESS);
		received[wc.wr_id]++;
		arrived[wc.imm_data]++;
	}
	return NULL;
}

TEST(threads_share_a_qp_and_its_cqs)
{
	open_pair(&a, &b);
	run_threads(share_the_qps);
	for (size_t i = 0; i < ARRAY_SIZE(sent); i++)
		ASSERT(sent[i] == 1 && received[i] == 1 && arrived[i] == 1);
}

static struct side *senders[THREADS], *receivers[THREADS];

/* The objects are made without keep_*(), which is not thread-safe. */
static void *transfer_and_make_objects(void *index)
{
	struct side *from = senders[*(size_t *)index], *to = receivers[*(size_t *)index];

	for (int round = 0; round < ROUNDS / 10; round++) {
		struct ibv_cq *cq = ibv_create_cq(from->hca->context, 1, NULL, NULL, 0);
		struct ibv_mr *mr = ibv_reg_mr(from->hca->pd, from->buffer, PAGE, FULL_ACCESS);
		struct ibv_qp_init_attr init = {
			.send_cq = cq, .recv_cq = cq, .cap = from->cap, .qp_type = IBV_QPT_RC
		};
		struct ibv_qp *qp;

		ASSERT(cq && mr);
		qp = ibv_create_qp(from->hca->pd, &init);
		ASSERT(qp);
		send_checked(from, to, 5000);
		ASSERT_OK(ibv_destroy_qp(qp));
		ASSERT_OK(ibv_dereg_mr(mr));
		ASSERT_OK(ibv_destroy_cq(cq));
		send_checked(to, from, SMALL);
	}
	return NULL;
}

TEST(threads_make_and_destroy_objects_beside_traffic)
{
	struct hca *first = hca_open(), *second = hca_open();

	for (int i = 0; i < THREADS; i++) {
		senders[i] = side_new(.hca = first);
		receivers[i] = side_new(.hca = second);
		connect_sides(senders[i], receivers[i]);
	}
	run_threads(transfer_and_make_objects);
}

/* While the child lives, a write by the parent would copy any page that the two still shared. */
TEST(parent_keeps_its_registered_memory_and_qps_across_fork)
{
	int gate[2];
	pid_t child;
	char byte;

	open_pair(&a, &b);
	send_checked(a, b, BUFFER_SIZE);
	ASSERT_OK(pipe(gate));
	child = fork();
	ASSERT(child >= 0);
	if (!child) {
		close(gate[1]);
		_exit(read(gate[0], &byte, 1));
	}
	memset(b->buffer, 0, BUFFER_SIZE);
	send_checked(a, b, BUFFER_SIZE);
	close(gate[1]);
	reap(child);
	send_checked(b, a, BUFFER_SIZE);
}

TEST(child_of_a_fork_opens_devices_of_its_own)
{
	struct side *c, *d;
	pid_t child;

	open_pair(&a, &b);
	send_checked(a, b, SMALL);
	child = fork();
	ASSERT(child >= 0);
	if (!child) {
		open_pair(&c, &d);
		send_checked(c, d, BUFFER_SIZE);
		_exit(0);
	}
	reap(child);
	send_checked(a, b, SMALL);
}
