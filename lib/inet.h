/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* IP addresses and subnets, to and from text and socket addresses. */
#ifndef BRAID_LIB_INET_H
#define BRAID_LIB_INET_H

#include <sys/socket.h>

#include "lib/error.h"
#include "lib/network.h"

/* Where an IPv4 address lies in the bytes of a struct braid_ip. */
#define BRAID_IPV4_AT 12

struct braid_subnet {
	struct braid_ip ip;
	uint8_t prefix; /* of all 128 bits, so an IPv4 /24 is 120 */
};

/* UDP ports, both ends included. Zeroes stand for any. */
struct braid_ports {
	uint16_t first, last;
};

/* "IP", "IPV4:PORT" or "[IPV6]:PORT"; with no port, zero. These return 0 or -EINVAL. */
int braid_parse_host(const char *text, struct braid_host *host, struct braid_error *error);
/* "IP/BITS", or "IP" for that address alone. */
int braid_parse_subnet(const char *text, struct braid_subnet *subnet, struct braid_error *error);
/* "FIRST-LAST", "FIRST:LAST" as firewalls write it, or one port. */
int braid_parse_ports(const char *text, struct braid_ports *ports, struct braid_error *error);

bool braid_subnet_holds(const struct braid_subnet *subnet, const struct braid_ip *ip);
bool braid_is_ipv4(const struct braid_ip *ip);
/* By the address, not the interface: routed hosts keep their public address on lo. */
bool braid_is_loopback(const struct braid_ip *ip);
/* Whether it names one machine: it is not a wildcard, multicast or broadcast address. */
bool braid_is_unicast(const struct braid_ip *ip);

#define BRAID_HOST_TEXT 56

/* As braid_parse_host() reads it, so with no port if that is zero. Returns text. */
const char *braid_format_host(const struct braid_host *host, char text[BRAID_HOST_TEXT]);

/* Returns false for a family that is not IP. */
bool braid_host_from_sockaddr(const struct sockaddr *address, struct braid_host *host);
socklen_t braid_host_to_sockaddr(const struct braid_host *host, struct sockaddr_storage *address);

#endif
