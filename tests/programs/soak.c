// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Random messages, RMA and atomics among processes that the test kills and replaces.
 * A rank is one life of a seat. Each knows from its model what every byte must be,
 * and an operation may fail only if the test has announced its peer's doom.
 */
#include <inttypes.h>
#include <rdma/fi_atomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/system.h"
#include "tests/programs/harness/pages.h"
#include "tests/programs/harness/pattern.h"
#include "tests/programs/harness/ranks.h"
#include "tests/programs/harness/region.h"
#include "tests/programs/harness/timeout.h"

/* As in tests/test_soak.py. */
#define SEATS 4
#define FIRST_RANK 16

#define LARGEST_BITS 19
#define LARGEST (1ULL << LARGEST_BITS)
#define NEWS_INTERVAL (50 * MSEC)
/* Beyond this, and the time that it takes to give up on a dead peer, an operation hangs. */
#define LONGEST_OPERATION (20 * SEC)
#define IDLE_MICROSECONDS 200

enum kind {
	SEND,
	RECEIVE,
	WRITE,
	READ,
	INCREMENT
};

/* One operation at a time, always at the same address. */
struct lane {
	struct op op;
	bool busy;
	enum kind kind;
	uint64_t seed, began;
	size_t offset, size;
	uint8_t *bytes;
};

struct peer {
	int rank;
	enum {
		AWAITED,
		ALIVE,
		DEAD
	} state;
	struct target slice; /* of its region, which only we touch */
	fi_addr_t address;
	uint8_t *model; /* of that slice */
	bool model_is_valid; /* our former life left its own bytes there */
	uint64_t sent, posted, received;
	struct lane sends[3], receives[3], one_sided;
};

static struct endpoint *self;
static struct peer peers[SEATS];
static uint64_t chance, operations, failures, remappings;
static bool stopping;

static struct peer *next_peer(struct peer *peer)
{
	peer = peer ? peer + 1 : peers;
	peer += peer - peers == my_rank() % SEATS;
	return peer < peers + SEATS ? peer : NULL;
}

/* Declares peer. */
#define for_each_peer() for (struct peer *peer = next_peer(NULL); peer; peer = next_peer(peer))

static uint64_t draw(uint64_t bound)
{
	return seeded_random(&chance) % bound;
}

/* Every power of two is as likely as any other. */
static size_t size_from(uint64_t random)
{
	return (random >> 8) % (1ULL << (random % LARGEST_BITS + 1));
}

static void begin(struct lane *lane, enum kind kind, uint64_t seed)
{
	uint8_t *bytes = lane->bytes ?: pages_private(LARGEST);
	size_t from = draw(LARGEST / PAGE) * PAGE;
	uint64_t fate = draw(16);

	/* A registration that outlived this would move the old pages' bytes. */
	if (fate == 0)
		pages_map(bytes + from, LARGEST - from, READ_WRITE, ANONYMOUS | MAP_FIXED, -1);
	else if (fate == 1)
		require(!madvise(bytes, from + PAGE, MADV_DONTNEED));
	remappings += fate <= 1;
	*lane = (struct lane){
		.busy = true, .kind = kind, .seed = seed, .size = size_from(seed), .bytes = bytes
	};
}

static uint64_t message_seed(int from, int to, uint64_t number)
{
	return mix64((uint64_t)from << 48 | (uint64_t)to << 32 | number);
}

/* All of a peer's messages have one tag, so only their order tells them apart. */
static void start_send(struct peer *peer, struct lane *lane)
{
	begin(lane, SEND, message_seed(my_rank(), peer->rank, peer->sent++));
	pattern_fill(lane->bytes, lane->size, lane->seed);
	post(fi_tsend(self->ep, lane->bytes, lane->size, NULL, peer->address, 0, &lane->op));
}

static void start_receive(struct peer *peer, struct lane *lane)
{
	begin(lane, RECEIVE, message_seed(peer->rank, my_rank(), peer->posted++));
	post(fi_trecv(self->ep, lane->bytes, LARGEST, NULL, peer->address, 0, 0, &lane->op));
}

static void start_one_sided(struct peer *peer, struct lane *lane)
{
	static const uint64_t one = 1;
	uint64_t address, key = peer->slice.key;

	begin(lane, peer->model_is_valid ? WRITE + draw(3) : WRITE, draw(UINT64_MAX));
	if (!peer->model_is_valid)
		lane->size = LARGEST;
	else if (lane->kind == INCREMENT)
		lane->size = sizeof(one);
	lane->offset = draw(LARGEST - lane->size + 1) & (lane->kind == INCREMENT ? ~7ULL : ~0ULL);
	address = peer->slice.address + lane->offset;

	if (lane->kind == WRITE) {
		pattern_fill(lane->bytes, lane->size, lane->seed);
		post(fi_write(self->ep, lane->bytes, lane->size, NULL, peer->address, address, key,
			      &lane->op));
	} else if (lane->kind == READ) {
		post(fi_read(self->ep, lane->bytes, lane->size, NULL, peer->address, address, key,
			     &lane->op));
	} else {
		post(fi_fetch_atomic(self->ep, &one, 1, NULL, lane->bytes, NULL, peer->address,
				     address, key, FI_UINT64, FI_SUM, &lane->op));
	}
}

