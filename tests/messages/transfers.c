// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Every way to send and receive delivers the right bytes: injects, iovs, CQ data, truncation. */
#include <pthread.h>
#include <sched.h>
#include <string.h>

#include "tests/harness/message.h"
#include "tests/harness/pattern.h"

static const size_t sizes[] = { 0, SMALL, MEDIUM, LARGE };

TEST(sizes_near_any_likely_threshold_are_exact)
{
	struct endpoint *a = endpoint_open(), *b = endpoint_open();

	/* Any threshold is likely to be a power of two less the size of a header. */
	for (size_t power = 128; power <= 64 * KIB; power *= 2)
		for (size_t size = power - 128; size <= power + 1; size++)
			transfer(a, b, MESSAGE(.size = size, .seed = size));
}

TEST(cq_data_arrives_with_its_message)
{
	struct endpoint *a = endpoint_open(), *b = endpoint_open();
	uint64_t max_data = UINT64_MAX >> (64 - 8 * a->info->domain_attr->cq_data_size);

	for (size_t n = 0; n < 2 * ARRAY_SIZE(sizes); n++) {
		struct message message = {
			.size = sizes[n / 2],
			.seed = n,
			.data = max_data - n,
			.untagged = n % 2,
		};

		transfer(a, b, message);
		post_send(a, &b->name, message);
		flush_messages(a, b);
		expect_message(post_receive(b, just(message)), message);
	}
}

TEST(endpoint_can_send_to_itself)
{
	struct endpoint *self = endpoint_open();

	for (size_t n = 0; n < ARRAY_SIZE(sizes); n++) {
		struct message message = { .size = sizes[n], .seed = n };
		struct op *send;

		transfer(self, self, message);
		send = post_send(self, &self->name, message);
		flush_messages(self, self);
		expect_message(post_receive(self, WANTED(.size = LARGE, .from = &self->name)),
			       message);
		expect_sent(send);
	}
}

static void check_truncation(struct endpoint *a, struct endpoint *b, size_t size,
			     size_t receive_size, bool receive_first)
{
	struct message message = { .size = size, .seed = receive_size, .tag = 7, .data = 99 };
	struct wanted wanted = { .size = receive_size, .tag = 7 };
	struct op *receive = receive_first ? post_receive(b, wanted) : NULL;
	struct op *send = post_send(a, &b->name, message);

	flush_messages(a, b);
	if (!receive)
		receive = post_receive(b, wanted);
	ASSERT_EQUAL(op_wait(receive), FI_ETRUNC);
	expect_envelope(receive, message);
	ASSERT_EQUAL(receive->result.len, receive_size);
	ASSERT_EQUAL(receive->result.olen, size - receive_size);
	pattern_require(receive->buffer, receive_size, message.seed);
	expect_sent(send);
	transfer(a, b, message);
	op_release(receive, receive_size);
}

static void check_truncations(size_t size, bool receive_first)
{
	struct endpoint *a = endpoint_open(), *b = endpoint_open();
	const size_t receive_sizes[] = { 0, 1, size / 2, size - 1 };

	for (size_t n = 0; n < ARRAY_SIZE(receive_sizes); n++)
		check_truncation(a, b, size, receive_sizes[n], receive_first);
}

TEST(eager_message_is_truncated_to_a_posted_receive)
{
	check_truncations(MEDIUM, true);
}

TEST(eager_message_is_truncated_to_a_late_receive)
{
	check_truncations(MEDIUM, false);
}

TEST(rendezvous_is_truncated_to_a_posted_receive)
{
	check_truncations(LARGE, true);
}

TEST(rendezvous_is_truncated_to_a_late_receive)
{
	check_truncations(LARGE, false);
}

