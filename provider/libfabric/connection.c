// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The active side and the accepting side of a connection. cm.h shows what they exchange. */
#include "provider/libfabric/cm.h"
#include "provider/libfabric/ep.h"
#include "provider/libfabric/name.h"

enum state {
	IDLE,
	CONNECTING, /* it waits for ACCEPT */
	ACCEPTING, /* it waits for READY */
	CONNECTED,
	ENDED,
};

struct braid_fi_connection {
	struct braid_cm_end end;
	struct braid_fi_ep *ep;
	enum state state;
	struct braid_address peer; /* the listener while CONNECTING */
	struct braid_address peer_name; /* what fi_getpeer() gives */
	struct braid_address name; /* a passive endpoint's, or with a port of zero */
	struct braid_fi_connreq *request; /* or NULL */
	/* These are allocated in advance, so that reporting cannot fail. Each is NULL once used. */
	struct braid_fi_event *outcome, *ending;
};

static int send_message(struct braid_fi_connection *connection, struct braid_cm_message *message,
			size_t data_size)
{
	struct braid_fi_ep *ep = connection->ep;

	message->address = braid_fi_ep_address(ep);
	return braid_cm_send(ep->worker, ep->endpoint, &connection->end, &connection->peer, message,
			     data_size);
}

static int await_peer(struct braid_fi_connection *connection)
{
	struct braid_fi_ep *ep = connection->ep;

	return braid_cm_receive(ep->worker, ep->endpoint, &connection->end, &connection->peer);
}

/* The event takes its data from the message that has been received. */
static void report(struct braid_fi_connection *connection, struct braid_fi_event **slot,
		   struct braid_fi_event event)
{
	event.fid = &connection->ep->handle.fid.fid;
	event.host = address_sockaddr(&connection->peer);
	**slot = event;
	memcpy((*slot)->bytes, connection->end.received.data, event.size);
	braid_fi_eq_post(connection->ep->eq, *slot);
	*slot = NULL;
}

/* A status of zero means that the peer has rejected the connection, with so much data. */
static void end(struct braid_fi_connection *connection, enum msg_status status, size_t data_size)
{
	int err = status ? braid_fi_errno(status) : FI_ECONNREFUSED;

	/* Where nobody listens, the NIC or its host says that the endpoint is gone. */
	if (err == FI_ECONNRESET && connection->state == CONNECTING)
		err = FI_ECONNREFUSED;
	if (connection->state == CONNECTED)
		report(connection, &connection->ending,
		       (struct braid_fi_event){ .type = FI_SHUTDOWN });
	else
		report(connection, &connection->outcome,
		       (struct braid_fi_event){ .type = FI_CONNECTED,
						.size = data_size,
						.err = err,
						.status = status });
	connection->state = ENDED;
	msg_posted_fail(connection->ep->endpoint, MSG_STATUS_CANCELED);
}

static void establish(struct braid_fi_connection *connection, size_t data_size)
{
	struct braid_cm_message ready = { .type = htole64(BRAID_CM_READY) };
	bool is_client = connection->state == CONNECTING;

	if (is_client)
		connection->peer = connection->end.received.address;
	report(connection, &connection->outcome,
	       (struct braid_fi_event){ .type = FI_CONNECTED, .size = data_size });
	connection->state = CONNECTED;
	if ((is_client && send_message(connection, &ready, 0)) || await_peer(connection))
		end(connection, MSG_STATUS_CANCELED, 0);
}

static void completed(struct braid_cm_end *cm_end, const struct msg_completion *completion)
{
	struct braid_fi_connection *connection = container_of(cm_end, struct braid_fi_connection,
							      end);
	const struct braid_address *server = &cm_end->received.address;
	uint64_t type = braid_cm_received_type(cm_end, completion);
	size_t data_size = completion->length - BRAID_CM_HEADER_SIZE;
	bool is_connecting = connection->state == CONNECTING;

	if (connection->state == IDLE || connection->state == ENDED)
		return;
	/* A listener may close once it has answered, before its NIC has acknowledged REQUEST. */
	if (completion->cq_flags == FI_SEND && !is_connecting)
		return;
	if (is_connecting && type == BRAID_CM_ACCEPT && address_is_resolved(server) &&
	    !braid_fi_check_peer(server))
		establish(connection, data_size);
	else if (is_connecting && type == BRAID_CM_REJECT)
		end(connection, MSG_STATUS_OK, data_size);
	else if (connection->state == ACCEPTING && type == BRAID_CM_READY)
		establish(connection, 0);
	else
		end(connection, completion->status ?: MSG_STATUS_BAD_PACKET, 0);
}

static void free_connection(struct braid_fi_connection *connection)
{
	free(connection->outcome);
	free(connection->ending);
	free(connection);
}

static int take_handle(struct braid_fi_connection *connection, struct fid *handle)
{
	struct braid_fi_connreq *request = container_of(handle, struct braid_fi_connreq, fid);

	if (handle->fclass == FI_CLASS_PEP)
		return braid_fi_pep_address(handle, &connection->name);
	if (handle->fclass != FI_CLASS_CONNREQ)
		return -FI_EINVAL;
	if (request->is_taken)
		return REFUSE(-FI_EINVAL, "the connection request has an endpoint already");
	request->is_taken = true;
	connection->request = request;
	connection->name = request->name;
	return 0;
}

