// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Test cases in which rank 1 is alive but makes no progress, or the network to it is broken.
 * test_outages.py runs them, and cuts and restores the link.
 */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/system.h"
#include "tests/harness/message.h"
#include "tests/harness/oob.h"
#include "tests/harness/region.h"
#include "tests/harness/timeout.h"

/* More messages than the receiver has buffers for, so that its NIC sends RNR NAKs. */
#define FLOOD 400

static struct endpoint *self;
static struct region region;
static struct target peer;

static void set_up(void)
{
	self = rma_endpoint_open();
	region = region_open(self, LARGE, REMOTE_ACCESS);
	publish("target", &region.target, sizeof(region.target));
	look_up(!my_rank(), "target", &peer, sizeof(peer));
}

static void tear_down(void)
{
	meet("done");
	region_close(&region);
}

static struct message nth_message(int i)
{
	return MESSAGE(.size = i % 100 ? MEDIUM : LARGE, .seed = i);
}

/* Posts a receive, a write and FLOOD sends, announces "posted", and checks that all succeed. */
static void send_everything(void)
{
	struct op *reply = post_receive(self, WANTED(.size = LARGE, .from = &peer.owner));
	struct op *write = post_write(self, peer, LARGE, 1);
	struct op *sends[FLOOD];

	for (int i = 0; i < FLOOD; i++)
		sends[i] = post_send(self, &peer.owner, nth_message(i));
	announce("posted");
	expect_written(write);
	expect_read(post_read(self, peer, LARGE), 1);
	for (int i = 0; i < FLOOD; i++)
		expect_sent(sends[i]);
	expect_message(reply, nth_message(0));
}

static void receive_everything(void)
{
	for (int i = 0; i < FLOOD; i++)
		expect_message(post_receive(self, just(nth_message(i))), nth_message(i));
	expect_sent(post_send(self, &peer.owner, nth_message(0)));
}

/* Rank 1 stays out of libfabric for ABSENCE seconds: it sleeps for half, and spins for half. */
TEST(peer_that_makes_no_progress_is_not_dead)
{
	uint64_t half = strtoul(getenv("ABSENCE") ?: "0", NULL, 10) / 2;

	ASSERT(half * SEC >= peer_timeout());
	set_up();
	if (my_rank() == 0) {
		send_everything();
	} else {
		self->polling = POLL_NEVER;
		await(0, "posted");
		sleep(half);
		for (uint64_t until = braid_now() + half * SEC; braid_now() < until;)
			;
		self->polling = POLL_AND_READ;
		receive_everything();
	}
	tear_down();
}

/* The test cuts the link once rank 0 is "ready", and restores it a while after "posted". */
TEST(short_outage_loses_nothing)
{
	set_up();
	if (my_rank() == 0) {
		expect_written(post_write(self, peer, SMALL, 0));
		announce("ready");
		await(DRIVER_RANK, "cut");
		send_everything();
	} else {
		receive_everything();
	}
	tear_down();
}

/*
 * The test breaks the network once rank 0 is "ready", and restores it after "failed". In between, a
 * write and a read must fail with the given error and explanation, and afterwards both must work.
 * The read has its own endpoint, so that it does not merely fail along with the write.
 */
static void expect_diagnosis(bool make_contact, int error, const char *explanation)
{
	struct endpoint *reader;
	struct op *ops[2];
	uint64_t start;

	set_up();
	if (my_rank() == 1) {
		tear_down();
		return;
	}
	reader = rma_endpoint_open();
	if (make_contact) {
		expect_written(post_write(self, peer, SMALL, 0));
		expect_read(post_read(reader, peer, SMALL), 0);
	}
	announce("ready");
	await(DRIVER_RANK, "cut");
	start = braid_now();
	ops[0] = post_write(self, peer, LARGE, 1);
	ops[1] = post_read(reader, peer, LARGE);
	for (size_t i = 0; i < ARRAY_SIZE(ops); i++) {
		ASSERT_EQUAL(expect_lost(ops[i], &peer.owner, start), error);
		ASSERT(strstr(ops[i]->why, explanation));
	}
	announce("failed");
	await(DRIVER_RANK, "restored");
	expect_written(post_write(self, peer, LARGE, 2));
	expect_read(post_read(reader, peer, LARGE), 2);
	tear_down();
}

TEST(firewall_is_diagnosed)
{
	expect_diagnosis(false, FI_EHOSTUNREACH, "never answered");
}

TEST(long_outage_is_diagnosed)
{
	expect_diagnosis(true, FI_ETIMEDOUT, "stopped answering");
}

TEST(small_mtu_is_diagnosed)
{
	expect_diagnosis(false, FI_EMSGSIZE, "only large packets are lost");
}

/*
 * The test cuts the link once rank 0 is "ready", and restores it long after rank 1 is "closing".
 * Rank 1 exited normally, so rank 0's directed receive must stay posted.
 */
TEST(peer_that_ends_during_an_outage_is_not_taken_for_dead)
{
	struct op *receive;

	set_up();
	if (my_rank() == 1) {
		expect_sent(post_send(self, &peer.owner, nth_message(1)));
		await(DRIVER_RANK, "cut");
		announce("closing");
		exit(0);
	}
	expect_message(post_receive(self, just(nth_message(1))), nth_message(1));
	receive = post_receive(self, WANTED(.size = SMALL, .from = &peer.owner));
	announce("ready");
	await(DRIVER_RANK, "restored");
	for (uint64_t until = braid_now() + 3 * SEC; braid_now() < until; usleep(1000))
		progress();
	ASSERT_OK(fi_cancel(&self->ep->fid, receive));
	expect_error(receive, FI_ECANCELED);
	region_close(&region);
}

/* The test drops so many of rank 1's packets that the write's first ACKs are among them. */
TEST(write_succeeds_though_its_target_exits_on_seeing_it)
{
	static const uint8_t zeroes[SMALL];

	set_up();
	if (my_rank() == 0) {
		expect_written(post_write(self, peer, SMALL, 1));
		region_close(&region);
		return;
	}
	while (!memcmp(region.bytes, zeroes, sizeof(zeroes)))
		progress();
	exit(0);
}
