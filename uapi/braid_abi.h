/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * What braid.ko adds to the uverbs ioctls. All calls go through RDMA_VERBS_IOCTL, with the driver
 * ID RDMA_DRIVER_UNKNOWN. PDs, completion channels and MRs of process memory use INVOKE_WRITE.
 *
 * Each request below is a method's UHW_IN, and each reply its UHW_OUT. Plain integers are in the
 * host's byte order. Both may grow with later features, so either may have any length. The driver
 * reads a short request as if zeroes followed, takes a long one if the rest is zero, and cuts or pads
 * its reply to fit. A method for which no request is listed takes one that is all zero.
 *
 * An MR's lkey and rkey are both its verbs key, and BRAID_METHOD_QUERY_MR gives its 64-bit key.
 * IB_UVERBS_ACCESS_ZERO_BASED makes its addresses start at zero. Any other IOVA must have the same
 * offset within a page as the first byte. A dma-buf's fd may be closed once it is registered.
 *
 * Verbs QPs and SRQs need a ucontext that has BRAID_FEATURE_VERBS. Their events, and
 * IB_EVENT_DEVICE_FATAL, arrive through the RDMA core's asynchronous event files.
 *
 * A call fails with:
 * - EPROTO if the caller has another BRAID_ABI_VERSION;
 * - EOPNOTSUPP if it asks for a feature, flag or field that the driver or the NIC lacks;
 * - EINVAL if a size, depth or timeout is out of range, or a QP cannot make the transition;
 * - EEXIST if another MR of the PD has the chosen key;
 * - ENOSPC at the NIC's limit for that object, or at the user's quota;
 * - EAGAIN at the rdma cgroup's limit;
 * - ENOMEM at RLIMIT_MEMLOCK, or if the kernel is out of memory;
 * - EFAULT if the pages cannot be pinned with that access, were unmapped during the call, or are
 *   not RAM;
 * - EACCES if another address space opened the ucontext;
 * - EIO if the NIC is dead, or was reset or removed.
 */
#ifndef BRAID_ABI_H
#define BRAID_ABI_H

#include <rdma/ib_user_ioctl_cmds.h>

#include "braid_admin.h"

/* sysfs shows this too, as the uverbs device's abi_version. */
#define BRAID_ABI_VERSION 2
static_assert(BRAID_DEVICE_VERSION == 2,
	      "processes share rings with the NIC: change both versions");

#define BRAID_MAX_PDS 1024

/*
 * The offset and length to give mmap(). Map the whole of it, with MAP_SHARED. A forked child does
 * not inherit the mapping.
 */
struct braid_abi_mapping {
	__aligned_u64 offset;
	__aligned_u64 size;
};
static_assert(sizeof(struct braid_abi_mapping) == 16, "user ABI");

/*
 * A ucontext's status mapping. It is read-only, and stays readable after the device is removed and
 * the module unloaded.
 */
struct braid_abi_status {
	__le32 gone; /* non-zero once the NIC is reset, removed or declared dead */
	__u8 reserved[60];
	/*
	 * Indexed by key & BRAID_KEY_INDEX_MASK. The byte is non-zero while the MR's addresses
	 * still map the pages that it pinned. The driver clears it before any system call that
	 * changes the mapping returns, and never sets it again for that MR. The byte of a dma-buf
	 * MR is never set.
	 */
	__u8 mr_valid[BRAID_MAX_MRS];
};
static_assert(sizeof(struct braid_abi_status) == 65600, "user ABI");

/* The request of GET_CONTEXT. The masks are the caller's BRAID_FEATURES_*. */
struct braid_abi_context_request {
	__u32 abi_version;
	__u32 features_supported;
	__u32 features_required;
	__u32 reserved;
};
static_assert(sizeof(struct braid_abi_context_request) == 16, "user ABI");

