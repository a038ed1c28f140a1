// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/braid-sim/report.h"

#include <inttypes.h>

#include "tools/braid-sim/world.h"

#define NAME_WIDTH 20

static void begin_field(struct report *report, const char *name)
{
	if (report->json)
		printf("%s\"%s\": ", report->begun ? ", " : "{", name);
	else
		printf("%s%-*s ", report->begun ? "\n" : "", NAME_WIDTH, name);
	report->begun = true;
}

static void print_quotient(uint64_t above, uint64_t below, int decimals)
{
	uint64_t unit = 1, rounded;

	for (int i = 0; i < decimals; i++)
		unit *= 10;
	rounded = (multiply_divide(above, 2 * unit, below) + 1) / 2;
	printf("%" PRIu64 ".%0*" PRIu64, rounded / unit, decimals, rounded % unit);
}

void report_word(struct report *report, const char *name, const char *word)
{
	begin_field(report, name);
	printf(report->json ? "\"%s\"" : "%s", word);
}

void report_count(struct report *report, const char *name, uint64_t count)
{
	begin_field(report, name);
	printf("%" PRIu64, count);
}

void report_counts(struct report *report, const char *name, const uint64_t *counts, size_t length)
{
	const char *between = report->json ? ", " : " ";

	begin_field(report, name);
	if (report->json)
		putchar('[');
	for (size_t i = 0; i < length; i++)
		printf("%s%" PRIu64, i ? between : "", counts[i]);
	if (report->json)
		putchar(']');
}

void report_time(struct report *report, const char *name, uint64_t time)
{
	begin_field(report, name);
	print_quotient(time, PS_PER_US, 3);
}

void report_ratio(struct report *report, const char *name, uint64_t above, uint64_t below)
{
	begin_field(report, name);
	print_quotient(above, below, 4);
}

void report_end(const struct report *report)
{
	puts(report->json ? "}" : "");
}
