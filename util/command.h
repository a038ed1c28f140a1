/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Command-line parsing, so that every program accepts and rejects arguments in the same way. */
#ifndef BRAID_UTIL_COMMAND_H
#define BRAID_UTIL_COMMAND_H

#include <getopt.h>

#include "util/error.h"

#define EXIT_USAGE 2

/* take() gets this in place of an option for a positional argument. */
#define BRAID_POSITIONAL 1

struct braid_program {
	const char *help;
	const char *version;
	/* The table must include --help as 'h' and --version as 'V', which take() never sees. */
	const struct option *options;
	int (*take)(void *context, int option, const char *value, struct braid_error *error);
};

/*
 * Passes each argument to take(), in order, until take() fails. Returns 0 or a negative errno.
 * --help and --version also stop the parsing, and set *help_text to the text that the caller should
 * print. Otherwise *help_text is NULL.
 */
int braid_parse_command_line(const struct braid_program *program, int argc, char **argv,
			     void *context, const char **help_text, struct braid_error *error);
/* Returns the error for a positional argument that take() does not expect. */
int braid_reject_argument(const char *word, struct braid_error *error);

/* Prints the error after the program's name, and returns status, for main() to return. */
int braid_print_error(const struct braid_error *error, int status);

#endif
