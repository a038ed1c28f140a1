// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * An allreduce among hosts by recursive doubling, to compare with. Hosts fill the first slots,
 * so the early rounds stay within an edge switch or a pod, and adding takes them no time.
 */
#include <stdlib.h>

#include "tools/braid-sim/simulation.h"

struct doubling {
	struct simulation *simulation;
	uint32_t rounds;
	uint32_t *heard; /* by host: a bit for each round */
	uint32_t *round; /* by host: the one that it is in */
	uint64_t ended_at;
};

static void send_round(struct doubling *run, uint32_t host)
{
	struct simulation *simulation = run->simulation;
	uint32_t round = run->round[host];
	struct stream *stream = &simulation->streams[host * run->rounds + round];

	stream->from = &simulation->hosts[host];
	stream->to = &simulation->hosts[host ^ 1U << round];
	traffic_write(&simulation->traffic, stream, simulation->options->size, round);
}

static void arrived(struct traffic *traffic, struct stream *stream, uint64_t size, uint32_t round)
{
	struct doubling *run = container_of(traffic, struct simulation, traffic)->scenario;
	uint32_t host = (uint32_t)(stream->to - run->simulation->hosts);

	run->heard[host] |= 1U << round;
	while (run->heard[host] >> run->round[host] & 1) {
		if (++run->round[host] < run->rounds)
			send_round(run, host);
	}
	run->ended_at = traffic->world->now;
}

bool run_doubling(struct simulation *simulation, struct report *report, FILE *svg)
{
	uint32_t hosts = simulation->options->hosts;
	uint32_t *slots = allocate(hosts, sizeof(*slots));
	struct doubling run = {
		.simulation = simulation,
		.rounds = __builtin_ctz(hosts),
		.heard = allocate(hosts, sizeof(uint32_t)),
		.round = allocate(hosts, sizeof(uint32_t)),
	};

	for (uint32_t host = 0; host < hosts; host++)
		slots[host] = host;
	simulation_populate(simulation, slots);
	simulation->scenario = &run;
	simulation->traffic.arrived = arrived;
	for (uint32_t host = 0; host < hosts; host++)
		send_round(&run, host);
	if (simulation_run(simulation)) {
		simulation_report_setting(simulation, report);
		report_count(report, "size_bytes", simulation->options->size);
		report_time(report, "slowest_us", run.ended_at);
		simulation_report_counters(simulation, report);
	}
	simulation->scenario = NULL;
	free(run.round);
	free(run.heard);
	free(slots);
	return !simulation->world.failed;
}
