// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Makes persistent sends carry the right bytes. Other sends take no detour. */
#include "provider/mpi/open_mpi/fixes.h"

#include <ompi/communicator/communicator.h>
#include <ompi/datatype/ompi_datatype.h>
#include <ompi/mca/pml/pml.h>
#include <ompi/request/request.h>

#include "util/base.h"

/*
 * After its first start, a persistent buffered send of cm or ob1 reads the attached buffer in place
 * of the user's. This request replaces it, and makes an ordinary buffered send at each start.
 */
struct buffered_send {
	ompi_request_t request;
	const void *buffer;
	size_t count;
	ompi_datatype_t *type;
	int destination, tag;
};

static mca_pml_base_module_isend_init_fn_t real_isend_init;
static bool drops_displacement;

static int start_buffered(size_t count, ompi_request_t **requests)
{
	for (size_t i = 0; i < count; i++) {
		struct buffered_send *send = container_of(requests[i], struct buffered_send,
							  request);
		int status = mca_pml.pml_send(send->buffer, send->count, send->type,
					      send->destination, send->tag,
					      MCA_PML_BASE_SEND_BUFFERED,
					      send->request.req_mpi_object.comm);

		if (status != OMPI_SUCCESS)
			return status;
		send->request.req_state = OMPI_REQUEST_ACTIVE;
	}
	return OMPI_SUCCESS;
}

static int free_buffered(ompi_request_t **request)
{
	struct buffered_send *send = container_of(*request, struct buffered_send, request);

	OMPI_DATATYPE_RELEASE(send->type);
	OBJ_RELEASE(send->request.req_mpi_object.comm);
	OMPI_REQUEST_FINI(&send->request);
	OBJ_DESTRUCT(&send->request);
	free(send);
	*request = MPI_REQUEST_NULL;
	return OMPI_SUCCESS;
}

static int init_buffered(const void *buffer, size_t count, ompi_datatype_t *type, int destination,
			 int tag, MPI_Comm comm, ompi_request_t **request)
{
	struct buffered_send *send = malloc(sizeof(*send));

	if (!send)
		return OMPI_ERR_OUT_OF_RESOURCE;
	*send = (struct buffered_send){ .buffer = buffer,
					.count = count,
					.type = type,
					.destination = destination,
					.tag = tag };
	OBJ_CONSTRUCT(&send->request, ompi_request_t);
	OMPI_REQUEST_INIT(&send->request, true);
	send->request.req_type = OMPI_REQUEST_PML;
	send->request.req_start = start_buffered;
	send->request.req_free = free_buffered;
	send->request.req_mpi_object.comm = comm;
	OMPI_DATATYPE_RETAIN(type);
	OBJ_RETAIN(comm);
	*request = &send->request;
	return OMPI_SUCCESS;
}

static int isend_init(const void *buffer, size_t count, ompi_datatype_t *type, int destination,
		      int tag, mca_pml_base_send_mode_t mode, MPI_Comm comm,
		      ompi_request_t **request)
{
	if (mode == MCA_PML_BASE_SEND_BUFFERED)
		return init_buffered(buffer, count, type, destination, tag, comm, request);
	if (drops_displacement && opal_datatype_is_contiguous_memory_layout(&type->super, count))
		buffer += type->super.true_lb;
	return real_isend_init(buffer, count, type, destination, tag, mode, comm, request);
}

void fix_persistent_sends(bool uses_mtl)
{
	/* Before 4.1.6, the MTL sends contiguous data without adding the type's displacement. */
	drops_displacement = uses_mtl && OPEN_MPI_BEFORE(4, 1, 6) &&
			     !OPAL_ENABLE_HETEROGENEOUS_SUPPORT;
	real_isend_init = mca_pml.pml_isend_init;
	mca_pml.pml_isend_init = isend_init;
}
