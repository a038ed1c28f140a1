/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Line charts in SVG, as panels one above another that share a time axis. */
#ifndef BRAID_SIM_CHART_H
#define BRAID_SIM_CHART_H

#include <stdio.h>

#include "util/base.h"

#define CHART_PANELS 2

struct chart_axis {
	uint64_t end, step; /* the last value, and the distance between ticks */
	uint64_t unit; /* the value that a label of 1 stands for */
};

struct chart {
	FILE *file;
	struct chart_axis time, value;
	unsigned int panels; /* how many panels have been started */
	unsigned int legend_entries; /* how many entries the current panel's legend has */
	int x, y; /* the current line's last point; x is negative before the first */
};

/* Text is written without XML escaping. Times are in picoseconds. */
void chart_begin(struct chart *chart, FILE *file, const char *title, const char *subtitle,
		 uint64_t duration);
void chart_end(struct chart *chart);

/* Starts a new panel, whose values run from zero to at least max_value. */
void chart_panel(struct chart *chart, const char *label, uint64_t max_value, uint64_t unit);
/* Draws a dashed vertical line with a label at this time. */
void chart_time_marker(struct chart *chart, uint64_t time, const char *label);
void chart_legend(struct chart *chart, const char *colour, const char *label);

void chart_begin_line(struct chart *chart, const char *colour);
void chart_point(struct chart *chart, uint64_t time, uint64_t value);
void chart_end_line(struct chart *chart);

#endif
