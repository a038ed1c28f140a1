// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/braid-sim/simulation.h"

#include <inttypes.h>
#include <stdlib.h>

#include "tools/braid-sim/dctcp.h"

/* A run is stuck if no byte is placed for this long, or while this many packets are sent. */
#define STALL_TIMEOUT (2 * WRITE_TIMEOUT * PS_PER_NS)
#define MAX_STALLED_PACKETS 10000000

void simulation_init(struct simulation *simulation, const struct options *options)
{
	*simulation = (struct simulation){
		.options = options,
		.loop.random = mix64(options->seed),
		/* For an in-network allreduce, the switches have a transport on each port too. */
		.hosts = allocate((options->scenario == ALLREDUCE ? 4UL : 1) * options->hosts,
				  sizeof(struct host)),
		.streams = allocate(options->streams, sizeof(struct stream)),
	};
	for (uint32_t i = 0; i < options->streams; i++)
		simulation->streams[i].history = SERIES_OF_SUMS;
	traffic_init(&simulation->traffic, &simulation->loop);
	simulation->traffic.over_dctcp = options->dctcp;
}

struct host *simulation_add_host(struct simulation *simulation, uint32_t port,
				 const struct braid_transport_user *callbacks, void *user)
{
	const struct options *options = simulation->options;
	struct host *host = &simulation->hosts[simulation->host_count++];
	const struct host_config config = {
		.burst = options->burst,
		.paths = options->paths,
		.rmem_max = options->rmem_max,
		.callbacks = callbacks,
		.user = user,
	};

	host_init(host, &simulation->fabric, port, &config);
	return host;
}

void simulation_populate(struct simulation *simulation, const uint32_t *slots)
{
	const struct options *options = simulation->options;
	struct fabric_config fabric = options->fabric;

	fabric.slow_pod = slots[0] / options->tree.pod_slots;
	fabric_init(&simulation->fabric, &simulation->loop, &options->tree, &fabric);
	for (uint32_t i = 0; i < options->hosts; i++)
		simulation_add_host(simulation, slots[i], &traffic_callbacks, &simulation->traffic);
}

void simulation_free(struct simulation *simulation)
{
	traffic_cancel(&simulation->traffic);
	for (uint32_t i = 0; i < simulation->host_count; i++)
		host_free(&simulation->hosts[i]);
	traffic_free(&simulation->traffic);
	fabric_free(&simulation->fabric);
	free(simulation->streams);
	free(simulation->hosts);
}

bool simulation_run(struct simulation *simulation)
{
	const struct traffic *traffic = &simulation->traffic;
	const struct fabric *fabric = &simulation->fabric;
	struct event_loop *loop = &simulation->loop;
	uint64_t placed = 0, placed_at = 0, injected = 0;

	while (!loop->failed && traffic->unfinished) {
		bool alive = event_loop_step(loop);

		if (traffic->placed != placed) {
			placed = traffic->placed;
			placed_at = loop->now;
			injected = fabric->injected;
		} else if (!alive || loop->now - placed_at > STALL_TIMEOUT ||
			   fabric->injected - injected > MAX_STALLED_PACKETS) {
			event_loop_fail(
				loop,
				"the run never finishes: %zu writes are unfinished, and no byte was placed after %" PRIu64
				" us",
				traffic->unfinished, (uint64_t)(placed_at / PS_PER_US));
		}
	}
	if (fabric->config.fail_at != NEVER && fabric->dead_link.since == NEVER)
		event_loop_fail(
			loop,
			"no link failed: no data crossed the core after the time given, in a run of %" PRIu64
			" us (give --fail-link an earlier time, or use more hosts)",
			(uint64_t)(loop->now / PS_PER_US));
	return !loop->failed;
}

void simulation_report_setting(const struct simulation *simulation, struct report *report)
{
	const struct options *options = simulation->options;

	report_word(report, "scenario", scenario_names[options->scenario]);
	report_count(report, "seed", options->seed);
	report_count(report, "hosts", options->hosts);
	report_count(report, "tree_k", options->tree.k);
	report_time(report, "round_trip_us", fabric_round_trip(&options->fabric));
}

void simulation_report_counters(const struct simulation *simulation, struct report *report)
{
	const struct fabric *fabric = &simulation->fabric;
	struct braid_transport_counters sum = { 0 };

	for (uint32_t i = 0; i < simulation->host_count; i++) {
		const struct braid_transport_counters *counters =
			braid_transport_counters(simulation->hosts[i].transport);

#define ADD(name) sum.name += counters->name;
		BRAID_TRANSPORT_COUNTERS(ADD)
#undef ADD
		dctcp_add_counters(&simulation->hosts[i], &sum);
	}
	report_count(report, "packets_sent", sum.packets_sent);
	report_count(report, "packets_resent", sum.packets_resent);
	report_count(report, "frames_duplicate", sum.frames_duplicate);
	report_count(report, "timeouts", sum.timeouts);
	report_count(report, "packets_trimmed", fabric->switching.trimmed);
	report_count(report, "packets_dropped", fabric->switching.dropped);
	report_count(report, "packets_marked", fabric->switching.marked);
	report_count(report, "packets_lost", fabric->lost);
	report_count(report, "deepest_queue_bytes", fabric->switching.deepest);
	if (fabric->dead_link.since != NEVER) {
		report_count(report, "dead_link_packets", fabric->dead_link.lost);
		report_time(report, "dead_link_used_us",
			    fabric->dead_link.last_data_at - fabric->dead_link.since);
	}
}
