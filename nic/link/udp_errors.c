// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Reads the listening socket's error queue, where the kernel puts the ICMP errors for path 0. */
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

#include "nic/link/udp.h"

/* This header needs struct timespec, and does not include it. */
#include <linux/errqueue.h>

struct icmp_report {
	struct sock_extended_err error;
	struct sockaddr_in6 sender; /* or a struct sockaddr_in */
};

/* An entry of the error queue also carries the ancillary data of an ordinary datagram. */
union error_cmsgs {
	char bytes[sizeof(union udp_rx_cmsgs) + CMSG_SPACE(sizeof(struct icmp_report))];
	size_t alignment;
};

static bool is_port_unreachable(const struct sock_extended_err *error)
{
	if (error->ee_origin == SO_EE_ORIGIN_ICMP)
		return error->ee_type == ICMP_DEST_UNREACH && error->ee_code == ICMP_PORT_UNREACH;
	return error->ee_origin == SO_EE_ORIGIN_ICMP6 && error->ee_type == ICMP6_DST_UNREACH &&
	       error->ee_code == ICMP6_DST_UNREACH_NOPORT;
}

/*
 * Returns true for a port unreachable from the peer's own address. A firewall on the way may send
 * the same ICMP error, but only the peer's host knows that the port is closed.
 */
static bool says_port_is_closed(struct msghdr *header, const struct braid_ip *ip)
{
	for (struct cmsghdr *cmsg = CMSG_FIRSTHDR(header); cmsg; cmsg = CMSG_NXTHDR(header, cmsg)) {
		struct icmp_report report = { 0 };
		struct braid_sockaddr sender;

		if (!udp_cmsg_is(cmsg, IPPROTO_IP, IP_RECVERR) &&
		    !udp_cmsg_is(cmsg, IPPROTO_IPV6, IPV6_RECVERR))
			continue;
		memcpy(&report, CMSG_DATA(cmsg),
		       min_u64(sizeof(report), cmsg->cmsg_len - CMSG_LEN(0)));
		return is_port_unreachable(&report.error) &&
		       braid_sockaddr_from_posix((struct sockaddr *)&report.sender, &sender) &&
		       !memcmp(&sender.ip, ip, sizeof(*ip));
	}
	return false;
}

bool udp_read_errors(int fd, struct udp_quotes *quotes)
{
	for (unsigned int i = quotes->count; i < UDP_MAX_QUOTES; i++) {
		struct udp_quote *quote = &quotes->items[quotes->count];
		struct iovec iov = { quote->bytes, sizeof(quote->bytes) };
		struct sockaddr_storage address = { 0 };
		union error_cmsgs cmsg;
		struct msghdr header = {
			.msg_name = &address,
			.msg_namelen = sizeof(address),
			.msg_iov = &iov,
			.msg_iovlen = 1,
			.msg_control = &cmsg,
			.msg_controllen = sizeof(cmsg),
		};
		ssize_t length = recvmsg(fd, &header, MSG_ERRQUEUE);

		if (length < 0)
			return false;
		quote->length = length;
		if (braid_sockaddr_from_posix((struct sockaddr *)&address, &quote->to) &&
		    says_port_is_closed(&header, &quote->to.ip))
			quotes->count++;
	}
	return true;
}
