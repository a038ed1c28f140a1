/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Keep-alives, which detect the death of a peer that an operation waits for. */
#ifndef BRAID_LIBBRAID_MSG_KEEPALIVE_H
#define BRAID_LIBBRAID_MSG_KEEPALIVE_H

#include "libbraid/msg/msg.h"

struct msg_peer;

struct msg_keepalives {
	/*
	 * The peers that may need a keep-alive. From MSG_SAYING_GOODBYE on, it holds those that
	 * need a goodbye instead.
	 */
	struct list peers;
	uint32_t outstanding;
};

/* Call this when an operation starts to wait for a packet from the peer. */
void msg_keepalive_request(struct msg_peer *peer);
void msg_post_keepalives(struct msg_endpoint *endpoint);
void msg_keepalive_completed(struct msg_endpoint *endpoint, const struct braid_cqe *cqe);
/* Returns false if memory is short. */
bool msg_hello_arrived(struct msg_endpoint *endpoint, const struct braid_cqe *cqe);
void msg_warn_of_silence(const struct msg_endpoint *endpoint, const struct braid_cqe *cqe);

#endif
