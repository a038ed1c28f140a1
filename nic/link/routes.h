/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Reads the kernel's routing tables through rtnetlink. */
#ifndef BRAID_NIC_LINK_ROUTES_H
#define BRAID_NIC_LINK_ROUTES_H

#include "util/inet.h"

#define ROUTE_MAX_HOPS 32
/* Reading stops here. A full BGP table has a million routes, which would take seconds. */
#define ROUTES_MAX_READ 65536

struct route_hop {
	int ifindex;
	struct braid_ip gateway; /* not a unicast address if there is none */
};

struct route {
	bool ipv4;
	bool is_default; /* a default route in the main table */
	uint32_t metric;
	uint32_t mtu; /* zero if the route sets none */
	struct braid_ip source; /* not a unicast address if the route names none */
	unsigned int hop_count;
	struct route_hop hops[ROUTE_MAX_HOPS];
};

typedef void route_visitor(void *context, const struct route *route);

/*
 * Calls visit() for each unicast route of one address family, in all tables but the local one.
 * Returns 0 or a negative errno.
 */
int routes_visit(int family, route_visitor *visit, void *context);

#endif