int braid_fi_connection_open(struct braid_fi_ep *ep, struct fid *handle)
{
	struct braid_fi_connection *connection = calloc(1, sizeof(*connection));

	if (!connection)
		return -FI_ENOMEM;
	ep->connection = connection;
	connection->end.completed = completed;
	connection->ep = ep;
	connection->outcome = malloc(sizeof(*connection->outcome) + BRAID_MAX_CM_DATA);
	connection->ending = malloc(sizeof(*connection->ending));
	if (!connection->outcome || !connection->ending)
		return -FI_ENOMEM;
	return handle ? take_handle(connection, handle) : 0;
}

void braid_fi_connection_abandon(struct braid_fi_connection *connection)
{
	if (!connection)
		return;
	if (connection->request)
		connection->request->is_taken = false;
	free_connection(connection);
}

void braid_fi_connection_stop(struct braid_fi_connection *connection)
{
	if (connection)
		connection->state = ENDED;
}

void braid_fi_connection_free(struct braid_fi_connection *connection)
{
	struct braid_fi_connreq *request = connection ? connection->request : NULL;

	braid_fi_connection_abandon(connection);
	if (request)
		fi_close(&request->fid);
}

bool braid_fi_connection_name(const struct braid_fi_connection *connection,
			      struct braid_address *name)
{
	if (connection)
		*name = connection->name;
	return connection && name->port;
}

const struct braid_address *braid_fi_connection_peer(const struct braid_fi_connection *connection)
{
	return connection->state == ACCEPTING || connection->state == CONNECTED ?
		       &connection->peer :
		       NULL;
}

/* Enters the state, and sends the message unless it is NULL. */
static int begin(struct braid_fi_ep *ep, enum state state, const struct braid_address *peer,
		 struct braid_cm_message *message, size_t data_size)
{
	struct braid_fi_connection *connection = ep->connection;
	int err = braid_fi_ep_enable(ep);

	if (err)
		return err;
	braid_fi_worker_lock(ep->worker);
	if (connection->state != IDLE) {
		braid_fi_worker_unlock(ep->worker);
		return REFUSE(-FI_EISCONN, "an endpoint makes only one connection");
	}
	connection->peer = connection->peer_name = *peer;
	err = await_peer(connection) ?: message ? send_message(connection, message, data_size) : 0;
	if (err) {
		msg_cancel(ep->endpoint, &connection->end);
		braid_fi_cm_progress(ep->worker);
	} else {
		connection->state = state;
	}
	braid_fi_worker_unlock(ep->worker);
	return err;
}

int braid_fi_connect(struct fid_ep *fid, const void *name, const void *data, size_t size)
{
	struct braid_fi_ep *ep = braid_fi_ep_of(fid);
	uint32_t format = ep->domain->addr_format;
	struct braid_cm_message message;
	struct braid_address listener;

	if (!ep->connection)
		return -FI_ENOSYS;
	if (ep->connection->request)
		return REFUSE(-FI_EINVAL, "the endpoint was opened for a connection request");
	if (!name ||
	    !braid_fi_name_parse(format, name, braid_fi_name_size(format, name), &listener) ||
	    !address_is_well_known(&listener))
		return REFUSE(-FI_EINVAL, "the address is not that of a passive endpoint");
	return braid_fi_check_peer(&listener)					     ?:
		       braid_cm_message_init(&message, BRAID_CM_REQUEST, data, size) ?:
		       begin(ep, CONNECTING, &listener, &message, size);
}

int braid_fi_accept(struct fid_ep *fid, const void *data, size_t size)
{
	struct braid_fi_ep *ep = braid_fi_ep_of(fid);
	struct braid_fi_connreq *request = ep->connection ? ep->connection->request : NULL;
	struct braid_cm_message message;
	int err;

	if (!ep->connection)
		return -FI_ENOSYS;
	if (!request || !request->listener)
		return REFUSE(-FI_EINVAL, "the endpoint has no connection request to answer");
	err = braid_cm_message_init(&message, BRAID_CM_ACCEPT, data, size) ?:
		      begin(ep, ACCEPTING, &request->client, NULL, 0);
	if (err)
		return err;
	message.address = braid_fi_ep_address(ep);
	return braid_fi_connreq_answer(request, &message, size);
}

int braid_fi_shutdown(struct fid_ep *fid, uint64_t flags)
{
	struct braid_fi_ep *ep = braid_fi_ep_of(fid);
	struct braid_fi_connection *connection = ep->connection;
	enum state state;
	int err;

	if (!connection)
		return -FI_ENOSYS;
	if (flags)
		return REFUSE_FLAGS(flags);
	braid_fi_worker_lock(ep->worker);
	state = connection->state;
	if (state != IDLE && state != ENDED)
		end(connection, MSG_STATUS_CANCELED, 0);
	braid_fi_worker_unlock(ep->worker);
	if (state == IDLE)
		return -FI_ENOTCONN;
	/* Closing the QP delivers the completed sends, frees the other buffers, and tells the peer. */
	pthread_mutex_lock(&ep->domain->workers.placement_lock);
	err = braid_fi_ep_move(ep, ep->worker);
	pthread_mutex_unlock(&ep->domain->workers.placement_lock);
	return err;
}

int braid_fi_getpeer(struct fid_ep *fid, void *name, size_t *size)
{
	struct braid_fi_ep *ep = braid_fi_ep_of(fid);
	struct braid_address peer;

	if (!ep->connection)
		return -FI_ENOSYS;
	braid_fi_worker_lock(ep->worker);
	peer = ep->connection->peer_name;
	braid_fi_worker_unlock(ep->worker);
	return peer.port ? braid_fi_name_copy(ep->domain->addr_format, &peer, NULL, name, size) :
			   -FI_ENOTCONN;
}
