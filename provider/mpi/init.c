// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Sets up offloading in MPI_Init, and shuts it down in MPI_Finalize. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "util/parse.h"
#include "provider/mpi/offload.h"
#include "provider/mpi/vote.h"

static bool offloading;

static int finish(MPI_Comm self, int keyval, void *value, void *unused)
{
	const char *stats = getenv("FI_BRAID_STATS");
	bool wanted = false;

	if (offloading) {
		groups_stop();
		endpoint_close();
	}
	if (stats && braid_parse_bool(stats, &wanted) && wanted)
		fprintf(stderr, "braid: collectives_offloaded=%" PRIu64 "\n", offloaded_calls());
	return MPI_SUCCESS;
}

static int start(int status)
{
	const char *switch_address = getenv("FI_BRAID_SWITCH");
	int keyval, ranks;

	if (status != MPI_SUCCESS)
		return status;
	PMPI_Comm_size(MPI_COMM_WORLD, &ranks);
	offloading = switch_address && !braid_is_word(switch_address, "") &&
		     !braid_is_none(switch_address) && !braid_is_default(switch_address) &&
		     ranks > 1 && vote_is_unanimous() && endpoint_open();
	if (offloading)
		groups_start();
	/*
	 * MPI_Finalize first deletes the attributes of MPI_COMM_SELF, newest first. This callback
	 * therefore runs after the program's own callbacks, which may still run collectives.
	 */
	PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, finish, &keyval, NULL);
	PMPI_Comm_set_attr(MPI_COMM_SELF, keyval, NULL);
	PMPI_Comm_free_keyval(&keyval);
	return MPI_SUCCESS;
}

INTERPOSE(Init, (int *argc, char ***argv), argc, argv)
{
	return start(REAL(Init)(argc, argv));
}

INTERPOSE(Init_thread, (int *argc, char ***argv, int required, int *provided), argc, argv, required,
	  provided)
{
	return start(REAL(Init_thread)(argc, argv, required, provided));
}
