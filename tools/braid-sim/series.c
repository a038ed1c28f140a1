// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/braid-sim/series.h"

#include <string.h>

static uint64_t combine(const struct series *series, uint64_t a, uint64_t b)
{
	return series->sums ? a + b : max_u64(a, b);
}

size_t series_reach(struct series *series, uint64_t time)
{
	uint64_t *bins = series->bins;

	for (; time >> series->shift >= SERIES_BINS; series->shift++) {
		for (size_t i = 0; i < SERIES_BINS / 2; i++)
			bins[i] = combine(series, bins[2 * i], bins[2 * i + 1]);
		memset(bins + SERIES_BINS / 2, 0, sizeof(series->bins) / 2);
	}
	return (time >> series->shift) + 1;
}

void series_record(struct series *series, uint64_t time, uint64_t value)
{
	uint64_t *bin = &series->bins[series_reach(series, time) - 1];

	*bin = combine(series, *bin, value);
}
