/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The command line. */
#ifndef BRAID_QEMU_OPTIONS_H
#define BRAID_QEMU_OPTIONS_H

#include "nic/link/faults.h"
#include "nic/link/link.h"

#define MAX_SUBNETS 64

struct options {
	const char *socket;
	struct braid_link_config link;
	struct braid_subnet subnets[MAX_SUBNETS];
	struct braid_fault_spec faults; /* link.faults, parsed */
	bool commands;
	bool unconfined;
	const char *answer; /* to --help or --version: print it, and do no more */
};

/* Returns 0 or -EINVAL. */
int parse_options(int argc, char **argv, struct options *options, struct braid_error *error);

#endif
