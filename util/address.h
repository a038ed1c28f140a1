/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Helpers for struct braid_address, which names one QP on the network. */
#ifndef BRAID_UTIL_ADDRESS_H
#define BRAID_UTIL_ADDRESS_H

#include <endian.h>

#include "util/inet.h"
#include "uapi/braid_types.h"

static inline bool same_address(const struct braid_address *a, const struct braid_address *b)
{
	return a->nonce == b->nonce && a->qp == b->qp && a->port == b->port &&
	       !memcmp(a->ip, b->ip, sizeof(a->ip));
}

static inline uint64_t address_hash(const struct braid_address *address, uint64_t seed)
{
	uint64_t ip_tail;

	/* A peer chooses its own nonce, so the hash cannot rely on nonces being different. */
	memcpy(&ip_tail, address->ip + sizeof(address->ip) - sizeof(ip_tail), sizeof(ip_tail));
	return mix64((address->nonce ^ seed) + ip_tail) + address->port + address->qp;
}

static inline bool nonce_is_well_known(uint64_t nonce)
{
	return (nonce & BRAID_WELL_KNOWN_MASK) == BRAID_WELL_KNOWN_NONCE;
}

/* Returns the nonce by which an unresolved address names the QP that has this one. */
static inline uint64_t unresolved_nonce(uint64_t nonce)
{
	return nonce_is_well_known(nonce) ? nonce & ~BRAID_INCARNATION_MASK : nonce;
}

static inline bool address_is_well_known(const struct braid_address *address)
{
	return nonce_is_well_known(le64toh(address->nonce));
}

static inline bool address_is_resolved(const struct braid_address *address)
{
	return address->qp != htole16(BRAID_ANY_QP);
}

/* Returns the unresolved address that names this QP: see BRAID_ANY_QP. */
static inline struct braid_address unresolved_address(const struct braid_address *address)
{
	struct braid_address unresolved = *address;

	unresolved.qp = htole16(BRAID_ANY_QP);
	unresolved.nonce = htole64(unresolved_nonce(le64toh(address->nonce)));
	return unresolved;
}

static inline struct braid_sockaddr address_sockaddr(const struct braid_address *address)
{
	struct braid_sockaddr sockaddr = { .port = le16toh(address->port) };

	memcpy(sockaddr.ip.bytes, address->ip, sizeof(sockaddr.ip.bytes));
	return sockaddr;
}

#endif
