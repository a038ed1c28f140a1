// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "lib/command.h"

#include <errno.h>
#include <stdio.h>

int braid_read_command(const struct braid_program *program, int argc, char **argv, void *context,
		       const char **answer, struct braid_error *error)
{
	int err = 0;

	*answer = NULL;
	optind = 0; /* which starts getopt_long() afresh, at the first argument */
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
			*answer = option == 'h' ? program->help : program->version;
			return 0;
		}
		err = program->take(context, option, optarg, error);
	}
	/* What is left followed "--". */
	while (!err && optind < argc)
		err = program->take(context, BRAID_BARE_WORD, argv[optind++], error);
	return err;
}

int braid_refuse_word(const char *word, struct braid_error *error)
{
	return braid_fail(error, -EINVAL, "unexpected argument \"%.80s\" (see --help)", word);
}

int braid_complain(const struct braid_error *error, int status)
{
	fprintf(stderr, "%s: %s\n", program_invocation_short_name, error->text);
	return status;
}
