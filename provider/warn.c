// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/warn.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

#include "lib/base.h"

#define MAX_WARNINGS 256

/* Digests, or zero. Kept without a lock, which a fork or a signal handler could find taken. */
static _Atomic uint64_t said[MAX_WARNINGS];

static void say_once(const char *text)
{
	uint64_t digest = 0;

	for (const char *at = text; *at; at++)
		digest = mix64(digest + (unsigned char)*at) | 1;
	for (size_t i = 0; i < MAX_WARNINGS; i++) {
		uint64_t found = 0;

		if (atomic_compare_exchange_strong(&said[i], &found, digest)) {
			fprintf(stderr, "braid: %s\n", text);
			if (i == MAX_WARNINGS - 1)
				fprintf(stderr,
					"braid: that makes %d warnings; no more will be shown\n",
					MAX_WARNINGS);
			return;
		}
		if (found == digest)
			return;
	}
}

void braid_warn(const char *format, ...)
{
	char text[512];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	say_once(text);
}
