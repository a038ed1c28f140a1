/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * mca_hook_braid.so works around bugs in Open MPI's path over libfabric, by replacing entries in
 * its components' function tables. It does not use PMPI, because Open MPI's own collectives call
 * those tables directly. The tables are internal, so the component serves only the release whose
 * headers built it.
 */
#ifndef BRAID_PROVIDER_MPI_OPEN_MPI_FIXES_H
#define BRAID_PROVIDER_MPI_OPEN_MPI_FIXES_H

#include <ompi_config.h>

#include <mpi.h>
#include <stdbool.h>

#if OMPI_MAJOR_VERSION == 5
#include "provider/mpi/open_mpi/threads.h"
#endif

#define RELEASE(major, minor, patch) (10000 * (major) + 100 * (minor) + (patch))
#define OPEN_MPI_RELEASE RELEASE(OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION, OMPI_RELEASE_VERSION)
#define OPEN_MPI_BEFORE(major, minor, patch) (OPEN_MPI_RELEASE < RELEASE(major, minor, patch))

struct mca_btl_base_module_t;

/* uses_mtl means the cm PML over the OFI MTL, which is also what fix_mtl() is for. */
void fix_persistent_sends(bool uses_mtl);
void fix_mtl(void);

/* This is for osc/rdma over the OFI BTL, under any PML. It exists only before Open MPI 4.1.6. */
void fix_windows(struct mca_btl_base_module_t *btl);

#endif
