/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * A time series for a run of unknown length. The number of bins is fixed, and their width doubles
 * as the run goes on.
 */
#ifndef BRAID_SIM_SERIES_H
#define BRAID_SIM_SERIES_H

#include "util/base.h"

#define SERIES_BINS 256

/*
 * A bin is at least as wide as a full packet's serialization time, or a busy link would show empty
 * bins.
 */
#define SERIES_FIRST_SHIFT 19

#define SERIES_OF_PEAKS ((struct series){ .shift = SERIES_FIRST_SHIFT })
#define SERIES_OF_SUMS ((struct series){ .sums = true, .shift = SERIES_FIRST_SHIFT })

struct series {
	bool sums; /* a bin holds the sum of its samples if this is set, and their maximum if not */
	unsigned int shift; /* a bin is 2^shift picoseconds wide */
	uint64_t bins[SERIES_BINS];
};

void series_record(struct series *series, uint64_t time, uint64_t value);
/* Widens the bins until they cover this time, and returns the number of bins up to it. */
size_t series_reach(struct series *series, uint64_t time);

#endif
