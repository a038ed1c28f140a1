// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Blocking waits on CQs and counters must sleep, and must never lose a wake-up. Most waits here
 * have no timeout, so a lost wake-up makes the case hang.
 */
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/harness/message.h"
#include "tests/harness/waiter.h"

#define ROUNDS 300
#define WAITERS 4
#define BACKLOG 2000

/* One of two endpoints that exchange messages, with a counter of its receives. */
struct peer {
	struct endpoint *endpoint;
	struct fid_cntr *receives;
	fi_addr_t other;
	bool sends_first;
	uint8_t in[128 * KIB], out[128 * KIB];
};

static struct peer peers[2];
static atomic_bool ping_pong_done;

static void peers_open(enum fi_wait_obj kind)
{
	for (int i = 0; i < 2; i++) {
		struct peer *peer = &peers[i];

		peer->endpoint = waitable_endpoint_prepare(kind);
		peer->receives = waitable_counter_open(peer->endpoint, kind);
		peer->sends_first = i;
		ASSERT_OK(fi_ep_bind(peer->endpoint->ep, &peer->receives->fid, FI_RECV));
		ASSERT_OK(fi_enable(peer->endpoint->ep));
	}
	for (int i = 0; i < 2; i++)
		peers[i].other = address_of(peers[i].endpoint, &peers[!i].endpoint->name);
}

static void close_ep(struct endpoint *endpoint)
{
	if (endpoint->ep)
		ASSERT_OK(fi_close(&endpoint->ep->fid));
	endpoint->ep = NULL;
}

static void peers_close(void)
{
	for (int i = 0; i < 2; i++) {
		close_ep(peers[i].endpoint);
		ASSERT_OK(fi_close(&peers[i].receives->fid));
	}
	endpoint_close_all();
}

static void post_recv(struct peer *peer, size_t size)
{
	ASSERT_OK(fi_recv(peer->endpoint->ep, peer->in, size, NULL, FI_ADDR_UNSPEC, peer->in));
}

static void post_send_to_other(struct peer *peer, size_t size)
{
	ASSERT_OK(fi_send(peer->endpoint->ep, peer->out, size, NULL, peer->other, peer->out));
}

static void await_entry(const struct peer *peer)
{
	struct fi_cq_tagged_entry entry;

	ASSERT_EQUAL(sleep_for_entry(peer->endpoint, &entry, FOR_EVER), 1);
}

static void expect_no_entry(void *endpoint, int timeout)
{
	struct fi_cq_tagged_entry entry;

	ASSERT_EQUAL(sleep_for_entry(endpoint, &entry, timeout), -FI_EAGAIN);
}

static void expect_count_timeout(void *argument, int timeout)
{
	struct peer *peer = argument;

	ASSERT_EQUAL(wait_for_count(peer->endpoint, peer->receives, 2, timeout), -FI_ETIMEDOUT);
}

TEST(waits_use_no_cpu_until_they_time_out)
{
	for_each_wait_object(kind) {
		peers_open(kind);
		post_recv(&peers[0], SMALL);
		expect_no_entry(peers[0].endpoint, 1);
		post_send_to_other(&peers[1], SMALL);
		await_entry(&peers[0]);
		await_entry(&peers[1]);
		assert_sleep(expect_no_entry, peers[0].endpoint);
		assert_sleep(expect_count_timeout, &peers[0]);
		expect_no_entry(peers[0].endpoint, 0);
		expect_count_timeout(&peers[0], 0);
		ASSERT_OK(fi_cntr_wait(peers[0].receives, 1, 0));
		peers_close();
	}
}

/* Waits for each message on the CQ, and at random on the counter first. */
static void *ping_pong(void *argument)
{
	struct peer *peer = argument;
	uint64_t seed = peer->sends_first;

	for (uint64_t round = 1; round <= ROUNDS; round++) {
		size_t size = round % 16 ? SMALL : sizeof(peer->out);

		if (peer->sends_first)
			post_send_to_other(peer, size);
		random_delay(&seed);
		post_recv(peer, size);
		if (seeded_random(&seed) % 2)
			ASSERT_OK(wait_for_count(peer->endpoint, peer->receives, round, FOR_EVER));
		await_entry(peer);
		random_delay(&seed);
		if (!peer->sends_first)
			post_send_to_other(peer, size);
		await_entry(peer);
	}
	ASSERT_EQUAL(fi_cntr_read(peer->receives), ROUNDS);
	return NULL;
}

