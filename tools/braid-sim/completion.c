// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The incast, permutation and ring scenarios, in which all flows start at once and the result is
 * their completion times.
 */
#include <stdlib.h>

#include "tools/braid-sim/figure.h"
#include "tools/braid-sim/ideal.h"
#include "tools/braid-sim/simulation.h"

#define RING_CHUNK (128 * KIB)

static void place_at_random(struct simulation *simulation)
{
	uint32_t count = simulation->options->tree.slots;
	uint32_t *slots = allocate(count, sizeof(*slots));

	for (uint32_t i = 0; i < count; i++) {
		uint64_t other = event_loop_random_below(&simulation->loop, i + 1);

		slots[i] = slots[other];
		slots[other] = i;
	}
	simulation_populate(simulation, slots);
	free(slots);
}

/*
 * Each host sends to the host before it. Hosts are placed at random, so that is a random
 * permutation.
 */
static void assign_streams(struct simulation *simulation)
{
	const struct options *options = simulation->options;

	for (uint32_t i = 0; i < options->streams; i++) {
		simulation->streams[i].from = &simulation->hosts[(i + 1) % options->hosts];
		simulation->streams[i].to = &simulation->hosts[options->scenario == INCAST ? 0 : i];
	}
}

/*
 * Forwards a chunk to the next host. It goes round the ring twice: for the reduce-scatter, and for
 * the allgather.
 */
static void forward_chunk(struct traffic *traffic, struct stream *stream, uint64_t size,
			  uint32_t step)
{
	struct simulation *simulation = container_of(traffic, struct simulation, traffic);
	uint32_t hosts = simulation->options->hosts;
	size_t next = (size_t)(stream - simulation->streams + hosts - 1) % hosts;

	if (step + 1 < 2 * (hosts - 1))
		traffic_write(traffic, &simulation->streams[next], size, step + 1);
}

static void start(struct simulation *simulation)
{
	const struct options *options = simulation->options;
	uint64_t size = options->size, chunk = size;

	if (options->scenario == RING) {
		size = divide_up(size, options->hosts);
		chunk = RING_CHUNK;
		simulation->traffic.arrived = forward_chunk;
	}
	for (uint32_t i = 0; i < options->streams; i++) {
		for (uint64_t offset = 0; offset < size; offset += chunk)
			traffic_write(&simulation->traffic, &simulation->streams[i],
				      min_u64(chunk, size - offset), 0);
	}
}

static int compare_times(const void *left, const void *right)
{
	uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;

	return (a > b) - (a < b);
}

static void report_results(struct simulation *simulation, struct report *report, FILE *svg)
{
	size_t count = simulation->options->streams;
	uint64_t ideal = ideal_time(&simulation->fabric, simulation->streams, count);
	uint64_t *times = allocate(count, sizeof(*times));

	for (size_t i = 0; i < count; i++)
		times[i] = simulation->streams[i].finished_at;
	qsort(times, count, sizeof(*times), compare_times);

	simulation_report_setting(simulation, report);
	report_count(report, "size_bytes", simulation->options->size);
	report_time(report, "fastest_us", times[0]);
	report_time(report, "median_us", times[count / 2]);
	report_time(report, "slowest_us", times[count - 1]);
	report_time(report, "ideal_us", ideal);
	report_ratio(report, "ratio", times[count - 1], ideal);
	simulation_report_counters(simulation, report);
	if (svg)
		draw_completion(svg, simulation, times, ideal);
	free(times);
}

bool run_completion(struct simulation *simulation, struct report *report, FILE *svg)
{
	place_at_random(simulation);
	assign_streams(simulation);
	start(simulation);
	if (!simulation_run(simulation))
		return false;
	report_results(simulation, report, svg);
	return true;
}
