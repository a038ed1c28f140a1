// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/braid-run/open_mpi.h"

#include <err.h>
#include <stdlib.h>
#include <string.h>

#include "tools/braid-run/environment.h"

#define MCA "OMPI_MCA_"

/* Returns whether ompi_info lists the component, such as "btl:ofi". */
static bool has(const char *info, const char *component)
{
	char *line = format_text("mca:%s:version", component);
	bool listed = info && strstr(info, line);

	free(line);
	return listed;
}

char **find_mca_value(char **command, const char *name)
{
	for (; command[0] && command[1] && command[2]; command++) {
		const char *option = *command + strspn(*command, "-");

		if (**command == '-' && !strcmp(option + (*option == 'g'), "mca") &&
		    !strcmp(command[1], name))
			return command + 2;
	}
	return NULL;
}

/* A file also serves jobs without Braid, so its choice of a network cannot be meant for this one. */
static void warn_of_users_file(const char *info)
{
	static const char *const frameworks[] = { "pml", "mtl", "btl", "osc" };

	for (size_t i = 0; i < ARRAY_SIZE(frameworks); i++) {
		char *key = format_text(":param:%s:source:file (", frameworks[i]), source[PATH_MAX];

		if (braid_info_value(info, key, source, sizeof(source)) &&
		    strstr(source, "/.openmpi/"))
			warnx("overriding %s in your mca-params.conf (give it with --mca to keep it)",
			      frameworks[i]);
		free(key);
	}
}

/* The OFI BTL carries one-sided operations and, in mode 2, the ob1 PML's messages too. */
static void select_btl(void)
{
	select_network(MCA "opal_common_ofi_provider_include", "braid");
	select_network(MCA "btl", "self,ofi");
	set_default(MCA "btl_ofi_mode", "2");
	/* This overrides distributions, which exclude the MTL that --mca pml cm would need. */
	select_network(MCA "mtl", "ofi");
	/* Where it is installed, hcoll takes collectives to InfiniBand, past the PML. */
	select_network(MCA "coll_hcoll_enable", "0");
}

/* The cm PML leaves matching to the provider, and is the fastest. It needs mca_hook_braid.so. */
static void select_cm(const struct braid_mpi *mpi)
{
	if (mpi->release < BRAID_RELEASE(5, 0, 0) || mpi->release >= BRAID_RELEASE(5, 0, 9)) {
		select_network(MCA "pml", "cm");
		return;
	}
	/*
	 * In these releases only ob1 starts the BTL that windows need, so ob1 is allowed at a priority
	 * that loses to cm. A negative priority would also defeat a user's --mca pml ob1.
	 */
	select_network(MCA "pml", "^ucx");
	set_default(MCA "pml_ob1_priority", "0");
}

static void select_one_sided(const struct braid_mpi *mpi, bool has_component)
{
	/*
	 * From 4.1.5, only this parameter makes a compare-and-swap on the caller's own host atomic
	 * against those of other hosts. Before then, MPI_Get_accumulate by NIC atomics garbles a
	 * noncontiguous result.
	 */
	if (mpi->release >= BRAID_RELEASE(4, 1, 5))
		set_default(MCA "osc_rdma_acc_single_intrinsic", "true");
	else
		set_default(MCA "osc_rdma_network_max_amo", "0");
	if (mpi->release >= BRAID_RELEASE(5, 0, 0)) {
		select_network(MCA "osc", "rdma,sm");
		return;
	}
	/* Before 4.1.6, osc/rdma has bugs that only the component avoids. */
	select_network(MCA "osc", has_component || mpi->release >= BRAID_RELEASE(4, 1, 6) ?
					  "rdma,sm,pt2pt" :
					  "sm,pt2pt");
	select_network(MCA "osc_rdma_btls", "ofi");
	/* osc/sm, at 100, serves MPI_Win_allocate on one host, as it does in Open MPI 5. */
	set_default(MCA "osc_rdma_priority", "99");
}

/* Naming the component makes a job fail, rather than run uncorrected, on a node that lacks it. */
static bool require_component(const struct braid_mpi *mpi, const char *info, char **command)
{
	char search_path[PATH_MAX], directory[PATH_MAX], *path;
	char **option = find_mca_value(command, "hook");
	const char *hooks = option ? *option : getenv(MCA "hook") ?: "";
	bool excludes = *hooks == '^';

	if ((excludes && strstr(hooks, "braid")) || !braid_find_component(mpi, directory) ||
	    !braid_info_value(info, "mca_base_component_path:value:", search_path,
			      sizeof(search_path)))
		return false;
	/*
	 * Open MPI stops at the first missing directory, so Braid's goes first. The parameter has its
	 * long name, because PMIx takes the short one for its own and complains of every file.
	 */
	path = format_text("%s:%s", directory, search_path);
	set_variable(MCA "opal_mca_base_component_path",
		     strstr(search_path, directory) ? search_path : path);
	free(path);
	set_default(MCA "hook", has(info, "hook:comm_method") ? "braid,comm_method" : "braid");
	if (!excludes && option)
		*option = format_text("braid,%s", hooks);
	else if (!excludes)
		append_item(MCA "hook", ',', "braid");
	return true;
}

bool configure_open_mpi(const struct braid_mpi *mpi, const char *info, char **command,
			bool is_launcher)
{
	bool has_component = require_component(mpi, info, command);

	if (is_launcher)
		warn_of_users_file(info);
	if (is_launcher && !has_component && has(info, "btl:ofi") &&
	    mpi->release >= BRAID_RELEASE(4, 1, 0) && mpi->release < BRAID_RELEASE(4, 1, 6))
		warnx("without Braid's component, Open MPI %s is slower and its one-sided calls can "
		      "hang (install braid-mpi, or see braidctl doctor)",
		      mpi->version);
	select_btl();
	if (has_component && has(info, "mtl:ofi"))
		select_cm(mpi);
	else
		select_network(MCA "pml", "ob1");
	select_one_sided(mpi, has_component);
	return has(info, "btl:ofi");
}

void configure_unknown_open_mpi(void)
{
	select_btl();
	select_network(MCA "pml", "ob1");
}
