/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* A quantity over a run of unknown length, in a fixed number of bins that widen as it goes on. */
#ifndef BRAID_SIM_SERIES_H
#define BRAID_SIM_SERIES_H

#include "lib/base.h"

#define SERIES_BINS 256

/* A bin is never narrower than a full packet's time on a link, or some would fall in between. */
#define SERIES_FIRST_SHIFT 19

#define SERIES_OF_PEAKS ((struct series){ .shift = SERIES_FIRST_SHIFT })
#define SERIES_OF_SUMS ((struct series){ .sums = true, .shift = SERIES_FIRST_SHIFT })

struct series {
	bool sums; /* a bin holds the sum of its samples, and otherwise the greatest */
	unsigned int shift; /* a bin is 2^shift picoseconds wide */
	uint64_t bins[SERIES_BINS];
};

void series_record(struct series *series, uint64_t time, uint64_t value);
/* Widens the bins until they reach this time, and returns how many that takes. */
size_t series_reach(struct series *series, uint64_t time);

#endif
