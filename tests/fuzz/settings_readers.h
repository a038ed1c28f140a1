/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The settings target's readers. The two programs' options cannot share a file. */
#ifndef BRAID_FUZZ_SETTINGS_READERS_H
#define BRAID_FUZZ_SETTINGS_READERS_H

#include <assert.h>
#include <errno.h>

#include "util/base.h"
#include "util/error.h"

void read_value(const char *text);
void read_environment(char **variables);
void read_nic_options(int argc, char **argv);
void read_sim_options(int argc, char **argv);

/* Returns whether it was accepted. If not, the user must have been told why. */
static inline bool accepted(int err, const struct braid_error *error)
{
	assert(!err || (err == -EINVAL && error->text[0]));
	return !err;
}

#endif