/* Runs a ping-pong between two threads, with `interfere` in a third unless it is NULL. */
static void run_ping_pong(enum fi_wait_obj kind, void *(*interfere)(void *))
{
	pthread_t other_thread, third = 0;

	peers_open(kind);
	ping_pong_done = false;
	if (interfere)
		third = thread_start(interfere, NULL);
	other_thread = thread_start(ping_pong, &peers[1]);
	ping_pong(&peers[0]);
	thread_join(other_thread);
	ping_pong_done = true;
	if (interfere)
		thread_join(third);
	peers_close();
}

TEST(every_completion_wakes_its_waiter)
{
	for_each_wait_object(kind)
		run_ping_pong(kind, NULL);
}

/*
 * Makes progress from a third thread, and so consumes the CQEs and
 * interrupts that others wait for.
 */
static void *poll_counters(void *unused)
{
	uint64_t seed = 3;

	while (!ping_pong_done) {
		struct fid_cntr *counter = peers[seeded_random(&seed) % 2].receives;

		random_delay(&seed);
		ASSERT_EQUAL(fi_cntr_wait(counter, UINT64_MAX, seeded_random(&seed) % 8 == 0),
			     -FI_ETIMEDOUT);
	}
	return NULL;
}

TEST(waiter_wakes_though_another_thread_polled_its_completion)
{
	for_each_wait_object(kind)
		run_ping_pong(kind, poll_counters);
}

/* One of a ring of threads. Each waits on its own counter, and then increments the next one's. */
struct waiter {
	struct endpoint *endpoint;
	struct fid_cntr *counter;
	struct waiter *next;
	uint64_t seed;
};

static void *pass_token(void *argument)
{
	struct waiter *waiter = argument;

	for (uint64_t round = 1; round <= ROUNDS; round++) {
		ASSERT_OK(wait_for_count(waiter->endpoint, waiter->counter, round, FOR_EVER));
		random_delay(&waiter->seed);
		if (round % 2)
			ASSERT_OK(fi_cntr_add(waiter->next->counter, 1));
		else
			ASSERT_OK(fi_cntr_set(waiter->next->counter,
					      fi_cntr_read(waiter->next->counter) + 1));
	}
	return NULL;
}

TEST(counters_of_one_domain_each_wake_their_own_waiter)
{
	const enum fi_wait_obj kinds[WAITERS] = { FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_UNSPEC,
						  FI_WAIT_FD };
	struct endpoint *endpoint = waitable_endpoint_open(FI_WAIT_NONE);
	struct waiter waiters[WAITERS];
	pthread_t threads[WAITERS];

	for (int i = 0; i < WAITERS; i++)
		waiters[i] = (struct waiter){ endpoint, waitable_counter_open(endpoint, kinds[i]),
					      &waiters[(i + 1) % WAITERS], i };
	for (int i = 0; i < WAITERS; i++)
		threads[i] = thread_start(pass_token, &waiters[i]);
	ASSERT_OK(fi_cntr_add(waiters[0].counter, 1));
	for (int i = 0; i < WAITERS; i++)
		thread_join(threads[i]);
	for (int i = 0; i < WAITERS; i++) {
		ASSERT_EQUAL(fi_cntr_read(waiters[i].counter), ROUNDS + !i);
		ASSERT_OK(fi_close(&waiters[i].counter->fid));
	}
}

static void *signal_soon(void *cq)
{
	static uint64_t seed;

	random_delay(&seed);
	ASSERT_OK(fi_cq_signal(cq));
	return NULL;
}

/*
 * fi_cq_signal() must be safe from another thread even under
 * FI_THREAD_DOMAIN, which has no lock.
 */
