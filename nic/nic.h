/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The NIC as a library. It does no I/O, reads no clock and starts no thread:
 * its host feeds it commands, doorbells, packets and the time, one call at a
 * time, and then calls braid_nic_run().
 */
#ifndef BRAID_NIC_H
#define BRAID_NIC_H

#include "lib/network.h"
#include "uapi/braid_admin.h"

struct braid_nic;

struct braid_nic_config {
	struct braid_network *network;
	void *host; /* handed to the callbacks */

	/*
	 * Finds length bytes of host memory, all in one NIC page, or returns NULL.
	 * The pointer is dropped before the current call into the NIC returns.
	 * Without this callback, addresses are the process's own and regions have
	 * no page table: that is the soft NIC.
	 */
	void *(*map)(void *host, uint64_t address, size_t length, bool write);
	/* An armed completion queue has a new entry. */
	void (*interrupt)(void *host, uint32_t cq);
	uint64_t (*random)(void *host);
	/* Unless zero, every queue pair has this nonce, and so can be addressed by strangers. */
	uint64_t public_nonce;

	/* Set if the host keeps calling braid_nic_run() until braid_nic_rest() agrees to stop. */
	bool polls;
};

/* Returns NULL if memory is short. */
struct braid_nic *braid_nic_create(const struct braid_nic_config *config);
void braid_nic_destroy(struct braid_nic *nic);

/* Destroys every queue and region, without touching host memory. */
void braid_nic_reset(struct braid_nic *nic);

/* Both are the caller's private copies. Leaves the response's flags zero. */
void braid_nic_admin(struct braid_nic *nic, const struct braid_command *command,
		     struct braid_response *response);

void braid_nic_doorbell(struct braid_nic *nic, uint32_t page, uint32_t qp);

void braid_nic_receive(struct braid_nic *nic, const struct braid_delivery *delivery,
		       const void *packet, size_t length, uint64_t now);

/*
 * Reads send rings, runs timers and sends packets, a bounded amount of each.
 * Feed it the packets that are waiting first. Returns whether it did anything.
 */
bool braid_nic_run(struct braid_nic *nic, uint64_t now);

/*
 * When braid_nic_run() is next due if nothing arrives: zero for at once, or
 * NEVER. Packets that wait only for a backed-up network do not count.
 */
uint64_t braid_nic_deadline(const struct braid_nic *nic);

/* Asks for doorbells again, before the host sleeps until the deadline. Returns false if work came meanwhile. */
bool braid_nic_rest(struct braid_nic *nic);

/*
 * Begins closing: the NIC acknowledges again until its peers have seen its last
 * acknowledgements, or a second has passed. Keep running it for as long as
 * braid_nic_lingers() says.
 */
void braid_nic_close(struct braid_nic *nic, uint64_t now);
bool braid_nic_lingers(const struct braid_nic *nic);

#endif
