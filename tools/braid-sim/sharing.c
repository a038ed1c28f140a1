// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The sharing scenario: long-lived flows with short and long RTTs join one bottleneck in turn, and
 * the result is how fairly they share it.
 */
#include <stdlib.h>

#include "tools/braid-sim/figure.h"
#include "tools/braid-sim/simulation.h"

/* Each flow starts between one and two times this long after the previous flow. */
#define STAGGER (250 * PS_PER_US)
/* The time from the last flow's start until the measurement begins. */
#define SETTLING_TIME (2 * PS_PER_MS)

/* This much is always outstanding, so that only its cwnd limits a sender. */
#define WRITE_SIZE (256 * KIB)
#define OUTSTANDING_WRITES 8

#define MEGABIT_TIME PS_PER_US /* the time of one bit at 1 Mb/s */

struct sharing {
	struct simulation *simulation;
	const struct port *link;
	struct timer phase;
	uint32_t started;
	uint64_t from; /* when the measurement began */

	/*
	 * These hold the counters at the start of the interval, and their increases once it has
	 * ended.
	 */
	uint64_t busy_time;
	uint64_t *bytes;
};

/*
 * The receiver is host 0. Its senders are 2, 4 and 6 links away in turn, and share only its link.
 */
static void place_around_receiver(struct simulation *simulation, uint32_t *slots)
{
	const struct tree *tree = &simulation->options->tree;
	const uint32_t strides[] = { 1, tree->edge_slots, tree->pod_slots };

	for (uint32_t i = 0; i < simulation->options->streams; i++) {
		slots[i + 1] = (1 + i / ARRAY_SIZE(strides)) * strides[i % ARRAY_SIZE(strides)];
		simulation->streams[i].from = &simulation->hosts[i + 1];
		simulation->streams[i].to = &simulation->hosts[0];
	}
}

/* The senders are under the first edge switch. Their receivers are 6 and 4 links away in turn. */
static void place_behind_uplink(struct simulation *simulation, uint32_t *slots)
{
	const struct tree *tree = &simulation->options->tree;
	const uint32_t strides[] = { tree->pod_slots, tree->edge_slots };
	uint32_t count = simulation->options->streams;

	for (uint32_t i = 0; i < count; i++) {
		slots[i] = (1 + i / ARRAY_SIZE(strides)) * strides[i % ARRAY_SIZE(strides)];
		slots[count + i] = i;
		simulation->streams[i].from = &simulation->hosts[count + i];
		simulation->streams[i].to = &simulation->hosts[i];
	}
}

/* Returns the link that is shared. */
static const struct port *place(struct simulation *simulation)
{
	bool uplink = simulation->options->shares_uplink;
	uint32_t *slots = allocate(simulation->options->hosts, sizeof(*slots));

	if (uplink)
		place_behind_uplink(simulation, slots);
	else
		place_around_receiver(simulation, slots);
	simulation_populate(simulation, slots);
	free(slots);
	return fabric_port(&simulation->fabric, uplink ? EDGE_TO_AGGREGATION : EDGE_TO_HOST, 0);
}

static void write_more(struct traffic *traffic, struct stream *stream)
{
	traffic_write(traffic, stream, WRITE_SIZE, 0);
}

static void schedule(struct sharing *sharing, void (*phase)(struct timer *timer), uint64_t delay)
{
	struct event_loop *loop = &sharing->simulation->loop;

	timer_init(&sharing->phase, phase);
	timer_set(&loop->timers, &sharing->phase, loop->now + delay);
}

static void sample_counters(struct sharing *sharing)
{
	const struct simulation *simulation = sharing->simulation;

	sharing->busy_time = port_busy_time(sharing->link) - sharing->busy_time;
	for (uint32_t i = 0; i < simulation->options->streams; i++)
		sharing->bytes[i] = simulation->streams[i].placed - sharing->bytes[i];
}

/*
 * No more writes are posted. Those that are outstanding still complete, so that they too are
 * checked.
 */
static void end_interval(struct timer *timer)
{
	struct sharing *sharing = container_of(timer, struct sharing, phase);

	sample_counters(sharing);
	sharing->simulation->traffic.ended = NULL;
}

static void begin_interval(struct timer *timer)
{
	struct sharing *sharing = container_of(timer, struct sharing, phase);

	sample_counters(sharing);
	sharing->from = sharing->simulation->loop.now;
	schedule(sharing, end_interval, sharing->simulation->options->interval);
}

static void start_next(struct timer *timer)
{
	struct sharing *sharing = container_of(timer, struct sharing, phase);
	struct simulation *simulation = sharing->simulation;

	for (unsigned int i = 0; i < OUTSTANDING_WRITES; i++)
		write_more(&simulation->traffic, &simulation->streams[sharing->started]);
	if (++sharing->started < simulation->options->streams)
		schedule(sharing, start_next,
			 STAGGER + event_loop_random_below(&simulation->loop, STAGGER));
	else
		schedule(sharing, begin_interval, SETTLING_TIME);
}

static void report_results(const struct sharing *sharing, struct report *report)
{
	const struct simulation *simulation = sharing->simulation;
	const struct options *options = simulation->options;
	uint64_t *hops = allocate(options->streams, sizeof(*hops));
	uint64_t *rates = allocate(options->streams, sizeof(*rates));
	uint64_t sum = 0, squares = 0;

	for (uint32_t i = 0; i < options->streams; i++) {
		const struct stream *stream = &simulation->streams[i];

		hops[i] = tree_hops(&options->tree, stream->from->end_node.slot,
				    stream->to->end_node.slot);
		rates[i] = multiply_divide(sharing->bytes[i] * 8, MEGABIT_TIME, options->interval);
		sum += rates[i];
		squares += rates[i] * rates[i];
	}
	simulation_report_setting(simulation, report);
	report_word(report, "link", options->shares_uplink ? "uplink" : "receiver");
	report_time(report, "interval_us", options->interval);
	report_counts(report, "flow_hops", hops, options->streams);
	report_counts(report, "flow_mbps", rates, options->streams);
	report_ratio(report, "jain", sum * sum, max_u64(options->streams * squares, 1));
	report_ratio(report, "utilisation", sharing->busy_time, options->interval);
	simulation_report_counters(simulation, report);
	free(rates);
	free(hops);
}

bool run_sharing(struct simulation *simulation, struct report *report, FILE *svg)
{
	struct sharing sharing = {
		.simulation = simulation,
		.link = place(simulation),
		.bytes = allocate(simulation->options->streams, sizeof(uint64_t)),
	};
	bool finished;

	simulation->traffic.ended = write_more;
	start_next(&sharing.phase);
	finished = simulation_run(simulation);
	if (finished)
		report_results(&sharing, report);
	if (finished && svg)
		draw_sharing(svg, simulation, sharing.from);
	timer_cancel(&simulation->loop.timers, &sharing.phase);
	free(sharing.bytes);
	return finished;
}
