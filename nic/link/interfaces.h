/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The addresses of this machine that a link can use. */
#ifndef BRAID_LINK_INTERFACES_H
#define BRAID_LINK_INTERFACES_H

#include <net/if.h>

#include "lib/inet.h"

/* One address of one interface. */
struct braid_interface {
	char name[IF_NAMESIZE];
	struct braid_subnet address;
	uint32_t mtu;
	bool loopback;
	bool running; /* up, with a carrier */
};

/*
 * Returns how many there are, in the kernel's order, or a negative errno. The
 * caller frees the list. IPv6 link-local addresses are left out, since they mean
 * nothing to a peer without the name of its interface.
 */
int braid_list_interfaces(struct braid_interface **list, struct braid_error *error);

#endif
