/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The UDP link: a struct braid_network over real sockets, with faults on request. */
#ifndef BRAID_LINK_H
#define BRAID_LINK_H

#include <poll.h>

#include "lib/error.h"
#include "lib/inet.h"
#include "lib/network.h"

/* Most messages then go without waiting, and two such flights fit Linux's old receive buffer. */
#define BRAID_LINK_FIRST_WINDOW (64 * KIB)
/* Interrupt moderation and a busy scheduler hold packets about this long on an empty network. */
#define BRAID_LINK_JITTER MSEC

struct braid_fault_spec;
struct braid_link;

struct braid_link_config {
	struct braid_host local; /* an address of this machine; port 0 takes any free one */
	struct braid_ports ports; /* what "any" means, for that and for the paths */
	const struct braid_subnet *allowed; /* the only peers, either way; with none, anybody */
	size_t allowed_count;
	const char *faults; /* such as "drop=1%,seed=7", or NULL */
	const char *capture; /* a pcap file to add its packets to, or NULL */
};

/* Returns 0 or a negative errno. */
int braid_link_open(const struct braid_link_config *config, struct braid_link **result,
		    struct braid_error *error);
void braid_link_close(struct braid_link *link);
/* Closes the sockets and frees nothing. Only braid_link_close() may follow. */
void braid_link_hang_up(struct braid_link *link);

struct braid_network *braid_link_network(struct braid_link *link);

/* Only for a link that was opened with faults, if only with "". */
void braid_link_change_faults(struct braid_link *link, const struct braid_fault_spec *spec);

typedef void braid_link_deliver(void *context, const struct braid_delivery *delivery,
				const void *packet, size_t length);

/*
 * Delivers a bounded batch of waiting packets, without blocking. Returns how many. Their
 * waits end at the start of the call, so that the caller may subtract them from its own time.
 */
unsigned int braid_link_receive(struct braid_link *link, uint64_t now, braid_link_deliver *deliver,
				void *context);

/* Sends the packets that are batched, and delayed ones that are due. Call after each NIC run. */
void braid_link_flush(struct braid_link *link, uint64_t now);

/* Says what to sleep on, and returns when braid_link_flush() is due even so, or NEVER. */
uint64_t braid_link_wait(const struct braid_link *link, struct pollfd *pollfd);

#endif
