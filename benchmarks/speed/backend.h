/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The interface between measure.c and what it measures: MPI, libfabric, TLS or bare UDP. Each benchmark
 * program links one back end. Any failure ends the program.
 */
#ifndef BRAID_BENCHMARKS_SPEED_BACKEND_H
#define BRAID_BENCHMARKS_SPEED_BACKEND_H

#include <stddef.h>

#define BACKEND_MAX_WINDOW 64

/* Returns this process's rank. */
int backend_open(void);
void backend_close(void);

/* Each posts `count` messages at once, all on the same buffer, and waits for their completions. */
void backend_send(const void *buffer, size_t length, int count);
void backend_receive(void *buffer, size_t length, int count);

/*
 * Out-of-band bootstrap (oob.c), for back ends that have no launcher. The rank comes from
 * $SPEED_RANK.
 */
int oob_rank(void);
/* Exchanges addresses with the other rank, through files in the current directory. */
void oob_exchange(const void *ours, void *theirs, size_t length);

#endif
