/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* A fabric with its hosts and their traffic, which a scenario sets going and then judges. */
#ifndef BRAID_SIM_SIMULATION_H
#define BRAID_SIM_SIMULATION_H

#include "tools/braid-sim/options.h"
#include "tools/braid-sim/report.h"
#include "tools/braid-sim/traffic.h"

struct simulation {
	const struct options *options;
	struct world world;
	struct fabric fabric;
	struct traffic traffic;
	struct host *hosts;
	uint32_t host_count;
	void *scenario; /* its own state, if it has any */
	struct stream *streams; /* the scenario fills in their ends */
};

void simulation_init(struct simulation *simulation, const struct options *options);
/* Builds the fabric, with a host in each of these slots. Slow links lead to the first one's pod. */
void simulation_populate(struct simulation *simulation, const uint32_t *slots);
/* For a scenario that builds the fabric itself. */
struct host *simulation_add_host(struct simulation *simulation, uint32_t port,
				 const struct braid_transport_user *callbacks, void *user);
void simulation_free(struct simulation *simulation);

/* Runs until every write has ended. If that cannot be, returns false with the world's error. */
bool simulation_run(struct simulation *simulation);

/* What every scenario reports before its own figures, and after them. */
void simulation_report_setting(const struct simulation *simulation, struct report *report);
void simulation_report_counters(const struct simulation *simulation, struct report *report);

/* The scenarios. Each runs, and then reports and draws (if svg is not NULL), or returns false. */
bool run_completion(struct simulation *simulation, struct report *report, FILE *svg);
bool run_sharing(struct simulation *simulation, struct report *report, FILE *svg);
bool run_allreduce(struct simulation *simulation, struct report *report, FILE *svg);
bool run_doubling(struct simulation *simulation, struct report *report, FILE *svg);

#endif
