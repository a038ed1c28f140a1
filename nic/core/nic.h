/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The emulated RDMA NIC, as a library. It does no I/O, reads no clock and starts no thread. Its
 * host (braid-nic, or a process with a soft NIC) passes in admin commands, doorbells, packets and
 * the time, and then calls braid_nic_run(). The host must serialise all calls.
 */
#ifndef BRAID_NIC_CORE_NIC_H
#define BRAID_NIC_CORE_NIC_H

#include "nic/link/link.h"
#include "nic/transport/cipher.h"
#include "uapi/braid_admin.h"

struct braid_nic;

struct braid_nic_config {
	struct braid_link *link;
	void *host; /* passed to the callbacks */

	/*
	 * Translates a DMA address range, which lies within one NIC page, to a pointer. Returns
	 * NULL if the range is not mapped. The NIC drops the pointer before the current call into
	 * the NIC returns.
	 *
	 * The soft NIC leaves this NULL. Addresses are then the process's own virtual addresses,
	 * and MRs have no page tables.
	 */
	void *(*map)(void *host, uint64_t address, size_t length, bool write);
	/* Returns whether the process can access a range. If NULL, no MR is BRAID_MR_ON_DEMAND. */
	bool (*is_mapped)(void *host, uint64_t address, uint64_t length, bool write);
	/* Called when an armed CQ has a new CQE. */
	void (*interrupt)(void *host, uint32_t cq);
	/*
	 * Reports an asynchronous event of the verbs QP or the SRQ that has this number. If it is
	 * NULL, the NIC has no verbs QPs.
	 */
	void (*event)(void *host, enum braid_event event, uint32_t number);
	uint64_t (*random)(void *host);
	const struct braid_cipher *cipher; /* NULL for plaintext; it must outlive the NIC */

	/*
	 * Set if the host keeps calling braid_nic_run() until braid_nic_prepare_wait() returns
	 * true. The NIC then polls busy send queues, so that their users can skip the doorbell.
	 */
	bool polls;
};

/* Returns NULL if memory is short. */
struct braid_nic *braid_nic_create(const struct braid_nic_config *config);
void braid_nic_destroy(struct braid_nic *nic);

/* Destroys every QP, SRQ, CQ and MR, without touching host memory. */
void braid_nic_reset(struct braid_nic *nic);

/*
 * Executes an admin command. The command and the response must be private copies that the driver
 * cannot change. The response's flags are left zero.
 */
void braid_nic_admin(struct braid_nic *nic, const struct braid_command *command,
		     struct braid_response *response);

/* Handles a doorbell. It is ignored unless the QP belongs to this doorbell page. */
void braid_nic_doorbell(struct braid_nic *nic, uint32_t page, uint32_t qp);

void braid_nic_receive(struct braid_nic *nic, const struct braid_rx_meta *meta, const void *packet,
		       size_t length, uint64_t now);

/*
 * Reads the send queues, runs timers and sends packets, with a bound on each. The host should pass
 * in the packets that are waiting first. Returns whether any work was done.
 */
bool braid_nic_run(struct braid_nic *nic, uint64_t now);

/*
 * Returns when braid_nic_run() is next due if nothing arrives: zero for at once, or NEVER. Packets
 * that are waiting only for a free link buffer do not count.
 */
uint64_t braid_nic_deadline(const struct braid_nic *nic);

/*
 * Called before the host sleeps until the deadline. Tells the users of polled QPs that polling will
 * be slower. Returns false if an SQE was posted meanwhile, and the host must not sleep.
 */
bool braid_nic_prepare_wait(struct braid_nic *nic);

/*
 * Starts a graceful close. The NIC repeats its ACKs until its peers have seen them, for at most a
 * second. The host must keep running the NIC while braid_nic_lingers() returns true.
 */
void braid_nic_close(struct braid_nic *nic, uint64_t now);
bool braid_nic_lingers(const struct braid_nic *nic);

#endif
