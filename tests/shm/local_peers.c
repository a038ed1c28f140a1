// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Test cases for ranks of one host. test_local_peers.py checks by counters which path they took. */
#include <errno.h>
#include <rdma/fi_atomic.h>
#include <seccomp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/harness/message.h"
#include "tests/harness/oob.h"
#include "tests/harness/pages.h"
#include "tests/harness/pattern.h"
#include "tests/harness/region.h"
#include "util/system.h"

#define INCREMENTS 2000
#define MESSAGES 200

static struct endpoint *self;
static struct region region;

static void open_self(void)
{
	self = endpoint_open_with(rma_hints(FI_ATOMIC));
	region = region_open(self, LARGE, REMOTE_ACCESS);
	publish("target", &region.target, sizeof(region.target));
}

static struct target target_of(int rank)
{
	struct target target;

	look_up(rank, "target", &target, sizeof(target));
	return target;
}

static void finish(void)
{
	meet("done");
	region_close(&region);
}

static uint64_t fetch_and_increment(struct target target)
{
	struct op *op = op_new(self, 0);
	uint64_t one = 1, before;

	post(fi_fetch_atomic(self->ep, &one, 1, NULL, &before, NULL,
			     address_of(self, &target.owner), target.address, target.key, FI_UINT64,
			     FI_SUM, op));
	ASSERT_EQUAL(op_wait(op), 0);
	return before;
}

static void access_memory(struct target target, uint64_t seed)
{
	uint64_t before = fetch_and_increment(target);

	ASSERT_EQUAL(fetch_and_increment(target), before + 1);
	expect_written(post_write(self, target, LARGE, seed));
	expect_read(post_read(self, target, LARGE), seed);
}

/* Both ranks send at once, so each also has a copy of the other's to share. */
static void exchange(const struct name *peer, size_t size)
{
	struct op *send = post_send(self, peer, MESSAGE(.size = size, .seed = my_rank()));
	const struct message theirs = { .size = size, .seed = !my_rank() };

	expect_message(post_receive(self, just(theirs)), theirs);
	expect_sent(send);
}

static void exchange_everything(void)
{
	struct target peer = target_of(!my_rank());

	for (size_t size = 1; size <= 8 * MIB; size *= 2)
		exchange(&peer.owner, size + 1);
	access_memory(peer, my_rank());
}

TEST(everything_is_exact)
{
	open_self();
	exchange_everything();
	finish();
}

/* This is what the default seccomp profiles of older container runtimes do. */
static void deny_cma(void)
{
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);

	ASSERT(!seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1));
	ASSERT(!seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(process_vm_readv), 0));
	ASSERT(!seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(process_vm_writev), 0));
	ASSERT(!seccomp_load(filter));
	seccomp_release(filter);
}

TEST(cma_is_denied)
{
	deny_cma();
	everything_is_exact();
}

TEST(cma_is_denied_later_to_one_rank)
{
	open_self();
	exchange_everything();
	if (my_rank())
		deny_cma();
	exchange_everything();
	finish();
}

TEST(one_rank_forbids_shared_memory)
{
	bool permitted = my_rank();

	self = endpoint_prepare(rma_hints(FI_ATOMIC));
	ASSERT_OK(fi_setopt(&self->ep->fid, FI_OPT_ENDPOINT, BRAID_FI_OPT_SHARED_MEMORY_PERMITTED,
			    &permitted, sizeof(permitted)));
	ASSERT_OK(fi_enable(self->ep));
	region = region_open(self, LARGE, REMOTE_ACCESS);
	publish("target", &region.target, sizeof(region.target));
	exchange_everything();
	finish();
}

/* The two descriptors that are left are for the test's own files. */
TEST(one_rank_has_no_descriptors_to_spare)
{
	struct rlimit limit, lowered;
	int lowest_free;

	open_self();
	ASSERT(!getrlimit(RLIMIT_NOFILE, &limit));
	lowest_free = dup(STDERR_FILENO);
	close(lowest_free);
	lowered = (struct rlimit){ lowest_free + 2, limit.rlim_max };
	ASSERT(!setrlimit(RLIMIT_NOFILE, my_rank() ? &lowered : &limit));
	meet("lowered");
	exchange_everything();
	ASSERT(!setrlimit(RLIMIT_NOFILE, &limit));
	finish();
}

TEST(target_serves_rma_without_calling_the_provider)
{
	open_self();
	if (my_rank())
		self->polling = POLL_NEVER;
	else
		access_memory(target_of(1), 1);
	finish();
}

/* The reads fill the channel's table of requests, since this rank does not poll meanwhile. */
TEST(empty_writes_wait_for_a_request_slot)
{
	struct op *ops[MESSAGES];
	struct target peer;

	open_self();
	peer = target_of(!my_rank());
	for (int i = 0; i < MESSAGES; i++)
		ops[i] = i % 2 ? post_read(self, peer, SMALL) : post_write(self, peer, 0, 0);
	for (int i = 0; i < MESSAGES; i++)
		ASSERT_EQUAL(op_wait(ops[i]), 0);
	finish();
}

