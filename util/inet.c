// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "util/inet.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>

#include "util/parse.h"

static const struct braid_ip ipv4_any = { .bytes = { [10] = 0xff, [11] = 0xff } };

bool braid_is_ipv4(const struct braid_ip *ip)
{
	return !memcmp(ip->bytes, ipv4_any.bytes, BRAID_IPV4_AT);
}

bool braid_is_loopback(const struct braid_ip *ip)
{
	if (braid_is_ipv4(ip))
		return ip->bytes[BRAID_IPV4_AT] == IN_LOOPBACKNET;
	return !memcmp(ip, &in6addr_loopback, sizeof(*ip));
}

bool braid_is_link_local(const struct braid_ip *ip)
{
	if (braid_is_ipv4(ip))
		return ip->bytes[BRAID_IPV4_AT] == 169 && ip->bytes[BRAID_IPV4_AT + 1] == 254;
	return ip->bytes[0] == 0xfe && (ip->bytes[1] & 0xc0) == 0x80;
}

bool braid_is_unicast(const struct braid_ip *ip)
{
	if (braid_is_ipv4(ip))
		return ip->bytes[BRAID_IPV4_AT] != 0 && (ip->bytes[BRAID_IPV4_AT] & 0xf0) != 0xe0 &&
		       memcmp(&ip->bytes[BRAID_IPV4_AT], "\xff\xff\xff\xff", 4) != 0;
	return ip->bytes[0] != 0xff && memcmp(ip->bytes, &in6addr_any, sizeof(ip->bytes)) != 0;
}

bool braid_subnet_holds(const struct braid_subnet *subnet, const struct braid_ip *ip)
{
	unsigned int bytes = subnet->prefix / 8, bits = subnet->prefix % 8;

	if (memcmp(subnet->ip.bytes, ip->bytes, bytes) != 0)
		return false;
	return !bits || !((subnet->ip.bytes[bytes] ^ ip->bytes[bytes]) >> (8 - bits));
}

bool braid_subnets_hold(const struct braid_subnets *subnets, const struct braid_ip *ip)
{
	for (size_t i = 0; i < subnets->count; i++) {
		if (braid_subnet_holds(&subnets->items[i], ip))
			return true;
	}
	return false;
}

int braid_check_family(const struct braid_subnets *subnets, const struct braid_sockaddr *local,
		       struct braid_error *error)
{
	bool ipv4 = braid_is_ipv4(&local->ip);
	char text[BRAID_SOCKADDR_TEXT];

	for (size_t i = 0; i < subnets->count; i++) {
		if (braid_is_ipv4(&subnets->items[i].ip) == ipv4)
			return 0;
	}
	return braid_fail(
		error, -EINVAL,
		"the NIC listens on %s, so it needs an IPv%d subnet (allow one, or choose another address)",
		braid_format_sockaddr(local, text), ipv4 ? 4 : 6);
}

/* Returns the width of the address in bits (32 or 128), or zero if the text is not an address. */
static unsigned int parse_ip(const char *text, size_t length, struct braid_ip *ip)
{
	char copy[INET6_ADDRSTRLEN];

	if (!braid_trim(text, length, copy, sizeof(copy)))
		return 0;
	*ip = ipv4_any;
	if (inet_pton(AF_INET, copy, &ip->bytes[BRAID_IPV4_AT]) == 1)
		return 32;
	return inet_pton(AF_INET6, copy, ip->bytes) == 1 ? 128 : 0;
}

/* Returns the text that follows the address, or NULL if the text does not start with an address. */
static const char *take_ip(const char *text, struct braid_ip *ip)
{
	const char *start = text + strspn(text, " \t"), *end;

	if (*start == '[') {
		end = strchr(++start, ']');
		return end && parse_ip(start, end - start, ip) == 128 ? end + 1 : NULL;
	}
	if (parse_ip(start, strlen(start), ip))
		return "";
	end = strchr(start, ':');
	return end && parse_ip(start, end - start, ip) ? end : NULL;
}

int braid_parse_sockaddr(const char *text, struct braid_sockaddr *sockaddr,
			 struct braid_error *error)
{
	const char *rest = take_ip(text, &sockaddr->ip);
	uint64_t port = 0;

	if (!rest || (*rest != ':' && !braid_is_word(rest, "")))
		return braid_fail(
			error, -EINVAL,
			"\"%.80s\" is not an IP address (write it like 10.0.0.1, 10.0.0.1:4791 or [fd00::1]:4791)",
			text);
	if (*rest == ':' && (!braid_parse_number(rest + 1, &port) || port > UINT16_MAX))
		return braid_fail(error, -EINVAL,
				  "the port in \"%.80s\" is not a number from 0 to 65535", text);
	sockaddr->port = port;
	return 0;
}

static bool parse_port(const char *text, size_t length, uint16_t *port)
{
	char digits[16];
	uint64_t number;

	if (!braid_trim(text, length, digits, sizeof(digits)) ||
	    !braid_parse_number(digits, &number) || !number || number > UINT16_MAX)
		return false;
	*port = (uint16_t)number;
	return true;
}

int braid_parse_ports(const char *text, struct braid_ports *ports, struct braid_error *error)
{
	size_t length = strcspn(text, "-:");
	const char *last = text[length] ? text + length + 1 : text;

	*ports = (struct braid_ports){ 0 };
	if (braid_is_any(text) || braid_is_default(text))
		return 0;
	if (parse_port(text, length, &ports->first) &&
	    parse_port(last, strlen(last), &ports->last) && ports->first <= ports->last)
		return 0;
	return braid_fail(
		error, -EINVAL,
		"\"%.80s\" is not a rising range of ports from 1 to 65535 (write it like 47000-47199, or any)",
		text);
}

