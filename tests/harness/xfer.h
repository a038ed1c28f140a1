/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Transfers of tagged messages between buffers that the test provides, for tests of memory. */
#ifndef BRAID_TESTS_HARNESS_XFER_H
#define BRAID_TESTS_HARNESS_XFER_H

#include "tests/harness/endpoint.h"

struct route {
	struct endpoint *sender, *receiver;
};

/* One transfer: a send and its receive. Its address is its tag. */
struct xfer {
	struct route route;
	const void *source;
	void *target;
	size_t size;
	struct op send, receive;
};

#define XFER(endpoints, from, into, bytes) \
	((struct xfer){ .route = (endpoints), .source = (from), .target = (into), .size = (bytes) })

struct route route_open(void);

/* The send and the receive may be posted in either order, and again after xfer_wait(). */
void xfer_send(struct xfer *xfer);
void xfer_receive(struct xfer *xfer);
/* Waits for the send and the receive, and asserts their success. It does not check the data. */
void xfer_wait(struct xfer *xfer);

/* Posts the receive and the send, and waits for both. */
void xfer_run(struct route route, const void *source, void *target, size_t size);
/* Overwrites the target, runs a transfer, and asserts that the target then equals the source. */
void xfer_checked(struct route route, const void *source, void *target, size_t size);
/* Asserts that a first transfer pins the buffers, and that a second finds them in the MR cache. */
void xfer_until_cached(struct route route, const void *source, void *target, size_t size);

#endif
