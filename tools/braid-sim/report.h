/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Prints named figures on standard output, as lines of text or as one JSON object. */
#ifndef BRAID_SIM_REPORT_H
#define BRAID_SIM_REPORT_H

#include <stdio.h>

#include "util/json.h"

struct report {
	bool json;
	bool begun;
	struct json writer;
};

/* In text mode, names and words are printed as they are. */
void report_word(struct report *report, const char *name, const char *word);
void report_count(struct report *report, const char *name, uint64_t count);
void report_counts(struct report *report, const char *name, const uint64_t *counts, size_t length);
/* time is in picoseconds, and is printed in microseconds. */
void report_time(struct report *report, const char *name, uint64_t time);
void report_ratio(struct report *report, const char *name, uint64_t numerator,
		  uint64_t denominator);
void report_end(struct report *report);

#endif
