// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Replaces the OFI MTL's matched probe and receive, and guards its cancel. Its matched receive never
 * unpacks into a noncontiguous datatype and, in Open MPI 4.1, never acknowledges a synchronous send.
 *
 * Here a matched probe is a plain probe that records a claim, and a matched receive is a plain
 * receive. MPI's ordering makes that receive match the probed message, provided that no other
 * receive takes the message first. So before any receive or probe that could match a claimed
 * message, the message is received into a bounce buffer.
 */
#include "provider/mpi/open_mpi/fixes.h"

#include <ompi/datatype/ompi_datatype.h>
#include <ompi/mca/mtl/mtl.h>
#include <ompi/message/message.h>
#include <ompi/request/request.h>
#include <pthread.h>
#include <stdatomic.h>

#include "util/list.h"

struct claim {
	struct list entry; /* in claims, until the message's receive is posted */
	struct ompi_communicator_t *comm;
	MPI_Status envelope;
	struct bounce *bounce;
};

struct bounce {
	void *bytes;
	opal_convertor_t convertor;
	ompi_request_t request; /* the MTL writes only its status */
	atomic_int events_left; /* of two: the message's arrival, and the matched receive */
	opal_convertor_t *user_convertor;
	mca_mtl_request_t *user_request;
	void (*user_completion)(mca_mtl_request_t *request);
	mca_mtl_request_t mtl_request; /* last, because the MTL's private fields follow it */
};

static mca_mtl_base_module_t real;
static ompi_request_free_fn_t free_receive; /* the PML's, which tells a receive from a send */
static struct list claims = { &claims, &claims };
/* The mutex is recursive because a probe makes progress, which may post a receive. */
static pthread_mutex_t claims_mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

static void lock_claims(void)
{
	if (opal_using_threads())
		pthread_mutex_lock(&claims_mutex);
}

static void unlock_claims(void)
{
	if (opal_using_threads())
		pthread_mutex_unlock(&claims_mutex);
}

static void free_bounce(struct bounce *bounce)
{
	OBJ_DESTRUCT(&bounce->convertor);
	free(bounce->bytes);
	free(bounce);
}

/* The later of a bounce buffer's two events copies the message out, and completes the receive. */
static void bounce_event(mca_mtl_request_t *mtl_request)
{
	struct bounce *bounce = container_of(mtl_request, struct bounce, mtl_request);
	MPI_Status *status = &bounce->request.req_status;
	uint32_t iov_count = 1;
	size_t capacity;

	if (--bounce->events_left)
		return;
	opal_convertor_get_packed_size(bounce->user_convertor, &capacity);
	if (status->_ucount > capacity) {
		status->_ucount = capacity;
		status->MPI_ERROR = MPI_ERR_TRUNCATE;
	}
	if (status->_ucount)
		opal_convertor_unpack(bounce->user_convertor,
				      &(struct iovec){ bounce->bytes, status->_ucount }, &iov_count,
				      &status->_ucount);
	bounce->user_request->ompi_req->req_status = *status;
	bounce->user_completion(bounce->user_request);
	free_bounce(bounce);
}

static int post_receive(struct claim *claim, opal_convertor_t *convertor,
			mca_mtl_request_t *request)
{
	list_remove(&claim->entry);
	return real.mtl_irecv(ompi_mtl, claim->comm, claim->envelope.MPI_SOURCE,
			      claim->envelope.MPI_TAG, convertor, request);
}

static int bounce_message(struct claim *claim)
{
	struct bounce *bounce = calloc(1, sizeof(*bounce) + ompi_mtl->mtl_request_size);
	size_t size = claim->envelope._ucount;

	if (!bounce)
		return OMPI_ERR_OUT_OF_RESOURCE;
	OBJ_CONSTRUCT(&bounce->convertor, opal_convertor_t);
	bounce->bytes = malloc(size ?: 1);
	if (!bounce->bytes) {
		free_bounce(bounce);
		return OMPI_ERR_OUT_OF_RESOURCE;
	}
	opal_convertor_copy_and_prepare_for_recv(ompi_mpi_local_convertor, &MPI_BYTE->super, size,
						 bounce->bytes, 0, &bounce->convertor);
	bounce->events_left = 2;
	bounce->mtl_request.ompi_req = &bounce->request;
	bounce->mtl_request.completion_callback = bounce_event;
	claim->bounce = bounce;
	return post_receive(claim, &bounce->convertor, &bounce->mtl_request);
}

