/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Finds what is installed, for braid-run and braidctl doctor: Braid's libraries, and an MPI. */
#ifndef BRAID_UTIL_INSTALLATION_H
#define BRAID_UTIL_INSTALLATION_H

#include <limits.h>

#include "util/base.h"

#define BRAID_PROVIDER_FILE "libbraid-fi.so"
#define BRAID_RELEASE(major, minor, patch) (10000 * (major) + 100 * (minor) + (patch))

enum braid_mpi_kind {
	BRAID_MPI_UNKNOWN,
	BRAID_OPEN_MPI,
	BRAID_MPICH,
};

struct braid_mpi {
	enum braid_mpi_kind kind;
	char version[32];
	int release; /* the version, as BRAID_RELEASE() gives it */
	char info_program[PATH_MAX]; /* its ompi_info or mpichversion */
	char device[64]; /* MPICH's, such as "ch4:ucx ofi" */
};

/* Identifies the MPI that has this launcher, which is a path or a name on the PATH. */
void braid_identify_mpi(const char *launcher, struct braid_mpi *mpi);

static inline const char *braid_mpi_name(const struct braid_mpi *mpi)
{
	return mpi->kind == BRAID_MPICH ? "MPICH" : "Open MPI";
}

/* Returns NULL if the MPI's version and device can use Braid, or else the cause and the remedy. */
const char *braid_mpi_unsupported(const struct braid_mpi *mpi);

/* Runs the program whose path is argv[0]. Returns its output, which the caller frees, or NULL. */
char *braid_program_output(const char *const *argv);
/* Does that with the MPI's info_program. */
char *braid_mpi_info(const struct braid_mpi *mpi, const char *option, const char *second_option);

/* Copies the rest of the line after the first key in text, which may be NULL. */
bool braid_info_value(const char *text, const char *key, char *value, size_t size);

/* Gives the real path of a program, which is named by a path or is on the PATH. */
bool braid_find_program(const char *name, char path[PATH_MAX]);

/* These give the directory that holds a file, or return false. This one searches FI_PROVIDER_PATH. */
bool braid_find_chosen_provider(char directory[PATH_MAX]);
/*
 * This one searches the library directories of the running program's prefix, and then the one that
 * FI_PROVIDER_PATH implies. The name may begin with subdirectories.
 */
bool braid_find_library(const char *name, char directory[PATH_MAX]);
/* This one finds the mca_hook_braid.so that was built for this release of Open MPI. */
bool braid_find_component(const struct braid_mpi *mpi, char directory[PATH_MAX]);

#endif
