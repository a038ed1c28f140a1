/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* braid-switch's command line. */
#ifndef BRAID_SWITCH_OPTIONS_H
#define BRAID_SWITCH_OPTIONS_H

#include "lib/service.h"

struct switch_options {
	const char *answer; /* to --help or --version: print it, and do no more */
	struct braid_service listen;
	struct braid_service parent; /* port zero for none */
	struct braid_ports ports;
	const char *faults;
	uint32_t timeout_ms;
};

/* Returns 0, or a negative errno. */
int parse_switch_options(int argc, char **argv, struct switch_options *options,
			 struct braid_error *error);

#endif
