/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef BRAID_BENCHMARKS_REPORT_H
#define BRAID_BENCHMARKS_REPORT_H

#include <stdio.h>

#include "benchmarks/median.h"

/*
 * Prints a test's name, and the mean, median and 99.5th-percentile time of one operation, in
 * nanoseconds. Each sample is the time of `operations` operations.
 */
static inline void report(const char *name, uint64_t *samples, size_t count, double operations)
{
	double middle = median(samples, count), sum = 0;
	size_t tail = count * 995 / 1000;

	for (size_t i = 0; i < count; i++)
		sum += (double)samples[i];
	printf("%s %.1f %.1f %.1f\n", name, sum / (double)count / operations, middle / operations,
	       (double)samples[tail] / operations);
}

#endif
