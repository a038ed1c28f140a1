// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * braid-run sets the environment in which a command uses Braid, and then becomes that command. So
 * signals, the terminal and the exit status need no relay.
 */
#include <err.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/command.h"
#include "util/service.h"
#include "nic/link/faults.h"
#include "tools/braid-run/environment.h"
#include "tools/braid-run/forward.h"
#include "tools/braid-run/open_mpi.h"
#include "tools/braid-run/verbs.h"

#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127
#define OFFLOAD_LIBRARY "libbraid-mpi.so"

static const char help[] =
	"Usage: braid-run [OPTION]... [--] COMMAND [ARGUMENT]...\n"
	"Run COMMAND (mpirun, srun, torchrun or any program) so that MPI, NCCL,\n"
	"libfabric and verbs use Braid on every node.\n"
	"\n"
	"  --switch HOST:PORT  offload collectives to this braid-switch\n"
	"  --faults SPEC       inject faults into the soft NIC's packets, for example\n"
	"                      drop=1%,dup=0.5%,corrupt=0.1%,reorder=5%,delay=200us,seed=7\n"
	"  --print             show the environment instead; COMMAND is then optional\n"
	"  --help              show this and exit\n"
	"  --version           show the version and exit\n";

static const struct option long_options[] = {
	{ "switch", required_argument, NULL, 's' }, { "faults", required_argument, NULL, 'f' },
	{ "print", no_argument, NULL, 'p' },	    { "help", no_argument, NULL, 'h' },
	{ "version", no_argument, NULL, 'V' },	    { 0 },
};

struct options {
	bool offload;
	bool print;
	char **argv;
	char **command; /* the rest of argv, which is empty if there is no command */
};

static int take_option(void *context, int option, const char *value, struct braid_error *error)
{
	struct options *options = context;
	struct braid_service service;
	struct braid_fault_spec spec;

	switch (option) {
	case 's':
		options->offload = true;
		set_variable("FI_BRAID_SWITCH", value);
		return braid_parse_service(value, false, &service, error);
	case 'f':
		set_variable("FI_BRAID_FAULTS", value);
		return braid_faults_parse(value, &spec, error);
	case 'p':
		options->print = true;
		return 0;
	default:
		/* The command's own options are not braid-run's, so the parsing stops here. */
		options->command = options->argv + optind - 1;
		return -ECANCELED;
	}
}

static const struct braid_program program = {
	.help = help,
	.version = "braid-run " BRAID_VERSION "\n",
	.options = long_options,
	.take = take_option,
};

static void select_provider(void)
{
	char directory[PATH_MAX];

	select_network("FI_PROVIDER", "braid");
	if (!braid_find_chosen_provider(directory) &&
	    !braid_find_library("libfabric/" BRAID_PROVIDER_FILE, directory))
		errx(EXIT_REFUSED,
		     "cannot find " BRAID_PROVIDER_FILE " under braid-run's prefix "
		     "(install the provider, or set FI_PROVIDER_PATH to its directory)");
	append_item("FI_PROVIDER_PATH", ':', directory);
	keep_variables("FI_");
}

static void configure_mpich(void)
{
	select_network("MPIR_CVAR_CH4_NETMOD", "ofi");
	/* This makes the older ch3 device use libfabric or fail, where it would use TCP. */
	select_network("MPIR_CVAR_NEMESIS_NETMOD", "ofi");
	/* The provider carries traffic within a host, so that faults and counters cover it. */
	set_default("MPIR_CVAR_NOLOCAL", "1");
}

static void configure_nccl(const struct options *options)
{
	const char *network = getenv("NCCL_NET") ?: "", *plugin;
	char directory[PATH_MAX];

	if (!braid_find_library("braid/nccl/libnccl-net-braid.so", directory))
		return;
	append_item("LD_LIBRARY_PATH", ':', directory);
	/* A network that the user names may be in NCCL's default plugin, as aws-ofi-nccl's is. */
	if (!*network || !strcasecmp(network, "Braid"))
		select_network("NCCL_NET_PLUGIN", "braid");
	else if (!strcasestr(network, "Libfabric"))
		select_network("NCCL_NET", "Braid");
	plugin = getenv("NCCL_NET_PLUGIN");
	if (plugin && strstr(basename(plugin), "braid")) {
		/* Unless the network is named, NCCL takes another if the plugin fails. */
		set_default("NCCL_NET", "Braid");
		/* NCCL 2.28 forgets the plugin's name if it unloads it with the last communicator. */
		set_default("NCCL_NET_PLUGIN_REF_COUNT", "1");
		if (options->offload)
			set_default("NCCL_COLLNET_ENABLE", "1");
	}
	keep_variables("NCCL_");
}

