// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Automatic progress, and domains whose endpoints have workers of their own. */
#include <rdma/fi_atomic.h>
#include <sched.h>
#include <stdlib.h>

#include "provider/libfabric/objects.h"
#include "tests/harness/message.h"
#include "tests/harness/pattern.h"
#include "tests/harness/waiter.h"

#define ROUNDS 200
#define ELEMENTS 256

/* A further endpoint in the domain of one of the harness's, with a CQ of its own. */
static struct endpoint sibling_prepare(const struct endpoint *first, enum fi_wait_obj kind)
{
	struct endpoint sibling = { .fabric = first->fabric,
				    .domain = first->domain,
				    .av = first->av };

	ASSERT_OK(
		fi_cq_open(first->domain,
			   &(struct fi_cq_attr){ .format = FI_CQ_FORMAT_TAGGED, .wait_obj = kind },
			   &sibling.cq, NULL));
	ASSERT_OK(fi_endpoint(first->domain, first->info, &sibling.ep, NULL));
	ASSERT_OK(fi_ep_bind(sibling.ep, &first->av->fid, 0));
	ASSERT_OK(fi_ep_bind(sibling.ep, &sibling.cq->fid, FI_TRANSMIT | FI_RECV));
	return sibling;
}

static void sibling_enable(struct endpoint *sibling)
{
	size_t size = sizeof(sibling->name);

	ASSERT_OK(fi_enable(sibling->ep));
	ASSERT_OK(fi_getname(&sibling->ep->fid, &sibling->name, &size));
}

static struct endpoint sibling_open(const struct endpoint *first, enum fi_wait_obj kind)
{
	struct endpoint sibling = sibling_prepare(first, kind);

	sibling_enable(&sibling);
	return sibling;
}

static void sibling_close(const struct endpoint *sibling)
{
	ASSERT_OK(fi_close(&sibling->ep->fid));
	ASSERT_OK(fi_close(&sibling->cq->fid));
}

static struct braid_fi_worker *worker_of(const struct endpoint *endpoint)
{
	return braid_fi_ep_of(endpoint->ep)->worker;
}

static void sleep_for_success(const struct endpoint *endpoint)
{
	struct fi_cq_tagged_entry entry;

	ASSERT_EQUAL(sleep_for_entry(endpoint, &entry, FOR_EVER), 1);
}

static struct endpoint *automatic_open(void)
{
	struct fi_info *hints = rma_hints(0);
	struct endpoint *endpoint;

	hints->domain_attr->data_progress = FI_PROGRESS_AUTO;
	endpoint = endpoint_open_with(hints);
	ASSERT_EQUAL(endpoint->info->domain_attr->data_progress, FI_PROGRESS_AUTO);
	return endpoint;
}

/* This reads the provider's own count, since fi_cntr_read() would make progress. */
static void await_count_without_calling(struct fid_cntr *counter)
{
	const struct braid_fi_cntr *cntr = container_of(counter, struct braid_fi_cntr, fid);

	while (!__atomic_load_n(&cntr->parts[0].successes, __ATOMIC_ACQUIRE))
		sched_yield();
}

TEST(rendezvous_completes_and_is_counted_while_neither_end_calls)
{
	struct endpoint *ends[] = { automatic_open(), automatic_open() };
	const struct message message = { .size = 16 * MIB, .seed = 1 };
	struct fid_cntr *counters[2];
	struct op *receive, *send;

	for (int i = 0; i < 2; i++) {
		counters[i] = waitable_counter_open(ends[i], FI_WAIT_NONE);
		ASSERT_OK(fi_ep_bind(ends[i]->ep, &counters[i]->fid, FI_SEND | FI_RECV));
	}
	receive = post_receive(ends[1], just(message));
	send = post_send(ends[0], &ends[1]->name, message);
	await_count_without_calling(counters[0]);
	await_count_without_calling(counters[1]);
	expect_sent(send);
	expect_message(receive, message);
	for (int i = 0; i < 2; i++) {
		ASSERT_OK(fi_close(&ends[i]->ep->fid));
		ends[i]->ep = NULL;
		ASSERT_OK(fi_close(&counters[i]->fid));
	}
}