static ssize_t try_inject(struct fid_ep *ep, fi_addr_t to, struct message message, void *bytes)
{
	if (message.untagged && message.data)
		return fi_injectdata(ep, bytes, message.size, message.data, to);
	if (message.untagged)
		return fi_inject(ep, bytes, message.size, to);
	if (message.data)
		return fi_tinjectdata(ep, bytes, message.size, message.data, to, message.tag);
	return fi_tinject(ep, bytes, message.size, to, message.tag);
}

static struct message nth_injected(size_t n, size_t largest)
{
	return MESSAGE(.size = n % 3 ? largest : n % largest, .seed = n, .data = n & 2,
		       .untagged = n & 1);
}

/* A completion for an inject would have no context, which makes progress() fail the test. */
TEST(inject_frees_its_buffer_at_once_and_gives_no_completion)
{
	struct endpoint *a = endpoint_open(), *b = endpoint_open();
	size_t largest = a->info->tx_attr->inject_size, count = 2000;
	uint8_t *bytes = op_new(a, largest)->buffer;

	ASSERT(largest >= SMALL);
	for (size_t n = 0; n < count; n++) {
		struct message message = nth_injected(n, largest);

		pattern_fill(bytes, message.size, message.seed);
		post(try_inject(a->ep, address_of(a, &b->name), message, bytes));
		memset(bytes, 0, largest);
	}
	for (size_t n = 0; n < count; n++)
		expect_message(post_receive(b, just(nth_injected(n, largest))),
			       nth_injected(n, largest));
	flush_messages(a, b);
}

TEST(inject_above_the_limit_is_refused)
{
	struct endpoint *a = endpoint_open(), *b = endpoint_open();
	struct op *op = op_new(a, a->info->tx_attr->inject_size + 1);
	ssize_t result = fi_tinject(a->ep, op->buffer, op->size, address_of(a, &b->name), 0);

	ASSERT(result == -FI_EMSGSIZE || result == -FI_EINVAL);
	flush_messages(a, b);
	expect_nothing_waiting(b);
}

/*
 * Open MPI acknowledges a synchronous send in this way: with no context,
 * and no iov or an empty one.
 */
TEST(sendmsg_without_fi_completion_gives_none)
{
	struct endpoint *a = endpoint_open(), *b = endpoint_open();
	struct iovec empty = { 0 };

	for (size_t count = 0; count < 2; count++) {
		struct fi_msg_tagged msg = {
			.msg_iov = count ? &empty : NULL,
			.iov_count = count,
			.addr = address_of(a, &b->name),
			.tag = 7,
		};

		post(fi_tsendmsg(a->ep, &msg, 0));
		expect_message(post_receive(b, WANTED(.tag = 7)), MESSAGE(.tag = 7));
	}
	flush_messages(a, b);
}

#define MAX_IOVS 8

/* Splits `size` at random into `count` iovs. Each has a separate buffer with guard bytes. */
static void scatter(struct endpoint *endpoint, size_t size, size_t count, uint64_t *random,
		    struct op **buffers, struct iovec *iov)
{
	for (size_t n = 0; n < count; n++) {
		size_t length = n == count - 1 ? size : seeded_random(random) % (size + 1);

		buffers[n] = op_new(endpoint, length);
		iov[n] = (struct iovec){ buffers[n]->buffer, length };
		size -= length;
	}
}

