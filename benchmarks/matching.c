// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Measures the cost of matching a message among few posted receives, and among many. */
#include <err.h>
#include <stdio.h>
#include <time.h>

#include "benchmarks/median.h"
#include "libbraid/device/select.h"
#include "libbraid/msg/match.h"
#include "libbraid/msg/msg.h"

#define FEW 10
#define MANY 100000
#define SAMPLES 101
#define BATCH 1000
#define TIMEOUT_MS 10000

/* An endpoint that sends to itself, and a bare matcher. Each has a receive for every tag. */
struct setup {
	uint64_t receives;
	struct msg_worker *worker;
	struct msg_endpoint *endpoint;
	struct list completions;
	struct matcher matcher;
	struct match_receive matchable[MANY];
	uint64_t oldest;
	uint64_t seed;
};

static void post_receive(struct setup *setup, uint64_t tag)
{
	const struct msg_op_args args = { .tag = tag, .flags = MSG_OP_TAGGED | MSG_OP_SIGNALED };

	if (msg_receive(setup->endpoint, &args))
		errx(1, "cannot post a receive");
}

static void set_up_matcher(struct setup *setup)
{
	if (!matcher_init(&setup->matcher, 1))
		errx(1, "out of memory");
	for (uint64_t tag = 0; tag < setup->receives; tag++) {
		setup->matchable[tag].pattern.tag = tag;
		matcher_add_receive(&setup->matcher, &setup->matchable[tag]);
	}
}

static void set_up(struct setup *setup)
{
	struct braid_device_info infos[BRAID_MAX_DEVICES];
	struct braid_error error = { "there is no loopback interface" };

	if (device_select(&(struct device_request){ .name = "soft:lo" }, infos, &error) < 1 ||
	    msg_worker_open(infos, NULL, &setup->worker, &error) ||
	    msg_endpoint_open(setup->worker,
			      &(struct msg_endpoint_config){ .timeout_ms = TIMEOUT_MS },
			      &setup->endpoint, &error))
		errx(1, "%s", error.text);
	list_init(&setup->completions);
	msg_endpoint_bind(setup->endpoint,
			  &(struct msg_bindings){ .receives = &setup->completions });
	for (uint64_t tag = 0; tag < setup->receives; tag++)
		post_receive(setup, tag);
	set_up_matcher(setup);
}

/* Sends an empty message, waits for its receive, and posts that again. */
static void whole_message(struct setup *setup, uint64_t tag)
{
	const struct msg_op_args args = { .peer = msg_endpoint_address(setup->endpoint),
					  .tag = tag,
					  .flags = MSG_OP_TAGGED };
	struct msg_completion *done;

	if (msg_send(setup->endpoint, &args))
		errx(1, "cannot post a send");
	do
		msg_worker_progress(setup->worker);
	while (list_empty(&setup->completions));
	done = container_of(setup->completions.next, struct msg_completion, entry);
	if (done->status || done->tag != tag)
		errx(1, "the wrong receive completed");
	msg_completion_free(done);
	post_receive(setup, tag);
}

static void matcher_alone(struct setup *setup, uint64_t tag)
{
	struct match_receive *receive = matcher_find_receive(&setup->matcher, setup, tag);

	matcher_remove_receive(&setup->matcher, receive);
	matcher_add_receive(&setup->matcher, receive);
}

static uint64_t oldest(struct setup *setup)
{
	return setup->oldest++ % setup->receives;
}

/* This is the worst case for a linear search from the oldest receive. */
static uint64_t newest(struct setup *setup)
{
	return 0;
}

/* This is the worst case for the CPU's caches. */
static uint64_t any(struct setup *setup)
{
	return seeded_random(&setup->seed) % setup->receives;
}

/* The caller's thread runs the NIC too, so this leaves out only other programs. */
static uint64_t cpu_time(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return (uint64_t)now.tv_sec * SEC + (uint64_t)now.tv_nsec;
}

/* The setups take turns, so that a change in the machine's load falls on both. */
static void measure(const char *name, void (*match)(struct setup *, uint64_t),
		    uint64_t (*pick)(struct setup *), struct setup setups[2])
{
	uint64_t samples[2][SAMPLES];
	double few, many;

	for (size_t i = 0; i < 2UL * SAMPLES; i++) {
		struct setup *setup = &setups[i % 2];
		uint64_t start = cpu_time();

		for (size_t n = 0; n < BATCH; n++)
			match(setup, pick(setup));
		samples[i % 2][i / 2] = cpu_time() - start;
	}
	few = median(samples[0], SAMPLES) / BATCH;
	many = median(samples[1], SAMPLES) / BATCH;
	printf("%-30s %11.0f %15.0f %6.2f\n", name, few, many, many / few);
}

int main(void)
{
	static struct setup setups[2];

	setups[0].receives = FEW;
	setups[1].receives = MANY;
	set_up(&setups[0]);
	set_up(&setups[1]);
	printf("%-30s %2d receives %6d receives %6s\n", "median nanoseconds", FEW, MANY, "ratio");
	measure("message, oldest receive", whole_message, oldest, setups);
	measure("message, newest receive", whole_message, newest, setups);
	measure("message, any at random", whole_message, any, setups);
	measure("matcher alone, oldest receive", matcher_alone, oldest, setups);
	measure("matcher alone, newest receive", matcher_alone, newest, setups);
	measure("matcher alone, any at random", matcher_alone, any, setups);
	return 0;
}
