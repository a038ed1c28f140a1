/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * A job key is a 64-bit digest of the authorization key that an application supplies. The NIC
 * refuses traffic between QPs whose job keys differ. The digest is not cryptographic, and every
 * front end must compute the same one.
 */
#ifndef BRAID_LIBBRAID_RUNTIME_JOB_KEY_H
#define BRAID_LIBBRAID_RUNTIME_JOB_KEY_H

#include <errno.h>

#include "util/base.h"

#define BRAID_MAX_AUTH_KEY 256

/* Leaves *job_key unchanged if there is no auth_key. Returns -EINVAL if the key is too long. */
static inline int job_key_digest(const uint8_t *auth_key, size_t size, uint64_t *job_key)
{
	if (!auth_key || !size)
		return 0;
	if (size > BRAID_MAX_AUTH_KEY)
		return -EINVAL;
	*job_key = size;
	for (size_t i = 0; i < size; i++)
		*job_key = mix64(*job_key << 8 ^ *job_key >> 56 ^ auth_key[i]);
	return 0;
}

#endif
