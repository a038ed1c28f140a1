// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/braid-run/verbs.h"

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

static bool search_path_has_own_libibverbs(void)
{
	char *list = format_text("%s", getenv("LD_LIBRARY_PATH") ?: ""), *rest = list;
	bool has = false;

	while (rest && !has)
		has = has_own_libibverbs(strsep(&rest, ":"));
	free(list);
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
	bool brings = search_path_has_own_libibverbs();

	if (conda && !brings) {
		char *libdir = format_text("%s/lib", conda);

		brings = has_own_libibverbs(libdir);
		free(libdir);
	}
	for (; *command && !brings; command++)
		brings = prefix_has_own_libibverbs(*command);
	return brings;
}

/* NCCL prefers any verbs device to sockets, so it would change its network unasked. */
static void hide_from_nccl(void)
{
	const char *chosen = getenv("NCCL_IB_HCA");

	if (!chosen || !*chosen) {
		set_variable("NCCL_IB_HCA", "^braid");
	} else if (!strncmp(chosen, "^=", strlen("^="))) {
		/* This form takes whole names, where the others take prefixes. */
		append_item("NCCL_IB_HCA", ',', "braid_soft0");
	} else if (*chosen == '^' && strcmp(chosen, "^braid")) {
		append_item("NCCL_IB_HCA", ',', "braid");
	} else {
		set_default("NCCL_IB_HCA", chosen);
	}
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
	hide_from_nccl();
}
