/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * A back end whose NICs live in memory, and run their descriptors in a seeded
 * random order when the test says so. Each has one queue pair.
 */
#ifndef BRAID_TESTS_FAKE_DEVICE_H
#define BRAID_TESTS_FAKE_DEVICE_H

#include "provider/device/backend.h"

#define FAKE_MAX_REGIONS 1024 /* of each NIC */

struct fake_fabric {
	uint64_t seed;
	uint64_t pin_limit; /* of the NICs opened next */
	uint32_t fail_one_in; /* operations time out, having happened or not; zero for none */
	bool (*loses)(const struct braid_sqe *sqe); /* picks operations that time out unseen */
	uint8_t timeout_status; /* zero for STOPPED_ANSWERING */
	uint64_t bytes_read;
	uint32_t regions; /* that exist now */
	uint64_t pinned; /* by all NICs */
	uint64_t shared_limit; /* on that, as the kernel's is; zero for none */
	bool cannot_pin;
	__le32 gone;
};

extern struct fake_fabric fake_fabric;
extern const struct braid_device_info fake_device_info;

/* Tries some of the operations that are outstanding. Returns whether there were any. */
bool fake_fabric_run(void);
/* Makes every region that holds this byte stale. */
void fake_fabric_invalidate(const void *address);
bool fake_fabric_knows_key(uint64_t key);
/* Delivers a datagram that no descriptor asked for, if there is room for it. */
void fake_fabric_deliver(const struct braid_address *from, const struct braid_address *to,
			 const void *bytes, size_t length);

#endif
