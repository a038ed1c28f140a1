// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Blocking waits sleep, and lose no wake-up: most have no timeout, so a lost one hangs. */
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/programs/harness/message.h"
#include "tests/programs/harness/sleeper.h"

#define ROUNDS 300
#define WAITERS 4
#define BACKLOG 2000

struct player {
	struct endpoint *endpoint;
	struct fid_cntr *receives;
	fi_addr_t other;
	bool serves;
	uint8_t in[128 * KIB], out[128 * KIB];
};

static struct player players[2];
static atomic_bool game_over;

static void players_open(enum fi_wait_obj kind)
{
	for (int i = 0; i < 2; i++) {
		struct player *player = &players[i];

		player->endpoint = sleeper_prepare(kind);
		player->receives = sleeper_counter(player->endpoint, kind);
		player->serves = i;
		must(fi_ep_bind(player->endpoint->ep, &player->receives->fid, FI_RECV));
		must(fi_enable(player->endpoint->ep));
	}
	for (int i = 0; i < 2; i++)
		players[i].other = address_of(players[i].endpoint, &players[!i].endpoint->name);
}

static void close_ep(struct endpoint *endpoint)
{
	if (endpoint->ep)
		must(fi_close(&endpoint->ep->fid));
	endpoint->ep = NULL;
}

static void players_close(void)
{
	for (int i = 0; i < 2; i++) {
		close_ep(players[i].endpoint);
		must(fi_close(&players[i].receives->fid));
	}
	endpoint_close_all();
}

static void post_in(struct player *player, size_t size)
{
	must(fi_recv(player->endpoint->ep, player->in, size, NULL, FI_ADDR_UNSPEC, player->in));
}

static void post_out(struct player *player, size_t size)
{
	must(fi_send(player->endpoint->ep, player->out, size, NULL, player->other, player->out));
}

static void await_entry(const struct player *player)
{
	struct fi_cq_tagged_entry entry;

	require_equal(sleep_for_entry(player->endpoint, &entry, FOR_EVER), 1);
}

static void miss_entry(void *endpoint, int timeout)
{
	struct fi_cq_tagged_entry entry;

	require_equal(sleep_for_entry(endpoint, &entry, timeout), -FI_EAGAIN);
}

static void miss_count(void *argument, int timeout)
{
	struct player *player = argument;

	require_equal(sleep_for_count(player->endpoint, player->receives, 2, timeout),
		      -FI_ETIMEDOUT);
}

PROMISE(waits_use_no_processor_until_they_time_out)
{
	for_each_wait_object(kind) {
		players_open(kind);
		post_in(&players[0], SMALL);
		miss_entry(players[0].endpoint, 1);
		post_out(&players[1], SMALL);
		await_entry(&players[0]);
		await_entry(&players[1]);
		require_sleep(miss_entry, players[0].endpoint);
		require_sleep(miss_count, &players[0]);
		miss_entry(players[0].endpoint, 0);
		miss_count(&players[0], 0);
		must(fi_cntr_wait(players[0].receives, 1, 0));
		players_close();
	}
}

static void *play(void *argument)
{
	struct player *player = argument;
	uint64_t seed = player->serves;

	for (uint64_t round = 1; round <= ROUNDS; round++) {
		size_t size = round % 16 ? SMALL : sizeof(player->out);

		if (player->serves)
			post_out(player, size);
		dawdle(&seed);
		post_in(player, size);
		if (seeded_random(&seed) % 2)
			must(sleep_for_count(player->endpoint, player->receives, round, FOR_EVER));
		await_entry(player);
		dawdle(&seed);
		if (!player->serves)
			post_out(player, size);
		await_entry(player);
	}
	require_equal(fi_cntr_read(player->receives), ROUNDS);
	return NULL;
}

static void play_game(enum fi_wait_obj kind, void *(*bystander)(void *))
{
	pthread_t opponent, third = 0;

	players_open(kind);
	game_over = false;
	if (bystander)
		third = thread_start(bystander, NULL);
	opponent = thread_start(play, &players[1]);
	play(&players[0]);
	thread_join(opponent);
	game_over = true;
	if (bystander)
		thread_join(third);
	players_close();
}

PROMISE(every_completion_wakes_its_waiter)
{
	for_each_wait_object(kind)
		play_game(kind, NULL);
}

/* Takes the NIC's entries, and its interrupts, from under the players. */
static void *meddle(void *unused)
{
	uint64_t seed = 3;

	while (!game_over) {
		struct fid_cntr *counter = players[seeded_random(&seed) % 2].receives;

		dawdle(&seed);
		require_equal(fi_cntr_wait(counter, UINT64_MAX, seeded_random(&seed) % 8 == 0),
			      -FI_ETIMEDOUT);
	}
	return NULL;
}

PROMISE(waiter_wakes_though_another_thread_took_the_news)
{
	for_each_wait_object(kind)
		play_game(kind, meddle);
}

