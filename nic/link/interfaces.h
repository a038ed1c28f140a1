/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Lists this host's IP addresses, each with what the routing table says about it: its MTU, and how
 * likely it is to reach other hosts. The soft NIC chooses its address by that.
 */
#ifndef BRAID_NIC_LINK_INTERFACES_H
#define BRAID_NIC_LINK_INTERFACES_H

#include <net/if.h>

#include "util/inet.h"

/* Classes of address, from the most to the least likely to reach a job's other hosts. */
enum braid_rank {
	BRAID_RANK_NETWORK, /* the source of a default route or of one over a physical NIC */
	BRAID_RANK_VIRTUAL, /* the source of another route */
	BRAID_RANK_NO_ROUTE,
	BRAID_RANK_CONTAINERS, /* on a bridge for this machine's containers or VMs */
	BRAID_RANK_LINK_LOCAL,
	BRAID_RANK_LOOPBACK,
};

/* One address of one interface. */
struct braid_interface {
	char name[IF_NAMESIZE];
	struct braid_subnet address;
	uint32_t mtu; /* the largest MTU of its routes; the interface's if it has no route */
	bool loopback; /* the interface is lo, though the address may be public */
	bool running; /* up, with a carrier */
	enum braid_rank rank;
	uint64_t default_metric; /* the metric of its best default route, or UINT64_MAX */
};

/*
 * Lists the addresses in the kernel's order, and returns their number or a negative errno. The
 * caller frees the list. IPv6 link-local addresses are left out, since a peer cannot use one
 * without a scope ID.
 */
int braid_list_interfaces(struct braid_interface **list, struct braid_error *error);

/* Returns the list's entry for this IP address, or NULL if the address is not local. */
const struct braid_interface *braid_find_interface(const struct braid_interface *list, size_t count,
						   const struct braid_ip *ip);

/* Explains why the list has no running interface of this name, as a phrase like "is down". */
const char *braid_interface_problem(const char *name);

#endif