TEST(signal_ends_one_wait_whether_it_comes_before_or_during)
{
	for_each_wait_object(kind) {
		struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_TAGGED, .wait_obj = kind };
		struct fi_info *hints = open_mpi_hints();
		struct fi_cq_tagged_entry entry;
		struct endpoint *endpoint;
		struct fid *cq;

		hints->domain_attr->threading = FI_THREAD_DOMAIN;
		endpoint = endpoint_prepare_with_cq(hints, &attr);
		cq = &endpoint->cq->fid;
		for (int round = 0; round < ROUNDS / 3; round++) {
			pthread_t thread = thread_start(signal_soon, endpoint->cq);

			if (kind == FI_WAIT_UNSPEC)
				ASSERT_EQUAL(sleep_for_entry(endpoint, &entry, FOR_EVER),
					     -FI_EAGAIN);
			while (kind == FI_WAIT_FD && !fi_trywait(endpoint->fabric, &cq, 1))
				ASSERT(is_readable(descriptor_of(cq), FOR_EVER));
			thread_join(thread);
		}
		assert_sleep(expect_no_entry, endpoint);
	}
}

static void do_nothing(int number)
{
}

TEST(signal_handler_ends_a_wait_on_a_queue_but_not_on_a_counter)
{
	const struct itimerval often = { { .tv_usec = 20000 }, { .tv_usec = 20000 } };

	peers_open(FI_WAIT_UNSPEC);
	signal(SIGALRM, do_nothing);
	ASSERT(!setitimer(ITIMER_REAL, &often, NULL));
	expect_no_entry(peers[0].endpoint, FOR_EVER);
	assert_sleep(expect_count_timeout, &peers[0]);
	ASSERT(!setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL));
	peers_close();
}

static void *add_error_soon(void *counter)
{
	static uint64_t seed;

	random_delay(&seed);
	ASSERT_OK(fi_cntr_adderr(counter, 1));
	return NULL;
}

TEST(each_error_ends_one_wait_on_a_counter)
{
	for_each_wait_object(kind) {
		struct peer *peer = &peers[0];

		peers_open(kind);
		for (int round = 0; round < ROUNDS / 10; round++) {
			pthread_t thread = thread_start(add_error_soon, peer->receives);

			ASSERT_EQUAL(wait_for_count(peer->endpoint, peer->receives, 1, FOR_EVER),
				     -FI_EAVAIL);
			thread_join(thread);
			expect_count_timeout(peer, 0);
		}
		post_recv(peer, 1);
		post_send_to_other(&peers[1], SMALL);
		ASSERT_EQUAL(wait_for_count(peer->endpoint, peer->receives, 1, FOR_EVER),
			     -FI_EAVAIL);
		ASSERT_EQUAL(sleep_for_failure(peer->endpoint), FI_ETRUNC);
		peers_close();
	}
}

static void *send_three(void *peer)
{
	for (int i = 0; i < 3; i++) {
		post_send_to_other(peer, SMALL);
		await_entry(peer);
	}
	return NULL;
}

TEST(threshold_holds_a_read_back_until_there_are_so_many)
{
	const enum fi_wait_obj kinds[] = { FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_YIELD };
	struct fi_cq_tagged_entry entries[4];
	fi_addr_t sources[4];

	for (size_t k = 0; k < ARRAY_SIZE(kinds); k++) {
		pthread_t sender;

		peers_open(kinds[k]);
		for (int i = 0; i < 3; i++)
			post_recv(&peers[0], SMALL);
		sender = thread_start(send_three, &peers[1]);
		ASSERT_EQUAL(fi_cq_sreadfrom(peers[0].endpoint->cq, entries, 4, sources, (void *)3,
					     FOR_EVER),
			     3);
		thread_join(sender);
		peers_close();
	}
}

/* The RTS has been delivered, so no send is outstanding that could fail when the peer closes. */
TEST(peer_that_goes_away_fails_the_wait)
{
	for_each_wait_object(kind) {
		struct peer *sender = &peers[0];

		peers_open(kind);
		post_send_to_other(sender, sizeof(sender->out));
		post_send_to_other(sender, SMALL);
		await_entry(sender);
		close_ep(peers[1].endpoint);
		ASSERT_EQUAL(sleep_for_failure(sender->endpoint), FI_ECONNRESET);
		peers_close();
	}
}

