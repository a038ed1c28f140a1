// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include <netinet/in.h>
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

void udp_receiver_init(struct udp_receiver *receiver, int fd)
{
	int on = 1;

	/* A kernel that lacks GRO just delivers the packets one by one. */
	setsockopt(fd, IPPROTO_UDP, UDP_GRO, &on, sizeof(on));
	receiver->fd = fd;
	for (unsigned int i = 0; i < UDP_BATCH; i++) {
		receiver->vectors[i].iov_base = receiver->buffers[i];
		receiver->vectors[i].iov_len = sizeof(receiver->buffers[i]);
		prepare(receiver, i);
	}
}

static size_t segment_size(struct mmsghdr *message)
{
	const struct cmsghdr *control = CMSG_FIRSTHDR(&message->msg_hdr);
	int size = 0;

	if (control && control->cmsg_level == IPPROTO_UDP && control->cmsg_type == UDP_GRO)
		memcpy(&size, CMSG_DATA(control), sizeof(size));
	return size > 0 ? (size_t)size : message->msg_len;
}

unsigned int udp_receive(struct udp_receiver *receiver, struct udp_datagram datagrams[UDP_BATCH])
{
	int count = recvmmsg(receiver->fd, receiver->messages, UDP_BATCH, 0, NULL);

	for (int i = 0; i < count; i++) {
		struct braid_host source;

		braid_host_from_sockaddr((struct sockaddr *)&receiver->sources[i], &source);
		datagrams[i] = (struct udp_datagram){
			.from = source.ip,
			.bytes = receiver->buffers[i],
			.length = receiver->messages[i].msg_len,
			.segment = segment_size(&receiver->messages[i]),
		};
		prepare(receiver, i);
	}
	return count < 0 ? 0 : count;
}
