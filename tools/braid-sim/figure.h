/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The picture of a finished run: its flows above, and its deepest queue below. */
#ifndef BRAID_SIM_FIGURE_H
#define BRAID_SIM_FIGURE_H

#include "tools/braid-sim/simulation.h"

/* Takes the streams' completion times, in rising order. */
void draw_completion(FILE *file, const struct simulation *simulation, const uint64_t *times,
		     uint64_t ideal);
/* Takes the time at which the measured interval began. */
void draw_sharing(FILE *file, const struct simulation *simulation, uint64_t from);

#endif