static struct message numbered(int sender, int number)
{
	return MESSAGE(.size = number % 10 ? SMALL : LARGE, .seed = number, .tag = sender,
		       .data = number + 1);
}

/* The first half of the messages goes by the NIC, since the receiver cannot accept a channel. */
TEST(order_holds_across_the_change_from_the_nic)
{
	struct op *sends[MESSAGES];
	struct name peer;
	pid_t pid = getpid();

	open_self();
	publish("pid", &pid, sizeof(pid));
	if (my_rank()) {
		for (int i = 0; i < MESSAGES; i++)
			expect_message(post_receive(self, WANTED(.size = LARGE)), numbered(0, i));
		finish();
		return;
	}
	peer = target_of(1).owner;
	look_up(1, "pid", &pid, sizeof(pid));
	announce("ready");
	await(DRIVER_RANK, "stopped");
	for (int i = 0; i < MESSAGES; i++) {
		if (i == MESSAGES / 2)
			ASSERT(!kill(pid, SIGCONT));
		sends[i] = post_send(self, &peer, numbered(0, i));
	}
	for (int i = 0; i < MESSAGES; i++)
		expect_sent(sends[i]);
	finish();
}

/* In the cases with three ranks, ranks 0 and 1 share memory and rank 2 uses the NIC. */
enum {
	HUB,
	LOCAL,
	REMOTE
};

static void finish_with_hub(void)
{
	announce("done");
	for (int rank = HUB; rank <= REMOTE; rank++)
		await(rank, "done");
	region_close(&region);
}

TEST(wildcard_receives_keep_the_order_of_local_and_remote_senders)
{
	int next[REMOTE + 1] = {};
	struct name hub;

	open_self();
	hub = target_of(HUB).owner;
	for (int i = 0; my_rank() != HUB && i < MESSAGES; i++)
		expect_sent(post_send(self, &hub, numbered(my_rank(), i)));
	for (int i = 0; my_rank() == HUB && i < 2 * MESSAGES; i++) {
		struct op *receive = post_receive(self, WANTED(.size = LARGE, .ignore = ANY_TAG));
		uint64_t sender = op_wait(receive) ? 0 : receive->result.tag;

		ASSERT(sender == LOCAL || sender == REMOTE);
		expect_message(receive, numbered((int)sender, next[sender]++));
	}
	finish_with_hub();
}

TEST(local_and_remote_atomics_are_coherent)
{
	struct target hub;

	open_self();
	hub = target_of(HUB);
	for (int i = 0; i < INCREMENTS; i++)
		fetch_and_increment(hub);
	announce("added");
	for (int rank = HUB; rank <= REMOTE; rank++)
		await(rank, "added");
	ASSERT(my_rank() != HUB || *(uint64_t *)region.bytes == 3 * INCREMENTS);
	finish_with_hub();
}

/* The flood ends only once the remote rank has had all its replies. */
TEST(local_flood_does_not_starve_the_network)
{
	const struct message ping = { .size = MEDIUM, .tag = REMOTE };
	const struct fi_msg_tagged unreported = { .addr = FI_ADDR_UNSPEC, .tag = LOCAL };
	struct name hub, remote;

	open_self();
	hub = target_of(HUB).owner;
	remote = target_of(REMOTE).owner;
	while (my_rank() == LOCAL && !is_published(REMOTE, "done")) {
		for (int i = 0; i < MESSAGES; i++)
			post(fi_tinject(self->ep, NULL, 0, address_of(self, &hub), LOCAL));
		if (!is_published(LOCAL, "flooding"))
			announce("flooding");
	}
	await(LOCAL, "flooding");
	for (int i = 0; my_rank() == REMOTE && i < MESSAGES; i++) {
		expect_sent(post_send(self, &hub, ping));
		expect_message(post_receive(self, just(ping)), ping);
	}
	for (int i = 0; my_rank() == HUB && i < MESSAGES; i++) {
		struct op *receive = post_receive(self, just(ping));

		while (!receive->done) {
			post(fi_trecvmsg(self->ep, &unreported, 0));
			progress();
		}
		expect_message(receive, ping);
		expect_sent(post_send(self, &remote, ping));
	}
	finish_with_hub();
}

/* Rank 1 posts no receive and does not call the provider until every send has completed. */
TEST(eager_sends_complete_before_their_receives_are_posted)
{
	const size_t sizes[] = { SMALL, 20 * KIB, 24 * KIB, 64 * KIB };
	const int count = 5 * ARRAY_SIZE(sizes);
	struct name peer;

	open_self();
	peer = target_of(!my_rank()).owner;
	self->polling = my_rank() ? POLL_NEVER : POLL_AND_READ;
	for (int i = 0; !my_rank() && i < count; i++)
		expect_sent(post_send(self, &peer,
				      MESSAGE(.size = sizes[i % ARRAY_SIZE(sizes)], .seed = i)));
	meet("sent");
	self->polling = POLL_AND_READ;
	for (int i = 0; my_rank() && i < count; i++)
		expect_message(post_receive(self, WANTED(.size = 64 * KIB)),
			       MESSAGE(.size = sizes[i % ARRAY_SIZE(sizes)], .seed = i));
	finish();
}