TEST(reading_one_cq_still_advances_the_whole_domain)
{
	struct endpoint *first = rma_endpoint_open(), *peer = endpoint_open();
	struct endpoint second = sibling_open(first, FI_WAIT_UNSPEC);
	uint8_t *received = malloc(LARGE);

	ASSERT(worker_of(first) != worker_of(&second));
	ASSERT_OK(fi_trecv(second.ep, received, LARGE, NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
	expect_sent(post_send(peer, &second.name, MESSAGE(.size = LARGE, .seed = 1)));
	sleep_for_success(&second);
	pattern_require(received, LARGE, 1);
	free(received);
	sibling_close(&second);
}

TEST(endpoint_whose_name_was_read_keeps_it)
{
	struct endpoint *first = rma_endpoint_open(), *peer = endpoint_open();
	struct endpoint second = sibling_prepare(first, FI_WAIT_UNSPEC);
	struct name early = {};
	size_t size = sizeof(early);

	ASSERT_OK(fi_getname(&second.ep->fid, &early, &size));
	sibling_enable(&second);
	ASSERT(!memcmp(&early, &second.name, size));
	ASSERT_OK(fi_trecv(second.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
	expect_sent(post_send(peer, &early, MESSAGE(.size = 0)));
	sleep_for_success(&second);
	sibling_close(&second);
}

TEST(mr_has_one_key_and_one_counter_on_every_worker)
{
	struct endpoint *first = endpoint_open_with(rma_hints(FI_RMA_EVENT)),
			*peer = rma_endpoint_open();
	struct fid_cntr *counter = waitable_counter_open(first, FI_WAIT_FD);
	struct region regions[2];
	struct endpoint second;

	regions[0] = region_open(first, MEDIUM, REMOTE_ACCESS);
	ASSERT_OK(fi_mr_bind(regions[0].mr, &counter->fid, FI_REMOTE_WRITE));
	second = sibling_open(first, FI_WAIT_UNSPEC);
	ASSERT(worker_of(first) != worker_of(&second));
	regions[1] = region_open(first, MEDIUM, REMOTE_ACCESS);
	ASSERT_OK(fi_mr_bind(regions[1].mr, &counter->fid, FI_REMOTE_WRITE));
	for (int i = 0; i < 4; i++) {
		struct target target = regions[i / 2].target;

		target.owner = i % 2 ? second.name : first->name;
		expect_written(post_write(peer, target, MEDIUM, i));
		ASSERT_OK(wait_for_count(first, counter, i + 1, FOR_EVER));
		pattern_require(regions[i / 2].bytes, MEDIUM, i);
	}
	region_close(&regions[0]);
	region_close(&regions[1]);
	regions[0].target.owner = second.name;
	ASSERT_EQUAL(op_wait(post_write(peer, regions[0].target, SMALL, 0)), FI_EACCES);
	ASSERT_EQUAL(fi_cntr_read(counter), 4);
	ASSERT_OK(fi_close(&counter->fid));
	sibling_close(&second);
}

static void *sleep_on(void *endpoint)
{
	sleep_for_success(endpoint);
	return NULL;
}

TEST(wait_that_began_before_the_endpoint_had_its_worker_ends)
{
	struct endpoint *first = rma_endpoint_open(), *peer = endpoint_open();

	for_each_wait_object(kind) {
		struct endpoint second = sibling_prepare(first, kind), waiting = second;
		pthread_t thread = thread_start(sleep_on, &waiting);
		struct braid_fi_worker *stand_in = worker_of(first);
		bool is_asleep = false;

		while (!is_asleep) {
			sched_yield();
			pthread_mutex_lock(&stand_in->base.lock.mutex);
			is_asleep = !list_empty(&stand_in->base.waiters.asleep);
			pthread_mutex_unlock(&stand_in->base.lock.mutex);
		}
		sibling_enable(&second);
		ASSERT(worker_of(&second) != stand_in);
		ASSERT_OK(fi_trecv(second.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
		expect_sent(post_send(peer, &second.name, MESSAGE(.size = 0)));
		thread_join(thread);
		sibling_close(&second);
	}
}

struct adder {
	struct endpoint *endpoint;
	fi_addr_t to;
	struct target target;
};

static void *add_in_turn(void *argument)
{
	const struct adder *adder = argument;
	uint64_t ones[ELEMENTS];

	for (int i = 0; i < ELEMENTS; i++)
		ones[i] = 1;
	for (int i = 0; i < ROUNDS; i++) {
		ssize_t result;

		do
			result = fi_atomic(adder->endpoint->ep, ones, ELEMENTS, NULL, adder->to,
					   adder->target.address, adder->target.key, FI_UINT64,
					   FI_SUM, NULL);
		while (result == -FI_EAGAIN);
		ASSERT_OK(result);
		sleep_for_success(adder->endpoint);
	}
	return NULL;
}

/* The main thread holds the other worker's lock throughout, so a shared lock would hang the case. */
TEST(data_path_takes_no_lock_of_another_worker)
{
	struct endpoint *first = endpoint_open_with(rma_hints(FI_ATOMIC));
	struct endpoint *peer = automatic_open();
	struct endpoint second = sibling_open(first, FI_WAIT_YIELD);
	struct region sum = region_open(peer, ELEMENTS * sizeof(uint64_t), REMOTE_ACCESS);
	struct adder adder = { &second, address_of(first, &peer->name), sum.target };
	pthread_mutex_t *other_lock = &worker_of(first)->base.lock.mutex;

	pthread_mutex_lock(other_lock);
	thread_join(thread_start(add_in_turn, &adder));
	pthread_mutex_unlock(other_lock);
	ASSERT_EQUAL(__atomic_load_n((uint64_t *)sum.bytes, __ATOMIC_ACQUIRE), ROUNDS);
	region_close(&sum);
	sibling_close(&second);
}

/* Each thread's sums arrive through another worker, while the main thread makes control calls. */
static void add_from_three_threads(size_t offset)
{
	struct endpoint *from = waitable_endpoint_open(FI_WAIT_UNSPEC);
	struct endpoint *to = endpoint_open_with(rma_hints(FI_ATOMIC));
	struct region sum = region_open(to, (ELEMENTS + 1) * sizeof(uint64_t), REMOTE_ACCESS);
	struct endpoint senders[3], receivers[3];
	struct adder adders[3];
	pthread_t threads[3];

	from->info->caps |= FI_ATOMIC;
	for (int i = 0; i < 3; i++) {
		senders[i] = sibling_open(from, FI_WAIT_UNSPEC);
		receivers[i] = sibling_open(to, FI_WAIT_NONE);
		adders[i] = (struct adder){ &senders[i], address_of(from, &receivers[i].name),
					    target_at(sum.target, offset) };
		threads[i] = thread_start(add_in_turn, &adders[i]);
	}
	for (int i = 0; i < ROUNDS; i++) {
		struct region region = region_open(i % 2 ? from : to, SMALL, REMOTE_ACCESS);
		fi_addr_t address;

		ASSERT_EQUAL(fi_av_insert(from->av, &to->name, 1, &address, 0, NULL), 1);
		region_close(&region);
	}
	for (int i = 0; i < 3; i++)
		thread_join(threads[i]);
	/* Closing the MR takes the NICs' locks, which shows ThreadSanitizer that they have finished. */
	ASSERT_OK(fi_close(&sum.mr->fid));
	for (size_t i = 0; i < ELEMENTS; i++) {
		uint64_t value;

		memcpy(&value, sum.bytes + offset + i * sizeof(value), sizeof(value));
		ASSERT_EQUAL(value, 3 * ROUNDS);
	}
	for (int i = 0; i < 3; i++) {
		sibling_close(&senders[i]);
		sibling_close(&receivers[i]);
	}
}

TEST(threads_with_their_own_endpoints_add_to_the_same_words)
{
	add_from_three_threads(0);
}

TEST(misaligned_sums_through_several_workers_are_exact)
{
	add_from_three_threads(4);
}