struct runner {
	struct endpoint *endpoint;
	struct fid_cntr *counter;
	struct runner *next;
	uint64_t seed;
};

static void *relay(void *argument)
{
	struct runner *runner = argument;

	for (uint64_t lap = 1; lap <= ROUNDS; lap++) {
		must(sleep_for_count(runner->endpoint, runner->counter, lap, FOR_EVER));
		dawdle(&runner->seed);
		if (lap % 2)
			must(fi_cntr_add(runner->next->counter, 1));
		else
			must(fi_cntr_set(runner->next->counter,
					 fi_cntr_read(runner->next->counter) + 1));
	}
	return NULL;
}

PROMISE(counters_of_one_domain_each_wake_their_own_waiter)
{
	const enum fi_wait_obj kinds[WAITERS] = { FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_UNSPEC,
						  FI_WAIT_FD };
	struct endpoint *endpoint = sleeper_open(FI_WAIT_NONE);
	struct runner runners[WAITERS];
	pthread_t threads[WAITERS];

	for (int i = 0; i < WAITERS; i++)
		runners[i] = (struct runner){ endpoint, sleeper_counter(endpoint, kinds[i]),
					      &runners[(i + 1) % WAITERS], i };
	for (int i = 0; i < WAITERS; i++)
		threads[i] = thread_start(relay, &runners[i]);
	must(fi_cntr_add(runners[0].counter, 1));
	for (int i = 0; i < WAITERS; i++)
		thread_join(threads[i]);
	for (int i = 0; i < WAITERS; i++) {
		require_equal(fi_cntr_read(runners[i].counter), ROUNDS + !i);
		must(fi_close(&runners[i].counter->fid));
	}
}

static void *signal_soon(void *cq)
{
	static uint64_t seed;

	dawdle(&seed);
	must(fi_cq_signal(cq));
	return NULL;
}

/* Even on a domain that has no lock. */
PROMISE(signal_ends_one_wait_whether_it_comes_before_or_during)
{
	for_each_wait_object(kind) {
		struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_TAGGED, .wait_obj = kind };
		struct endpoint *endpoint = endpoint_prepare_with_cq(open_mpi_hints(), &attr);
		struct fid *cq = &endpoint->cq->fid;
		struct fi_cq_tagged_entry entry;

		for (int round = 0; round < ROUNDS / 3; round++) {
			pthread_t thread = thread_start(signal_soon, endpoint->cq);

			if (kind == FI_WAIT_UNSPEC)
				require_equal(sleep_for_entry(endpoint, &entry, FOR_EVER),
					      -FI_EAGAIN);
			while (kind == FI_WAIT_FD && !fi_trywait(endpoint->fabric, &cq, 1))
				require(is_readable(descriptor_of(cq), FOR_EVER));
			thread_join(thread);
		}
		require_sleep(miss_entry, endpoint);
	}
}

static void do_nothing(int number)
{
}

PROMISE(signal_handler_ends_a_wait_on_a_queue_but_not_on_a_counter)
{
	const struct itimerval often = { { .tv_usec = 20000 }, { .tv_usec = 20000 } };

	players_open(FI_WAIT_UNSPEC);
	signal(SIGALRM, do_nothing);
	require(!setitimer(ITIMER_REAL, &often, NULL));
	miss_entry(players[0].endpoint, FOR_EVER);
	require_sleep(miss_count, &players[0]);
	require(!setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL));
	players_close();
}

static void *add_error_soon(void *counter)
{
	static uint64_t seed;

	dawdle(&seed);
	must(fi_cntr_adderr(counter, 1));
	return NULL;
}

PROMISE(each_error_ends_one_wait_on_a_counter)
{
	for_each_wait_object(kind) {
		struct player *player = &players[0];

		players_open(kind);
		for (int round = 0; round < ROUNDS / 10; round++) {
			pthread_t thread = thread_start(add_error_soon, player->receives);

			require_equal(sleep_for_count(player->endpoint, player->receives, 1,
						      FOR_EVER),
				      -FI_EAVAIL);
			thread_join(thread);
			miss_count(player, 0);
		}
		post_in(player, 1);
		post_out(&players[1], SMALL);
		require_equal(sleep_for_count(player->endpoint, player->receives, 1, FOR_EVER),
			      -FI_EAVAIL);
		require_equal(sleep_for_failure(player->endpoint), FI_ETRUNC);
		players_close();
	}
}

static void *send_three(void *player)
{
	for (int i = 0; i < 3; i++) {
		post_out(player, SMALL);
		await_entry(player);
	}
	return NULL;
}

