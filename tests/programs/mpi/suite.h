/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* An MPI program that checks every result. Run it on an even number of ranks as: suite GROUP... */
#ifndef BRAID_TESTS_MPI_SUITE_H
#define BRAID_TESTS_MPI_SUITE_H

#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#define WORLD MPI_COMM_WORLD

/* It has faults of its own, which fi_braid(7) lists and the checks avoid. */
#ifdef OPEN_MPI
#define OPEN_MPI_VERSION \
	(OMPI_MAJOR_VERSION * 10000 + OMPI_MINOR_VERSION * 100 + OMPI_RELEASE_VERSION)
#else
#define OPEN_MPI_VERSION 0
#endif
#define OPEN_MPI_4 (OPEN_MPI_VERSION / 10000 == 4)

/* Byte counts: one that is injected, one that is sent eagerly, and one that goes by rendezvous. */
#define SMALL 21
#define MEDIUM 20011
#define LARGE 300007

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define require(condition) ((condition) ? (void)0 : broken(__FILE__, __LINE__, #condition))

/* Ranks form pairs, and a ring. In guests each of these three is on the other node. */
extern int rank, ranks, partner, left, right;

_Noreturn void broken(const char *file, int line, const char *condition);

/* The caller frees what these return. */
void *zeroes(size_t size);
uint8_t *pattern(size_t size, int seed);

void fill(uint8_t *bytes, size_t size, int seed);
bool holds(const uint8_t *bytes, size_t size, int seed);

void check_point_to_point(void);
void check_collectives(void);
void check_one_sided(void);
void check_threads(void);

#endif
