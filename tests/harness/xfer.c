// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/harness/xfer.h"

#include <string.h>

#include "tests/harness/pages.h"

struct route route_open(void)
{
	return (struct route){ endpoint_open(), endpoint_open() };
}

void xfer_send(struct xfer *xfer)
{
	struct endpoint *sender = xfer->route.sender;
	fi_addr_t to = address_of(sender, &xfer->route.receiver->name);

	xfer->send.done = false;
	post(fi_tsend(sender->ep, xfer->source, xfer->size, NULL, to, (uintptr_t)xfer,
		      &xfer->send));
}

void xfer_receive(struct xfer *xfer)
{
	xfer->receive.done = false;
	post(fi_trecv(xfer->route.receiver->ep, xfer->target, xfer->size, NULL, FI_ADDR_UNSPEC,
		      (uintptr_t)xfer, 0, &xfer->receive));
}

void xfer_wait(struct xfer *xfer)
{
	ASSERT_OK(-op_wait(&xfer->send));
	ASSERT_OK(-op_wait(&xfer->receive));
	ASSERT_EQUAL(xfer->receive.result.len, xfer->size);
}

void xfer_run(struct route route, const void *source, void *target, size_t size)
{
	struct xfer xfer = XFER(route, source, target, size);

	xfer_receive(&xfer);
	xfer_send(&xfer);
	xfer_wait(&xfer);
}

void xfer_checked(struct route route, const void *source, void *target, size_t size)
{
	memset(target, 0xa5, size);
	xfer_run(route, source, target, size);
	ASSERT(!memcmp(source, target, size));
}

static uint64_t bytes_pinned_by_xfer(struct route route, const void *source, void *target,
				     size_t size)
{
	uint64_t before = vmstat("nr_foll_pin_acquired");

	xfer_checked(route, source, target, size);
	return (vmstat("nr_foll_pin_acquired") - before) * PAGE;
}

/*
 * The kernel's counter covers the whole machine and lags by a few pages,
 * so the threshold is half the size.
 */
void xfer_until_cached(struct route route, const void *source, void *target, size_t size)
{
	ASSERT(bytes_pinned_by_xfer(route, source, target, size) > size / 2);
	ASSERT(bytes_pinned_by_xfer(route, source, target, size) < size / 2);
}
