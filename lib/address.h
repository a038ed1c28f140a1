/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Comparing and hashing the addresses of queue pairs. */
#ifndef BRAID_LIB_ADDRESS_H
#define BRAID_LIB_ADDRESS_H

#include <endian.h>

#include "lib/network.h"
#include "uapi/braid_types.h"

static inline bool same_address(const struct braid_address *a, const struct braid_address *b)
{
	return a->nonce == b->nonce && a->qp == b->qp && a->port == b->port &&
	       !memcmp(a->ip, b->ip, sizeof(a->ip));
}

static inline uint64_t address_hash(const struct braid_address *address, uint64_t seed)
{
	uint64_t host;

	/* Peers choose their own nonces, which therefore need not differ. */
	memcpy(&host, address->ip + sizeof(address->ip) - sizeof(host), sizeof(host));
	return mix64((address->nonce ^ seed) + host) + address->port + address->qp;
}

static inline struct braid_host address_host(const struct braid_address *address)
{
	struct braid_host host = { .port = le16toh(address->port) };

	memcpy(host.ip.bytes, address->ip, sizeof(host.ip.bytes));
	return host;
}

#endif
