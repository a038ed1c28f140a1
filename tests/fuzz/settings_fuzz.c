// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Fuzzes everything that parses a user's settings. The input is split into lines, which are parsed
 * as single values, as environment variables, and as the arguments of braid-nic and braid-sim. It is
 * also parsed whole, as a key file.
 */
#include <stdlib.h>
#include <string.h>

#include "nic/host/key_file.h"
#include "tests/fuzz/input.h"
#include "tests/fuzz/settings_readers.h"

#define MAX_WORDS 160

static void read_key_file(const uint8_t *data, size_t size)
{
	struct braid_error error = { "" };
	struct key_list list;

	if (accepted(key_file_parse("key", (const char *)data, size, &list, &error), &error))
		assert(list.count && list.count <= BRAID_MAX_KEYS);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = strndup((const char *)data, size), *rest = text;
	char *argv[MAX_WORDS + 1] = { "program" };
	int argc = 1;

	/* Each line has its own allocation, so that the sanitizer sees a read past its end. */
	while (rest && argc < MAX_WORDS)
		argv[argc++] = strdup(strsep(&rest, "\n"));
	free(text);

	for (int i = 1; i < argc; i++)
		read_value(argv[i]);
	read_environment(argv + 1);
	read_nic_options(argc, argv);
	read_sim_options(argc, argv);
	read_key_file(data, size);

	while (--argc)
		free(argv[argc]);
	return 0;
}
