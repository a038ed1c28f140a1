/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Translates MPI's datatypes and reduction operations to libfabric's. */
#ifndef BRAID_PROVIDER_MPI_TYPES_H
#define BRAID_PROVIDER_MPI_TYPES_H

#include "provider/mpi/offload.h"

/* Whether this rank's type and operation prove that no rank can offload the reduction. */
bool reduction_is_never_offloaded(MPI_Datatype type, MPI_Op op);

/*
 * Fills in the call's count, element size, type and operation. Returns false if the switch cannot
 * do it.
 */
bool translate_reduction(MPI_Count count, MPI_Datatype type, MPI_Op op, struct call *call);
/* The same for a collective that only moves data, which is sent as bytes. */
bool translate_bytes(MPI_Count count, MPI_Datatype type, struct call *call);

#endif
