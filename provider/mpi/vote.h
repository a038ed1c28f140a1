/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Finds out whether every rank of MPI_COMM_WORLD has this library and names a switch. */
#ifndef BRAID_PROVIDER_MPI_VOTE_H
#define BRAID_PROVIDER_MPI_VOTE_H

#include <stdbool.h>

/*
 * Called at the end of MPI_Init. All ranks that call this get the same answer, and ranks without
 * the library are not disturbed.
 */
bool vote_is_unanimous(void);

#endif
