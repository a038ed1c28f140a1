// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/programs/harness/carry.h"

#include <string.h>

#include "tests/programs/harness/pages.h"

struct route route_open(void)
{
	return (struct route){ endpoint_open(), endpoint_open() };
}

void carriage_send(struct carriage *carriage)
{
	struct endpoint *sender = carriage->route.sender;
	fi_addr_t to = address_of(sender, &carriage->route.receiver->name);

	carriage->send.done = false;
	post(fi_tsend(sender->ep, carriage->source, carriage->size, NULL, to, (uintptr_t)carriage,
		      &carriage->send));
}

void carriage_receive(struct carriage *carriage)
{
	carriage->receive.done = false;
	post(fi_trecv(carriage->route.receiver->ep, carriage->target, carriage->size, NULL,
		      FI_ADDR_UNSPEC, (uintptr_t)carriage, 0, &carriage->receive));
}

void carriage_finish(struct carriage *carriage)
{
	must(-op_wait(&carriage->send));
	must(-op_wait(&carriage->receive));
	require_equal(carriage->receive.result.len, carriage->size);
}

void carry(struct route route, const void *source, void *target, size_t size)
{
	struct carriage carriage = CARRIAGE(route, source, target, size);

	carriage_receive(&carriage);
	carriage_send(&carriage);
	carriage_finish(&carriage);
}

void carry_checked(struct route route, const void *source, void *target, size_t size)
{
	memset(target, 0xa5, size);
	carry(route, source, target, size);
	require(!memcmp(source, target, size));
}

static uint64_t bytes_pinned_by_carrying(struct route route, const void *source, void *target,
					 size_t size)
{
	uint64_t before = vmstat("nr_foll_pin_acquired");

	carry_checked(route, source, target, size);
	return (vmstat("nr_foll_pin_acquired") - before) * PAGE;
}

/* The counter is the whole machine's and lags by a few pages, hence the halves. */
void carry_until_cached(struct route route, const void *source, void *target, size_t size)
{
	require(bytes_pinned_by_carrying(route, source, target, size) > size / 2);
	require(bytes_pinned_by_carrying(route, source, target, size) < size / 2);
}
