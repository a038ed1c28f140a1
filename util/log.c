// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "util/log.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

#include "util/base.h"

#define MAX_WARNINGS 256
#define MAX_TEXT 512

static const struct braid_log_sink *_Atomic log_sink;

/*
 * The hashes of the warnings printed so far, with zero in free slots. The table has no lock,
 * because a forked child or a signal handler could find a lock taken.
 */
static _Atomic uint64_t printed[MAX_WARNINGS];

static void print(const char *text)
{
	const struct braid_log_sink *sink = log_sink;

	if (sink && sink->warn)
		sink->warn(text);
	else
		fprintf(stderr, "braid: %s\n", text);
}

static void print_last_warning(void)
{
	char text[MAX_TEXT];

	snprintf(text, sizeof(text), "there have been %d warnings; no more will be shown",
		 MAX_WARNINGS);
	print(text);
}

static void print_once(const char *text)
{
	uint64_t digest = 0;

	for (const char *at = text; *at; at++)
		digest = mix64(digest + (unsigned char)*at) | 1;
	for (size_t i = 0; i < MAX_WARNINGS; i++) {
		uint64_t found = 0;

		if (atomic_compare_exchange_strong(&printed[i], &found, digest)) {
			print(text);
			if (i == MAX_WARNINGS - 1)
				print_last_warning();
			return;
		}
		if (found == digest)
			return;
	}
}

void braid_log_set_sink(const struct braid_log_sink *sink)
{
	log_sink = sink;
}

bool braid_log_enabled(enum braid_log_level level)
{
	const struct braid_log_sink *sink = log_sink;

	return sink && sink->enabled(level);
}

void braid_log_write(enum braid_log_level level, const char *function, int line, const char *format,
		     ...)
{
	char text[MAX_TEXT];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	log_sink->write(level, function, line, text);
}

void braid_warn(const char *format, ...)
{
	char text[MAX_TEXT];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	print_once(text);
}
