// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The doubling scenario: a host-based allreduce by recursive doubling, as a baseline for the
 * in-network one. Hosts occupy the first slots, so the early rounds stay within an edge switch or a
 * pod. The arithmetic takes no simulated time.
 */
#include <stdlib.h>

#include "tools/braid-sim/simulation.h"

struct doubling {
	struct simulation *simulation;
	uint32_t rounds;
	uint32_t *received; /* for each host, a bit for each round whose message has arrived */
	uint32_t *round; /* for each host, its current round */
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

	run->received[host] |= 1U << round;
	while (run->received[host] >> run->round[host] & 1) {
		if (++run->round[host] < run->rounds)
			send_round(run, host);
	}
	run->ended_at = traffic->loop->now;
}

bool run_doubling(struct simulation *simulation, struct report *report, FILE *svg)
{
	uint32_t hosts = simulation->options->hosts;
	uint32_t *slots = allocate(hosts, sizeof(*slots));
	struct doubling run = {
		.simulation = simulation,
		.rounds = __builtin_ctz(hosts),
		.received = allocate(hosts, sizeof(uint32_t)),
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
	free(run.received);
	free(slots);
	return !simulation->loop.failed;
}
