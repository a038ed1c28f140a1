// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "util/installation.h"

#include <dirent.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* Joins a directory of this length and a name, and returns whether that file allows the access. */
static bool join(const char *directory, int length, const char *name, int mode, char path[PATH_MAX])
{
	return snprintf(path, PATH_MAX, "%.*s/%s", length, directory, name) < PATH_MAX &&
	       !access(path, mode);
}

static bool search(const char *directories, const char *name, int mode, char path[PATH_MAX])
{
	while (directories && *directories) {
		int length = strcspn(directories, ":");

		if (length && join(directories, length, name, mode, path))
			return true;
		directories += length + !!directories[length];
	}
	return false;
}

/* Cuts the last component off a path that has a slash, and returns that component. */
static const char *cut_name(char *path)
{
	char *slash = strrchr(path, '/');

	*slash = '\0';
	return slash + 1;
}

char *braid_program_output(const char *const *argv)
{
	posix_spawn_file_actions_t actions;
	char *text = NULL;
	size_t size = 0;
	int ends[2], err;
	FILE *output;
	pid_t child;

	if (pipe2(ends, O_CLOEXEC))
		return NULL;
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
	posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
	err = posix_spawn(&child, argv[0], &actions, NULL, (char **)argv, environ);
	posix_spawn_file_actions_destroy(&actions);
	close(ends[1]);
	output = fdopen(ends[0], "r");
	if (!output || getdelim(&text, &size, '\0', output) < 0) {
		free(text);
		text = NULL;
	}
	if (output)
		fclose(output);
	else
		close(ends[0]);
	if (!err)
		waitpid(child, NULL, 0);
	return text;
}

char *braid_mpi_info(const struct braid_mpi *mpi, const char *option, const char *second_option)
{
	return braid_program_output(
		(const char *[]){ mpi->info_program, option, second_option, NULL });
}

bool braid_info_value(const char *text, const char *key, char *value, size_t size)
{
	const char *start = text ? strstr(text, key) : NULL;

	if (!start)
		return false;
	start += strlen(key);
	start += strspn(start, " \t\"");
	return snprintf(value, size, "%.*s", (int)strcspn(start, "\"\n"), start) < (int)size;
}

bool braid_find_program(const char *name, char path[PATH_MAX])
{
	char found[PATH_MAX];

	if (!strchr(name, '/') && search(getenv("PATH"), name, X_OK, found))
		name = found;
	return strchr(name, '/') && realpath(name, path);
}

void braid_identify_mpi(const char *launcher, struct braid_mpi *mpi)
{
	char directory[PATH_MAX], *text;
	int major = 0, minor = 0, patch = 0;
	const char *name;
	bool is_mpich;

	*mpi = (struct braid_mpi){ .kind = BRAID_MPI_UNKNOWN };
	if (!braid_find_program(launcher, directory))
		return;
	/* Debian puts both MPIs in /usr/bin, so only the launcher's real name tells them apart. */
	name = cut_name(directory);
	is_mpich = strstr(name, "hydra") || strstr(name, "gforker");
	if (!join(directory, strlen(directory), is_mpich ? "mpichversion" : "ompi_info", X_OK,
		  mpi->info_program))
		return;
	text = braid_mpi_info(mpi, is_mpich ? NULL : "--version", NULL);
	if (braid_info_value(text, is_mpich ? "MPICH Version:" : "Open MPI v", mpi->version,
			     sizeof(mpi->version))) {
		mpi->kind = is_mpich ? BRAID_MPICH : BRAID_OPEN_MPI;
		sscanf(mpi->version, "%d.%d.%d", &major, &minor, &patch);
		mpi->release = BRAID_RELEASE(major, minor, patch);
		braid_info_value(text, "MPICH Device:", mpi->device, sizeof(mpi->device));
	}
	free(text);
}

const char *braid_mpi_unsupported(const struct braid_mpi *mpi)
{
	if (mpi->kind == BRAID_OPEN_MPI && mpi->release < BRAID_RELEASE(4, 1, 0))
		return "it is too old (use Open MPI 4.1 or later)";
	if (mpi->kind == BRAID_MPICH && !(strstr(mpi->device, "ch4") && strstr(mpi->device, "ofi")))
		return "it was built without the ch4:ofi device (use an MPICH that was configured "
		       "with --with-device=ch4:ofi and an external libfabric, such as conda-forge's)";
	return NULL;
}

bool braid_find_chosen_provider(char directory[PATH_MAX])
{
	if (!search(getenv("FI_PROVIDER_PATH"), BRAID_PROVIDER_FILE, F_OK, directory))
		return false;
	cut_name(directory);
	return true;
}

static bool holds(const char *parent, const char *child, const char *name, char directory[PATH_MAX])
{
	char libdir[PATH_MAX], path[PATH_MAX];

	if (!join(parent, strlen(parent), child, F_OK, libdir) ||
	    !join(libdir, strlen(libdir), name, F_OK, path))
		return false;
	cut_name(path);
	return realpath(path, directory);
}

/* Debian's library directories are lib/TRIPLET. */
static bool multiarch_holds(const char *prefix, const char *name, char directory[PATH_MAX])
{
	const struct dirent *entry;
	bool found = false;
	char lib[PATH_MAX];
	DIR *entries;

	entries = join(prefix, strlen(prefix), "lib", F_OK, lib) ? opendir(lib) : NULL;
	if (!entries)
		return false;
	while (!found && (entry = readdir(entries)))
		found = strstr(entry->d_name, "-linux-") &&
			holds(lib, entry->d_name, name, directory);
	closedir(entries);
	return found;
}

bool braid_find_library(const char *name, char directory[PATH_MAX])
{
	char prefix[PATH_MAX], provider[PATH_MAX];

	if (realpath("/proc/self/exe", prefix)) {
		cut_name(prefix);
		if (*prefix)
			cut_name(prefix);
		if (holds(prefix, "lib", name, directory) ||
		    holds(prefix, "lib64", name, directory) ||
		    multiarch_holds(prefix, name, directory))
			return true;
	}
	return braid_find_chosen_provider(provider) && holds(provider, "..", name, directory);
}

bool braid_find_component(const struct braid_mpi *mpi, char directory[PATH_MAX])
{
	char name[128];

	snprintf(name, sizeof(name), "braid/openmpi-%s/mca_hook_braid.so", mpi->version);
	return braid_find_library(name, directory);
}
