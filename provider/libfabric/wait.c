// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/libfabric/wait.h"

#include "provider/libfabric/objects.h"
#include "util/system.h"

bool braid_fi_wait_supported(enum fi_wait_obj kind)
{
	if (kind == FI_WAIT_NONE || kind == FI_WAIT_UNSPEC || kind == FI_WAIT_FD ||
	    kind == FI_WAIT_YIELD)
		return true;
	braid_warn("cannot open a queue or counter with that kind of wait object "
		   "(use FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_YIELD or FI_WAIT_NONE)");
	return false;
}

int braid_fi_wait_query(enum fi_wait_obj kind, int fd, int command, void *argument)
{
	if (command != FI_GETWAIT && command != FI_GETWAITOBJ)
		return -FI_ENOSYS;
	if (!argument)
		return -FI_EINVAL;
	if (command == FI_GETWAITOBJ)
		*(enum fi_wait_obj *)argument = kind;
	else if (kind == FI_WAIT_FD)
		*(int *)argument = fd;
	else
		return -FI_ENODATA;
	return 0;
}

int braid_fi_wait_control(const struct braid_fi_wait *wait, int command, void *argument)
{
	return braid_fi_wait_query(wait->kind, wait->waiter ? waiter_fd(wait->waiter) : -1, command,
				   argument);
}

uint64_t braid_fi_deadline(int timeout)
{
	if (timeout <= 0)
		return timeout ? NEVER : 0;
	return braid_now() + (uint64_t)timeout * MSEC;
}

int braid_fi_wait_open(struct braid_fi_wait *wait, struct braid_domain *domain,
		       enum fi_wait_obj kind)
{
	int err;

	*wait = (struct braid_fi_wait){ .domain = domain, .kind = kind };
	if (kind != FI_WAIT_FD)
		return braid_fi_wait_supported(kind) ? 0 : -FI_ENOSYS;
	braid_domain_lock(domain);
	err = waiter_open(domain, &wait->waiter);
	braid_domain_unlock(domain);
	return err;
}

void braid_fi_wait_close(struct braid_fi_wait *wait)
{
	if (!wait->waiter)
		return;
	braid_domain_lock(wait->domain);
	waiter_close(wait->domain, wait->waiter);
	braid_domain_unlock(wait->domain);
}

int braid_fi_wait_until(const struct braid_fi_wait *wait, const struct wait_condition *condition,
			uint64_t deadline)
{
	return wait_until(wait->domain, condition,
			  wait->kind == FI_WAIT_YIELD ? WAIT_YIELD : WAIT_SLEEP, deadline);
}

int braid_fi_wait_try(const struct braid_fi_wait *wait, const struct wait_condition *condition)
{
	return wait->waiter ? waiter_arm(wait->domain, wait->waiter, condition) : -FI_EINVAL;
}
