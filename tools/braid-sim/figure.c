// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/braid-sim/figure.h"

#include <inttypes.h>

#include "tools/braid-sim/chart.h"

#define MAX_TEXT 192
#define KILO 1000ULL

/* These colours can be told apart with any kind of colour vision. */
#define BLUE "#0072b2"
#define RED "#d55e00"
#define GREEN "#009e73"

struct text {
	char bytes[MAX_TEXT];
	size_t length;
};

#define append(text, ...)                                                                   \
	((text)->length = min_u64((text)->length + snprintf((text)->bytes + (text)->length, \
							    MAX_TEXT - (text)->length,      \
							    __VA_ARGS__),                   \
				  MAX_TEXT - 1))

static void append_size(struct text *text, uint64_t size)
{
	static const struct {
		const char *name;
		uint64_t bytes;
	} units[] = {
		{ "MB", KILO * KILO }, { "MiB", MIB }, { "kB", KILO }, { "KiB", KIB }, { "B", 1 },
	};
	size_t i = 0;

	while (size % units[i].bytes)
		i++;
	append(text, "%" PRIu64 " %s", size / units[i].bytes, units[i].name);
}

static void describe_scenario(struct text *text, const struct options *options)
{
	static const char *const names[] = {
		[INCAST] = "Incast",
		[PERMUTATION] = "Permutation",
		[RING] = "Ring allreduce",
	};

	if (options->scenario == SHARING) {
		append(text, "%u flows share %s", options->streams,
		       options->shares_uplink ? "an uplink" : "a receiver's link");
		return;
	}
	append(text, "%s of %u %s%s, ", names[options->scenario], options->streams,
	       options->scenario == INCAST ? "sender" : "host", options->streams == 1 ? "" : "s");
	append_size(text, options->size);
	if (options->scenario != RING)
		append(text, " each");
}

static void describe_fabric(struct text *text, const struct options *options)
{
	const struct fabric_config *fabric = &options->fabric;
	const struct tree *tree = &options->tree;

	append(text, "%u Gb/s, RTT %u µs, %s%s",
	       (unsigned int)(GIGABIT_BYTE_TIME / fabric->byte_time),
	       (unsigned int)(fabric_round_trip(fabric) / PS_PER_US),
	       fabric->marks ? "ECN" : "no ECN", fabric->trims ? ", trimming" : "");
	if (options->dctcp)
		append(text, ", DCTCP");
	else if (options->paths == 1)
		append(text, ", one path");
	if (options->burst != MAX_BURST)
		append(text, ", bursts of %u", options->burst);
	if (options->scenario != SHARING && tree->uplinks < tree->edge_slots)
		append(text, ", oversubscribed %u:1", tree->edge_slots / tree->uplinks);
	if (fabric->slow_links)
		append(text, ", %u slow link%s", fabric->slow_links,
		       fabric->slow_links == 1 ? "" : "s");
	if (fabric->loss)
		append(text, ", %g%% loss", 100.0 * (double)fabric->loss / CERTAIN);
	append(text, ", seed %" PRIu64, options->seed);
}

static void begin(struct chart *chart, FILE *file, const struct options *options, uint64_t end)
{
	struct text title = { 0 }, subtitle = { 0 };

	describe_scenario(&title, options);
	describe_fabric(&subtitle, options);
	chart_begin(chart, file, title.bytes, subtitle.bytes, end);
}

/*
 * Returns a copy of the series that covers the whole run, so that all series have bins of one
 * width.
 */
static struct series whole_run(const struct series *series, const struct event_loop *loop)
{
	struct series copy = *series;

	series_reach(&copy, loop->now);
	return copy;
}

/* Draws a point at the middle of each bin that ends before `end`. */
static void draw_series(struct chart *chart, const struct series *series, uint64_t end,
			const char *colour)
{
	uint64_t width = 1ULL << series->shift;

	chart_begin_line(chart, colour);
	for (size_t i = 0; i < SERIES_BINS && (i + 1) * width <= end; i++)
		chart_point(chart, i * width + width / 2, series->bins[i]);
	chart_end_line(chart);
}

static void draw_queue(struct chart *chart, const struct fabric *fabric, uint64_t end)
{
	struct series depth = whole_run(&fabric->switching.depth, fabric->loop);

	chart_panel(chart, "Deepest queue (kB)", fabric->switching.deepest, KILO);
	draw_series(chart, &depth, end, RED);
	if (fabric->dead_link.since <= end)
		chart_time_marker(chart, fabric->dead_link.since, "link fails");
}

void draw_completion(FILE *file, const struct simulation *simulation, const uint64_t *times,
		     uint64_t ideal)
{
	uint64_t count = simulation->options->streams, end = times[count - 1];
	struct chart chart;

	begin(&chart, file, simulation->options, max_u64(end, ideal));

	/* The unit is `count`, so that one flow adds 100 and the axis reads in percent. */
	chart_panel(&chart, "Flows complete (%)", 100 * count, count);
	chart_begin_line(&chart, BLUE);
	chart_point(&chart, 0, 0);
	for (uint64_t i = 0; i < count; i++) {
		chart_point(&chart, times[i], 100 * i);
		chart_point(&chart, times[i], 100 * (i + 1));
	}
	chart_end_line(&chart);
	chart_time_marker(&chart, ideal, "ideal");

	draw_queue(&chart, &simulation->fabric, end);
	chart_end(&chart);
}

void draw_sharing(FILE *file, const struct simulation *simulation, uint64_t from)
{
	static const struct {
		const char *colour, *label;
	} distances[] = { { GREEN, "2 links" }, { BLUE, "4 links" }, { RED, "6 links" } };
	const struct options *options = simulation->options;
	uint64_t end = from + options->interval;
	uint64_t width = 1ULL << whole_run(&simulation->streams->history, &simulation->loop).shift;
	uint64_t gigabit = width / GIGABIT_BYTE_TIME; /* bytes in a bin, at 1 Gb/s */
	bool seen[ARRAY_SIZE(distances)] = { false };
	struct chart chart;

	begin(&chart, file, options, end);
	chart_panel(&chart, "Throughput of each flow (Gb/s)",
		    GIGABIT_BYTE_TIME / options->fabric.byte_time * gigabit, gigabit);
	for (uint32_t i = 0; i < options->streams; i++) {
		const struct stream *stream = &simulation->streams[i];
		unsigned int hops = tree_hops(&options->tree, stream->from->end_node.slot,
					      stream->to->end_node.slot);
		struct series history = whole_run(&stream->history, &simulation->loop);

		draw_series(&chart, &history, end, distances[hops / 2 - 1].colour);
		seen[hops / 2 - 1] = true;
	}
	for (size_t i = ARRAY_SIZE(distances); i--;) {
		if (seen[i])
			chart_legend(&chart, distances[i].colour, distances[i].label);
	}
	chart_time_marker(&chart, from, "measured from here");

	draw_queue(&chart, &simulation->fabric, end);
	chart_end(&chart);
}
