/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The soft back end: a NIC inside the process, on a UDP socket. */
#ifndef BRAID_DEVICE_SOFT_H
#define BRAID_DEVICE_SOFT_H

#include "provider/device/backend.h"

extern const struct braid_backend braid_soft_backend;

/*
 * Fills in up to room NICs, one for each interface that is up and has an
 * address, and returns how many. The selector is an interface's name, a subnet,
 * or NULL for all; if it matches nothing, this fails and says what there is.
 *
 * The best comes first: hardware, then virtual interfaces, then containers' bridges, then
 * loopback; among equals the larger MTU, then the kernel's order. An interface goes by its
 * first IPv4 address that matches, or failing that its first IPv6 one.
 */
int braid_soft_list(const char *selector, struct braid_device_info *infos, size_t room,
		    struct braid_error *error);

/* Returns 0 if open() would accept these faults, which may be NULL; else -EINVAL. */
int braid_soft_check_faults(const char *faults, struct braid_error *error);

#endif
