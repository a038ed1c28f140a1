// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Rank 1 lives, but is away or cut off. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/system.h"
#include "tests/programs/harness/message.h"
#include "tests/programs/harness/ranks.h"
#include "tests/programs/harness/region.h"
#include "tests/programs/harness/timeout.h"

/* More than the receiver has buffers for. */
#define FLOOD 400

static struct endpoint *self;
static struct region region;
static struct target peer;

static void pair_up(void)
{
	self = rma_endpoint_open();
	region = region_open(self, LARGE, REMOTE_ACCESS);
	publish("target", &region.target, sizeof(region.target));
	look_up(!my_rank(), "target", &peer, sizeof(peer));
}

static void part(void)
{
	meet("done");
	region_close(&region);
}

static struct message nth(int i)
{
	return MESSAGE(.size = i % 100 ? MEDIUM : LARGE, .seed = i);
}

/* Posts all of it, announces that, and waits for it. */
static void exchange_everything(void)
{
	struct op *answer = post_receive(self, WANTED(.room = LARGE, .from = &peer.owner));
	struct op *write = post_write(self, peer, LARGE, 1);
	struct op *sends[FLOOD];

	for (int i = 0; i < FLOOD; i++)
		sends[i] = post_send(self, &peer.owner, nth(i));
	announce("posted");
	expect_written(write);
	expect_read(post_read(self, peer, LARGE), 1);
	for (int i = 0; i < FLOOD; i++)
		expect_sent(sends[i]);
	expect_message(answer, nth(0));
}

static void answer_everything(void)
{
	for (int i = 0; i < FLOOD; i++)
		expect_message(post_receive(self, just(nth(i))), nth(i));
	expect_sent(post_send(self, &peer.owner, nth(0)));
}

/* For ABSENCE seconds, half of them asleep and half computing. */
PROMISE(peer_that_stays_away_is_not_dead)
{
	uint64_t half = strtoul(getenv("ABSENCE") ?: "0", NULL, 10) / 2;

	require(half * SEC >= peer_timeout());
	pair_up();
	if (my_rank() == 0) {
		exchange_everything();
	} else {
		self->polling = POLL_NEVER;
		await(0, "posted");
		sleep(half);
		for (uint64_t until = braid_now() + half * SEC; braid_now() < until;)
			;
		self->polling = POLL_AND_READ;
		answer_everything();
	}
	part();
}

/* The test cuts the link once rank 0 is "ready", and mends it some time after it has "posted". */
PROMISE(short_outage_loses_nothing)
{
	pair_up();
	if (my_rank() == 0) {
		expect_written(post_write(self, peer, SMALL, 0));
		announce("ready");
		await(DIRECTOR, "cut");
		exchange_everything();
	} else {
		answer_everything();
	}
	part();
}

/* The test breaks the network once rank 0 is "ready", and mends it once that has "failed". */
static void name_the_fault(bool greet, int error, const char *words)
{
	struct endpoint *reader;
	struct op *ops[2];
	uint64_t began;

	pair_up();
	if (my_rank() == 1) {
		part();
		return;
	}
	reader = rma_endpoint_open();
	if (greet) {
		expect_written(post_write(self, peer, SMALL, 0));
		expect_read(post_read(reader, peer, SMALL), 0);
	}
	announce("ready");
	await(DIRECTOR, "cut");
	began = braid_now();
	ops[0] = post_write(self, peer, LARGE, 1);
	ops[1] = post_read(reader, peer, LARGE);
	for (size_t i = 0; i < ARRAY_SIZE(ops); i++) {
		require_equal(expect_lost(ops[i], &peer.owner, began), error);
		require(strstr(ops[i]->why, words));
	}
	announce("failed");
	await(DIRECTOR, "mended");
	expect_written(post_write(self, peer, LARGE, 2));
	expect_read(post_read(reader, peer, LARGE), 2);
	part();
}

PROMISE(firewall_is_named)
{
	name_the_fault(false, FI_EHOSTUNREACH, "never answered");
}

PROMISE(long_outage_is_named)
{
	name_the_fault(true, FI_ETIMEDOUT, "stopped answering");
}

PROMISE(small_mtu_is_named)
{
	name_the_fault(false, FI_EMSGSIZE, "only large packets are lost");
}