struct braid_abi_context_reply {
	struct braid_abi_mapping doorbell;
	struct braid_abi_mapping status; /* struct braid_abi_status */
	__u32 features; /* those that the caller, the driver and the NIC all support */
	__u32 reserved;
};
static_assert(sizeof(struct braid_abi_context_reply) == 40, "user ABI");

/* The reply to CQ_CREATE. The CQ's depth is the method's standard CQE attribute. */
struct braid_abi_cq_reply {
	struct braid_abi_mapping rings;
	__u32 number; /* the CQ number */
	__u32 reserved;
};
static_assert(sizeof(struct braid_abi_cq_reply) == 24, "user ABI");

/*
 * The request of QP_CREATE. The depths are the standard max_send_wr and max_recv_wr, and struct
 * braid_create_qp explains the fields here. The standard QP number of a verbs QP is its braid_qpn().
 */
struct braid_abi_qp_request {
	__aligned_u64 job_key;
	__u32 timeout_ms;
	__u32 flags;
	__aligned_u64 nonce;
	/* The standard type must agree: IB_QPT_RC, IB_QPT_UD, or IB_QPT_DRIVER for the others. */
	__u32 type;
	__u32 reserved;
};
static_assert(sizeof(struct braid_abi_qp_request) == 32, "user ABI");

struct braid_abi_qp_reply {
	struct braid_abi_mapping rings;
	struct braid_address address;
};
static_assert(sizeof(struct braid_abi_qp_reply) == 48, "user ABI");

/* The reply to SRQ_CREATE. The SRQ's type must be basic, and its depth is the standard max_wr. */
struct braid_abi_srq_reply {
	struct braid_abi_mapping rings;
	__u32 number; /* the SRQ number */
	__u32 reserved;
};
static_assert(sizeof(struct braid_abi_srq_reply) == 24, "user ABI");

#define BRAID_ABI_MR_CHOSEN_KEY 0x1

/* The request of REG_MR. REG_DMABUF_MR can carry none. */
struct braid_abi_mr_request {
	__u32 comp_mask; /* BRAID_ABI_MR_*: which of the other fields are valid */
	__u32 reserved;
	__aligned_u64 chosen_key; /* see struct braid_reg_mr */
};
static_assert(sizeof(struct braid_abi_mr_request) == 16, "user ABI");

/* The driver's methods on UVERBS_OBJECT_MR. */
enum braid_abi_mr_method {
	BRAID_METHOD_QUERY_MR = 1U << UVERBS_ID_NS_SHIFT,
};

enum braid_abi_query_mr_attribute {
	BRAID_ATTR_QUERY_MR_HANDLE = 1U << UVERBS_ID_NS_SHIFT,
	BRAID_ATTR_QUERY_MR_KEY, /* output: a __u64 */
};

/*
 * The driver's methods on UVERBS_OBJECT_QP. The standard command to modify a QP is not supported,
 * because it has no place for a UDP port or a timeout in milliseconds.
 */
enum braid_abi_qp_method {
	BRAID_METHOD_MODIFY_QP = 1U << UVERBS_ID_NS_SHIFT,
};

enum braid_abi_modify_qp_attribute {
	BRAID_ATTR_MODIFY_QP_HANDLE = 1U << UVERBS_ID_NS_SHIFT,
	BRAID_ATTR_MODIFY_QP_ATTR, /* a struct braid_qp_attr, which zeroes may follow */
};

/* The driver's methods on UVERBS_OBJECT_DEVICE. */
enum braid_abi_device_method {
	BRAID_METHOD_READ_COUNTERS = 1U << UVERBS_ID_NS_SHIFT,
};

enum braid_abi_read_counters_attribute {
	/*
	 * Output: an array of __u64 of any length, indexed by enum braid_counter. Counters that the
	 * NIC does not have read as zero.
	 */
	BRAID_ATTR_COUNTERS = 1U << UVERBS_ID_NS_SHIFT,
};

#endif
