// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "util/command.h"

#include <errno.h>
#include <stdio.h>

int braid_parse_command_line(const struct braid_program *program, int argc, char **argv,
			     void *context, const char **help_text, struct braid_error *error)
{
	int err = 0;

	*help_text = NULL;
	optind = 0; /* Zero makes getopt_long() start again at the first argument. */
	while (!err) {
		const char *word = argv[optind ?: 1];
		int option = getopt_long(argc, argv, "-:h", program->options, NULL);

		if (option == -1)
			break;
		if (option == ':')
			return braid_fail(error, -EINVAL, "%s needs a value (see --help)", word);
		if (option == '?')
			return braid_fail(error, -EINVAL, "unknown option \"%.80s\" (see --help)",
					  word);
		if (option == 'h' || option == 'V') {
			*help_text = option == 'h' ? program->help : program->version;
			return 0;
		}
		err = program->take(context, option, optarg, error);
	}
	/* Any remaining arguments came after "--". */
	while (!err && optind < argc)
		err = program->take(context, BRAID_POSITIONAL, argv[optind++], error);
	return err;
}

int braid_reject_argument(const char *word, struct braid_error *error)
{
	return braid_fail(error, -EINVAL, "unexpected argument \"%.80s\" (see --help)", word);
}

int braid_print_error(const struct braid_error *error, int status)
{
	fprintf(stderr, "%s: %s\n", program_invocation_short_name, error->text);
	return status;
}
