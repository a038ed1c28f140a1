// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Eight threads share two endpoints, and at once send, receive, run RMA, cancel, register MRs,
 * edit the AV, and open and close further endpoints. The case also runs under ThreadSanitizer.
 */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "tests/harness/message.h"
#include "tests/harness/pattern.h"
#include "tests/harness/waiter.h"

#define THREADS 8
#define ROUNDS 24
#define BIG (80 * KIB)

/* An operation's context. Whichever thread reads the completion records it here for the poster. */
struct task {
	struct fi_context2 context;
	atomic_int completions;
	int err;
};

struct worker {
	uint64_t number;
	uint64_t seed;
	fi_addr_t peer;
	uint8_t out[BIG], in[BIG], exposed[BIG];
	struct task tasks[ROUNDS * 3]; /* never reused, so a second completion is caught */
	size_t task_count;
};

static struct endpoint *initiator, *target;
static struct fid_cntr *sends;
static atomic_uint_fast64_t send_count;
static pthread_barrier_t start;

static struct task *new_task(struct worker *worker)
{
	ASSERT(worker->task_count < ARRAY_SIZE(worker->tasks));
	return &worker->tasks[worker->task_count++];
}

static void complete_task(struct task *task, int err)
{
	task->err = err;
	ASSERT_EQUAL(task->completions++, 0);
}

/* Another thread may read the entry that this thread wants, so a blocking read lasts only 1 ms. */
static void poll_cq(struct endpoint *endpoint, bool block)
{
	char text[256];
	struct fi_cq_err_entry failure = { .err_data = text, .err_data_size = sizeof(text) };
	struct fi_cq_tagged_entry entry;
	ssize_t result = block ? fi_cq_sread(endpoint->cq, &entry, 1, NULL, 1) :
				 fi_cq_read(endpoint->cq, &entry, 1);

	if (result == 1)
		complete_task(entry.op_context, 0);
	else if (result != -FI_EAVAIL)
		ASSERT_EQUAL(result, -FI_EAGAIN);
	else if (fi_cq_readerr(endpoint->cq, &failure, 0) == 1)
		complete_task(failure.op_context, failure.err);
}

static int wait_for_task(struct worker *worker, struct task *task)
{
	while (!task->completions) {
		uint64_t choice = seeded_random(&worker->seed);

		poll_cq(choice % 2 ? initiator : target, choice & 2);
	}
	return task->err;
}

static void exchange(struct worker *worker, size_t size, size_t receive_size)
{
	struct task *send = new_task(worker), *receive = new_task(worker);
	uint64_t seed = seeded_random(&worker->seed), count;

	pattern_fill(worker->out, size, seed);
	ASSERT_OK(fi_tsend(initiator->ep, worker->out, size, NULL, worker->peer, worker->number,
			   send));
	count = ++send_count;
	ASSERT_OK(fi_trecv(target->ep, worker->in, receive_size, NULL, FI_ADDR_UNSPEC,
			   worker->number, 0, receive));
	ASSERT_EQUAL(wait_for_task(worker, receive), receive_size < size ? FI_ETRUNC : 0);
	ASSERT_EQUAL(wait_for_task(worker, send), 0);
	pattern_require(worker->in, min_u64(size, receive_size), seed);
	/*
	 * fi_cntr_wait() progresses only its own domain, but other
	 * threads' sends need the target.
	 */
	while (fi_cntr_wait(sends, count, 1))
		poll_cq(target, false);
}

static void write_and_read_back(struct worker *worker)
{
	struct task *write = new_task(worker), *read = new_task(worker), *stale = new_task(worker);
	uint64_t address = (uintptr_t)worker->exposed, seed = seeded_random(&worker->seed), key;
	struct fid_mr *mr;

	ASSERT_OK(
		fi_mr_reg(target->domain, worker->exposed, BIG, REMOTE_ACCESS, 0, 0, 0, &mr, NULL));
	key = fi_mr_key(mr);
	pattern_fill(worker->out, BIG, seed);
	ASSERT_OK(
		fi_write(initiator->ep, worker->out, BIG, NULL, worker->peer, address, key, write));
	ASSERT_EQUAL(wait_for_task(worker, write), 0);
	ASSERT_OK(fi_read(initiator->ep, worker->in, BIG, NULL, worker->peer, address, key, read));
	ASSERT_EQUAL(wait_for_task(worker, read), 0);
	pattern_require(worker->in, BIG, seed);
	ASSERT_OK(fi_close(&mr->fid));
	ASSERT_OK(fi_read(initiator->ep, worker->in, 1, NULL, worker->peer, address, key, stale));
	ASSERT_EQUAL(wait_for_task(worker, stale), FI_EACCES);
}

