/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * One simulation: a fabric, its hosts and their traffic, which a scenario starts and then measures.
 */
#ifndef BRAID_SIM_SIMULATION_H
#define BRAID_SIM_SIMULATION_H

#include "tools/braid-sim/options.h"
#include "tools/braid-sim/report.h"
#include "tools/braid-sim/traffic.h"

struct simulation {
	const struct options *options;
	struct event_loop loop;
	struct fabric fabric;
	struct traffic traffic;
	struct host *hosts;
	uint32_t host_count;
	void *scenario; /* the scenario's private state, or NULL */
	struct stream *streams; /* the scenario sets the source and destination of each */
};

void simulation_init(struct simulation *simulation, const struct options *options);
/*
 * Builds the fabric, with a host in each of these slots. Slow links lead into the first host's pod.
 */
void simulation_populate(struct simulation *simulation, const uint32_t *slots);
/* Adds one host, for a scenario that builds the fabric itself. */
struct host *simulation_add_host(struct simulation *simulation, uint32_t port,
				 const struct braid_transport_user *callbacks, void *user);
void simulation_free(struct simulation *simulation);

/*
 * Runs until every write has completed. Returns false, with the event loop's error set, if the run
 * fails or is stuck.
 */
bool simulation_run(struct simulation *simulation);

/* These print what every scenario reports before its own figures, and after them. */
void simulation_report_setting(const struct simulation *simulation, struct report *report);
void simulation_report_counters(const struct simulation *simulation, struct report *report);

/*
 * Each scenario runs, prints its report, and plots if svg is not NULL. It returns false if the run
 * fails.
 */
bool run_completion(struct simulation *simulation, struct report *report, FILE *svg);
bool run_sharing(struct simulation *simulation, struct report *report, FILE *svg);
bool run_allreduce(struct simulation *simulation, struct report *report, FILE *svg);
bool run_doubling(struct simulation *simulation, struct report *report, FILE *svg);

#endif
