/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The orderly shutdown of an endpoint, and the handling of a peer's. */
#ifndef BRAID_LIBBRAID_MSG_SHUTDOWN_H
#define BRAID_LIBBRAID_MSG_SHUTDOWN_H

#include "libbraid/msg/rx.h"

struct msg_goodbyes {
	uint64_t deadline; /* valid from MSG_SAYING_GOODBYE on */
	uint32_t outstanding; /* those that closing waits for */
	uint32_t at_risk; /* those of them that a silent peer may never get */
};

/* Advances a closing endpoint through enum msg_state. */
void msg_shutdown_progress(struct msg_endpoint *endpoint);
/* Returns when the endpoint stops waiting for its goodbyes to complete, or NEVER. */
uint64_t msg_close_deadline(const struct msg_endpoint *endpoint);
void msg_goodbye_completed(struct msg_endpoint *endpoint, const struct braid_cqe *cqe);

enum msg_rx_result msg_on_closing(struct msg_peer *peer, const struct msg_rx_packet *packet);
void msg_goodbye_arrived(struct msg_endpoint *endpoint, const struct braid_cqe *cqe);

#endif