static void check(struct peer *peer, const struct lane *lane)
{
	uint8_t *model = peer->model + lane->offset;

	if (lane->kind == RECEIVE) {
		require_equal(lane->op.result.len, lane->size);
		pattern_require(lane->bytes, lane->size, lane->seed);
		peer->received++;
	} else if (lane->kind == WRITE) {
		pattern_fill(model, lane->size, lane->seed);
		peer->model_is_valid = true;
	} else if (lane->kind != SEND) {
		require(!memcmp(lane->bytes, model, lane->size));
		if (lane->kind == INCREMENT)
			++*(uint64_t *)model;
	}
}

static bool is_doomed(int rank)
{
	char event[32];

	snprintf(event, sizeof(event), "doomed-%d", rank);
	return is_published(DIRECTOR, event);
}

static void end(struct peer *peer, struct lane *lane)
{
	lane->busy = false;
	if (!lane->op.result.err) {
		check(peer, lane);
		operations++;
		return;
	}
	if (!is_doomed(peer->rank))
		fail("rank %d lives, yet: %s", peer->rank, lane->op.why);
	peer->state = DEAD;
	failures++;
}

static void require_no_hang(const struct peer *peer, struct lane *lane)
{
	uint64_t now = braid_now();

	/* Until it sends, it may still be waiting for our former life to time out. */
	if (!lane->began || !peer->received)
		lane->began = now;
	if (now - lane->began > LONGEST_OPERATION &&
	    (now - lane->began > LONGEST_OPERATION + peer_timeout() || !is_doomed(peer->rank)))
		fail("an operation of kind %d towards rank %d hangs", lane->kind, peer->rank);
}

/* Returns how many of them are busy. */
static size_t tend(struct peer *peer, struct lane *lanes, size_t count,
		   void (*start)(struct peer *peer, struct lane *lane))
{
	size_t busy = 0;

	for (struct lane *lane = lanes; lane < lanes + count; lane++) {
		if (lane->busy && lane->op.done)
			end(peer, lane);
		if (!lane->busy && start && peer->state == ALIVE && !draw(4))
			start(peer, lane);
		if (lane->busy && lane->kind != RECEIVE)
			require_no_hang(peer, lane);
		busy += lane->busy;
	}
	return busy;
}

/* Returns whether all that we have asked of the peer is done. */
static bool tend_peer(struct peer *peer)
{
	size_t asked = tend(peer, peer->sends, ARRAY_SIZE(peer->sends),
			    stopping ? NULL : start_send) +
		       tend(peer, &peer->one_sided, 1, stopping ? NULL : start_one_sided);
	size_t posted = tend(peer, peer->receives, ARRAY_SIZE(peer->receives), start_receive);

	if (peer->state == DEAD && !asked && !posted) {
		must(fi_av_remove(self->av, &peer->address, 1, 0));
		peer->rank += SEATS;
		peer->state = AWAITED;
	}
	return !asked;
}

static void adopt(struct peer *peer)
{
	look_up(peer->rank, "target", &peer->slice, sizeof(peer->slice));
	peer->slice = target_at(peer->slice, my_rank() % SEATS * LARGEST);
	require_equal(fi_av_insert(self->av, &peer->slice.owner, 1, &peer->address, 0, NULL), 1);
	peer->sent = peer->posted = peer->received = 0;
	peer->model_is_valid = false;
	peer->state = ALIVE;
}

/* The test gives the ranks that are left, by seat, when it says "stop". */
static int last_ranks[SEATS];

static void read_news(void)
{
	static uint64_t due;

	if (braid_now() < due)
		return;
	due = braid_now() + NEWS_INTERVAL;
	for_each_peer() {
		if (peer->state == AWAITED && is_published(peer->rank, "target"))
			adopt(peer);
	}
	if (!stopping && is_published(DIRECTOR, "stop")) {
		look_up(DIRECTOR, "stop", last_ranks, sizeof(last_ranks));
		stopping = true;
	}
}

/* Returns whether all is done that was asked of the last ranks. */
static bool take_turn(void)
{
	uint64_t before = operations;
	bool done = true;

	read_news();
	for (int i = 0; i < 4 * SEATS; i++)
		progress();
	for_each_peer()
		done &= tend_peer(peer) && peer->state == ALIVE &&
			peer->rank == last_ranks[peer - peers];
	if (operations == before)
		usleep(IDLE_MICROSECONDS);
	return done;
}

static void await_all(const char *event)
{
	for_each_peer() {
		while (!is_published(peer->rank, event))
			take_turn();
	}
}

static void receive_all_that_was_sent(void)
{
	uint64_t sent[SEATS];

	for (int seat = 0; seat < SEATS; seat++)
		sent[seat] = peers[seat].sent;
	publish("sent", sent, sizeof(sent));
	await_all("sent");
	for_each_peer() {
		look_up(peer->rank, "sent", sent, sizeof(sent));
		while (peer->received < sent[my_rank() % SEATS])
			take_turn();
		require_equal(peer->received, sent[my_rank() % SEATS]);
	}
}

PROMISE(nothing_goes_wrong)
{
	struct region region;

	chance = my_rank();
	self = endpoint_open_with(rma_hints(FI_ATOMIC));
	region = region_open(self, SEATS * LARGEST, REMOTE_ACCESS);
	for_each_peer() {
		peer->model = pages_private(LARGEST);
		peer->rank = FIRST_RANK + (int)(peer - peers);
		while (is_doomed(peer->rank))
			peer->rank += SEATS;
	}
	publish("target", &region.target, sizeof(region.target));

	while (!take_turn())
		;
	receive_all_that_was_sent();
	printf("operations=%" PRIu64 "\nfailures=%" PRIu64 "\nremappings=%" PRIu64 "\n", operations,
	       failures, remappings);
	announce("done");
	for_each_peer()
		await(peer->rank, "done");
	region_close(&region);
}
