// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/braid-sim/report.h"

#include <inttypes.h>

#include "tools/braid-sim/event_loop.h"

#define NAME_WIDTH 20

static void begin_field(struct report *report, const char *name)
{
	if (!report->json) {
		printf("%s%-*s ", report->begun ? "\n" : "", NAME_WIDTH, name);
	} else if (!report->begun) {
		report->writer.file = stdout;
		json_open(&report->writer, NULL, '{');
	}
	report->begun = true;
}

/* The division is in integers, so that every machine prints the same digits. */
static void report_quotient(struct report *report, const char *name, uint64_t numerator,
			    uint64_t denominator, int decimals)
{
	uint64_t unit = 1, rounded;
	char digits[48];

	for (int i = 0; i < decimals; i++)
		unit *= 10;
	rounded = (multiply_divide(numerator, 2 * unit, denominator) + 1) / 2;
	snprintf(digits, sizeof(digits), "%" PRIu64 ".%0*" PRIu64, rounded / unit, decimals,
		 rounded % unit);
	begin_field(report, name);
	if (report->json)
		json_decimal(&report->writer, name, digits);
	else
		fputs(digits, stdout);
}

void report_word(struct report *report, const char *name, const char *word)
{
	begin_field(report, name);
	if (report->json)
		json_string(&report->writer, name, word);
	else
		fputs(word, stdout);
}

void report_count(struct report *report, const char *name, uint64_t count)
{
	begin_field(report, name);
	if (report->json)
		json_number(&report->writer, name, count);
	else
		printf("%" PRIu64, count);
}

void report_counts(struct report *report, const char *name, const uint64_t *counts, size_t length)
{
	begin_field(report, name);
	if (!report->json) {
		for (size_t i = 0; i < length; i++)
			printf("%s%" PRIu64, i ? " " : "", counts[i]);
		return;
	}
	json_open(&report->writer, name, '[');
	for (size_t i = 0; i < length; i++)
		json_number(&report->writer, NULL, counts[i]);
	json_close(&report->writer, ']');
}

void report_time(struct report *report, const char *name, uint64_t time)
{
	report_quotient(report, name, time, PS_PER_US, 3);
}

void report_ratio(struct report *report, const char *name, uint64_t numerator, uint64_t denominator)
{
	report_quotient(report, name, numerator, denominator, 4);
}

void report_end(struct report *report)
{
	if (report->json)
		json_close(&report->writer, '}');
	putchar('\n');
}
