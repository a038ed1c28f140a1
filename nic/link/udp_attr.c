// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Derives the UDP link's attributes. braid-sim gives its hosts the same ones. */
#include "nic/link/udp_link.h"

/* What the kernel charges to a socket's buffer for each sk_buff, besides its payload. */
#define PACKET_OVERHEAD 768
/*
 * A flow's first window is this part of the receive buffer, which its peer probably has too. At the
 * least, most messages fit it, and two fit Linux's old default buffer. At the most it fills a
 * 100 Gb/s fabric until the first ACK.
 */
#define INITIAL_CWND_DIVISOR 8
#define MIN_INITIAL_CWND (64 * KIB)
#define MAX_INITIAL_CWND (320 * KIB)
/* ACKs are sparse, because each costs a host about as much as sending 16 KiB does. */
#define ACK_INTERVAL (256 * KIB)

/*
 * The kernel charges a packet up to twice its size. It also releases the memory of packets that
 * have been read only in steps of a quarter of the buffer.
 */
static uint32_t usable_rcvbuf(uint32_t size)
{
	return (size - size / 4) / 2;
}

struct braid_link_attr braid_udp_attr(uint32_t max_packet, uint32_t rcvbuf, uint32_t paths)
{
	return (struct braid_link_attr){
		.packet_overhead = PACKET_OVERHEAD,
		.rcvbuf = usable_rcvbuf(rcvbuf),
		.initial_cwnd = min_u64(max_u64(usable_rcvbuf(rcvbuf) / INITIAL_CWND_DIVISOR,
						MIN_INITIAL_CWND),
					MAX_INITIAL_CWND),
		/* One full GSO datagram crosses the kernel for the price of one packet. */
		.burst = BRAID_MAX_PACKET / max_packet * (max_packet + PACKET_OVERHEAD),
		.ack_interval = ACK_INTERVAL,
		.paths = paths,
	};
}
