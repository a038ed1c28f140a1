// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* braid-sim's command line. */
#include "tests/fuzz/settings_readers.h"
#include "tools/braid-sim/options.h"

void read_sim_options(int argc, char **argv)
{
	struct braid_error error = { "" };
	struct options options;

	if (!accepted(parse_sim_options(argc, argv, &options, &error), &error) || options.help_text)
		return;
	assert(options.scenario < SCENARIOS && options.size && options.interval && options.burst);
	assert(options.streams && options.hosts >= 2 && options.hosts <= options.tree.slots);
	assert(options.tree.uplinks && options.fabric.loss <= CERTAIN);
	assert(options.fabric.slow_links <= tree_core_links(&options.tree));
}
