// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Settings. The input's lines are read as values, as an environment, and as command lines. */
#include <stdlib.h>
#include <string.h>

#include "tests/fuzz/input.h"
#include "tests/fuzz/settings_readers.h"

#define MOST_WORDS 160

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = strndup((const char *)data, size), *rest = text;
	char *argv[MOST_WORDS + 1] = { "program" };
	int argc = 1;

	/* Each has an allocation of its own, so that the sanitizer sees any read beyond it. */
	while (rest && argc < MOST_WORDS)
		argv[argc++] = strdup(strsep(&rest, "\n"));
	free(text);

	for (int i = 1; i < argc; i++)
		read_value(argv[i]);
	read_environment(argv + 1);
	read_nic_options(argc, argv);
	read_sim_options(argc, argv);

	while (--argc)
		free(argv[argc]);
	return 0;
}
