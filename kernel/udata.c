// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Copies requests and replies, which a caller of another release may make longer or shorter. */
#include <linux/uaccess.h>

#include "braid.h"

/* A short request is padded with zeroes. A long one fails unless it asks for nothing more. */
int braid_copy_request(struct ib_udata *udata, void *request, size_t size)
{
	size_t known = min(size, udata->inlen);

	if (udata->inlen > size && !ib_is_udata_cleared(udata, size, udata->inlen - size))
		return -EOPNOTSUPP;
	if (!size)
		return 0;
	memset(request, 0, size);
	return ib_copy_from_udata(request, udata, known);
}

/*
 * Checks that the caller owns the ucontext, and copies the request. In-kernel callers have no udata,
 * and are not supported.
 */
int braid_read_request(struct ib_udata *udata, void *request, size_t size)
{
	int err = udata ? braid_check_owner(udata_to_ucontext(udata)) : -EOPNOTSUPP;

	return err ?: braid_copy_request(udata, request, size);
}

int braid_write_reply(struct ib_udata *udata, const void *reply, size_t size)
{
	if (udata->outlen > size && clear_user(udata->outbuf + size, udata->outlen - size))
		return -EFAULT;
	return copy_to_user(udata->outbuf, reply, min(size, udata->outlen)) ? -EFAULT : 0;
}