static void cancel_a_receive(struct worker *worker)
{
	struct task *receive = new_task(worker);

	ASSERT_OK(fi_trecv(initiator->ep, worker->in, BIG, NULL, FI_ADDR_UNSPEC, 0, 0, receive));
	ASSERT_OK(fi_cancel(&initiator->ep->fid, receive));
	ASSERT_OK(fi_cq_signal(initiator->cq));
	ASSERT_EQUAL(wait_for_task(worker, receive), FI_ECANCELED);
}

/* The new endpoint shares the CQ, and may close while its message is still in flight. */
static void send_from_a_new_endpoint(struct worker *worker)
{
	struct fid_cntr *counter = waitable_counter_open(initiator, FI_WAIT_FD);
	struct task *receive = new_task(worker);
	struct fid_ep *ep;

	ASSERT_OK(fi_endpoint(initiator->domain, initiator->info, &ep, NULL));
	ASSERT_OK(fi_ep_bind(ep, &initiator->av->fid, 0));
	ASSERT_OK(fi_ep_bind(ep, &initiator->cq->fid, FI_TRANSMIT | FI_RECV));
	ASSERT_OK(fi_ep_bind(ep, &counter->fid, FI_SEND));
	ASSERT_OK(fi_enable(ep));
	ASSERT_OK(fi_trecv(target->ep, worker->in, BIG, NULL, FI_ADDR_UNSPEC, worker->number, 0,
			   receive));
	ASSERT_OK(fi_tinject(ep, "hello", 6, worker->peer, worker->number));
	if (worker->number % 2)
		ASSERT_OK(wait_for_count(initiator, counter, 1, FOR_EVER));
	ASSERT_OK(fi_close(&ep->fid));
	ASSERT_OK(fi_close(&counter->fid));
	ASSERT_EQUAL(wait_for_task(worker, receive), 0);
	ASSERT(!memcmp(worker->in, "hello", 6));
}

static void insert_peer(struct worker *worker)
{
	ASSERT_EQUAL(fi_av_insert(initiator->av, &target->name, 1, &worker->peer, 0, NULL), 1);
}

static void *work(void *argument)
{
	struct worker *worker = argument;

	pthread_barrier_wait(&start);
	insert_peer(worker);
	pthread_barrier_wait(&start);
	exchange(worker, SMALL, SMALL);
	for (uint64_t round = 1; round < ROUNDS; round++) {
		switch ((round + worker->number) % 6) {
		case 0:
			exchange(worker, BIG, BIG);
			break;
		case 1:
			exchange(worker, MEDIUM, SMALL);
			break;
		case 2:
			write_and_read_back(worker);
			break;
		case 3:
			cancel_a_receive(worker);
			break;
		case 4:
			send_from_a_new_endpoint(worker);
			break;
		default:
			ASSERT_OK(fi_av_remove(initiator->av, &worker->peer, 1, 0));
			insert_peer(worker);
		}
	}
	return NULL;
}

/*
 * With BRAID_TEST_THREAD_DOMAIN set, the threads share a domain that has no lock.
 * That is the negative control, in which ThreadSanitizer must find a race.
 */
static struct endpoint *prepare(void)
{
	return getenv("BRAID_TEST_THREAD_DOMAIN") ? endpoint_prepare(rma_hints(0)) :
						    waitable_endpoint_prepare(FI_WAIT_UNSPEC);
}

TEST(eight_threads_share_an_endpoint)
{
	static struct worker workers[THREADS];
	pthread_t threads[THREADS];

	initiator = prepare();
	target = prepare();
	sends = waitable_counter_open(initiator, FI_WAIT_UNSPEC);
	ASSERT_OK(fi_ep_bind(initiator->ep, &sends->fid, FI_SEND));
	ASSERT_OK(fi_enable(initiator->ep));
	ASSERT_OK(fi_enable(target->ep));
	ASSERT(!pthread_barrier_init(&start, NULL, THREADS));
	for (int i = 0; i < THREADS; i++) {
		workers[i].number = workers[i].seed = i;
		threads[i] = thread_start(work, &workers[i]);
	}
	for (int i = 0; i < THREADS; i++)
		thread_join(threads[i]);
	ASSERT_EQUAL(fi_cntr_read(sends), send_count);
	ASSERT_OK(fi_close(&initiator->ep->fid));
	initiator->ep = NULL;
	ASSERT_OK(fi_close(&sends->fid));
}
