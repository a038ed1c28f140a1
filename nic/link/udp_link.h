/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The UDP link: a struct braid_link over ordinary sockets, with optional fault injection and packet
 * capture. It needs no privilege, and has no thread: its user calls braid_udp_receive() and
 * braid_udp_flush().
 */
#ifndef BRAID_NIC_LINK_UDP_LINK_H
#define BRAID_NIC_LINK_UDP_LINK_H

#include <poll.h>

#include "util/error.h"
#include "util/inet.h"
#include "nic/link/link.h"

struct braid_fault_spec;
struct braid_udp_link;

/* Lets another thread make the send calls of a long burst, one at a time. */
struct braid_udp_offload {
	/* Starts transmit(argument) on that thread. Returns false if the thread is not ready. */
	bool (*start)(struct braid_udp_offload *offload, void (*transmit)(void *argument),
		      void *argument);
	/* Returns once the call that was last started has returned. */
	void (*finish)(struct braid_udp_offload *offload);
};

struct braid_udp_config {
	struct braid_sockaddr local; /* an address of this host; port 0 takes any free port */
	struct braid_ports ports; /* the range for a free port and for the paths' source ports */
	uint32_t mtu; /* the largest IP packet; zero takes the MTU of the routes */
	uint32_t paths; /* the most paths to one peer; zero allows BRAID_MAX_PATHS */
	/* The only peers to send to and hear from. NULL or an empty list allows all. */
	const struct braid_subnets *allowed;
	/*
	 * If this is not NULL, the guard (guard.h) is on: packets for this host's own addresses go
	 * only to Braid listeners, except within these subnets. Any other port acts as a closed
	 * one.
	 */
	const struct braid_subnets *guard_exempt;
	const char *faults; /* such as "drop=1%,seed=7", or NULL */
	const char *capture; /* a pcap file to append packets to, or NULL */
	struct braid_udp_offload *offload; /* or NULL; see braid_udp_finish_offload() */
};

/* rcvbuf is the socket's SO_RCVBUF as the kernel reports it, which is twice net.core.rmem_max. */
struct braid_link_attr braid_udp_attr(uint32_t max_packet, uint32_t rcvbuf, uint32_t paths);

/* Returns 0 or a negative errno. */
int braid_udp_open(const struct braid_udp_config *config, struct braid_udp_link **result,
		   struct braid_error *error);
void braid_udp_close(struct braid_udp_link *udp);
/*
 * Closes every descriptor but frees no memory, as a forked child needs. Only braid_udp_close() may
 * follow.
 */
void braid_udp_close_fds(struct braid_udp_link *udp);

struct braid_link *braid_udp_as_link(struct braid_udp_link *udp);

/* For both, the link must have been opened with config.faults not NULL, though it may be "". */
const struct braid_fault_counts *braid_udp_fault_counts(const struct braid_udp_link *udp);
void braid_udp_change_faults(struct braid_udp_link *udp, const struct braid_fault_spec *spec);

typedef void braid_udp_deliver(void *context, const struct braid_rx_meta *meta, const void *packet,
			       size_t length);

/*
 * Calls deliver() for a bounded number of received packets, without blocking, and returns how many.
 * Each queue_delay is measured up to the start of this call, so subtracting it from `now` gives the
 * packet's arrival time. A port unreachable is delivered after every packet that arrived before it.
 */
unsigned int braid_udp_receive(struct braid_udp_link *udp, uint64_t now, braid_udp_deliver *deliver,
			       void *context);

/* Sends the staged packets, and any delayed ones that are due. Call it after running the NIC. */
void braid_udp_flush(struct braid_udp_link *udp, uint64_t now);
/* Waits for the send calls that a flush left to the offload. Call it before the link closes. */
void braid_udp_finish_offload(struct braid_udp_link *udp);

/*
 * Fills in the descriptor to poll, and returns the time at which braid_udp_flush() is due even
 * without an event, or NEVER. If it returns zero, call braid_udp_receive() as well.
 */
uint64_t braid_udp_prepare_wait(const struct braid_udp_link *udp, struct pollfd *pollfd);

#endif
