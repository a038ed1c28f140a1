/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The MPI conformance suite: one program that checks every result. Run it on an even number of
 * ranks as `suite GROUP...`. Each suite_GROUP.c holds one group of checks.
 */
#ifndef BRAID_TESTS_MPI_SUITE_H
#define BRAID_TESTS_MPI_SUITE_H

#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#define WORLD MPI_COMM_WORLD

/* Message sizes that Braid sends by inject, by the eager protocol and by rendezvous. */
#define SMALL 21
#define MEDIUM 20011
#define LARGE 300007

#define ARRAY_SIZE(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define ASSERT(condition) ((condition) ? (void)0 : assertion_failed(__FILE__, __LINE__, #condition))

/*
 * partner is this rank's pair, and left and right are its neighbors in a ring. On two guests, all
 * three are on the other node.
 */
extern int rank, ranks, partner, left, right;

_Noreturn void assertion_failed(const char *file, int line, const char *condition);

/*
 * Reports that a check is left out or weakened, because of a bug in the MPI library. Only rank 0
 * prints the report, which conftest.py turns into a skipped test.
 */
void waive(const char *check, const char *reason);

/* These allocate a buffer, which the caller frees. The seed selects a pseudo-random pattern. */
void *alloc_zeroed(size_t size);
uint8_t *alloc_pattern(size_t size, int seed);

void fill_pattern(uint8_t *bytes, size_t size, int seed);
bool has_pattern(const uint8_t *bytes, size_t size, int seed);

void check_point_to_point(void);
void check_requests(void);
void check_collectives(void);
void check_one_sided(void);
void check_threads(void);

#endif