static void check_iovs(struct endpoint *a, struct endpoint *b, struct message message,
		       size_t send_count, size_t receive_count)
{
	struct op *send = op_new(a, message.size), *receive = op_new(b, message.size);
	struct op *sources[MAX_IOVS], *targets[MAX_IOVS];
	struct iovec from[MAX_IOVS], into[MAX_IOVS];
	uint64_t random = message.seed;

	scatter(a, message.size, send_count, &random, sources, from);
	scatter(b, message.size, receive_count, &random, targets, into);
	pattern_fill(send->buffer, message.size, message.seed);
	for (size_t n = 0, at = 0; n < send_count; at += from[n++].iov_len)
		if (from[n].iov_len)
			memcpy(from[n].iov_base, send->buffer + at, from[n].iov_len);

	if (message.untagged) {
		post(fi_sendv(a->ep, from, NULL, send_count, address_of(a, &b->name), send));
		post(fi_recvv(b->ep, into, NULL, receive_count, FI_ADDR_UNSPEC, receive));
	} else {
		post(fi_trecvv(b->ep, into, NULL, receive_count, FI_ADDR_UNSPEC, 0, 0, receive));
		post(fi_tsendv(a->ep, from, NULL, send_count, address_of(a, &b->name), 0, send));
	}
	expect_sent(send);
	op_wait(receive);

	for (size_t n = 0, at = 0; n < receive_count; at += into[n++].iov_len) {
		if (into[n].iov_len)
			memcpy(receive->buffer + at, into[n].iov_base, into[n].iov_len);
		op_release(targets[n], into[n].iov_len);
	}
	expect_message(receive, message);
}

TEST(iovs_are_gathered_and_scattered_wherever_they_are_split)
{
	struct endpoint *a = endpoint_open(), *b = endpoint_open();
	size_t send_limit = min_u64(a->info->tx_attr->iov_limit, MAX_IOVS);
	size_t receive_limit = min_u64(b->info->rx_attr->iov_limit, MAX_IOVS);
	uint64_t random = 1;

	ASSERT(send_limit >= 2 && receive_limit >= 2);
	for (size_t n = 0; n < 12 * ARRAY_SIZE(sizes); n++) {
		struct message message = {
			.size = sizes[n / 2 % ARRAY_SIZE(sizes)],
			.seed = n,
			.untagged = n % 2,
		};
		size_t send_count = 1 + seeded_random(&random) % send_limit;

		check_iovs(a, b, message, send_count, 1 + seeded_random(&random) % receive_limit);
	}
}

TEST(completions_far_beyond_the_cq_size_all_appear)
{
	struct endpoint *a = endpoint_open(), *b = endpoint_open();
	struct op *sends[1000], *receives[ARRAY_SIZE(sends)];

	for (size_t n = 0; n < ARRAY_SIZE(sends); n++)
		receives[n] = post_receive(b, WANTED(.size = MEDIUM, .tag = n));
	for (size_t n = 0; n < ARRAY_SIZE(sends); n++)
		sends[n] = post_send(a, &b->name, MESSAGE(.size = MEDIUM, .seed = n, .tag = n));
	for (size_t n = 0; n < ARRAY_SIZE(sends); n++) {
		expect_message(receives[n], MESSAGE(.size = MEDIUM, .seed = n, .tag = n));
		expect_sent(sends[n]);
	}
}

TEST(name_fits_56_bytes_and_its_size_can_be_asked)
{
	struct endpoint *self = endpoint_open();
	size_t size = 0;

	ASSERT_EQUAL(fi_getname(&self->ep->fid, NULL, &size), -FI_ETOOSMALL);
	ASSERT(size > 0 && size <= 56);
	memset(self->name.bytes + size, 0xff, sizeof(self->name) - size);
	flush_messages(endpoint_open(), self);
}

TEST(names_fit_32_bytes_if_the_buffer_holds_no_more)
{
	struct endpoint *ends[] = { endpoint_open(), endpoint_open() }, *self = endpoint_open();
	uint8_t names[2][32], found[32];
	fi_addr_t indices[2];
	size_t size = sizeof(found);

	for (size_t i = 0; i < ARRAY_SIZE(ends); i++) {
		ASSERT_OK(fi_getname(&ends[i]->ep->fid, names[i], &size));
		ASSERT_EQUAL(size, sizeof(found));
	}
	ASSERT_EQUAL(fi_av_insert(self->av, names, 2, indices, 0, NULL), 2);
	ASSERT_OK(fi_av_lookup(self->av, indices[1], found, &size));
	ASSERT(size == sizeof(found) && !memcmp(found, names[1], size));
	memcpy(ends[1]->name.bytes, found, size);
	flush_messages(self, ends[1]);
}

