/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* braid-nic's command line. */
#ifndef BRAID_QEMU_OPTIONS_H
#define BRAID_QEMU_OPTIONS_H

#include "nic/link/faults.h"
#include "nic/link/udp_link.h"

struct options {
	const char *socket;
	struct braid_udp_config link;
	struct braid_subnets subnets; /* from --allow */
	struct braid_subnets exempt; /* see braid_udp_config.guard_exempt */
	struct braid_fault_spec faults; /* link.faults, parsed */
	const char *key_file; /* or NULL for the default */
	bool commands;
	bool no_seccomp;
	const char *help_text; /* for --help or --version: the text to print before exiting */
};

/* Returns 0 or -EINVAL. */
int parse_options(int argc, char **argv, struct options *options, struct braid_error *error);

#endif
