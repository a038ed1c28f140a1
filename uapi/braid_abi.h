/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * What braid.ko adds to the uverbs ioctls. Each request is a method's UHW_IN
 * and each reply its UHW_OUT; both must have exactly their size, and reserved
 * fields must be zero. Plain integers are in the host's byte order.
 *
 * A region has neither, since registering a dma-buf allows none. The lkey is the
 * low half of its 64-bit key, and the rkey the high half.
 */
#ifndef BRAID_ABI_H
#define BRAID_ABI_H

#include <rdma/ib_user_ioctl_cmds.h>

#include "braid_admin.h"

/* Also in sysfs, as the uverbs device's abi_version. */
#define BRAID_ABI_VERSION 1
static_assert(BRAID_DEVICE_VERSION == 1,
	      "processes share rings with the NIC: change both versions");

#define BRAID_MAX_PDS 1024

/* The offset and length to give mmap(), with MAP_SHARED. */
struct braid_abi_mapping {
	__aligned_u64 offset;
	__aligned_u64 size;
};
static_assert(sizeof(struct braid_abi_mapping) == 16, "user ABI");

/* Mapped read-only. It stays readable after the device and the module have gone. */
struct braid_abi_status {
	__le32 gone; /* not zero once the NIC is reset, removed or given up for dead */
	__u8 reserved[60];
	/*
	 * By a key's index: not zero while that region's addresses map the pages that it
	 * pinned. It is zeroed before any call that changes them returns, and stays so.
	 */
	__u8 fresh[BRAID_MAX_REGIONS];
};
static_assert(sizeof(struct braid_abi_status) == 65600, "user ABI");

/* The same in every version, so that a mismatch can always be told: it fails with EPROTO. */
struct braid_abi_context_request {
	__u32 abi_version;
	__u32 reserved;
};
static_assert(sizeof(struct braid_abi_context_request) == 8, "user ABI");

struct braid_abi_context_reply {
	struct braid_abi_mapping doorbell;
	struct braid_abi_mapping status; /* struct braid_abi_status */
};
static_assert(sizeof(struct braid_abi_context_reply) == 32, "user ABI");

/* The depth is the method's own CQE attribute. */
struct braid_abi_cq_reply {
	struct braid_abi_mapping rings;
	__u32 number;
	__u32 reserved;
};
static_assert(sizeof(struct braid_abi_cq_reply) == 24, "user ABI");

/* The depths are the method's own max_send_wr and max_recv_wr. */
struct braid_abi_qp_request {
	__aligned_u64 job_key;
	__u32 timeout_ms;
	__u32 reserved;
};
static_assert(sizeof(struct braid_abi_qp_request) == 16, "user ABI");

struct braid_abi_qp_reply {
	struct braid_abi_mapping rings;
	struct braid_address address;
};
static_assert(sizeof(struct braid_abi_qp_reply) == 48, "user ABI");

/* The driver's methods on UVERBS_OBJECT_DEVICE. */
enum braid_abi_device_method {
	BRAID_METHOD_READ_COUNTERS = 1U << UVERBS_ID_NS_SHIFT,
};

enum braid_abi_read_counters_attribute {
	/* Out: as many __u64 as fit, by enum braid_counter. Those that the NIC lacks are zero. */
	BRAID_ATTR_COUNTERS = 1U << UVERBS_ID_NS_SHIFT,
};

#endif
