// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Eight threads do everything at once on one endpoint, and on one peer of it. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "tests/programs/harness/message.h"
#include "tests/programs/harness/pattern.h"
#include "tests/programs/harness/sleeper.h"

#define THREADS 8
#define ROUNDS 24
#define BIG (80 * KIB)

/* Whichever thread reads a completion hands it to its owner. */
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

static struct endpoint *near, *far;
static struct fid_cntr *sends;
static atomic_uint_fast64_t send_count;
static pthread_barrier_t start;

static struct task *new_task(struct worker *worker)
{
	require(worker->task_count < ARRAY_SIZE(worker->tasks));
	return &worker->tasks[worker->task_count++];
}

static void finish(struct task *task, int err)
{
	task->err = err;
	require_equal(task->completions++, 0);
}

/* Another thread may take the entry that this one waits for, so waits are short. */
static void serve(struct endpoint *endpoint, bool block)
{
	char text[256];
	struct fi_cq_err_entry failure = { .err_data = text, .err_data_size = sizeof(text) };
	struct fi_cq_tagged_entry entry;
	ssize_t result = block ? fi_cq_sread(endpoint->cq, &entry, 1, NULL, 1) :
				 fi_cq_read(endpoint->cq, &entry, 1);

	if (result == 1)
		finish(entry.op_context, 0);
	else if (result != -FI_EAVAIL)
		require_equal(result, -FI_EAGAIN);
	else if (fi_cq_readerr(endpoint->cq, &failure, 0) == 1)
		finish(failure.op_context, failure.err);
}

static int outcome(struct worker *worker, struct task *task)
{
	while (!task->completions) {
		uint64_t choice = seeded_random(&worker->seed);

		serve(choice % 2 ? near : far, choice & 2);
	}
	return task->err;
}

static void exchange(struct worker *worker, size_t size, size_t room)
{
	struct task *send = new_task(worker), *receive = new_task(worker);
	uint64_t seed = seeded_random(&worker->seed), count;

	pattern_fill(worker->out, size, seed);
	must(fi_tsend(near->ep, worker->out, size, NULL, worker->peer, worker->number, send));
	count = ++send_count;
	must(fi_trecv(far->ep, worker->in, room, NULL, FI_ADDR_UNSPEC, worker->number, 0, receive));
	require_equal(outcome(worker, receive), room < size ? FI_ETRUNC : 0);
	require_equal(outcome(worker, send), 0);
	pattern_require(worker->in, min_u64(size, room), seed);
	/* A sleeper moves only its own domain along, and other threads' sends need the peer. */
	while (fi_cntr_wait(sends, count, 1))
		serve(far, false);
}

static void write_and_read_back(struct worker *worker)
{
	struct task *write = new_task(worker), *read = new_task(worker), *stale = new_task(worker);
	uint64_t address = (uintptr_t)worker->exposed, seed = seeded_random(&worker->seed), key;
	struct fid_mr *mr;

	must(fi_mr_reg(far->domain, worker->exposed, BIG, REMOTE_ACCESS, 0, 0, 0, &mr, NULL));
	key = fi_mr_key(mr);
	pattern_fill(worker->out, BIG, seed);
	must(fi_write(near->ep, worker->out, BIG, NULL, worker->peer, address, key, write));
	require_equal(outcome(worker, write), 0);
	must(fi_read(near->ep, worker->in, BIG, NULL, worker->peer, address, key, read));
	require_equal(outcome(worker, read), 0);
	pattern_require(worker->in, BIG, seed);
	must(fi_close(&mr->fid));
	must(fi_read(near->ep, worker->in, 1, NULL, worker->peer, address, key, stale));
	require_equal(outcome(worker, stale), FI_EACCES);
}

static void cancel_a_receive(struct worker *worker)
{
	struct task *receive = new_task(worker);

	must(fi_trecv(near->ep, worker->in, BIG, NULL, FI_ADDR_UNSPEC, 0, 0, receive));
	must(fi_cancel(&near->ep->fid, receive));
	must(fi_cq_signal(near->cq));
	require_equal(outcome(worker, receive), FI_ECANCELED);
}

/* It shares the queue, and closes with its message perhaps still on the way. */
static void send_from_a_new_endpoint(struct worker *worker)
{
	struct fid_cntr *counter = sleeper_counter(near, FI_WAIT_FD);
	struct task *receive = new_task(worker);
	struct fid_ep *ep;

	must(fi_endpoint(near->domain, near->info, &ep, NULL));
	must(fi_ep_bind(ep, &near->av->fid, 0));
	must(fi_ep_bind(ep, &near->cq->fid, FI_TRANSMIT | FI_RECV));
	must(fi_ep_bind(ep, &counter->fid, FI_SEND));
	must(fi_enable(ep));
	must(fi_trecv(far->ep, worker->in, BIG, NULL, FI_ADDR_UNSPEC, worker->number, 0, receive));
	must(fi_tinject(ep, "hello", 6, worker->peer, worker->number));
	if (worker->number % 2)
		must(sleep_for_count(near, counter, 1, FOR_EVER));
	must(fi_close(&ep->fid));
	must(fi_close(&counter->fid));
	require_equal(outcome(worker, receive), 0);
	require(!memcmp(worker->in, "hello", 6));
}

static void insert_peer(struct worker *worker)
{
	require_equal(fi_av_insert(near->av, &far->name, 1, &worker->peer, 0, NULL), 1);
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
			must(fi_av_remove(near->av, &worker->peer, 1, 0));
			insert_peer(worker);
		}
	}
	return NULL;
}

/* With UNLOCKED set it breaks its word to the provider, which ThreadSanitizer must notice. */
static struct endpoint *prepare(void)
{
	return getenv("UNLOCKED") ? endpoint_prepare(rma_hints(0)) :
				    sleeper_prepare(FI_WAIT_UNSPEC);
}

PROMISE(eight_threads_share_an_endpoint)
{
	static struct worker workers[THREADS];
	pthread_t threads[THREADS];

	near = prepare();
	far = prepare();
	sends = sleeper_counter(near, FI_WAIT_UNSPEC);
	must(fi_ep_bind(near->ep, &sends->fid, FI_SEND));
	must(fi_enable(near->ep));
	must(fi_enable(far->ep));
	require(!pthread_barrier_init(&start, NULL, THREADS));
	for (int i = 0; i < THREADS; i++) {
		workers[i].number = workers[i].seed = i;
		threads[i] = thread_start(work, &workers[i]);
	}
	for (int i = 0; i < THREADS; i++)
		thread_join(threads[i]);
	require_equal(fi_cntr_read(sends), send_count);
	must(fi_close(&near->ep->fid));
	near->ep = NULL;
	must(fi_close(&sends->fid));
}