static struct claim *find_claim(const struct ompi_communicator_t *comm, int source, int tag)
{
	list_for_each(struct claim, claim, &claims, entry) {
		if (claim->comm == comm &&
		    (source == MPI_ANY_SOURCE || source == claim->envelope.MPI_SOURCE) &&
		    (tag == MPI_ANY_TAG || tag == claim->envelope.MPI_TAG))
			return claim;
	}
	return NULL;
}

static int bounce_matching(const struct ompi_communicator_t *comm, int source, int tag)
{
	int err = OMPI_SUCCESS;
	struct claim *claim;

	while (!err && (claim = find_claim(comm, source, tag)))
		err = bounce_message(claim);
	return err;
}

static int irecv(mca_mtl_base_module_t *mtl, struct ompi_communicator_t *comm, int source, int tag,
		 opal_convertor_t *convertor, mca_mtl_request_t *request)
{
	int err;

	/*
	 * Collectives use the tags below MPI_ANY_TAG, which nothing can claim. They must not wait
	 * for the mutex, since they may post a receive while they hold the MTL's own lock.
	 */
	if (tag < MPI_ANY_TAG || (!opal_using_threads() && list_empty(&claims)))
		return real.mtl_irecv(mtl, comm, source, tag, convertor, request);
	lock_claims();
	err = bounce_matching(comm, source, tag) ?:
		      real.mtl_irecv(mtl, comm, source, tag, convertor, request);
	unlock_claims();
	return err;
}

static int iprobe(mca_mtl_base_module_t *mtl, struct ompi_communicator_t *comm, int source, int tag,
		  int *found, MPI_Status *status)
{
	int err;

	lock_claims();
	err = bounce_matching(comm, source, tag);
	unlock_claims();
	return err ?: real.mtl_iprobe(mtl, comm, source, tag, found, status);
}

static int add_claim(struct ompi_communicator_t *comm, const MPI_Status *envelope,
		     MPI_Message *message)
{
	struct claim *claim = malloc(sizeof(*claim));
	MPI_Message handle = claim ? ompi_message_alloc() : NULL;

	if (!handle) {
		free(claim);
		return OMPI_ERR_OUT_OF_RESOURCE;
	}
	*claim = (struct claim){ .comm = comm, .envelope = *envelope };
	list_append(&claims, &claim->entry);
	handle->comm = comm;
	handle->peer = envelope->MPI_SOURCE;
	handle->count = envelope->_ucount;
	handle->req_ptr = claim;
	*message = handle;
	return OMPI_SUCCESS;
}

static int improbe(mca_mtl_base_module_t *mtl, struct ompi_communicator_t *comm, int source,
		   int tag, int *found, MPI_Message *message, MPI_Status *status)
{
	MPI_Status ignored = { 0 }, *envelope = status == MPI_STATUS_IGNORE ? &ignored : status;
	int err;

	*message = MPI_MESSAGE_NULL;
	lock_claims();
	err = iprobe(mtl, comm, source, tag, found, envelope);
	if (!err && *found)
		err = add_claim(comm, envelope, message);
	unlock_claims();
	return err;
}

static int imrecv(mca_mtl_base_module_t *mtl, opal_convertor_t *convertor, MPI_Message *message,
		  mca_mtl_request_t *request)
{
	struct claim *claim = (*message)->req_ptr;
	int err = OMPI_SUCCESS;

	lock_claims();
	if (!claim->bounce)
		err = post_receive(claim, convertor, request);
	unlock_claims();
	if (claim->bounce) {
		claim->bounce->user_convertor = convertor;
		claim->bounce->user_request = request;
		claim->bounce->user_completion = request->completion_callback;
		request->completion_callback = NULL; /* tells cancel() that the MTL never saw it */
		bounce_event(&claim->bounce->mtl_request);
	}
	free(claim);
	ompi_message_return(*message);
	*message = MPI_MESSAGE_NULL;
	return err;
}

/*
 * The MTL cannot cancel a send, or a receive that it has never seen. But it may first follow a
 * pointer that only its own receives set.
 */
static int cancel(mca_mtl_base_module_t *mtl, mca_mtl_request_t *request, int flag)
{
	if (request->ompi_req->req_free != free_receive || !request->completion_callback)
		return OMPI_SUCCESS;
	return real.mtl_cancel(mtl, request, flag);
}

void fix_mtl(void)
{
	MPI_Request receive;

	PMPI_Recv_init(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_SELF, &receive);
	free_receive = receive->req_free;
	PMPI_Request_free(&receive);
	real = *ompi_mtl;
	ompi_mtl->mtl_cancel = cancel;
	ompi_mtl->mtl_irecv = irecv;
	ompi_mtl->mtl_iprobe = iprobe;
	ompi_mtl->mtl_improbe = improbe;
	ompi_mtl->mtl_imrecv = imrecv;
}
