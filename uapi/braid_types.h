/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* What every part of the device interface shares. All of it is little-endian. */
#ifndef BRAID_TYPES_H
#define BRAID_TYPES_H

#include <linux/types.h>
#ifdef __KERNEL__
#include <linux/build_bug.h>
#else
#include <assert.h>
#endif

/* Of the registers, admin commands and descriptors together. */
#define BRAID_DEVICE_VERSION 1

/* The NIC's page, whatever the host's is. */
#define BRAID_PAGE_SHIFT 12
#define BRAID_PAGE_SIZE (1U << BRAID_PAGE_SHIFT)

/* Names one life of one queue pair, anywhere on the network. */
struct braid_address {
	__u8 ip[16]; /* IPv6, or IPv4 as ::ffff:a.b.c.d, in network order */
	__le16 port; /* the NIC's UDP port */
	__le16 max_packet; /* the largest UDP payload that the NIC takes */
	__le16 qp;
	__u8 wire_version; /* the protocol that the NIC speaks */
	__u8 reserved;
	__le64 nonce; /* random; frames that do not quote it are refused */
};
static_assert(sizeof(struct braid_address) == 32, "device ABI");

/* How a command or an operation ended. Values are positions: only append. */
#define BRAID_STATUSES(X)                                                                 \
	X(OK, "success")                                                                  \
	X(INVALID, "the command or descriptor is malformed")                              \
	X(NO_RESOURCES, "the NIC has no room for it")                                     \
	X(BUSY, "the object is still in use")                                             \
	X(LOCAL_ACCESS, "the local buffer is not registered for this, or is unmapped")    \
	X(UNREACHABLE, "the peer is outside the subnets that this NIC may reach")         \
	X(WRONG_VERSION, "the peer speaks another version of the wire protocol")          \
	X(NEVER_ANSWERED, "the peer never answered (is its UDP port behind a firewall?)") \
	X(STOPPED_ANSWERING, "the peer stopped answering")                                \
	X(REMOTE_GONE, "the peer's endpoint is closed")                                   \
	X(REMOTE_JOB, "the peer belongs to another job (the auth_keys differ)")           \
	X(REMOTE_ACCESS, "the peer refused the key, or the memory is unmapped there")     \
	X(REMOTE_TOO_LONG, "the peer's receive buffer is too short")                      \
	X(REMOTE_INVALID, "the peer does not support the operation")                      \
	X(REMOTE_ABORTED, "the peer gave up on the operation")                            \
	X(LARGE_LOST, "only large packets are lost (is an MTU on the way too small?)")

enum braid_status {
#define BRAID_STATUS_ENUM(name, text) BRAID_STATUS_##name,
	BRAID_STATUSES(BRAID_STATUS_ENUM)
#undef BRAID_STATUS_ENUM
	BRAID_STATUS_COUNT
};

#endif