static struct endpoint *open_with_key(const char *key, bool on_domain)
{
	struct fi_info *hints = open_mpi_hints();

	if (on_domain) {
		hints->domain_attr->auth_key = (uint8_t *)strdup(key);
		hints->domain_attr->auth_key_size = strlen(key);
	} else {
		hints->ep_attr->auth_key = (uint8_t *)strdup(key);
		hints->ep_attr->auth_key_size = strlen(key);
	}
	return endpoint_open_with(hints);
}

TEST(only_endpoints_with_the_same_auth_key_reach_each_other)
{
	struct endpoint *a = open_with_key("ours", true), *b = open_with_key("ours", false);
	struct endpoint *others[] = { open_with_key("else", true), endpoint_open() };

	for (size_t i = 0; i < ARRAY_SIZE(others); i++) {
		ASSERT_EQUAL(op_wait(post_send(others[i], &b->name, MESSAGE(.size = SMALL))),
			     FI_EACCES);
		ASSERT_EQUAL(op_wait(post_send(a, &others[i]->name, MESSAGE(.size = LARGE))),
			     FI_EACCES);
		expect_nothing_waiting(others[i]);
	}
	expect_nothing_waiting(b);
	transfer(a, b, MESSAGE(.size = LARGE));
}

/* One of several threads that all send from the same endpoint, and receive on the same other. */
struct worker {
	pthread_t thread;
	struct endpoint *sender, *receiver;
	fi_addr_t to, from;
	struct op *send, *receive; /* only their buffers are used */
	unsigned int completions; /* atomic, since any thread may read this one's completions */
};

static void poll_completion(struct endpoint *endpoint)
{
	struct fi_cq_tagged_entry entry;
	ssize_t count = fi_cq_read(endpoint->cq, &entry, 1);

	if (count == -FI_EAGAIN) {
		sched_yield();
		return;
	}
	ASSERT_EQUAL(count, 1);
	__atomic_fetch_add(&((struct worker *)entry.op_context)->completions, 1, __ATOMIC_RELEASE);
}

static void *run_worker(void *argument)
{
	struct worker *worker = argument;
	uint64_t tag = (uintptr_t)worker;

	for (unsigned int round = 1; round <= 100; round++) {
		size_t size = round % 10 ? MEDIUM : LARGE;

		pattern_fill(worker->send->buffer, size, tag + round);
		ASSERT_OK(fi_tsend(worker->sender->ep, worker->send->buffer, size, NULL, worker->to,
				   tag, worker));
		ASSERT_OK(fi_trecv(worker->receiver->ep, worker->receive->buffer, size, NULL,
				   worker->from, tag, 0, worker));
		while (__atomic_load_n(&worker->completions, __ATOMIC_ACQUIRE) < 2 * round) {
			poll_completion(worker->sender);
			poll_completion(worker->receiver);
		}
		pattern_require(worker->receive->buffer, size, tag + round);
	}
	return NULL;
}

TEST(threads_can_share_an_endpoint_at_the_default_threading_level)
{
	struct endpoint *a = endpoint_open(), *b = endpoint_open();
	struct worker workers[4];

	ASSERT_EQUAL(a->info->domain_attr->threading, FI_THREAD_SAFE);
	for (size_t i = 0; i < ARRAY_SIZE(workers); i++) {
		workers[i] = (struct worker){
			.sender = a,
			.receiver = b,
			.to = address_of(a, &b->name),
			.from = address_of(b, &a->name),
			.send = op_new(a, LARGE),
			.receive = op_new(b, LARGE),
		};
		ASSERT(!pthread_create(&workers[i].thread, NULL, run_worker, &workers[i]));
	}
	for (size_t i = 0; i < ARRAY_SIZE(workers); i++)
		ASSERT(!pthread_join(workers[i].thread, NULL));
}
