// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * A soak test: random messages, RMA and atomics among ranks that harness/soak.py kills and
 * replaces.
 *
 * SLOTS processes run at a time. A rank's slot is its number modulo SLOTS, and its replacement
 * is rank + SLOTS. Each rank checks every byte against a model. An operation may fail only if
 * the test has signalled that it is killing the peer.
 */
#include <inttypes.h>
#include <rdma/fi_atomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/system.h"
#include "tests/harness/pages.h"
#include "tests/harness/pattern.h"
#include "tests/harness/oob.h"
#include "tests/harness/region.h"
#include "tests/harness/timeout.h"

/* These must match harness/soak.py. */
#define SLOTS 4
#define FIRST_RANK 16

#define MAX_SIZE_BITS 19
#define MAX_SIZE (1ULL << MAX_SIZE_BITS)
#define OOB_POLL_INTERVAL (50 * MSEC)
/* An operation that takes longer has hung. One towards a killed peer also gets the peer timeout. */
#define OPERATION_TIMEOUT (20 * SEC)
#define IDLE_MICROSECONDS 200

enum kind {
	SEND,
	RECEIVE,
	WRITE,
	READ,
	INCREMENT
};

/*
 * A request runs one operation at a time and always reuses its buffer, so
 * the MR cache gets hits.
 */
struct request {
	struct op op;
	bool busy;
	enum kind kind;
	uint64_t seed, start_time;
	size_t offset, size;
	uint8_t *bytes;
};

struct peer {
	int rank;
	enum {
		STARTING,
		ALIVE,
		DEAD
	} state;
	struct target slice; /* the part of the peer's MR that only this slot accesses */
	fi_addr_t address;
	uint8_t *model; /* what the slice must hold */
	bool model_is_valid; /* false while the slice holds a predecessor's data */
	uint64_t sent, posted, received;
	struct request sends[3], receives[3], one_sided;
};

static struct endpoint *self;
static struct peer peers[SLOTS];
static uint64_t random_state, operations, failures, remappings;
static bool stopping;

static struct peer *next_peer(struct peer *peer)
{
	peer = peer ? peer + 1 : peers;
	peer += peer - peers == my_rank() % SLOTS;
	return peer < peers + SLOTS ? peer : NULL;
}

/* Loops over the other slots, and declares the variable `peer`. */
#define for_each_peer() for (struct peer *peer = next_peer(NULL); peer; peer = next_peer(peer))

static uint64_t random_below(uint64_t bound)
{
	return seeded_random(&random_state) % bound;
}

/* Returns a size whose logarithm is uniformly distributed. */
static size_t size_from(uint64_t random)
{
	return (random >> 8) % (1ULL << (random % MAX_SIZE_BITS + 1));
}

static void prepare_request(struct request *request, enum kind kind, uint64_t seed)
{
	uint8_t *bytes = request->bytes ?: pages_private(MAX_SIZE);
	size_t from = random_below(MAX_SIZE / PAGE) * PAGE;
	uint64_t choice = random_below(16);

	/* Sometimes replace the pages. A stale cached MR would then move the old pages' data. */
	if (choice == 0)
		pages_map(bytes + from, MAX_SIZE - from, READ_WRITE, ANONYMOUS | MAP_FIXED, -1);
	else if (choice == 1)
		ASSERT(!madvise(bytes, from + PAGE, MADV_DONTNEED));
	remappings += choice <= 1;
	*request = (struct request){
		.busy = true, .kind = kind, .seed = seed, .size = size_from(seed), .bytes = bytes
	};
}

static uint64_t message_seed(int from, int to, uint64_t number)
{
	return mix64((uint64_t)from << 48 | (uint64_t)to << 32 | number);
}

/* All messages have one tag and a seed from their number, so any reordering fails the check. */
static void start_send(struct peer *peer, struct request *request)
{
	prepare_request(request, SEND, message_seed(my_rank(), peer->rank, peer->sent++));
	pattern_fill(request->bytes, request->size, request->seed);
	post(fi_tsend(self->ep, request->bytes, request->size, NULL, peer->address, 0,
		      &request->op));
}