/* A library that was built with Open MPI names that MPI's predefined objects. */
static enum braid_mpi_kind built_for(const char *path)
{
	enum braid_mpi_kind kind = BRAID_MPICH;
	FILE *library = fopen(path, "re");
	char *symbol = NULL;
	size_t size = 0;

	if (!library)
		err(EXIT_REFUSED, "cannot read %s", path);
	while (kind == BRAID_MPICH && getdelim(&symbol, &size, '\0', library) > 0) {
		if (!strcmp(symbol, "ompi_mpi_comm_world"))
			kind = BRAID_OPEN_MPI;
	}
	free(symbol);
	fclose(library);
	return kind;
}

static void preload_offload_library(const struct braid_mpi *mpi, bool required)
{
	char directory[PATH_MAX], *path = NULL;

	if (braid_find_library(OFFLOAD_LIBRARY, directory) ||
	    braid_find_library("braid/" OFFLOAD_LIBRARY, directory))
		path = format_text("%s/" OFFLOAD_LIBRARY, directory);
	if (!path || built_for(path) != mpi->kind) {
		warnx("MPI's collectives cannot use the switch, because no " OFFLOAD_LIBRARY
		      " was built for this MPI (install Braid with MPICC set to its mpicc)");
		if (required)
			exit(EXIT_REFUSED);
	} else {
		preload(directory, OFFLOAD_LIBRARY);
	}
	free(path);
}

static bool is_named(const char *command, const char *start)
{
	return command && !strncmp(basename(command), start, strlen(start));
}

/*
 * A launcher shows which MPI the job uses. Any other command, such as srun or a script, may start
 * any MPI or none. It gets the settings for all of them, with those for Open MPI chosen by the
 * release on the PATH.
 */
static void configure(const struct options *options)
{
	const char *name = options->command[0], *cause;
	bool is_launcher = is_named(name, "mpirun") || is_named(name, "mpiexec") ||
			   is_named(name, "orterun");
	struct braid_mpi mpi;
	char *info = NULL;

	select_provider();
	braid_identify_mpi(is_launcher ? name : "mpiexec", &mpi);
	is_launcher &= mpi.kind != BRAID_MPI_UNKNOWN;
	cause = braid_mpi_unsupported(&mpi);
	if (mpi.kind == BRAID_OPEN_MPI)
		info = braid_mpi_info(&mpi, "--all", "--parsable");
	if (mpi.kind == BRAID_OPEN_MPI &&
	    !configure_open_mpi(&mpi, info, options->command, is_launcher) && !cause)
		cause = "it was built without libfabric (use an Open MPI that was configured with "
			"--with-ofi)";
	if (is_launcher && cause)
		errx(EXIT_REFUSED, "%s is %s %s, which cannot use Braid: %s", name,
		     braid_mpi_name(&mpi), mpi.version, cause);
	if (is_named(name, "srun") && cause)
		warnx("the MPI on the PATH is %s %s, which cannot use Braid: %s",
		      braid_mpi_name(&mpi), mpi.version, cause);
	if (!is_launcher && mpi.kind != BRAID_OPEN_MPI)
		configure_unknown_open_mpi();
	if (!is_launcher || mpi.kind == BRAID_MPICH)
		configure_mpich();
	if (options->offload && mpi.kind != BRAID_MPI_UNKNOWN)
		preload_offload_library(&mpi, is_launcher);
	configure_verbs(options->command);
	configure_nccl(options);
	if (mpi.kind == BRAID_OPEN_MPI || !is_launcher)
		forward_by_open_mpi(&mpi, info, options->command);
	free(info);
	forward_by_slurm();
	if (is_named(name, "srun") || is_named(name, "sbatch") ||
	    (is_launcher && mpi.kind == BRAID_MPICH))
		check_forwarding_options(options->command);
}

int main(int argc, char **argv)
{
	struct options options = { .argv = argv, .command = argv + argc };
	struct braid_error error;
	const char *help_text;

	if (braid_parse_command_line(&program, argc, argv, &options, &help_text, &error) &&
	    !*options.command)
		return braid_print_error(&error, EXIT_USAGE);
	if (!help_text && !options.print && !*options.command)
		errx(EXIT_USAGE, "name a command, such as mpirun -np 2 ./app (see --help)");
	if (help_text)
		return fputs(help_text, stdout) < 0;
	configure(&options);
	if (options.print) {
		print_variables();
		if (fflush(stdout))
			err(EXIT_REFUSED, "cannot print the environment");
		return EXIT_SUCCESS;
	}
	execvp(options.command[0], options.command);
	err(errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN, "cannot run %s",
	    options.command[0]);
}
