/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * IP addresses, UDP ports and subnets, and their conversions from and to text and POSIX socket
 * addresses.
 */
#ifndef BRAID_UTIL_INET_H
#define BRAID_UTIL_INET_H

#include <string.h>
#include <sys/socket.h>

#include "util/error.h"
#include "util/base.h"

/* The smallest MTU that IPv6 allows, and the largest that a Linux interface has. */
#define BRAID_MIN_MTU 1280
#define BRAID_MAX_MTU 65536

/*
 * Limits on a UDP payload: the smallest MTU less the IPv6 and UDP headers, and the maximum of IPv4.
 */
#define BRAID_MIN_PACKET 1232
#define BRAID_MAX_PACKET 65507

/* The most UDP source ports, and so ECMP paths, that a NIC uses towards one peer. */
#define BRAID_MAX_PATHS 64

/* An IPv6 address, or an IPv4-mapped one (::ffff:a.b.c.d). */
struct braid_ip {
	uint8_t bytes[16];
};

/* An IP address and a UDP port, in host byte order, such as the one on which a NIC listens. */
struct braid_sockaddr {
	struct braid_ip ip;
	uint16_t port;
};

static inline bool braid_sockaddr_equal(const struct braid_sockaddr *a,
					const struct braid_sockaddr *b)
{
	return a->port == b->port && !memcmp(&a->ip, &b->ip, sizeof(a->ip));
}

/* The offset of an IPv4 address in the bytes of a struct braid_ip. */
#define BRAID_IPV4_AT 12

struct braid_subnet {
	struct braid_ip ip;
	uint8_t prefix; /* counted over all 128 bits, so an IPv4 /24 is 120 */
};

#define BRAID_MAX_SUBNETS 64

struct braid_subnets {
	size_t count;
	struct braid_subnet items[BRAID_MAX_SUBNETS];
};

/* An inclusive range of UDP ports. If both ends are zero, any port may be used. */
struct braid_ports {
	uint16_t first, last;
};

/*
 * The parsers return 0 or -EINVAL. This one takes "IP", "IPV4:PORT" or "[IPV6]:PORT", and gives
 * port zero if there is none.
 */
int braid_parse_sockaddr(const char *text, struct braid_sockaddr *sockaddr,
			 struct braid_error *error);
/* Takes "IP/BITS", or "IP" for that address alone. */
int braid_parse_subnet(const char *text, struct braid_subnet *subnet, struct braid_error *error);
/* Appends to the list one subnet, several that commas or spaces separate, or "any". */
int braid_parse_subnets(const char *text, struct braid_subnets *subnets, struct braid_error *error);
/* Takes the size of an IP packet, as "ip link" shows it. "auto" gives zero. */
int braid_parse_mtu(const char *text, uint32_t *mtu, struct braid_error *error);
/* Takes a number of paths from 1 to BRAID_MAX_PATHS. "all" and "auto" give the most. */
int braid_parse_paths(const char *text, uint32_t *paths, struct braid_error *error);
/* Takes "FIRST-LAST", "FIRST:LAST" as firewalls write it, one port, or "any". */
int braid_parse_ports(const char *text, struct braid_ports *ports, struct braid_error *error);

bool braid_subnet_holds(const struct braid_subnet *subnet, const struct braid_ip *ip);
bool braid_subnets_hold(const struct braid_subnets *subnets, const struct braid_ip *ip);
/*
 * Returns -EINVAL if no subnet has the local address's family, since the NIC could then reach no
 * peer.
 */
int braid_check_family(const struct braid_subnets *subnets, const struct braid_sockaddr *local,
		       struct braid_error *error);
bool braid_is_ipv4(const struct braid_ip *ip);
/*
 * This goes by the address and not the interface, because routed hosts keep a public address on lo.
 */
bool braid_is_loopback(const struct braid_ip *ip);
/* Whether the address is in 169.254.0.0/16 or fe80::/10, which no router forwards. */
bool braid_is_link_local(const struct braid_ip *ip);
/* Whether the address is neither a wildcard, a multicast nor a broadcast address. */
bool braid_is_unicast(const struct braid_ip *ip);

#define BRAID_SOCKADDR_TEXT 56

/*
 * Writes the address as braid_parse_sockaddr() reads it, leaving out a port of zero. Returns text.
 */
const char *braid_format_sockaddr(const struct braid_sockaddr *sockaddr,
				  char text[BRAID_SOCKADDR_TEXT]);

/* Returns false for a family that is not IP. */
bool braid_sockaddr_from_posix(const struct sockaddr *address, struct braid_sockaddr *sockaddr);
socklen_t braid_sockaddr_to_posix(const struct braid_sockaddr *sockaddr,
				  struct sockaddr_storage *address);

#endif
