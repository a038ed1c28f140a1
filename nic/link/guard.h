/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The guard keeps a guest from sending packets to the other UDP services of braid-nic's host. Every
 * Braid listener binds a marker: the abstract Unix socket @braid-udp/IP:PORT, which disappears with
 * its process. The guard lets a packet go to a local address only if that address has a marker.
 */
#ifndef BRAID_NIC_LINK_GUARD_H
#define BRAID_NIC_LINK_GUARD_H

#include "nic/link/interfaces.h"

/* A successful check is cached for this long. */
#define GUARD_CACHE_TIME (100 * MSEC)

/* Returns the marker socket for a listener at this address, or a negative errno. */
int guard_open_marker(const struct braid_sockaddr *addr);

struct guard;

/*
 * Guards the loopback addresses and those of the interfaces, except within the exempt subnets. The
 * interfaces must outlive the guard. On failure, returns NULL and sets errno.
 */
struct guard *guard_create(const struct braid_interface *interfaces, size_t count,
			   const struct braid_subnets *exempt);
void guard_destroy(struct guard *guard);
/* Closes the guard's socket. Only guard_destroy() may follow. */
void guard_close(struct guard *guard);

/*
 * Returns 0 if packets may be sent to this address, -ECONNREFUSED if the address is guarded and has
 * no marker, or another negative errno.
 */
int guard_check(struct guard *guard, const struct braid_sockaddr *to, uint64_t now);

#endif
