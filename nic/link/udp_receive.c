// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Reads datagrams from the listening socket, with their ECN mark, timestamp and GRO size. */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/ip.h>
#include <netinet/udp.h>

#include "nic/link/udp.h"

/* Resets a msghdr, whose lengths the kernel overwrites in each receive. */
static void prepare(struct udp_receiver *receiver, unsigned int i)
{
	receiver->messages[i].msg_hdr = (struct msghdr){
		.msg_name = &receiver->sources[i],
		.msg_namelen = sizeof(receiver->sources[i]),
		.msg_iov = &receiver->iovs[i],
		.msg_iovlen = 1,
		.msg_control = &receiver->cmsgs[i],
		.msg_controllen = sizeof(receiver->cmsgs[i]),
	};
}

void udp_receiver_init(struct udp_receiver *receiver, int fd, const struct braid_ip *ip)
{
	int on = 1;

	/*
	 * Failures are ignored. Without these options packets arrive one at a time, with no ECN
	 * mark or timestamp, and a closed port looks like a silent peer.
	 */
	setsockopt(fd, IPPROTO_UDP, UDP_GRO, &on, sizeof(on));
	if (braid_is_ipv4(ip)) {
		setsockopt(fd, IPPROTO_IP, IP_RECVTOS, &on, sizeof(on));
		setsockopt(fd, IPPROTO_IP, IP_RECVERR, &on, sizeof(on));
	} else {
		setsockopt(fd, IPPROTO_IPV6, IPV6_RECVTCLASS, &on, sizeof(on));
		setsockopt(fd, IPPROTO_IPV6, IPV6_RECVERR, &on, sizeof(on));
	}
	setsockopt(fd, SOL_SOCKET, SO_TIMESTAMPNS, &on, sizeof(on));
	receiver->fd = fd;
	for (unsigned int i = 0; i < UDP_MAX_DATAGRAMS; i++) {
		receiver->iovs[i].iov_base = receiver->buffers[i];
		receiver->iovs[i].iov_len = sizeof(receiver->buffers[i]);
		prepare(receiver, i);
	}
}

static int int_of(const struct cmsghdr *cmsg)
{
	int value;

	memcpy(&value, CMSG_DATA(cmsg), sizeof(value));
	return value;
}

/* Returns zero if the packet arrived after `now` was read, or if the clock was set back. */
static uint64_t time_since(const struct cmsghdr *cmsg, const struct timespec *now)
{
	struct timespec then;
	int64_t passed;

	memcpy(&then, CMSG_DATA(cmsg), sizeof(then));
	passed = (now->tv_sec - then.tv_sec) * (int64_t)SEC + (now->tv_nsec - then.tv_nsec);
	return passed > 0 ? passed : 0;
}

static void parse_cmsgs(struct msghdr *header, const struct timespec *now,
			struct udp_datagram *datagram)
{
	struct braid_rx_meta *meta = &datagram->meta;

	for (struct cmsghdr *cmsg = CMSG_FIRSTHDR(header); cmsg; cmsg = CMSG_NXTHDR(header, cmsg)) {
		if (udp_cmsg_is(cmsg, SOL_SOCKET, SCM_TIMESTAMPNS))
			meta->queue_delay = now ? time_since(cmsg, now) : 0;
		else if (udp_cmsg_is(cmsg, IPPROTO_IP, IP_TOS))
			meta->ecn_ce = IPTOS_ECN(*CMSG_DATA(cmsg)) == IPTOS_ECN_CE;
		else if (udp_cmsg_is(cmsg, IPPROTO_IPV6, IPV6_TCLASS))
			meta->ecn_ce = IPTOS_ECN(int_of(cmsg)) == IPTOS_ECN_CE;
		else if (udp_cmsg_is(cmsg, IPPROTO_UDP, UDP_GRO) && int_of(cmsg) > 0)
			datagram->segment = int_of(cmsg);
	}
}

static void describe(struct udp_receiver *receiver, unsigned int i, size_t length,
		     const struct timespec *now, struct udp_datagram *datagram)
{
	struct braid_sockaddr source;

	braid_sockaddr_from_posix((struct sockaddr *)&receiver->sources[i], &source);
	*datagram = (struct udp_datagram){
		.meta.from = source.ip,
		.port = source.port,
		.bytes = receiver->buffers[i],
		.length = length,
		.segment = length,
	};
	parse_cmsgs(&receiver->messages[i].msg_hdr, now, datagram);
	prepare(receiver, i);
}

unsigned int udp_receive(struct udp_receiver *receiver, const struct timespec *now,
			 struct udp_datagram datagrams[UDP_MAX_DATAGRAMS])
{
	int count = recvmmsg(receiver->fd, receiver->messages, UDP_MAX_DATAGRAMS, 0, NULL);

	receiver->errors_queued |= count < 0 && errno != EAGAIN;
	for (int i = 0; i < count; i++)
		describe(receiver, i, receiver->messages[i].msg_len, now, &datagrams[i]);
	return count > 0 ? count : 0;
}

unsigned int udp_receive_one(struct udp_receiver *receiver, struct udp_datagram *datagram)
{
	ssize_t length = recvmsg(receiver->fd, &receiver->messages[0].msg_hdr, 0);

	receiver->errors_queued |= length < 0 && errno != EAGAIN;
	if (length >= 0)
		describe(receiver, 0, length, NULL, datagram);
	return length >= 0;
}