static void start_receive(struct peer *peer, struct request *request)
{
	prepare_request(request, RECEIVE, message_seed(peer->rank, my_rank(), peer->posted++));
	post(fi_trecv(self->ep, request->bytes, MAX_SIZE, NULL, peer->address, 0, 0, &request->op));
}

static void start_one_sided(struct peer *peer, struct request *request)
{
	static const uint64_t one = 1;
	uint64_t address, key = peer->slice.key;

	prepare_request(request, peer->model_is_valid ? WRITE + random_below(3) : WRITE,
			random_below(UINT64_MAX));
	if (!peer->model_is_valid)
		request->size = MAX_SIZE;
	else if (request->kind == INCREMENT)
		request->size = sizeof(one);
	request->offset = random_below(MAX_SIZE - request->size + 1) &
			  (request->kind == INCREMENT ? ~7ULL : ~0ULL);
	address = peer->slice.address + request->offset;

	if (request->kind == WRITE) {
		pattern_fill(request->bytes, request->size, request->seed);
		post(fi_write(self->ep, request->bytes, request->size, NULL, peer->address, address,
			      key, &request->op));
	} else if (request->kind == READ) {
		post(fi_read(self->ep, request->bytes, request->size, NULL, peer->address, address,
			     key, &request->op));
	} else {
		post(fi_fetch_atomic(self->ep, &one, 1, NULL, request->bytes, NULL, peer->address,
				     address, key, FI_UINT64, FI_SUM, &request->op));
	}
}

static void verify_request(struct peer *peer, const struct request *request)
{
	uint8_t *model = peer->model + request->offset;

	if (request->kind == RECEIVE) {
		ASSERT_EQUAL(request->op.result.len, request->size);
		pattern_require(request->bytes, request->size, request->seed);
		peer->received++;
	} else if (request->kind == WRITE) {
		pattern_fill(model, request->size, request->seed);
		peer->model_is_valid = true;
	} else if (request->kind != SEND) {
		ASSERT(!memcmp(request->bytes, model, request->size));
		if (request->kind == INCREMENT)
			++*(uint64_t *)model;
	}
}

static bool is_being_killed(int rank)
{
	char event[32];

	snprintf(event, sizeof(event), "killing-%d", rank);
	return is_published(DRIVER_RANK, event);
}

static void complete_request(struct peer *peer, struct request *request)
{
	request->busy = false;
	if (!request->op.result.err) {
		verify_request(peer, request);
		operations++;
		return;
	}
	if (!is_being_killed(peer->rank))
		fail("rank %d is alive, but an operation towards it failed: %s", peer->rank,
		     request->op.why);
	peer->state = DEAD;
	failures++;
}

static void assert_no_hang(const struct peer *peer, struct request *request)
{
	uint64_t now = braid_now();

	/*
	 * A peer that has sent nothing may still be waiting for this
	 * rank's predecessor to time out.
	 */
	if (!request->start_time || !peer->received)
		request->start_time = now;
	if (now - request->start_time > OPERATION_TIMEOUT &&
	    (now - request->start_time > OPERATION_TIMEOUT + peer_timeout() ||
	     !is_being_killed(peer->rank)))
		fail("an operation of kind %d towards rank %d hangs", request->kind, peer->rank);
}

/*
 * Completes requests and randomly starts others, unless `start` is NULL.
 * Returns how many are busy.
 */
static size_t progress_requests(struct peer *peer, struct request *requests, size_t count,
				void (*start)(struct peer *peer, struct request *request))
{
	size_t busy = 0;

	for (struct request *request = requests; request < requests + count; request++) {
		if (request->busy && request->op.done)
			complete_request(peer, request);
		if (!request->busy && start && peer->state == ALIVE && !random_below(4))
			start(peer, request);
		if (request->busy && request->kind != RECEIVE)
			assert_no_hang(peer, request);
		busy += request->busy;
	}
	return busy;
}

