// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Two ranks keep sends, receives, writes and reads going in both directions while
 * test_lost_device.py removes the NIC of rank 1. Operations must then fail cleanly, buffers that
 * were returned to the application must never be written again, and a new job must run once the NIC
 * is back.
 *
 * The ranks publish "busy" when traffic is flowing and "failed" when they have cleaned up. The
 * Python test publishes "restored".
 */
#include <string.h>
#include <sys/mman.h>

#include "tests/harness/message.h"
#include "tests/harness/pattern.h"
#include "tests/harness/oob.h"
#include "tests/harness/region.h"

#define VICTIM 1

#define ROUNDS 3
#define AREA (128 * KIB)
#define READ_SEED UINT64_MAX
#define CANARY 0xca

/*
 * The MR has several areas. Writes rotate among three, because a peer can be one round ahead, and
 * each round's write is checked in the next round.
 */
#define WRITE_AREAS 3
#define READ_AREA WRITE_AREAS
#define FILLER_AREA (WRITE_AREAS + 1)
#define REGION_SIZE ((WRITE_AREAS + 2) * AREA)

enum kind {
	SEND_EAGER,
	SEND_LARGE,
	RECEIVE_EAGER,
	RECEIVE_LARGE,
	WRITE,
	READ,
	FILLER, /* a write that is reposted until the others complete, to keep the NIC busy */
	KINDS
};

struct job {
	struct endpoint *self;
	struct region region;
	struct target peer;
	uint64_t round;
	struct op *ops[KINDS];
	int error; /* the first error that any operation had */
};

static size_t size_of(enum kind kind)
{
	if (kind == SEND_EAGER || kind == RECEIVE_EAGER)
		return MEDIUM;
	return kind == SEND_LARGE || kind == RECEIVE_LARGE ? LARGE : AREA;
}

static bool is_inbound(enum kind kind)
{
	return kind == RECEIVE_EAGER || kind == RECEIVE_LARGE || kind == READ;
}

static uint64_t seed_of(uint64_t round, int rank)
{
	return 2 * round + rank;
}

static void job_open(struct job *job, const char *name)
{
	*job = (struct job){ .self = rma_endpoint_open() };
	job->region = region_open(job->self, REGION_SIZE, REMOTE_ACCESS);
	pattern_fill(job->region.bytes + READ_AREA * AREA, AREA, READ_SEED);
	publish(name, &job->region.target, sizeof(job->region.target));
	look_up(!my_rank(), name, &job->peer, sizeof(job->peer));
}

static ssize_t try_post(struct job *job, enum kind kind, struct op *op)
{
	uint64_t area = kind == WRITE ? job->round % WRITE_AREAS : FILLER_AREA;
	fi_addr_t peer = address_of(job->self, &job->peer.owner);
	struct fid_ep *ep = job->self->ep;

	switch (kind) {
	case SEND_EAGER:
	case SEND_LARGE:
		return fi_tsend(ep, op->buffer, op->size, NULL, peer, op->size, op);
	case RECEIVE_EAGER:
	case RECEIVE_LARGE:
		return fi_trecv(ep, op->buffer, op->size, NULL, peer, op->size, 0, op);
	case READ:
		return fi_read(ep, op->buffer, op->size, NULL, peer,
			       job->peer.address + READ_AREA * AREA, job->peer.key, op);
	default:
		return fi_write(ep, op->buffer, op->size, NULL, peer,
				job->peer.address + area * AREA, job->peer.key, op);
	}
}

/* Posts an operation. An error from posting is recorded as if it were its completion. */
static void start(struct job *job, enum kind kind)
{
	struct op *op = op_new(job->self, size_of(kind));
	ssize_t result;

	if (job->ops[kind])
		op_release(job->ops[kind], op->size);
	job->ops[kind] = op;
	if (!is_inbound(kind))
		pattern_fill(op->buffer, op->size, seed_of(job->round, my_rank()));
	while ((result = try_post(job, kind, op)) == -FI_EAGAIN)
		progress();
	if (result) {
		op->done = true;
		op->result.err = (int)-result;
	}
}

/* An operation that succeeds must have the right data, however close it was to the fault. */
static void check(const struct job *job, enum kind kind)
{
	const struct op *op = job->ops[kind];

	if (op->done && !op->result.err && is_inbound(kind))
		pattern_require(op->buffer, op->size,
				kind == READ ? READ_SEED : seed_of(job->round, !my_rank()));
}

static bool round_is_over(struct job *job)
{
	bool all_done = true;

	for (enum kind kind = 0; kind < KINDS; kind++) {
		all_done &= job->ops[kind]->done;
		job->error = job->error ?: job->ops[kind]->result.err;
	}
	if (all_done || job->error)
		return true;
	if (job->ops[FILLER]->done)
		start(job, FILLER);
	return false;
}

static void run_round(struct job *job)
{
	uint64_t previous = job->round - 1;

	for (enum kind kind = 0; kind < KINDS; kind++)
		start(job, kind);
	while (!round_is_over(job))
		progress();
	for (enum kind kind = 0; kind < KINDS; kind++)
		check(job, kind);
	if (job->error)
		return;
	if (job->round)
		pattern_require(job->region.bytes + previous % WRITE_AREAS * AREA, AREA,
				seed_of(previous, !my_rank()));
	job->round++;
}

static void run_healthy_rounds(struct job *job)
{
	while (job->round < ROUNDS) {
		run_round(job);
		ASSERT_OK(-job->error);
	}
}

static void run_healthy_job(void)
{
	struct job job;

	job_open(&job, "healthy");
	run_healthy_rounds(&job);
	meet("end");
	region_close(&job.region);
}

static void assert_all_operations_end(struct job *job)
{
	for (enum kind kind = 0; kind < KINDS; kind++) {
		if (op_wait(job->ops[kind]) && job->ops[kind]->result.err != FI_ENODEV)
			fail("operation %d failed with \"%s\", which hides the cause", kind,
			     fi_strerror(job->ops[kind]->result.err));
		check(job, kind);
	}
	for (enum kind kind = 0; kind < KINDS; kind++)
		ASSERT_EQUAL(try_post(job, kind, job->ops[kind]), -FI_ENODEV);
}

static void assert_canaries(const uint8_t *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++)
		if (bytes[i] != CANARY)
			fail("byte %zu was written after the buffer was given back", i);
}

TEST(traffic_fails_and_can_restart)
{
	char token = 0;
	struct job job;

	job_open(&job, "doomed");
	run_healthy_rounds(&job);
	publish("busy", &token, sizeof(token));
	while (!job.error)
		run_round(&job);
	if (my_rank() == VICTIM) {
		assert_all_operations_end(&job);
	} else {
		ASSERT_OK(fi_close(&job.self->ep->fid));
		job.self->ep = NULL;
	}
	ASSERT_OK(fi_close(&job.region.mr->fid));

	memset(job.region.bytes, CANARY, REGION_SIZE);
	for (enum kind kind = 0; kind < KINDS; kind++)
		memset(job.ops[kind]->buffer, CANARY, size_of(kind));
	publish("failed", &token, sizeof(token));
	look_up(DRIVER_RANK, "restored", &token, sizeof(token));
	assert_canaries(job.region.bytes, REGION_SIZE);
	for (enum kind kind = 0; kind < KINDS; kind++)
		assert_canaries(job.ops[kind]->buffer, size_of(kind));

	ASSERT(!munmap(job.region.bytes, REGION_SIZE));
	endpoint_close(job.self);
	run_healthy_job();
}

TEST(new_job_runs)
{
	run_healthy_job();
}
