/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Line charts in SVG: panels one above another, over one axis of time. */
#ifndef BRAID_SIM_CHART_H
#define BRAID_SIM_CHART_H

#include <stdio.h>

#include "lib/base.h"

#define CHART_PANELS 2

struct chart_axis {
	uint64_t end, step; /* between ticks */
	uint64_t unit; /* what a label of 1 stands for */
};

struct chart {
	FILE *file;
	struct chart_axis time, value;
	unsigned int panels; /* begun so far */
	unsigned int keys; /* in this panel's legend */
	int x, y; /* the line's latest point; x is negative if it has none */
};

/* Texts are printed as they are, so they must need no escapes. Times are picoseconds. */
void chart_begin(struct chart *chart, FILE *file, const char *title, const char *subtitle,
		 uint64_t duration);
void chart_end(struct chart *chart);

/* What follows is drawn in a new panel, whose values run from zero to at least the greatest. */
void chart_panel(struct chart *chart, const char *label, uint64_t greatest, uint64_t unit);
/* A dashed, labelled line at a time. */
void chart_moment(struct chart *chart, uint64_t time, const char *label);
void chart_key(struct chart *chart, const char *colour, const char *label);

void chart_begin_line(struct chart *chart, const char *colour);
void chart_point(struct chart *chart, uint64_t time, uint64_t value);
void chart_end_line(struct chart *chart);

#endif
