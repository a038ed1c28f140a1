/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* braid-switch's command line. */
#ifndef BRAID_SWITCH_OPTIONS_H
#define BRAID_SWITCH_OPTIONS_H

#include "util/service.h"

struct switch_options {
	const char *help_text; /* for --help or --version: the text to print before exiting */
	struct braid_service listen;
	struct braid_service parent; /* the port is zero for the root switch */
	struct braid_ports ports;
	struct braid_subnets allowed; /* if empty, every address is allowed */
	uint32_t mtu;
	uint32_t paths;
	uint32_t workers;
	const char *key_file; /* or NULL for the default */
	const char *faults;
	uint32_t timeout_ms;
};

/* Returns 0, or a negative errno. */
int parse_switch_options(int argc, char **argv, struct switch_options *options,
			 struct braid_error *error);

#endif
