// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/braid-sim/chart.h"

#include <inttypes.h>

#include "tools/braid-sim/event_loop.h"

/* The layout is in pixels. */
#define LEFT 64
#define RIGHT 24
#define TOP 76
#define BOTTOM 46
#define PANEL_WIDTH 632
#define PANEL_HEIGHT 160
#define PANEL_GAP 50
#define WIDTH (LEFT + PANEL_WIDTH + RIGHT)
#define HEIGHT (TOP + CHART_PANELS * (PANEL_HEIGHT + PANEL_GAP) - PANEL_GAP + BOTTOM)
#define LINE_HEIGHT 18
#define PADDING 6
#define LEGEND_ENTRY_WIDTH 64

#define MAX_TIME_STEPS 10
#define MAX_VALUE_STEPS 5

/* Shorter runs are labelled in microseconds. */
#define LONG_RUN (10 * PS_PER_MS)

#define TEXT_COLOUR "#222"
#define MUTED_COLOUR "#666"
#define GRID "#ddd"

/* Ticks fall on 1, 2 or 5 times a power of ten of the unit. */
static struct chart_axis axis_for(uint64_t max_value, uint64_t unit, uint64_t max_steps)
{
	static const uint64_t multiples[] = { 1, 2, 5 };

	for (uint64_t decade = unit;; decade *= 10) {
		for (size_t i = 0; i < ARRAY_SIZE(multiples); i++) {
			uint64_t step = multiples[i] * decade;
			uint64_t steps = max_u64(divide_up(max_value, step), 1);

			if (steps <= max_steps)
				return (struct chart_axis){ steps * step, step, unit };
		}
	}
}

static int panel_top(const struct chart *chart)
{
	return TOP + (int)(chart->panels - 1) * (PANEL_HEIGHT + PANEL_GAP);
}

static int x_of(const struct chart *chart, uint64_t time)
{
	return LEFT + (int)multiply_divide(time, PANEL_WIDTH, chart->time.end);
}

static int y_of(const struct chart *chart, uint64_t value)
{
	return panel_top(chart) + PANEL_HEIGHT -
	       (int)multiply_divide(min_u64(value, chart->value.end), PANEL_HEIGHT,
				    chart->value.end);
}

static void put_text(const struct chart *chart, int x, int y, const char *style, const char *text)
{
	fprintf(chart->file, "<text x=\"%d\" y=\"%d\" %s>%s</text>\n", x, y, style, text);
}

static void put_tick(const struct chart *chart, int x, int y, const char *anchor, uint64_t number)
{
	fprintf(chart->file, "<text x=\"%d\" y=\"%d\" text-anchor=\"%s\">%" PRIu64 "</text>\n", x,
		y, anchor, number);
}

void chart_begin(struct chart *chart, FILE *file, const char *title, const char *subtitle,
		 uint64_t duration)
{
	*chart = (struct chart){
		.file = file,
		.time = axis_for(duration, duration < LONG_RUN ? PS_PER_US : PS_PER_MS,
				 MAX_TIME_STEPS),
	};
	fprintf(file,
		"<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" viewBox=\"0 0 %d %d\" "
		"font-family=\"sans-serif\" font-size=\"12\" fill=\"" TEXT_COLOUR "\">\n"
		"<title>%s</title>\n<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n",
		WIDTH, HEIGHT, WIDTH, HEIGHT, title);
	put_text(chart, LEFT, LINE_HEIGHT + PADDING, "font-size=\"15\" font-weight=\"bold\"",
		 title);
	put_text(chart, LEFT, 2 * LINE_HEIGHT + PADDING, "fill=\"" MUTED_COLOUR "\"", subtitle);
}

void chart_end(struct chart *chart)
{
	put_text(chart, LEFT + PANEL_WIDTH / 2, HEIGHT - 2 * PADDING, "text-anchor=\"middle\"",
		 chart->time.unit == PS_PER_US ? "Time (&#181;s)" : "Time (ms)");
	fputs("</svg>\n", chart->file);
}

void chart_panel(struct chart *chart, const char *label, uint64_t max_value, uint64_t unit)
{
	const struct chart_axis *time = &chart->time, *value = &chart->value;
	int top;

	chart->value = axis_for(max_value, unit, MAX_VALUE_STEPS);
	chart->panels++;
	chart->legend_entries = 0;
	top = panel_top(chart);

	put_text(chart, LEFT, top - PADDING - 2, "font-weight=\"bold\"", label);
	fputs("<path stroke=\"" GRID "\" d=\"", chart->file);
	for (uint64_t at = 0; at <= value->end; at += value->step)
		fprintf(chart->file, "M%d %dh%d", LEFT, y_of(chart, at), PANEL_WIDTH);
	for (uint64_t at = 0; at <= time->end; at += time->step)
		fprintf(chart->file, "M%d %dv%d", x_of(chart, at), top, PANEL_HEIGHT);
	fputs("\"/>\n", chart->file);
	for (uint64_t at = 0; at <= value->end; at += value->step)
		put_tick(chart, LEFT - PADDING, y_of(chart, at) + 4, "end", at / unit);
	for (uint64_t at = 0; at <= time->end; at += time->step)
		put_tick(chart, x_of(chart, at), top + PANEL_HEIGHT + LINE_HEIGHT - 2, "middle",
			 at / time->unit);
}

void chart_time_marker(struct chart *chart, uint64_t time, const char *label)
{
	int x = x_of(chart, time), top = panel_top(chart);
	bool early = x < LEFT + PANEL_WIDTH / 4;

	fprintf(chart->file,
		"<path stroke=\"" MUTED_COLOUR "\" stroke-dasharray=\"4 3\" d=\"M%d %dv%d\"/>\n", x,
		top, PANEL_HEIGHT);
	put_text(chart, early ? x + PADDING : x - PADDING, top + LINE_HEIGHT - 4,
		 early ? "fill=\"" MUTED_COLOUR "\"" :
			 "fill=\"" MUTED_COLOUR "\" text-anchor=\"end\"",
		 label);
}

void chart_legend(struct chart *chart, const char *colour, const char *label)
{
	int x = LEFT + PANEL_WIDTH - (int)++chart->legend_entries * LEGEND_ENTRY_WIDTH +
		LINE_HEIGHT;

	fprintf(chart->file, "<text x=\"%d\" y=\"%d\" fill=\"%s\">%s</text>\n", x,
		panel_top(chart) - PADDING - 2, colour, label);
}

void chart_begin_line(struct chart *chart, const char *colour)
{
	fprintf(chart->file,
		"<polyline fill=\"none\" stroke=\"%s\" stroke-width=\"1.5\" stroke-linejoin=\"round\" points=\"",
		colour);
	chart->x = -1;
}

/* Points that fall on the same pixel as the last are left out, which keeps the file small. */
void chart_point(struct chart *chart, uint64_t time, uint64_t value)
{
	int x = x_of(chart, time), y = y_of(chart, value);

	if (x == chart->x && y == chart->y)
		return;
	fprintf(chart->file, "%s%d,%d", chart->x < 0 ? "" : " ", x, y);
	chart->x = x;
	chart->y = y;
}

void chart_end_line(struct chart *chart)
{
	fputs("\"/>\n", chart->file);
}
