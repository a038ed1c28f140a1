// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "nic/link/interfaces.h"

#include <errno.h>
#include <ifaddrs.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

static uint8_t prefix_of(const struct sockaddr *netmask)
{
	struct braid_host mask;
	int bits = 0;

	if (!netmask || !braid_host_from_sockaddr(netmask, &mask))
		return 128;
	for (size_t i = 0; i < sizeof(mask.ip.bytes); i++)
		bits += __builtin_popcount(mask.ip.bytes[i]);
	/* An IPv4 mask comes after 80 zero bits, which belong to the prefix. */
	return netmask->sa_family == AF_INET ? bits + 80 : bits;
}

static bool is_link_local(const struct braid_ip *ip)
{
	return ip->bytes[0] == 0xfe && (ip->bytes[1] & 0xc0) == 0x80;
}

static bool describe(int fd, const struct ifaddrs *entry, struct braid_interface *interface)
{
	struct ifreq request = { 0 };
	struct braid_host host;

	if (!entry->ifa_addr || !braid_host_from_sockaddr(entry->ifa_addr, &host) ||
	    is_link_local(&host.ip))
		return false;
	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", entry->ifa_name);
	if (ioctl(fd, SIOCGIFMTU, &request))
		return false;
	memcpy(interface->name, request.ifr_name, sizeof(interface->name));
	interface->address.ip = host.ip;
	interface->address.prefix = prefix_of(entry->ifa_netmask);
	interface->mtu = request.ifr_mtu;
	interface->loopback = entry->ifa_flags & IFF_LOOPBACK;
	interface->running = entry->ifa_flags & IFF_RUNNING;
	return true;
}

static int describe_all(const struct ifaddrs *entries, struct braid_interface **list)
{
	size_t room = 1;
	int count = 0;
	int fd;

	for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next)
		room++;
	fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return -errno;
	*list = calloc(room, sizeof(**list));
	for (const struct ifaddrs *entry = entries; *list && entry; entry = entry->ifa_next)
		count += describe(fd, entry, &(*list)[count]);
	close(fd);
	return *list ? count : -ENOMEM;
}

int braid_list_interfaces(struct braid_interface **list, struct braid_error *error)
{
	struct ifaddrs *entries;
	int count;

	if (getifaddrs(&entries)) {
		count = -errno;
	} else {
		count = describe_all(entries, list);
		freeifaddrs(entries);
	}
	if (count < 0)
		return braid_fail(error, count, "cannot list the network interfaces: %s",
				  strerror(-count));
	return count;
}
