/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Chooses Open MPI's components and parameters, for each release. */
#ifndef BRAID_TOOLS_BRAID_RUN_OPEN_MPI_H
#define BRAID_TOOLS_BRAID_RUN_OPEN_MPI_H

#include "util/installation.h"

/*
 * info is the output of ompi_info. Returns false if this Open MPI has no OFI components. Its jobs
 * then fail in MPI_Init. This may replace an argument of the command.
 */
bool configure_open_mpi(const struct braid_mpi *mpi, const char *info, char **command,
			bool is_launcher);

/* Returns where the command has the VALUE of --mca NAME VALUE, or NULL. */
char **find_mca_value(char **command, const char *name);

/* Sets the parameters that keep any release on Braid, for a command that names no MPI. */
void configure_unknown_open_mpi(void);

#endif