static void *receive_backlog(void *argument)
{
	struct peer *peer = argument;

	for (int i = 0; i < BACKLOG; i++)
		post_recv(peer, SMALL);
	ASSERT_OK(wait_for_count(peer->endpoint, peer->receives, BACKLOG, FOR_EVER));
	return NULL;
}

TEST(closing_sleeps_until_a_backlog_of_injects_is_delivered)
{
	struct peer *sender = &peers[0];
	pthread_t receiver;

	peers_open(FI_WAIT_UNSPEC);
	receiver = thread_start(receive_backlog, &peers[1]);
	for (int sent = 0; sent < BACKLOG;) {
		ssize_t err = fi_inject(sender->endpoint->ep, sender->out, SMALL, sender->other);

		ASSERT(!err || err == -FI_EAGAIN);
		sent += !err;
	}
	close_ep(sender->endpoint);
	thread_join(receiver);
	peers_close();
}

static int count_descriptors(bool inheritable_only)
{
	DIR *directory = opendir("/proc/self/fd");
	int count = 0;

	ASSERT(directory);
	for (struct dirent *entry; (entry = readdir(directory));) {
		int flags = fcntl((int)strtol(entry->d_name, NULL, 10), F_GETFD);

		count += !inheritable_only || !(flags & FD_CLOEXEC);
	}
	closedir(directory);
	return count;
}

static void assert_child_has(int descriptors)
{
	pid_t child = fork();
	int status;

	if (!child)
		_exit(count_descriptors(false) != descriptors);
	ASSERT_EQUAL(waitpid(child, &status, 0), child);
	ASSERT_EQUAL(status, 0);
}

TEST(descriptors_are_few_and_no_child_keeps_them)
{
	struct fi_eq_attr attr = { .wait_obj = FI_WAIT_FD };
	static struct fid_cntr *counters[4000];
	int at_first, inheritable, before;
	struct endpoint *endpoint;
	struct fid_eq *eq;

	endpoint_close(endpoint_open()); /* libfabric opens its own long-lived descriptors */
	at_first = count_descriptors(false);
	inheritable = count_descriptors(true);
	peers_open(FI_WAIT_FD);
	endpoint = peers[0].endpoint;
	ASSERT_OK(fi_eq_open(endpoint->fabric, &attr, &eq, NULL));
	before = count_descriptors(false);
	for (size_t i = 0; i < ARRAY_SIZE(counters); i++) {
		counters[i] = waitable_counter_open(endpoint, FI_WAIT_UNSPEC);
		ASSERT_EQUAL(fi_cntr_wait(counters[i], 1, i < 20), -FI_ETIMEDOUT);
	}
	ASSERT(count_descriptors(false) <= before + 1);
	ASSERT_EQUAL(count_descriptors(true), inheritable);
	assert_child_has(at_first);

	post_recv(&peers[0], SMALL);
	thread_join(thread_start(send_three, &peers[1]));
	await_entry(&peers[0]);
	for (size_t i = 0; i < ARRAY_SIZE(counters); i++)
		ASSERT_OK(fi_close(&counters[i]->fid));
	ASSERT_OK(fi_close(&eq->fid));
	peers_close();
	ASSERT_EQUAL(count_descriptors(false), at_first);
}

/* The Python test runs this under strace, and allows no system call between the getppid() calls. */
TEST(waitable_objects_are_polled_between_marks)
{
	struct fi_cq_tagged_entry entry;

	peers_open(FI_WAIT_UNSPEC);
	expect_count_timeout(&peers[0], 1);
	post_recv(&peers[0], SMALL);
	post_send_to_other(&peers[1], SMALL);
	getppid();
	while (fi_cntr_wait(peers[0].receives, 1, 0))
		ASSERT_EQUAL(fi_cntr_readerr(peers[1].receives), 0);
	ASSERT_EQUAL(fi_cq_read(peers[0].endpoint->cq, &entry, 1), 1);
	for (int i = 0; i < 100; i++) {
		ASSERT_EQUAL(fi_cq_read(peers[0].endpoint->cq, &entry, 1), -FI_EAGAIN);
		ASSERT_EQUAL(fi_cq_sread(peers[0].endpoint->cq, &entry, 1, NULL, 0), -FI_EAGAIN);
	}
	getppid();
	peers_close();
}
