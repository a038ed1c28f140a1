/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * How a GID and a 24-bit QPN, which are all that verbs programs exchange, name a QP.
 *
 * The NICs of one host differ only in their UDP ports. A QPN therefore has the low 14 bits of the
 * port above the 10 bits of the NIC's QP number. If the port is BRAID_GID_FIRST_PORT or higher, the
 * GID is the IP address, as on RoCE. For a lower port, byte 9 of the IPv4-mapped address holds the
 * complement of the port's top two bits. An IPv6 address has no room for them.
 */
#ifndef BRAID_GID_H
#define BRAID_GID_H

#include "braid_types.h"

#define BRAID_GID_FIRST_PORT 0xc000U
#define BRAID_GID_PORT_BYTE 9
#define BRAID_MAX_QPN 0xffffffU
#define BRAID_QPN_QP_BITS 10
#define BRAID_QPN_PORT_BITS 14

static inline __u32 braid_qpn(__u16 port, __u16 qp)
{
	return (port & ~BRAID_GID_FIRST_PORT) << BRAID_QPN_QP_BITS | qp;
}

static inline __u16 braid_qpn_to_qp(__u32 qpn)
{
	return qpn & ((1U << BRAID_QPN_QP_BITS) - 1);
}

/* Takes a GID or an IP address. */
static inline int braid_gid_is_ipv4(const __u8 gid[16])
{
	for (int i = 0; i < BRAID_GID_PORT_BYTE; i++)
		if (gid[i])
			return 0;
	return gid[BRAID_GID_PORT_BYTE] < 4 && gid[10] == 0xff && gid[11] == 0xff;
}

/* Returns zero if no GID can name the NIC. The GID is then its IP address alone. */
static inline int braid_make_gid(const __u8 ip[16], __u16 port, __u8 gid[16])
{
	for (int i = 0; i < 16; i++)
		gid[i] = ip[i];
	if (!braid_gid_is_ipv4(ip))
		return port >= BRAID_GID_FIRST_PORT;
	gid[BRAID_GID_PORT_BYTE] = (port ^ BRAID_GID_FIRST_PORT) >> BRAID_QPN_PORT_BITS;
	return 1;
}

static inline void braid_gid_to_ip(const __u8 gid[16], __u8 ip[16])
{
	for (int i = 0; i < 16; i++)
		ip[i] = gid[i];
	if (braid_gid_is_ipv4(gid))
		ip[BRAID_GID_PORT_BYTE] = 0;
}

static inline __u16 braid_gid_to_port(const __u8 gid[16], __u32 qpn)
{
	__u32 top = braid_gid_is_ipv4(gid) ? gid[BRAID_GID_PORT_BYTE] : 0;

	return (top << BRAID_QPN_PORT_BITS ^ BRAID_GID_FIRST_PORT) |
	       (qpn >> BRAID_QPN_QP_BITS & ((1U << BRAID_QPN_PORT_BITS) - 1));
}

#endif
