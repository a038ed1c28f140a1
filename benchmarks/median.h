/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef BRAID_BENCHMARKS_MEDIAN_H
#define BRAID_BENCHMARKS_MEDIAN_H

#include <stdint.h>
#include <stdlib.h>

static inline int compare_samples(const void *a, const void *b)
{
	uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;

	return (first > second) - (first < second);
}

/* Sorts the samples, and returns their median. Of two middle values it takes the greater. */
static inline double median(uint64_t *samples, size_t count)
{
	size_t middle = count / 2;

	qsort(samples, count, sizeof(*samples), compare_samples);
	return (double)samples[middle];
}

#endif
