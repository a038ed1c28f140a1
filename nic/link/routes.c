// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "nic/link/routes.h"

#include <errno.h>
#include <linux/rtnetlink.h>
#include <unistd.h>

#define for_each_attribute(attribute, first, length)                              \
	for (const struct rtattr *attribute = (first); RTA_OK(attribute, length); \
	     (attribute) = RTA_NEXT(attribute, length))

static uint32_t u32_of(const struct rtattr *attribute)
{
	uint32_t value = 0;

	memcpy(&value, RTA_DATA(attribute), min_u64(sizeof(value), RTA_PAYLOAD(attribute)));
	return value;
}

/* An IPv4 attribute is returned as an IPv4-mapped IPv6 address. */
static struct braid_ip ip_of(const struct rtattr *attribute)
{
	struct braid_ip ip = { .bytes = { [10] = 0xff, [11] = 0xff } };
	size_t length = min_u64(sizeof(ip), RTA_PAYLOAD(attribute));

	memcpy(ip.bytes + sizeof(ip) - length, RTA_DATA(attribute), length);
	return ip;
}

static uint32_t mtu_of(const struct rtattr *metrics)
{
	int length = RTA_PAYLOAD(metrics);

	for_each_attribute(metric, RTA_DATA(metrics), length) {
		if (metric->rta_type == RTAX_MTU)
			return u32_of(metric);
	}
	return 0;
}

static void add_hops(struct route *route, const struct rtattr *multipath)
{
	const struct rtnexthop *next = RTA_DATA(multipath);
	int left = RTA_PAYLOAD(multipath);

	for (;
	     left >= (int)sizeof(*next) && RTNH_OK(next, left) && route->hop_count < ROUTE_MAX_HOPS;
	     left -= RTNH_ALIGN(next->rtnh_len), next = RTNH_NEXT(next)) {
		struct route_hop *hop = &route->hops[route->hop_count++];
		int length = next->rtnh_len - (int)sizeof(*next);

		hop->ifindex = next->rtnh_ifindex;
		for_each_attribute(attribute, RTNH_DATA(next), length) {
			if (attribute->rta_type == RTA_GATEWAY)
				hop->gateway = ip_of(attribute);
		}
	}
}

/* Returns false for a route that cannot lead to a peer. */
static bool parse_route(const struct nlmsghdr *header, struct route *route)
{
	const struct rtmsg *message = NLMSG_DATA(header);
	struct braid_ip destination = { 0 };
	int length = RTM_PAYLOAD(header);

	*route = (struct route){
		.ipv4 = message->rtm_family == AF_INET,
		.is_default = !message->rtm_dst_len && message->rtm_table == RT_TABLE_MAIN,
	};
	for_each_attribute(attribute, RTM_RTA(message), length) {
		switch (attribute->rta_type) {
		case RTA_DST:
			destination = ip_of(attribute);
			break;
		case RTA_PREFSRC:
			route->source = ip_of(attribute);
			break;
		case RTA_PRIORITY:
			route->metric = u32_of(attribute);
			break;
		case RTA_METRICS:
			route->mtu = mtu_of(attribute);
			break;
		case RTA_OIF:
			route->hops[0].ifindex = (int)u32_of(attribute);
			route->hop_count = 1;
			break;
		case RTA_GATEWAY:
			route->hops[0].gateway = ip_of(attribute);
			break;
		case RTA_MULTIPATH:
			route->hop_count = 0;
			add_hops(route, attribute);
			break;
		default:
			break;
		}
	}
	return message->rtm_type == RTN_UNICAST && message->rtm_table != RT_TABLE_LOCAL &&
	       !(message->rtm_flags & RTM_F_CLONED) && !braid_is_link_local(&destination);
}

static int read_routes(int fd, int family, route_visitor *visit, void *context)
{
	/*
	 * The kernel's dump messages are at most 8 KiB, unless the reader offers a larger buffer.
	 */
	_Alignas(struct nlmsghdr) char bytes[8 * KIB];

	for (unsigned int seen = 0; seen < ROUTES_MAX_READ;) {
		ssize_t length = TEMP_FAILURE_RETRY(recv(fd, bytes, sizeof(bytes), 0));

		if (length < 0)
			return -errno;
		for (const struct nlmsghdr *header = (void *)bytes; NLMSG_OK(header, length);
		     header = NLMSG_NEXT(header, length), seen++) {
			struct route route;

			if (header->nlmsg_type == NLMSG_DONE)
				return 0;
			if (header->nlmsg_type == NLMSG_ERROR)
				return ((const struct nlmsgerr *)NLMSG_DATA(header))->error;
			/* A kernel without IPv6 answers for it with the routes of all families. */
			if (((const struct rtmsg *)NLMSG_DATA(header))->rtm_family == family &&
			    parse_route(header, &route))
				visit(context, &route);
		}
	}
	return 0;
}

int routes_visit(int family, route_visitor *visit, void *context)
{
	const struct {
		struct nlmsghdr header;
		struct rtmsg message;
	} request = {
		.header = { .nlmsg_len = sizeof(request),
			    .nlmsg_type = RTM_GETROUTE,
			    .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP },
		.message.rtm_family = family,
	};
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE), err;

	if (fd < 0)
		return -errno;
	if (send(fd, &request, sizeof(request), 0) < 0)
		err = -errno;
	else
		err = read_routes(fd, family, visit, context);
	close(fd);
	return err;
}
