/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Plots a finished run, with its flows in the upper panel and its deepest queue in the lower. */
#ifndef BRAID_SIM_FIGURE_H
#define BRAID_SIM_FIGURE_H

#include "tools/braid-sim/simulation.h"

/* times holds the streams' completion times in ascending order. */
void draw_completion(FILE *file, const struct simulation *simulation, const uint64_t *times,
		     uint64_t ideal);
/* from is the time at which the measured interval began. */
void draw_sharing(FILE *file, const struct simulation *simulation, uint64_t from);

#endif
