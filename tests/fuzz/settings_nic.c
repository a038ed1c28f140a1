// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The part of the settings fuzz target that parses braid-nic's command line. */
#include "qemu-device/options.h"
#include "tests/fuzz/settings_readers.h"

void read_nic_options(int argc, char **argv)
{
	struct braid_error error = { "" };
	struct options options;

	if (!accepted(parse_options(argc, argv, &options, &error), &error) || options.help_text)
		return;
	assert(options.socket && *options.socket);
	/* The link takes an empty list of subnets to allow every address. */
	assert(options.link.allowed->count && options.link.allowed->count <= BRAID_MAX_SUBNETS);
	assert(options.link.guard_exempt && options.exempt.count <= options.subnets.count);
}