/* Returns whether all sends, RMA and atomics towards the peer have completed. */
static bool progress_peer(struct peer *peer)
{
	size_t outstanding = progress_requests(peer, peer->sends, ARRAY_SIZE(peer->sends),
					       stopping ? NULL : start_send) +
			     progress_requests(peer, &peer->one_sided, 1,
					       stopping ? NULL : start_one_sided);
	size_t posted = progress_requests(peer, peer->receives, ARRAY_SIZE(peer->receives),
					  start_receive);

	if (peer->state == DEAD && !outstanding && !posted) {
		ASSERT_OK(fi_av_remove(self->av, &peer->address, 1, 0));
		peer->rank += SLOTS;
		peer->state = STARTING;
	}
	return !outstanding;
}

static void add_peer(struct peer *peer)
{
	look_up(peer->rank, "target", &peer->slice, sizeof(peer->slice));
	peer->slice = target_at(peer->slice, my_rank() % SLOTS * MAX_SIZE);
	ASSERT_EQUAL(fi_av_insert(self->av, &peer->slice.owner, 1, &peer->address, 0, NULL), 1);
	peer->sent = peer->posted = peer->received = 0;
	peer->model_is_valid = false;
	peer->state = ALIVE;
}

/* The final rank of each slot, which the test publishes under the key "stop". */
static int last_ranks[SLOTS];

static void poll_oob(void)
{
	static uint64_t due;

	if (braid_now() < due)
		return;
	due = braid_now() + OOB_POLL_INTERVAL;
	for_each_peer() {
		if (peer->state == STARTING && is_published(peer->rank, "target"))
			add_peer(peer);
	}
	if (!stopping && is_published(DRIVER_RANK, "stop")) {
		look_up(DRIVER_RANK, "stop", last_ranks, sizeof(last_ranks));
		stopping = true;
	}
}

/* Returns whether the test has said "stop" and all operations towards the final ranks are done. */
static bool run_once(void)
{
	uint64_t before = operations;
	bool done = true;

	poll_oob();
	for (int i = 0; i < 4 * SLOTS; i++)
		progress();
	for_each_peer()
		done &= progress_peer(peer) && peer->state == ALIVE &&
			peer->rank == last_ranks[peer - peers];
	if (operations == before)
		usleep(IDLE_MICROSECONDS);
	return done;
}

static void await_all(const char *event)
{
	for_each_peer() {
		while (!is_published(peer->rank, event))
			run_once();
	}
}

static void receive_all_that_was_sent(void)
{
	uint64_t sent[SLOTS];

	for (int slot = 0; slot < SLOTS; slot++)
		sent[slot] = peers[slot].sent;
	publish("sent", sent, sizeof(sent));
	await_all("sent");
	for_each_peer() {
		look_up(peer->rank, "sent", sent, sizeof(sent));
		while (peer->received < sent[my_rank() % SLOTS])
			run_once();
		ASSERT_EQUAL(peer->received, sent[my_rank() % SLOTS]);
	}
}

TEST(random_operations_match_the_model)
{
	struct region region;

	random_state = my_rank();
	self = endpoint_open_with(rma_hints(FI_ATOMIC));
	/* Buffered sends to a killed peer fail so. One lost towards a living peer shows in the counts. */
	self->injects_may_fail = getenv("FI_BRAID_BUFFERED_SENDS");
	region = region_open(self, SLOTS * MAX_SIZE, REMOTE_ACCESS);
	for_each_peer() {
		peer->model = pages_private(MAX_SIZE);
		peer->rank = FIRST_RANK + (int)(peer - peers);
		while (is_being_killed(peer->rank))
			peer->rank += SLOTS;
	}
	publish("target", &region.target, sizeof(region.target));

	while (!run_once())
		;
	receive_all_that_was_sent();
	printf("operations=%" PRIu64 "\nfailures=%" PRIu64 "\nremappings=%" PRIu64 "\n", operations,
	       failures, remappings);
	announce("done");
	for_each_peer()
		await(peer->rank, "done");
	region_close(&region);
}
