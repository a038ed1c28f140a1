/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Command lines, which every program reads and refuses alike. */
#ifndef BRAID_LIB_COMMAND_H
#define BRAID_LIB_COMMAND_H

#include <getopt.h>

#include "lib/error.h"

#define EXIT_USAGE 2

/* Stands for the option, where an argument is not one. */
#define BRAID_BARE_WORD 1

struct braid_program {
	const char *help;
	const char *version;
	/* They include --help as 'h' and --version as 'V', which take() never sees. */
	const struct option *options;
	int (*take)(void *context, int option, const char *value, struct braid_error *error);
};

/*
 * Gives each argument to take(), in order, until that fails. Returns 0 or a negative errno.
 * --help and --version end it too, with the text to print in answer, which is otherwise NULL.
 */
int braid_read_command(const struct braid_program *program, int argc, char **argv, void *context,
		       const char **answer, struct braid_error *error);
/* For take(), when it has no use for a bare word. */
int braid_refuse_word(const char *word, struct braid_error *error);

/* Prints the error after the program's name, and returns the exit status. */
int braid_complain(const struct braid_error *error, int status);

#endif