int braid_parse_subnet(const char *text, struct braid_subnet *subnet, struct braid_error *error)
{
	const char *slash = strchrnul(text, '/');
	unsigned int width = parse_ip(text, slash - text, &subnet->ip);
	uint64_t bits = width;

	if (!width)
		return braid_fail(
			error, -EINVAL,
			"\"%.80s\" is not a subnet (write it like 10.0.0.0/24 or fd00::/64)", text);
	if (*slash && (!braid_parse_number(slash + 1, &bits) || bits > width))
		return braid_fail(error, -EINVAL,
				  "the prefix length in \"%.80s\" is not a number from 0 to %u",
				  text, width);
	subnet->prefix = 128 - width + bits;
	return 0;
}

int braid_parse_subnets(const char *text, struct braid_subnets *subnets, struct braid_error *error)
{
	const char *rest = braid_is_any(text) ? "0.0.0.0/0,::/0" : text;
	char item[80];

	if (!braid_next_item(&rest, item, sizeof(item)))
		return braid_parse_subnet(text, &(struct braid_subnet){ 0 }, error);
	do {
		if (subnets->count == BRAID_MAX_SUBNETS)
			return braid_fail(error, -EINVAL,
					  "at most %d subnets may be allowed (use wider ones)",
					  BRAID_MAX_SUBNETS);
		if (braid_parse_subnet(item, &subnets->items[subnets->count++], error))
			return -EINVAL;
	} while (braid_next_item(&rest, item, sizeof(item)));
	return 0;
}

int braid_parse_mtu(const char *text, uint32_t *mtu, struct braid_error *error)
{
	uint64_t bytes = 0;

	if (!braid_is_default(text) &&
	    (!braid_parse_size(text, &bytes) || bytes < BRAID_MIN_MTU || bytes > BRAID_MAX_MTU))
		return braid_fail(
			error, -EINVAL,
			"\"%.80s\" is not an MTU from %d to %d bytes (write it like 1400, or auto)",
			text, BRAID_MIN_MTU, BRAID_MAX_MTU);
	*mtu = bytes;
	return 0;
}

int braid_parse_paths(const char *text, uint32_t *paths, struct braid_error *error)
{
	uint64_t count = BRAID_MAX_PATHS;

	if (!braid_is_default(text) && !braid_is_any(text) &&
	    (!braid_parse_number(text, &count) || !count || count > BRAID_MAX_PATHS))
		return braid_fail(error, -EINVAL,
				  "\"%.80s\" is not a number of paths from 1 to %u "
				  "(write it like 8, or 1 for a single path)",
				  text, BRAID_MAX_PATHS);
	*paths = count;
	return 0;
}

const char *braid_format_sockaddr(const struct braid_sockaddr *sockaddr,
				  char text[BRAID_SOCKADDR_TEXT])
{
	bool ipv4 = braid_is_ipv4(&sockaddr->ip);
	char ip[INET6_ADDRSTRLEN];

	inet_ntop(ipv4 ? AF_INET : AF_INET6, &sockaddr->ip.bytes[ipv4 ? BRAID_IPV4_AT : 0], ip,
		  sizeof(ip));
	if (sockaddr->port)
		snprintf(text, BRAID_SOCKADDR_TEXT, ipv4 ? "%s:%u" : "[%s]:%u", ip, sockaddr->port);
	else
		snprintf(text, BRAID_SOCKADDR_TEXT, "%s", ip);
	return text;
}

bool braid_sockaddr_from_posix(const struct sockaddr *address, struct braid_sockaddr *sockaddr)
{
	if (address->sa_family == AF_INET) {
		const struct sockaddr_in *in = (const void *)address;

		sockaddr->ip = ipv4_any;
		memcpy(&sockaddr->ip.bytes[BRAID_IPV4_AT], &in->sin_addr, sizeof(in->sin_addr));
		sockaddr->port = ntohs(in->sin_port);
		return true;
	}
	if (address->sa_family == AF_INET6) {
		const struct sockaddr_in6 *in6 = (const void *)address;

		memcpy(sockaddr->ip.bytes, &in6->sin6_addr, sizeof(in6->sin6_addr));
		sockaddr->port = ntohs(in6->sin6_port);
		return true;
	}
	return false;
}

socklen_t braid_sockaddr_to_posix(const struct braid_sockaddr *sockaddr,
				  struct sockaddr_storage *address)
{
	struct sockaddr_in6 *in6 = (void *)address;
	struct sockaddr_in *in = (void *)address;

	if (braid_is_ipv4(&sockaddr->ip)) {
		*in = (struct sockaddr_in){ .sin_family = AF_INET,
					    .sin_port = htons(sockaddr->port) };
		memcpy(&in->sin_addr, &sockaddr->ip.bytes[BRAID_IPV4_AT], sizeof(in->sin_addr));
		return sizeof(*in);
	}
	*in6 = (struct sockaddr_in6){ .sin6_family = AF_INET6, .sin6_port = htons(sockaddr->port) };
	memcpy(&in6->sin6_addr, sockaddr->ip.bytes, sizeof(in6->sin6_addr));
	return sizeof(*in6);
}