PROMISE(threshold_holds_a_read_back_until_there_are_so_many)
{
	const enum fi_wait_obj kinds[] = { FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_YIELD };
	struct fi_cq_tagged_entry entries[4];
	fi_addr_t sources[4];

	for (size_t k = 0; k < ARRAY_SIZE(kinds); k++) {
		pthread_t sender;

		players_open(kinds[k]);
		for (int i = 0; i < 3; i++)
			post_in(&players[0], SMALL);
		sender = thread_start(send_three, &players[1]);
		require_equal(fi_cq_sreadfrom(players[0].endpoint->cq, entries, 4, sources,
					      (void *)3, FOR_EVER),
			      3);
		thread_join(sender);
		players_close();
	}
}

/* The NIC has delivered the announcement, so only a probe can find that the peer has gone. */
PROMISE(peer_that_goes_away_fails_the_wait)
{
	for_each_wait_object(kind) {
		struct player *sender = &players[0];

		players_open(kind);
		post_out(sender, sizeof(sender->out));
		post_out(sender, SMALL);
		await_entry(sender);
		close_ep(players[1].endpoint);
		require_equal(sleep_for_failure(sender->endpoint), FI_ECONNRESET);
		players_close();
	}
}

static void *receive_backlog(void *argument)
{
	struct player *player = argument;

	for (int i = 0; i < BACKLOG; i++)
		post_in(player, SMALL);
	must(sleep_for_count(player->endpoint, player->receives, BACKLOG, FOR_EVER));
	return NULL;
}

PROMISE(closing_sleeps_until_a_backlog_of_injects_is_delivered)
{
	struct player *sender = &players[0];
	pthread_t receiver;

	players_open(FI_WAIT_UNSPEC);
	receiver = thread_start(receive_backlog, &players[1]);
	for (int sent = 0; sent < BACKLOG;) {
		ssize_t err = fi_inject(sender->endpoint->ep, sender->out, SMALL, sender->other);

		require(!err || err == -FI_EAGAIN);
		sent += !err;
	}
	close_ep(sender->endpoint);
	thread_join(receiver);
	players_close();
}

static int count_descriptors(bool inheritable_only)
{
	DIR *folder = opendir("/proc/self/fd");
	int count = 0;

	require(folder);
	for (struct dirent *entry; (entry = readdir(folder));) {
		int flags = fcntl((int)strtol(entry->d_name, NULL, 10), F_GETFD);

		count += !inheritable_only || !(flags & FD_CLOEXEC);
	}
	closedir(folder);
	return count;
}

static void require_child_has(int descriptors)
{
	pid_t child = fork();
	int status;

	if (!child)
		_exit(count_descriptors(false) != descriptors);
	require_equal(waitpid(child, &status, 0), child);
	require_equal(status, 0);
}

PROMISE(descriptors_are_few_and_no_child_keeps_them)
{
	struct fi_eq_attr attr = { .wait_obj = FI_WAIT_FD };
	static struct fid_cntr *counters[4000];
	int at_first, inheritable, before;
	struct endpoint *endpoint;
	struct fid_eq *eq;

	endpoint_close(endpoint_open()); /* libfabric opens what it keeps */
	at_first = count_descriptors(false);
	inheritable = count_descriptors(true);
	players_open(FI_WAIT_FD);
	endpoint = players[0].endpoint;
	must(fi_eq_open(endpoint->fabric, &attr, &eq, NULL));
	before = count_descriptors(false);
	for (size_t i = 0; i < ARRAY_SIZE(counters); i++) {
		counters[i] = sleeper_counter(endpoint, FI_WAIT_UNSPEC);
		require_equal(fi_cntr_wait(counters[i], 1, i < 20), -FI_ETIMEDOUT);
	}
	require(count_descriptors(false) <= before + 1);
	require_equal(count_descriptors(true), inheritable);
	require_child_has(at_first);

	post_in(&players[0], SMALL);
	thread_join(thread_start(send_three, &players[1]));
	await_entry(&players[0]);
	for (size_t i = 0; i < ARRAY_SIZE(counters); i++)
		must(fi_close(&counters[i]->fid));
	must(fi_close(&eq->fid));
	players_close();
	require_equal(count_descriptors(false), at_first);
}

/* getppid() marks the part that is watched for system calls. */
PROMISE(waitable_objects_are_polled_between_marks)
{
	struct fi_cq_tagged_entry entry;

	players_open(FI_WAIT_UNSPEC);
	miss_count(&players[0], 1);
	post_in(&players[0], SMALL);
	post_out(&players[1], SMALL);
	getppid();
	while (fi_cntr_wait(players[0].receives, 1, 0))
		require_equal(fi_cntr_readerr(players[1].receives), 0);
	require_equal(fi_cq_read(players[0].endpoint->cq, &entry, 1), 1);
	for (int i = 0; i < 100; i++) {
		require_equal(fi_cq_read(players[0].endpoint->cq, &entry, 1), -FI_EAGAIN);
		require_equal(fi_cq_sread(players[0].endpoint->cq, &entry, 1, NULL, 0), -FI_EAGAIN);
	}
	getppid();
	players_close();
}
