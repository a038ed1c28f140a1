/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The transport that members and switches need from a NIC. libbraid/device/coll_qp.c implements it
 * on a QP, and the simulator has its own.
 */
#ifndef BRAID_COLLECTIVE_TRANSPORT_H
#define BRAID_COLLECTIVE_TRANSPORT_H

#include "collective/wire.h"
#include "util/list.h"
#include "uapi/braid_queue.h"

/* One work request. It and its bytes must stay valid until done() is called. */
struct coll_xfer {
	enum braid_opcode opcode; /* neither WRITE_IMMEDIATE, ATOMIC nor SHUTDOWN */
	struct braid_address peer;
	void *bytes;
	size_t length;
	struct coll_rma_iov remote;
	uint64_t local_key; /* only for BIND_MW */
	/* If not zero, any NIC may carry it. Peers are numbered in turn, to spread them evenly. */
	uint64_t peer_number;
	void (*done)(struct coll_xfer *xfer, enum braid_status status);
	struct list entry; /* for the transport's use until it calls done() */
};

struct coll_transport {
	/* Posting cannot fail, and never calls done() before it returns. */
	void (*post)(struct coll_transport *transport, struct coll_xfer *xfer);
};

/*
 * Returns a switch's address. Its largest packet is unknown until it answers, so assume the least.
 */
static inline struct braid_address coll_switch_address(const struct braid_sockaddr *host)
{
	struct braid_address address = {
		.port = htole16(host->port),
		.max_packet = htole16(BRAID_MIN_PACKET),
		.qp = htole16(COLL_SWITCH_QP),
		.version = BRAID_WIRE_VERSION,
		.nonce = htole64(COLL_SWITCH_NONCE),
	};

	memcpy(address.ip, &host->ip, sizeof(address.ip));
	return address;
}

/*
 * A transport keeps a posted keep-alive in a list, and the NIC never refers to its memory. It can
 * therefore be canceled at any time.
 */
static inline void coll_keepalive_init(struct coll_xfer *keepalive,
				       void (*done)(struct coll_xfer *, enum braid_status))
{
	*keepalive = (struct coll_xfer){ .opcode = BRAID_OP_KEEPALIVE, .done = done };
	list_init(&keepalive->entry);
}

static inline bool coll_keepalive_is_posted(const struct coll_xfer *keepalive)
{
	return !list_empty(&keepalive->entry);
}

/* Does nothing if the keep-alive is already posted. */
static inline void coll_keepalive_post(struct coll_transport *transport,
				       struct coll_xfer *keepalive,
				       const struct braid_address *peer)
{
	if (coll_keepalive_is_posted(keepalive))
		return;
	keepalive->peer = *peer;
	transport->post(transport, keepalive);
}

/* done() is not called afterwards. */
static inline void coll_keepalive_cancel(struct coll_xfer *keepalive)
{
	list_remove(&keepalive->entry);
}

/* Returns whether the status proves that the peer's QP is gone. A timeout does not prove that. */
static inline bool coll_peer_is_gone(enum braid_status status)
{
	return status == BRAID_STATUS_REMOTE_GONE || status == BRAID_STATUS_REMOTE_CLOSED;
}

/* Returns why a switch cannot be used, given the status of a transfer to it that has failed. */
static inline enum coll_status coll_switch_failure(enum braid_status status)
{
	switch (status) {
	case BRAID_STATUS_WRONG_VERSION:
	case BRAID_STATUS_UNSUPPORTED:
		return COLL_WRONG_VERSION;
	case BRAID_STATUS_KEY_REQUIRED:
	case BRAID_STATUS_REMOTE_NO_KEY:
	case BRAID_STATUS_WRONG_KEY:
		return COLL_WRONG_KEY;
	default:
		return COLL_NO_SWITCH;
	}
}

#endif
