// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "qemu-device/report.h"

#include <stdarg.h>
#include <stdio.h>

#include "util/base.h"
#include "util/system.h"

#define LINES_PER_MINUTE 20

void report(const char *format, ...)
{
	static uint64_t minute_ends;
	static unsigned int lines;
	uint64_t now = braid_now();
	va_list arguments;
	char text[512];

	if (now >= minute_ends) {
		minute_ends = now + 60 * SEC;
		lines = 0;
	}
	if (lines == LINES_PER_MINUTE)
		return;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	fprintf(stderr, "braid-nic: %s\n", text);
	if (++lines == LINES_PER_MINUTE)
		fputs("braid-nic: too many messages: leaving the rest of this minute's out\n",
		      stderr);
}
