/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* braid-sim's command line. */
#ifndef BRAID_SIM_OPTIONS_H
#define BRAID_SIM_OPTIONS_H

#include "util/error.h"
#include "tools/braid-sim/fabric.h"

enum scenario {
	INCAST,
	PERMUTATION,
	RING,
	SHARING,
	ALLREDUCE,
	DOUBLING,
	SCENARIOS
};

extern const char *const scenario_names[SCENARIOS];

struct options {
	const char
		*help_text; /* the text for --help or --version, to be printed in place of a run */

	enum scenario scenario;
	uint32_t hosts;
	uint32_t streams;
	uint64_t size;
	bool shares_uplink;
	uint64_t interval;

	uint64_t seed;
	struct tree tree;
	struct fabric_config fabric;
	uint32_t burst;
	uint32_t paths;
	uint32_t rmem_max;
	bool dctcp;

	bool json;
	const char *svg;
};

/* Returns 0, or a negative errno. */
int parse_sim_options(int argc, char **argv, struct options *options, struct braid_error *error);

#endif
