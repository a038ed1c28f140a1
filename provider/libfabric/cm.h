/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The connection manager (CM) of FI_EP_MSG. A connected endpoint is an ordinary one with one peer, and
 * a passive endpoint listens at a well-known address. They exchange tagged messages, which
 * applications cannot send on such endpoints:
 *
 *	client -> listener	REQUEST
 *	listener -> client	ACCEPT, with the server's address, or REJECT
 *	client -> server	READY
 *
 * Each side always has a receive posted that names the other, so the message layer's keep-alives
 * report a peer that has closed or died. fi_shutdown() closes the QP.
 */
#ifndef BRAID_PROVIDER_LIBFABRIC_CM_H
#define BRAID_PROVIDER_LIBFABRIC_CM_H

#include "provider/libfabric/eq.h"

#define BRAID_CM_TAG 0x6272616964636dULL /* "braidcm" */

enum braid_cm_type {
	BRAID_CM_REQUEST = 1,
	BRAID_CM_ACCEPT,
	BRAID_CM_REJECT,
	BRAID_CM_READY,
};

struct braid_cm_message {
	__le64 type;
	struct braid_address address; /* of the connection's endpoint at the sender */
	uint8_t data[BRAID_MAX_CM_DATA]; /* the application's; the message ends with it */
};

#define BRAID_CM_HEADER_SIZE offsetof(struct braid_cm_message, data)

/* One end of the exchange. It is the context of its operations. */
struct braid_cm_end {
	/* This is called under the worker's lock, for each receive and each failed send. */
	void (*completed)(struct braid_cm_end *end, const struct msg_completion *completion);
	struct braid_cm_message received;
};

/* cm.c. The caller holds the worker's lock. */
int braid_cm_send(struct braid_fi_worker *worker, struct msg_endpoint *endpoint,
		  struct braid_cm_end *end, const struct braid_address *peer,
		  const struct braid_cm_message *message, size_t data_size);
/* peer is NULL for any. */
int braid_cm_receive(struct braid_fi_worker *worker, struct msg_endpoint *endpoint,
		     struct braid_cm_end *end, const struct braid_address *peer);
/* Handles the worker's cm_completions, and returns whether there were any. */
bool braid_fi_cm_progress(struct braid_fi_worker *worker);
/* These two need no lock. The first returns -FI_EINVAL if the data is too long. */
int braid_cm_message_init(struct braid_cm_message *message, enum braid_cm_type type,
			  const void *data, size_t size);
/* Returns the type of the message that has been received, or zero if there is none or it is bad. */
uint64_t braid_cm_received_type(const struct braid_cm_end *end,
				const struct msg_completion *completion);

/* connection.c. The functions that take a connection accept NULL. */
/* handle is the info's: a connection request, a passive endpoint whose name to take, or NULL. */
int braid_fi_connection_open(struct braid_fi_ep *ep, struct fid *handle);
/* Undoes that, and leaves a connection request to the application again. */
void braid_fi_connection_abandon(struct braid_fi_connection *connection);
/* Ends the connection's events, because the endpoint is closing. The caller holds the worker's lock. */
void braid_fi_connection_stop(struct braid_fi_connection *connection);
/* Also rejects the endpoint's connection request, if it has not been answered. */
void braid_fi_connection_free(struct braid_fi_connection *connection);
/* Returns whether the endpoint goes by a passive endpoint's name, and if so stores that. */
bool braid_fi_connection_name(const struct braid_fi_connection *connection,
			      struct braid_address *name);
/* Returns where data goes, or NULL. The caller holds the worker's lock. */
const struct braid_address *braid_fi_connection_peer(const struct braid_fi_connection *connection);
int braid_fi_connect(struct fid_ep *fid, const void *name, const void *data, size_t size);
int braid_fi_accept(struct fid_ep *fid, const void *data, size_t size);
int braid_fi_shutdown(struct fid_ep *fid, uint64_t flags);
int braid_fi_getpeer(struct fid_ep *fid, void *name, size_t *size);

/* pep.c. The caller holds no lock. */
struct braid_fi_listener;

/* A connection request: the handle of an FI_CONNREQ event's info. */
struct braid_fi_connreq {
	struct fid fid;
	struct braid_fi_listener *listener; /* NULL once the request has been answered */
	struct braid_address client;
	struct braid_address name; /* the passive endpoint's */
	bool is_taken; /* an endpoint has been opened for it, which frees it */
};

int braid_fi_pep_open(struct fid_fabric *fid, struct fi_info *info, struct fid_pep **opened,
		      void *context);
int braid_fi_pep_address(struct fid *fid, struct braid_address *address);
/* Sends ACCEPT or REJECT. Returns -FI_EINVAL if the request has been answered already. */
int braid_fi_connreq_answer(struct braid_fi_connreq *request,
			    const struct braid_cm_message *message, size_t data_size);

#endif
