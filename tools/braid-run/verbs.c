// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/braid-run/verbs.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/installation.h"
#include "tools/braid-run/environment.h"

#define LIBIBVERBS "libibverbs.so.1"
#define FRONT "libbraid-front.so"

/* Returns whether the directory has a libibverbs that is neither the system's nor a Braid's. */
static bool has_own_libibverbs(const char *directory)
{
	char *library = format_text("%s/" LIBIBVERBS, directory);
	char *front = format_text("%s/" FRONT, directory);
	char found[PATH_MAX], system[PATH_MAX];
	bool has = realpath(library, found) && access(front, F_OK) &&
		   (!realpath(BRAID_SYSTEM_LIBIBVERBS, system) || strcmp(found, system));

	free(library);
	free(front);
	return has;
}

/* The loader searches LD_LIBRARY_PATH and the directories of ld.so.conf. */
static bool loader_finds_own_libibverbs(void)
{
	void *library = dlopen(LIBIBVERBS, RTLD_LAZY);
	char directory[PATH_MAX];

	return library && !dlinfo(library, RTLD_DI_ORIGIN, directory) &&
	       has_own_libibverbs(directory);
}

/* LD_LIBRARY_PATH comes before a RUNPATH, and so would replace the library that is found there. */
static bool links_own_libibverbs(const char *program)
{
	char ldd[PATH_MAX], path[PATH_MAX], *listing, *name;
	bool has = false;

	if (!braid_find_program(program, path) || access(path, X_OK) ||
	    !braid_find_program("ldd", ldd))
		return false;
	listing = braid_program_output((const char *[]){ ldd, path, NULL });
	if (braid_info_value(listing, LIBIBVERBS " =>", path, sizeof(path)) &&
	    (name = strrchr(path, '/'))) {
		*name = '\0';
		has = has_own_libibverbs(path);
	}
	free(listing);
	return has;
}

/* The programs of a prefix such as conda's have an RPATH, which comes before LD_LIBRARY_PATH. */
static bool prefix_has_own_libibverbs(const char *program)
{
	char directory[PATH_MAX], *libdir;
	bool has;

	if (!braid_find_program(program, directory))
		return false;
	*strrchr(directory, '/') = '\0';
	libdir = format_text("%s/../lib", directory);
	has = has_own_libibverbs(libdir);
	free(libdir);
	return has;
}

/* Any word may be a program that a launcher starts. */
static bool brings_own_libibverbs(char *const *command)
{
	const char *conda = getenv("CONDA_PREFIX");
	bool brings = loader_finds_own_libibverbs();

	if (conda && !brings) {
		char *libdir = format_text("%s/lib", conda);

		brings = has_own_libibverbs(libdir);
		free(libdir);
	}
	for (; *command && !brings; command++)
		brings = prefix_has_own_libibverbs(*command) || links_own_libibverbs(*command);
	return brings;
}

void configure_verbs(char *const *command)
{
	char directory[PATH_MAX];

	if (!braid_find_library("braid/verbs/" FRONT, directory))
		return;
	if (brings_own_libibverbs(command)) {
		preload(directory, FRONT);
		/* ASan would refuse to start, though the front replaces none of its calls. */
		append_item("ASAN_OPTIONS", ':', "verify_asan_link_order=0");
	} else if (!access(BRAID_SYSTEM_LIBIBVERBS, F_OK)) {
		prepend_item("LD_LIBRARY_PATH", ':', directory);
	}
}
