/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * A back end whose NICs live in memory, and execute their WQEs in a seeded random order when the
 * test says so. Each NIC has one QP.
 */
#ifndef BRAID_TESTS_DEVICE_FAKE_DEVICE_H
#define BRAID_TESTS_DEVICE_FAKE_DEVICE_H

#include "libbraid/device/backend.h"

#define FAKE_MAX_MRS 1024 /* of each NIC */

struct fake_fabric {
	uint64_t seed;
	uint64_t pin_limit; /* of the NICs opened next */
	uint32_t fail_one_in; /* one WQE in this many times out, executed or not; zero for none */
	bool (*loses)(const struct braid_sqe *sqe); /* picks WQEs that time out unexecuted */
	uint8_t timeout_status; /* zero for STOPPED_ANSWERING */
	uint64_t bytes_read;
	uint32_t mrs; /* the MRs that exist now */
	uint64_t pinned; /* by all NICs */
	uint64_t shared_limit; /* on pinned, like the kernel's limit; zero for none */
	uint32_t windows; /* the memory windows that are bound now */
	uint64_t keepalives; /* ever posted */
	bool holds_keepalives; /* until fake_fabric_tick() */
	bool defers_doorbells; /* of a burst, until fake_fabric_run(), as the soft NIC may */
	bool cannot_pin;
	__le32 gone;
};

extern struct fake_fabric fake_fabric;
extern const struct braid_device_info fake_device_info;

/* Tries some of the operations that are outstanding. Returns whether there were any. */
bool fake_fabric_run(void);
/* Lets the keep-alive interval pass. */
void fake_fabric_tick(void);
/* Invalidates every MR that covers this byte, as the MMU notifier would. */
void fake_fabric_invalidate(const void *address);
/* Returns whether an MR or a memory window has this key. */
bool fake_fabric_knows_key(uint64_t key);
/* Delivers a datagram that no WQE sent, if a receive is posted for it. */
void fake_fabric_deliver(const struct braid_address *from, const struct braid_address *to,
			 const void *bytes, size_t length);

#endif
