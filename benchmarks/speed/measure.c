// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Measures ping-pong latency or streaming rate between two ranks.
 *
 * usage: PROGRAM MILLISECONDS TEST...
 * A test is ping:SIZE or stream:SIZE, and runs for about MILLISECONDS. Rank 0 prints the results.
 */
#include <err.h>
#include <stdlib.h>
#include <string.h>

#include "benchmarks/speed/backend.h"
#include "benchmarks/speed/report.h"
#include "util/parse.h"
#include "util/system.h"

#define MAX_ROUNDS (1 << 20)
#define WINDOW_BYTES (16 * MIB)

struct test {
	bool streams;
	uint64_t size;
	int window;
	uint8_t *out, *in;
};

static int rank;
static uint64_t samples[MAX_ROUNDS]; /* the duration of each round */

static void run_round(const struct test *test)
{
	uint64_t reply_size = test->streams ? 1 : test->size;

	if (!rank) {
		backend_send(test->out, test->size, test->window);
		backend_receive(test->in, reply_size, 1);
	} else {
		backend_receive(test->in, test->size, test->window);
		backend_send(test->out, reply_size, 1);
	}
}

/* Rank 0 tells rank 1 how many rounds come next. Zero ends the test. */
static uint64_t share_round_count(uint64_t rounds)
{
	if (rank)
		backend_receive(&rounds, sizeof(rounds), 1);
	else
		backend_send(&rounds, sizeof(rounds), 1);
	return rounds;
}

/*
 * Runs batches of rounds, which double in size but never run far past the time. Returns the number
 * of samples.
 */
static uint64_t run_initiator(const struct test *test, uint64_t time)
{
	uint64_t done = 0, spent = 0;

	for (uint64_t rounds = 1; rounds;) {
		uint64_t before;

		share_round_count(rounds);
		for (before = braid_now(); rounds; rounds--) {
			uint64_t took;

			run_round(test);
			took = braid_now() - before;
			samples[done++] = took;
			before += took;
			spent += took;
		}
		if (spent < time)
			rounds = min_u64(min_u64(done, (time - spent) * done / spent + 1),
					 MAX_ROUNDS - done);
	}
	return done;
}

static void run_responder(const struct test *test)
{
	for (uint64_t rounds = share_round_count(0); rounds; rounds = share_round_count(0))
		while (rounds--)
			run_round(test);
}

static void prepare(struct test *test, const char *name)
{
	const char *size = strchr(name, ':');
	uint64_t seed = 1;

	test->streams = !strncmp(name, "stream:", strlen("stream:"));
	if ((!test->streams && strncmp(name, "ping:", strlen("ping:"))) || !size ||
	    !braid_parse_size(size + 1, &test->size) || !test->size)
		errx(2, "%s: a test is ping:SIZE or stream:SIZE", name);
	test->window = test->streams ? (int)min_u64(max_u64(WINDOW_BYTES / test->size, 2),
						    BACKEND_MAX_WINDOW) :
				       1;
	test->out = malloc(test->size);
	test->in = calloc(1, test->size);
	if (!test->out || !test->in)
		errx(1, "%s: out of memory", name);
	for (uint64_t at = 0; at < test->size; at += sizeof(seed)) {
		uint64_t word = seeded_random(&seed);

		memcpy(test->out + at, &word, min_u64(sizeof(word), test->size - at));
	}
}

static void run(const char *name, uint64_t time)
{
	struct test test;

	prepare(&test, name);
	if (rank) {
		run_responder(&test);
	} else {
		/* The warm-up opens connections, grows congestion windows and fills the caches. */
		run_initiator(&test, time / 10);
		report(name, samples, run_initiator(&test, time), test.streams ? test.window : 2);
		share_round_count(0);
	}
	if ((rank || !test.streams) && memcmp(test.in, test.out, test.size))
		errx(1, "%s: the wrong bytes arrived", name);
	free(test.in);
	free(test.out);
}

int main(int argc, char **argv)
{
	uint64_t time;

	if (argc < 3 || !braid_parse_duration(argv[1], MSEC, &time))
		errx(2, "usage: %s MILLISECONDS ping:SIZE|stream:SIZE...", argv[0]);
	rank = backend_open();
	for (int i = 2; i < argc; i++)
		run(argv[i], time);
	backend_close();
	return 0;
}
