/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The progress loop that runs a NIC on a UDP link and the real clock: receive packets, run the NIC,
 * flush the link, and wait. braid-nic calls it from its only thread. The soft NIC, which
 * braid-switch also uses, calls it under a lock from the application's thread or a progress thread.
 */
#ifndef BRAID_NIC_HOST_HOST_LOOP_H
#define BRAID_NIC_HOST_HOST_LOOP_H

#include "nic/core/nic.h"
#include "nic/host/spin.h"
#include "nic/link/udp_link.h"

/* The owner sets nic and link, zeroes the rest, and serialises all calls. */
struct host_loop {
	struct braid_nic *nic;
	struct braid_udp_link *link;
	uint64_t now; /* when the current iteration began */
	struct spin spin;
	bool drop_rx; /* set by the owner to discard received packets, as a cut cable would */
	bool rx_idle; /* the last host_loop_wait() found nothing to receive */
};

/*
 * The two halves of an iteration, for a caller that has other work to do between them. Neither
 * reads the clock, so the caller sets loop->now first. host_loop_receive() passes a batch of
 * packets to the NIC, and returns whether there were any. host_loop_transmit() runs the NIC's send
 * queues and timers, and flushes the link.
 */
bool host_loop_receive(struct host_loop *loop);
void host_loop_transmit(struct host_loop *loop);

/* Runs one whole iteration: reads the clock, receives and transmits. */
void host_loop_progress(struct host_loop *loop);

/* Returns when the next iteration is due at the latest, and fills in what to poll until then. */
uint64_t host_loop_deadline(const struct host_loop *loop, struct pollfd *socket);

/*
 * Waits for the next iteration to be due, or for an event on the caller's descriptors. Soon after
 * work it only yields, and does not sleep. The last element of fds is reserved for the link.
 */
void host_loop_wait(struct host_loop *loop, struct pollfd *fds, nfds_t count);

/* Closes the NIC, and runs it until its peers have its last ACKs: see braid_nic_close(). */
void host_loop_linger(struct host_loop *loop);

#endif
