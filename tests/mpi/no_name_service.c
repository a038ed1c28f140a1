// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* When preloaded, this library imitates a launcher that has no name service. */
#include <mpi.h>

int PMPI_Publish_name(const char *service_name, MPI_Info info, const char *port_name)
{
	return MPI_ERR_UNSUPPORTED_OPERATION;
}
