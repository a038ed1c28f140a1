/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The soft back end: a NIC that runs inside the process, on a UDP socket. */
#ifndef BRAID_LIBBRAID_DEVICE_SOFT_H
#define BRAID_LIBBRAID_DEVICE_SOFT_H

#include "libbraid/device/backend.h"

extern const struct braid_backend braid_soft_backend;

/*
 * Lists up to max soft NICs, one for each interface that is up and has an address, and returns
 * their number. selectors is a list of interface names and subnets, or NULL for all interfaces. If
 * none matches, this fails with an error that lists the choices.
 *
 * NICs that match an earlier selector come first. Within one selector they are ordered by enum
 * braid_rank, then the larger MTU, IPv4 before IPv6, the default route's metric, and the kernel's
 * order. An interface uses its best matching IPv4 address, or its best IPv6 address if there is
 * none. A non-loopback address on lo counts as a separate NIC.
 */
int braid_soft_list(const char *selectors, struct braid_device_info *infos, size_t max,
		    struct braid_error *error);

/* Returns the IP address and the UDP port on which an open soft NIC listens. */
struct braid_sockaddr braid_soft_address(struct braid_device *device);
/* Returns whether the progress thread runs the NIC, as it does until the next poll(). */
bool braid_soft_is_async(struct braid_device *device);

/* Returns 0 if open() would accept this fault specification, which may be NULL, or -EINVAL. */
int braid_soft_check_faults(const char *faults, struct braid_error *error);

#endif
