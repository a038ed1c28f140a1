// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* braid-nic's command line. */
#include "qemu-device/options.h"
#include "tests/fuzz/settings_readers.h"

void read_nic_options(int argc, char **argv)
{
	struct braid_error error = { "" };
	struct options options;

	if (!accepted(parse_options(argc, argv, &options, &error), &error) || options.answer)
		return;
	assert(options.socket && *options.socket);
	/* To the link, no subnet at all would mean anybody. */
	assert(options.link.allowed_count && options.link.allowed_count <= MAX_SUBNETS);
}
