// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Works around bugs in osc/rdma, Open MPI's one-sided component, over the OFI BTL. */
#include "provider/mpi/open_mpi/fixes.h"

#if OPEN_MPI_BEFORE(4, 1, 6)

#include <ompi/communicator/communicator.h>
#include <ompi/mca/osc/base/base.h>
#include <ompi/mca/osc/osc.h>
#include <ompi/win/win.h>
#include <opal/mca/btl/btl.h>
#include <stdio.h>
#include <string.h>

static ompi_osc_base_component_t real;
static ompi_osc_base_module_compare_and_swap_fn_t real_compare_and_swap;
static mca_btl_base_module_atomic_cswap64_fn_t real_btl_cswap;
static __thread bool refuse_btl_cswap;

/*
 * Before 4.1.5, a compare-and-swap in a window on one host crashes in the BTL if the caller is its
 * target. When the BTL refuses the operation, osc/rdma performs it under the window's lock. Every
 * rank must then do so, or the operation would not be atomic.
 */
static int compare_and_swap_under_lock(const void *origin, const void *compare, void *result,
				       struct ompi_datatype_t *type, int target,
				       ptrdiff_t displacement, ompi_win_t *window)
{
	int err;

	refuse_btl_cswap = true;
	err = real_compare_and_swap(origin, compare, result, type, target, displacement, window);
	refuse_btl_cswap = false;
	return err;
}

static int btl_cswap(mca_btl_base_module_t *btl, struct mca_btl_base_endpoint_t *endpoint,
		     void *result, uint64_t address, mca_btl_base_registration_handle_t *local,
		     mca_btl_base_registration_handle_t *remote, uint64_t compare, uint64_t value,
		     int flags, int order, mca_btl_base_rdma_completion_fn_t callback,
		     void *context, void *data)
{
	if (refuse_btl_cswap)
		return OPAL_ERR_NOT_SUPPORTED;
	return real_btl_cswap(btl, endpoint, result, address, local, remote, compare, value, flags,
			      order, callback, context, data);
}

static int select_window(ompi_win_t *window, void **base, size_t size, int unit,
			 ompi_communicator_t *comm, opal_info_t *info, int flavor, int *model)
{
	int err = real.osc_select(window, base, size, unit, comm, info, flavor, model);

	if (err)
		return err;
	/*
	 * braid-run has these releases accumulate under the window's lock. A compare-and-swap takes
	 * that lock only if the window makes no promise about its accumulate operations.
	 */
	window->w_acc_ops = OMPI_WIN_ACCUMULATE_OPS_SAME_OP + 1;
	if (!ompi_group_have_remote_peers(comm->c_local_group)) {
		real_compare_and_swap = window->w_osc_module->osc_compare_and_swap;
		window->w_osc_module->osc_compare_and_swap = compare_and_swap_under_lock;
	}
	return OMPI_SUCCESS;
}

static int count_hosts(MPI_Comm comm)
{
	int local_rank, hosts;
	MPI_Comm host;

	PMPI_Comm_split_type(comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
	PMPI_Comm_rank(host, &local_rank);
	PMPI_Comm_free(&host);
	hosts = !local_rank;
	PMPI_Allreduce(MPI_IN_PLACE, &hosts, 1, MPI_INT, MPI_SUM, comm);
	return hosts;
}

/* Each host stores an equal block of a table of ranks, but a lookup divides by another rule. */
static bool looks_up_ranks_on_wrong_host(MPI_Comm comm)
{
	long ranks = ompi_comm_size(comm), hosts = count_hosts(comm);
	long block = (ranks + hosts - 1) / hosts;

	for (long rank = 0; rank < ranks; rank++) {
		if (rank * hosts / ranks != rank / block)
			return true;
	}
	return false;
}

/*
 * Before 4.1.5, osc/rdma cannot serve two kinds of window across hosts: it deadlocks on a dynamic
 * one, and may look ranks up wrongly. Declining those leaves them to osc/pt2pt.
 */
static int query_window(ompi_win_t *window, void **base, size_t size, int unit,
			ompi_communicator_t *comm, opal_info_t *info, int flavor)
{
	int level;

	if (!ompi_group_have_remote_peers(comm->c_local_group) ||
	    (flavor != MPI_WIN_FLAVOR_DYNAMIC && !looks_up_ranks_on_wrong_host(comm)))
		return real.osc_query(window, base, size, unit, comm, info, flavor);
	PMPI_Query_thread(&level);
	if (level == MPI_THREAD_MULTIPLE && !ompi_comm_rank(comm))
		fputs("braid: under MPI_THREAD_MULTIPLE, Open MPI before 4.1.5 cannot serve a window "
		      "across hosts that is dynamic, or whose ranks do not divide among its hosts "
		      "(ask for MPI_THREAD_SERIALIZED, or upgrade Open MPI)\n",
		      stderr);
	return -1;
}

static void fix_rdma_component(void)
{
	mca_base_component_list_item_t *item;

	OPAL_LIST_FOREACH(item, &ompi_osc_base_framework.framework_components,
			  mca_base_component_list_item_t)
	{
		ompi_osc_base_component_t *osc = (ompi_osc_base_component_t *)item->cli_component;

		/* A host with several NICs has a BTL module for each, so this may run again. */
		if (strcmp(osc->osc_version.mca_component_name, "rdma") ||
		    osc->osc_select == select_window)
			continue;
		real = *osc;
		osc->osc_select = select_window;
		osc->osc_query = query_window;
	}
}

void fix_windows(mca_btl_base_module_t *btl)
{
	if (OPEN_MPI_BEFORE(4, 1, 5)) {
		real_btl_cswap = btl->btl_atomic_cswap;
		btl->btl_atomic_cswap = btl_cswap;
		fix_rdma_component();
	}
	/*
	 * Before 4.1.6, the BTL counts an operation only after posting it, so another thread's flush
	 * can return early. Without a flush in the BTL, osc/rdma keeps its own count.
	 */
	if (opal_using_threads())
		btl->btl_flush = NULL;
}

#endif
