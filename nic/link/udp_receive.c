// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include <netinet/in.h>
#include <netinet/ip.h>
#include <netinet/udp.h>

#include "nic/link/udp.h"

static void prepare(struct udp_receiver *receiver, unsigned int i)
{
	receiver->messages[i].msg_hdr = (struct msghdr){
		.msg_name = &receiver->sources[i],
		.msg_namelen = sizeof(receiver->sources[i]),
		.msg_iov = &receiver->vectors[i],
		.msg_iovlen = 1,
		.msg_control = &receiver->controls[i],
		.msg_controllen = sizeof(receiver->controls[i]),
	};
}

void udp_receiver_init(struct udp_receiver *receiver, int fd, const struct braid_ip *ip)
{
	int on = 1;

	/* A kernel that lacks these delivers packets one by one, unmarked, and as if just come. */
	setsockopt(fd, IPPROTO_UDP, UDP_GRO, &on, sizeof(on));
	if (braid_is_ipv4(ip))
		setsockopt(fd, IPPROTO_IP, IP_RECVTOS, &on, sizeof(on));
	else
		setsockopt(fd, IPPROTO_IPV6, IPV6_RECVTCLASS, &on, sizeof(on));
	setsockopt(fd, SOL_SOCKET, SO_TIMESTAMPNS, &on, sizeof(on));
	receiver->fd = fd;
	for (unsigned int i = 0; i < UDP_BATCH; i++) {
		receiver->vectors[i].iov_base = receiver->buffers[i];
		receiver->vectors[i].iov_len = sizeof(receiver->buffers[i]);
		prepare(receiver, i);
	}
}

static bool is_remark(const struct cmsghdr *control, int level, int type)
{
	return control->cmsg_level == level && control->cmsg_type == type;
}

static int int_of(const struct cmsghdr *control)
{
	int value;

	memcpy(&value, CMSG_DATA(control), sizeof(value));
	return value;
}

/* The packet may have come after we read the clock, or the clock have been set back. */
static uint64_t time_since(const struct cmsghdr *control, const struct timespec *now)
{
	struct timespec then;
	int64_t passed;

	memcpy(&then, CMSG_DATA(control), sizeof(then));
	passed = (now->tv_sec - then.tv_sec) * (int64_t)SEC + (now->tv_nsec - then.tv_nsec);
	return passed > 0 ? passed : 0;
}

static void read_remarks(struct msghdr *header, const struct timespec *now,
			 struct udp_datagram *datagram)
{
	struct braid_delivery *delivery = &datagram->delivery;

	for (struct cmsghdr *control = CMSG_FIRSTHDR(header); control;
	     control = CMSG_NXTHDR(header, control)) {
		if (is_remark(control, SOL_SOCKET, SCM_TIMESTAMPNS))
			delivery->waited = now ? time_since(control, now) : 0;
		else if (is_remark(control, IPPROTO_IP, IP_TOS))
			delivery->marked = IPTOS_ECN(*CMSG_DATA(control)) == IPTOS_ECN_CE;
		else if (is_remark(control, IPPROTO_IPV6, IPV6_TCLASS))
			delivery->marked = IPTOS_ECN(int_of(control)) == IPTOS_ECN_CE;
		else if (is_remark(control, IPPROTO_UDP, UDP_GRO) && int_of(control) > 0)
			datagram->segment = int_of(control);
	}
}

static void describe(struct udp_receiver *receiver, unsigned int i, size_t length,
		     const struct timespec *now, struct udp_datagram *datagram)
{
	struct braid_host source;

	braid_host_from_sockaddr((struct sockaddr *)&receiver->sources[i], &source);
	*datagram = (struct udp_datagram){
		.delivery.from = source.ip,
		.port = source.port,
		.bytes = receiver->buffers[i],
		.length = length,
		.segment = length,
	};
	read_remarks(&receiver->messages[i].msg_hdr, now, datagram);
	prepare(receiver, i);
}

unsigned int udp_receive(struct udp_receiver *receiver, const struct timespec *now,
			 struct udp_datagram datagrams[UDP_BATCH])
{
	int count = recvmmsg(receiver->fd, receiver->messages, UDP_BATCH, 0, NULL);

	for (int i = 0; i < count; i++)
		describe(receiver, i, receiver->messages[i].msg_len, now, &datagrams[i]);
	return count > 0 ? count : 0;
}

unsigned int udp_receive_one(struct udp_receiver *receiver, struct udp_datagram *datagram)
{
	ssize_t length = recvmsg(receiver->fd, &receiver->messages[0].msg_hdr, 0);

	if (length >= 0)
		describe(receiver, 0, length, NULL, datagram);
	return length >= 0;
}
