// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/braid-run/forward.h"

#include <err.h>
#include <stdlib.h>
#include <string.h>

#include "tools/braid-run/environment.h"
#include "tools/braid-run/open_mpi.h"

#define ENV_LIST "mca_base_env_list"
#define ENV_LIST_SIZE (128 * KIB) /* the most that Linux allows in a variable */

static bool starts_with(const char *text, const char *start)
{
	return !strncmp(text, start, strlen(start));
}

/* Returns whether the variable is for the ranks' libraries, other than MPI and libfabric. */
static bool is_for_libraries(const char *name)
{
	return starts_with(name, "LD_") || starts_with(name, "NCCL_") || starts_with(name, "ASAN_");
}

/* Adds the variables of libfabric and those libraries, as in "A;B=x=y;". The caller frees it. */
static char *extend_env_list(const char *start, char separator)
{
	char *list = format_text("%s", start);

	for (const char *const *name = variable_names(); *name; name++) {
		const char *value = getenv(*name) ?: "";
		char *shorter = list;

		if (!starts_with(*name, "FI_") && !is_for_libraries(*name))
			continue;
		/* Given only a name, Open MPI takes a value that contains = for another assignment. */
		if (!strchr(value, '='))
			list = format_text("%s%c%s", *name, separator, shorter);
		else if (!strchr(value, separator))
			list = format_text("%s=%s%c%s", *name, value, separator, shorter);
		else
			errx(EXIT_REFUSED,
			     "Open MPI 4 cannot carry %s to other nodes, because its value has both "
			     "= and %c (change the value)",
			     *name, separator);
		free(shorter);
	}
	return list;
}

static char **find_word(char **command, const char *word)
{
	while (*command && strcmp(*command, word))
		command++;
	return *command ? command : NULL;
}

/*
 * mpirun refuses -x together with mca_base_env_list, and refuses that list together with the
 * internal one that its --tune files fill. So the user's list is extended if there is one, and
 * otherwise the internal list is used. The user's items come last, because the last one wins.
 */
static void forward_by_open_mpi_4(const char *info, char **command)
{
	char **option = find_mca_value(command, ENV_LIST), *list;
	char separator[2] = ";", configured[ENV_LIST_SIZE] = "";

	braid_info_value(info, ENV_LIST "_delimiter:value:", separator, sizeof(separator));
	if (option) {
		*option = extend_env_list(*option, *separator);
		return;
	}
	braid_info_value(info, ENV_LIST ":value:", configured, sizeof(configured));
	list = extend_env_list(configured, *configured ? *separator : ';');
	set_variable(*configured ? "OMPI_MCA_" ENV_LIST : "OMPI_MCA_" ENV_LIST "_internal", list);
	free(list);
	if (find_word(command, "--tune") || find_word(command, "-tune"))
		warnx("Open MPI 4 will ignore any -x line of a --tune file "
		      "(give those on the command line)");
}

void forward_by_open_mpi(const struct braid_mpi *mpi, const char *info, char **command)
{
	const char *patterns = "PMIX_MCA_pmdl_ompi_include_envars";

	if (mpi->kind != BRAID_OPEN_MPI || mpi->release < BRAID_RELEASE(5, 0, 0))
		forward_by_open_mpi_4(info, command);
	if (mpi->kind == BRAID_OPEN_MPI && mpi->release < BRAID_RELEASE(5, 0, 0))
		return;
	set_default(patterns, "OMPI_*,OPAL_*");
	append_item(patterns, ',', "FI_*");
	for (size_t i = 0; variable_names()[i]; i++) {
		if (is_for_libraries(variable_names()[i]))
			append_item(patterns, ',', variable_names()[i]);
	}
}

static void extend_exports(const char *exports)
{
	const char *chosen = getenv(exports);

	if (!chosen || !strncasecmp(chosen, "ALL", strlen("ALL")))
		return;
	if (!strcasecmp(chosen, "NONE"))
		unsetenv(exports);
	for (size_t i = 0; variable_names()[i]; i++) {
		if (strcmp(variable_names()[i], exports))
			append_item(exports, ',', variable_names()[i]);
	}
}

/* srun passes on everything, unless one of these says otherwise, as under sbatch --export. */
void forward_by_slurm(void)
{
	extend_exports("SLURM_EXPORT_ENV");
	extend_exports("SRUN_EXPORT_ENV");
	extend_exports("SBATCH_EXPORT");
}

void check_forwarding_options(char *const *command)
{
	for (; *command; command++) {
		const char *option = *command + strspn(*command, "-");
		const char *exported = !strcmp(option, "export")      ? command[1] :
				       starts_with(option, "export=") ? strchr(option, '=') + 1 :
									NULL;

		if (**command != '-')
			continue;
		option += *option == 'g';
		if (!strcmp(option, "envnone") || !strcmp(option, "envlist") ||
		    (exported && strncasecmp(exported, "ALL", strlen("ALL"))))
			warnx("%s may withhold Braid's settings from the ranks, which would then use "
			      "another network (pass the variables that braid-run --print shows)",
			      *command);
	}
}
