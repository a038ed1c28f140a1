// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "nic/link/interfaces.h"

#include <errno.h>
#include <glob.h>
#include <ifaddrs.h>
#include <net/ethernet.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "util/system.h"
#include "nic/link/routes.h"

/* A network interface, with or without addresses. */
struct netdev {
	int ifindex;
	uint32_t mtu;
	bool loopback;
	bool running;
	enum braid_rank route_class; /* of an address that is the source of a route through it */
};

struct address {
	struct braid_interface interface;
	const struct netdev *netdev;
	uint32_t source_mtu; /* the largest MTU of the routes whose source it is, or zero */
	uint32_t usable_mtu; /* the largest MTU of the routes that it could use, or zero */
};

struct tables {
	struct netdev *netdevs;
	struct address *addresses;
	size_t netdev_count;
	size_t address_count;
};

static uint8_t prefix_of(const struct sockaddr *netmask)
{
	struct braid_sockaddr mask;
	int bits = 0;

	if (!netmask || !braid_sockaddr_from_posix(netmask, &mask))
		return 128;
	for (size_t i = 0; i < sizeof(mask.ip.bytes); i++)
		bits += __builtin_popcount(mask.ip.bytes[i]);
	/* An IPv4-mapped mask starts with 80 zero bits, which also belong to the prefix. */
	return netmask->sa_family == AF_INET ? bits + 80 : bits;
}

/*
 * Returns true if a physical NIC backs the interface, or one of the devices below a bond, VLAN or
 * bridge. USB NICs do not count, since on a server they usually lead to the BMC.
 */
static bool has_hardware(const char *name)
{
	char pattern[128];
	bool found = false;
	glob_t devices;

	snprintf(pattern, sizeof(pattern),
		 "/sys/class/net/%s/{,lower_*/{,lower_*/{,lower_*/}}}device", name);
	if (glob(pattern, GLOB_BRACE | GLOB_NOSORT, NULL, &devices))
		return false;
	for (size_t i = 0; i < devices.gl_pathc; i++) {
		char *path = realpath(devices.gl_pathv[i], NULL);

		found |= path && !strstr(path, "/usb");
		free(path);
	}
	globfree(&devices);
	return found;
}

static enum braid_rank class_of_netdev(const char *name)
{
	/* Container and VM bridges lead to no other host, and have the same address on each. */
	static const char *const bridges[] = { "docker", "br-",	  "podman",  "cni",
					       "lxcbr",	 "lxdbr", "incusbr", "virbr" };

	if (has_hardware(name))
		return BRAID_RANK_NETWORK;
	for (size_t i = 0; i < ARRAY_SIZE(bridges); i++) {
		if (!strncmp(name, bridges[i], strlen(bridges[i])))
			return BRAID_RANK_CONTAINERS;
	}
	return BRAID_RANK_VIRTUAL;
}

static bool netdev_ioctl(int fd, const char *name, unsigned long request, struct ifreq *ifr)
{
	return snprintf(ifr->ifr_name, IF_NAMESIZE, "%s", name) < IF_NAMESIZE &&
	       !ioctl(fd, request, ifr);
}

static const struct netdev *find_netdev(const struct tables *tables, int ifindex)
{
	for (size_t i = 0; i < tables->netdev_count; i++) {
		if (tables->netdevs[i].ifindex == ifindex)
			return &tables->netdevs[i];
	}
	return NULL;
}

/* Returns NULL if the interface has disappeared since getifaddrs(). */
static const struct netdev *add_netdev(struct tables *tables, int fd, const struct ifaddrs *entry)
{
	struct netdev *netdev = &tables->netdevs[tables->netdev_count];
	struct ifreq index = { 0 }, mtu = { 0 };
	const struct netdev *known;

	if (!netdev_ioctl(fd, entry->ifa_name, SIOCGIFINDEX, &index))
		return NULL;
	known = find_netdev(tables, index.ifr_ifindex);
	if (known || !netdev_ioctl(fd, entry->ifa_name, SIOCGIFMTU, &mtu))
		return known;
	*netdev = (struct netdev){
		.ifindex = index.ifr_ifindex,
		.mtu = mtu.ifr_mtu,
		.loopback = entry->ifa_flags & IFF_LOOPBACK,
		.running = entry->ifa_flags & IFF_RUNNING,
		.route_class = class_of_netdev(entry->ifa_name),
	};
	tables->netdev_count++;
	return netdev;
}

