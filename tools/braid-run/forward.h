/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Makes each launcher carry the settings to other nodes. Call these after setting all the rest. */
#ifndef BRAID_TOOLS_BRAID_RUN_FORWARD_H
#define BRAID_TOOLS_BRAID_RUN_FORWARD_H

#include "util/installation.h"

/*
 * info is the output of ompi_info. If mpi is not Open MPI, this provides for any release. It may
 * replace an argument of the command.
 */
void forward_by_open_mpi(const struct braid_mpi *mpi, const char *info, char **command);
void forward_by_slurm(void);

/* Warns of an option of MPICH's mpiexec, or of srun, that withholds the environment from ranks. */
void check_forwarding_options(char *const *command);

#endif
