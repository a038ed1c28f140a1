/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Macros that interpose this library between a program and its MPI. The library defines the PMPI_
 * names as well as the MPI_ names, because Fortran bindings and profilers call the former. A rank
 * whose call bypassed the library would wait in MPI while the other ranks wait at the switch.
 */
#ifndef BRAID_PROVIDER_MPI_INTERPOSE_H
#define BRAID_PROVIDER_MPI_INTERPOSE_H

#include <dlfcn.h>
#include <mpi.h>
#include <stddef.h>

#define EXPORT __attribute__((visibility("default")))

/*
 * The lookup happens at the first call, since another library's constructor may call MPI before
 * ours has run.
 */
#define CACHED(name, lookup)                 \
	({                                   \
		static void *_Atomic found;  \
                                             \
		if (!found)                  \
			found = (lookup);    \
		(typeof(&PMPI_##name))found; \
	})

/* The real MPI's function. Use this instead of PMPI_name for any name that this library defines. */
#define REAL(name) CACHED(name, dlsym(RTLD_NEXT, "PMPI_" #name))

/* Returns the named function of a profiler that was loaded after this library, or else own. */
void *profiler_or(const char *name, void *own);

/*
 * Defines MPI_name, and begins the definition of PMPI_name, which every caller reaches in the end.
 */
#define INTERPOSE(name, parameters, ...)                                                  \
	EXPORT int MPI_##name parameters                                                  \
	{                                                                                 \
		return CACHED(name, profiler_or("MPI_" #name, PMPI_##name))(__VA_ARGS__); \
	}                                                                                 \
	EXPORT int PMPI_##name parameters

#endif