static void add_entry(struct tables *tables, int fd, const struct ifaddrs *entry)
{
	struct address *address = &tables->addresses[tables->address_count];
	const struct netdev *netdev = add_netdev(tables, fd, entry);
	struct braid_sockaddr addr;

	if (!netdev || !entry->ifa_addr || !braid_sockaddr_from_posix(entry->ifa_addr, &addr) ||
	    (braid_is_link_local(&addr.ip) && !braid_is_ipv4(&addr.ip)))
		return;
	address->netdev = netdev;
	address->interface = (struct braid_interface){
		.address = { addr.ip, prefix_of(entry->ifa_netmask) },
		.loopback = netdev->loopback,
		.running = netdev->running,
		.rank = max_u64(netdev->route_class, BRAID_RANK_NO_ROUTE),
		.default_metric = UINT64_MAX,
	};
	snprintf(address->interface.name, IF_NAMESIZE, "%s", entry->ifa_name);
	tables->address_count++;
}

static int add_entries(struct tables *tables, const struct ifaddrs *entries)
{
	size_t capacity = 1;
	int fd;

	for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next)
		capacity++;
	tables->netdevs = calloc(capacity, sizeof(*tables->netdevs));
	tables->addresses = calloc(capacity, sizeof(*tables->addresses));
	if (!tables->netdevs || !tables->addresses)
		return -ENOMEM;
	fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return -errno;
	for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next)
		add_entry(tables, fd, entry);
	close(fd);
	return 0;
}

static bool can_be_source(const struct address *address, const struct route *route)
{
	const struct braid_ip *ip = &address->interface.address.ip;

	return braid_is_ipv4(ip) == route->ipv4 && !braid_is_loopback(ip);
}

/*
 * Returns the source address that the kernel would choose for this next hop. That is the route's
 * `src` if it has one. Otherwise it is an address of the hop's interface, preferably in the
 * gateway's subnet. If the interface has no address, it is a public address on lo.
 */
static struct address *source_of(const struct tables *tables, const struct route *route,
				 const struct route_hop *hop)
{
	struct address *on_interface = NULL, *on_lo = NULL;

	for (size_t i = 0; i < tables->address_count; i++) {
		struct address *address = &tables->addresses[i];
		const struct braid_subnet *subnet = &address->interface.address;

		if (!can_be_source(address, route))
			continue;
		if (braid_is_unicast(&route->source)) {
			if (!memcmp(&subnet->ip, &route->source, sizeof(subnet->ip)))
				return address;
		} else if (address->netdev->ifindex == hop->ifindex) {
			if (braid_subnet_holds(subnet, &hop->gateway))
				return address;
			on_interface = on_interface ?: address;
		} else if (address->netdev->loopback) {
			on_lo = on_lo ?: address;
		}
	}
	return on_interface ?: on_lo;
}

/* Packets may take any next hop of a multipath route, so they must fit the smallest MTU. */
static uint32_t mtu_of_route(const struct tables *tables, const struct route *route)
{
	uint32_t mtu = route->mtu ?: UINT32_MAX;

	for (unsigned int i = 0; i < route->hop_count; i++) {
		const struct netdev *netdev = find_netdev(tables, route->hops[i].ifindex);

		if (netdev)
			mtu = min_u64(mtu, netdev->mtu);
	}
	return mtu;
}

