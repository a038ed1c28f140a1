// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The MCA component. It applies its fixes at the end of MPI_Init, once the PML is chosen. */
#include "provider/mpi/open_mpi/fixes.h"

#include <dlfcn.h>
#include <ompi/mca/hook/hook.h>
#include <ompi/mca/mtl/base/base.h>
#include <ompi/mca/pml/base/base.h>
#include <opal/mca/btl/base/base.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BUFFERED_SENDS "FI_BRAID_BUFFERED_SENDS"

static bool lent_setting;

/*
 * MPI promises only that a completed send's buffer is free. Other users of libfabric, in this process
 * too, may rely on more, so the setting holds only for the domains that MPI_Init opens.
 */
static int ask_for_buffered_sends(void)
{
	lent_setting = !getenv(BUFFERED_SENDS) && !setenv(BUFFERED_SENDS, "1", 0);
	return OMPI_SUCCESS;
}

/* Under srun or a script, braid-run sees only the PATH's Open MPI, and the job may use another. */
static void check_release(void)
{
	char running[MPI_MAX_LIBRARY_VERSION_STRING];
	int length, major = 0, minor = 0, patch = 0;

	PMPI_Get_library_version(running, &length);
	sscanf(running, "Open MPI v%d.%d.%d", &major, &minor, &patch);
	if (RELEASE(major, minor, patch) == OPEN_MPI_RELEASE)
		return;
	fprintf(stderr,
		"braid: this program uses Open MPI %d.%d.%d, but braid-run chose for %d.%d.%d "
		"(put the program's mpiexec first on braid-run's PATH)\n",
		major, minor, patch, OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION, OMPI_RELEASE_VERSION);
	exit(EXIT_FAILURE);
}

/*
 * The OFI BTL closes by calling opal_common_ofi_close(), and then sleeps for a second for the sake
 * of libfabric's sockets provider. Open MPI 4.1 loads that function later than this component.
 */
static void fix_btl_close(mca_btl_base_component_t *btl)
{
	int (*close_ofi)(void) = dlsym(RTLD_DEFAULT, "opal_common_ofi_close");

	if (close_ofi)
		btl->btl_version.mca_close_component = close_ofi;
}

static void apply_fixes(int argc, char **argv, int requested, int *provided)
{
	mca_btl_base_selected_module_t *btl;
	bool uses_mtl;

	if (lent_setting)
		unsetenv(BUFFERED_SENDS);
	check_release();
	uses_mtl = !strcmp(mca_pml_base_selected_component.pmlm_version.mca_component_name, "cm") &&
		   !strcmp(ompi_mtl_base_selected_component->mtl_version.mca_component_name, "ofi");
	fix_persistent_sends(uses_mtl);
	if (uses_mtl)
		fix_mtl();
	OPAL_LIST_FOREACH(btl, &mca_btl_base_modules_initialized, mca_btl_base_selected_module_t)
	{
		if (strcmp(btl->btl_component->btl_version.mca_component_name, "ofi"))
			continue;
		fix_btl_close(btl->btl_component);
#if OPEN_MPI_BEFORE(4, 1, 6)
		fix_windows(btl->btl_module);
#endif
	}
}

__attribute__((visibility("default"))) ompi_hook_base_component_t mca_hook_braid_component = {
	.hookm_version = {
		OMPI_HOOK_BASE_VERSION_1_0_0,
		.mca_component_name = "braid",
		.mca_component_major_version = BRAID_MAJOR,
		.mca_component_minor_version = BRAID_MINOR,
		.mca_open_component = ask_for_buffered_sends,
	},
	.hookm_mpi_init_bottom = apply_fixes,
};
