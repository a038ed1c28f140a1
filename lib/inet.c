// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "lib/inet.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>

#include "lib/parse.h"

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

/* Returns how many bits an address so written has, or zero if it is none. */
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

/* Returns what follows the address, or NULL if text does not start with one. */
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

int braid_parse_host(const char *text, struct braid_host *host, struct braid_error *error)
{
	const char *rest = take_ip(text, &host->ip);
	uint64_t port = 0;

	if (!rest || (*rest != ':' && !braid_is_word(rest, "")))
		return braid_fail(
			error, -EINVAL,
			"\"%.80s\" is not an IP address (write it like 10.0.0.1, 10.0.0.1:4791 or [fd00::1]:4791)",
			text);
	if (*rest == ':' && (!braid_parse_number(rest + 1, &port) || port > UINT16_MAX))
		return braid_fail(error, -EINVAL,
				  "the port in \"%.80s\" is not a number from 0 to 65535", text);
	host->port = port;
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

	if (parse_port(text, length, &ports->first) &&
	    parse_port(last, strlen(last), &ports->last) && ports->first <= ports->last)
		return 0;
	return braid_fail(
		error, -EINVAL,
		"\"%.80s\" is not a rising range of ports from 1 to 65535 (write it like 47000-47199)",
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

const char *braid_format_host(const struct braid_host *host, char text[BRAID_HOST_TEXT])
{
	bool ipv4 = braid_is_ipv4(&host->ip);
	char ip[INET6_ADDRSTRLEN];

	inet_ntop(ipv4 ? AF_INET : AF_INET6, &host->ip.bytes[ipv4 ? BRAID_IPV4_AT : 0], ip,
		  sizeof(ip));
	if (host->port)
		snprintf(text, BRAID_HOST_TEXT, ipv4 ? "%s:%u" : "[%s]:%u", ip, host->port);
	else
		snprintf(text, BRAID_HOST_TEXT, "%s", ip);
	return text;
}

bool braid_host_from_sockaddr(const struct sockaddr *address, struct braid_host *host)
{
	if (address->sa_family == AF_INET) {
		const struct sockaddr_in *in = (const void *)address;

		host->ip = ipv4_any;
		memcpy(&host->ip.bytes[BRAID_IPV4_AT], &in->sin_addr, sizeof(in->sin_addr));
		host->port = ntohs(in->sin_port);
		return true;
	}
	if (address->sa_family == AF_INET6) {
		const struct sockaddr_in6 *in6 = (const void *)address;

		memcpy(host->ip.bytes, &in6->sin6_addr, sizeof(in6->sin6_addr));
		host->port = ntohs(in6->sin6_port);
		return true;
	}
	return false;
}

socklen_t braid_host_to_sockaddr(const struct braid_host *host, struct sockaddr_storage *address)
{
	struct sockaddr_in6 *in6 = (void *)address;
	struct sockaddr_in *in = (void *)address;

	if (braid_is_ipv4(&host->ip)) {
		*in = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(host->port) };
		memcpy(&in->sin_addr, &host->ip.bytes[BRAID_IPV4_AT], sizeof(in->sin_addr));
		return sizeof(*in);
	}
	*in6 = (struct sockaddr_in6){ .sin6_family = AF_INET6, .sin6_port = htons(host->port) };
	memcpy(&in6->sin6_addr, host->ip.bytes, sizeof(in6->sin6_addr));
	return sizeof(*in6);
}
