// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/harness/mappings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int for_each_shared_mapping(void (*visit)(uint8_t *start, size_t size))
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[512], *rest;
	int count = 0;

	/* Each ring is mapped a second time, from an offset that is not zero. */
	while (fgets(line, sizeof(line), maps)) {
		uintptr_t start = strtoull(line, &rest, 16), end = strtoull(rest + 1, NULL, 16);

		if (!strstr(line, " rw-s 00000000 ") || !strstr(line, "memfd:braid-shm"))
			continue;
		visit((uint8_t *)start, end - start);
		count++;
	}
	fclose(maps);
	return count;
}