/* Updates the MTU and class of each address from which packets can take this next hop. */
static void add_hop(struct tables *tables, const struct route *route, const struct route_hop *hop,
		    uint32_t mtu)
{
	const struct netdev *netdev = find_netdev(tables, hop->ifindex);
	struct address *source = source_of(tables, route, hop);
	struct braid_interface *interface;

	if (!netdev || netdev->loopback)
		return;
	for (size_t i = 0; i < tables->address_count; i++) {
		struct address *address = &tables->addresses[i];

		if (can_be_source(address, route) &&
		    (address->netdev == netdev || address->netdev->loopback))
			address->usable_mtu = max_u64(address->usable_mtu, mtu);
	}
	if (!source)
		return;
	source->source_mtu = max_u64(source->source_mtu, mtu);
	interface = &source->interface;
	interface->rank = min_u64(interface->rank,
				  route->is_default ? BRAID_RANK_NETWORK : netdev->route_class);
	if (route->is_default)
		interface->default_metric = min_u64(interface->default_metric, route->metric);
}

static void add_route(void *context, const struct route *route)
{
	uint32_t mtu = mtu_of_route(context, route);

	for (unsigned int i = 0; i < route->hop_count; i++)
		add_hop(context, route, &route->hops[i], mtu);
}

static struct braid_interface summarize(const struct address *address)
{
	struct braid_interface interface = address->interface;
	const struct braid_ip *ip = &interface.address.ip;

	/* Packets from a public address on lo leave by another interface, so lo's MTU is wrong. */
	if (interface.loopback && !braid_is_loopback(ip))
		interface.mtu = ETHERMTU;
	else
		interface.mtu = address->netdev->mtu;
	interface.mtu = address->source_mtu ?: address->usable_mtu ?: interface.mtu;
	if (braid_is_loopback(ip))
		interface.rank = BRAID_RANK_LOOPBACK;
	else if (braid_is_link_local(ip))
		interface.rank = BRAID_RANK_LINK_LOCAL;
	return interface;
}

static int read_tables(struct tables *tables)
{
	struct ifaddrs *entries;
	int err;

	if (getifaddrs(&entries))
		return -errno;
	err = add_entries(tables, entries);
	freeifaddrs(entries);
	err = err ?: routes_visit(AF_INET, add_route, tables);
	return err ?: routes_visit(AF_INET6, add_route, tables);
}

int braid_list_interfaces(struct braid_interface **list, struct braid_error *error)
{
	struct tables tables = { 0 };
	int err = read_tables(&tables);

	*list = err ? NULL : calloc(tables.address_count + 1, sizeof(**list));
	for (size_t i = 0; *list && i < tables.address_count; i++)
		(*list)[i] = summarize(&tables.addresses[i]);
	free(tables.netdevs);
	free(tables.addresses);
	if (*list)
		return (int)tables.address_count;
	err = err ?: -ENOMEM;
	return braid_fail(error, err, "cannot list the network interfaces and routes: %s",
			  strerror(-err));
}

const struct braid_interface *braid_find_interface(const struct braid_interface *list, size_t count,
						   const struct braid_ip *ip)
{
	const struct braid_interface *on_lo = NULL;

	for (const struct braid_interface *interface = list; interface < list + count;
	     interface++) {
		if (!memcmp(&interface->address.ip, ip, sizeof(*ip)))
			return interface;
		/*
		 * A loopback interface owns every address of its IPv4 subnet, such as 127.0.0.0/8.
		 */
		if (interface->loopback && braid_is_ipv4(ip) &&
		    braid_subnet_holds(&interface->address, ip))
			on_lo = interface;
	}
	return on_lo;
}

const char *braid_interface_problem(const char *name)
{
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct ifreq ifr = { 0 };
	bool exists = fd >= 0 && netdev_ioctl(fd, name, SIOCGIFFLAGS, &ifr);

	close_fd(&fd);
	if (!exists)
		return "does not exist";
	if (!(ifr.ifr_flags & IFF_UP))
		return "is down";
	return ifr.ifr_flags & IFF_RUNNING ? "has no IP address" : "has no carrier";
}
