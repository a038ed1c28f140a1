/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The version, addresses and status codes that all parts of the device interface share. The whole
 * interface is little-endian.
 */
#ifndef BRAID_TYPES_H
#define BRAID_TYPES_H

#include <linux/types.h>
#ifdef __KERNEL__
#include <linux/build_bug.h>
#else
#include <assert.h>
#endif

/*
 * These versions do not change again, because later releases negotiate features instead. The first
 * covers the registers, the admin commands and the queue entries. The second covers all that
 * crosses the network.
 */
#define BRAID_DEVICE_VERSION 2
#define BRAID_WIRE_VERSION 2

/*
 * The optional features of the device interface, as bits of a 32-bit mask: see braid_regs.h and
 * braid_abi.h. A process shares its queues with the NIC, so the NIC, the driver and the provider all
 * use this one list. Each of them is built with the bits that it supports, and with those that it
 * cannot do without.
 */
#define BRAID_FEATURE_VERBS 0x1U /* see braid_verbs.h */
#define BRAID_FEATURES_SUPPORTED BRAID_FEATURE_VERBS
#define BRAID_FEATURES_REQUIRED 0U

/* The NIC's page size, which does not depend on the host's. */
#define BRAID_PAGE_SHIFT 12
#define BRAID_PAGE_SIZE (1U << BRAID_PAGE_SHIFT)

/*
 * The feature bits of an address. A sender ignores an optional bit that it does not know, and fails
 * with BRAID_STATUS_UNSUPPORTED on a required one.
 */
#define BRAID_ADDRESS_ENCRYPTED 0x01 /* the NIC has a key */
#define BRAID_ADDRESS_ULP_BIT 0x02 /* the NIC never sets this, and leaves it to upper layers */
#define BRAID_ADDRESS_REQUIRED_MASK 0xe0

/* The network-wide address of one QP. A QP that reuses the number has another nonce. */
struct braid_address {
	__u8 ip[16]; /* IPv6, or IPv4 as ::ffff:a.b.c.d, in network order */
	__le16 port; /* the NIC's UDP port */
	__le16 max_packet; /* the largest UDP payload that the NIC takes */
	__le16 qp; /* the QP number */
	__u8 features; /* BRAID_ADDRESS_* */
	__u8 version; /* BRAID_WIRE_VERSION */
	__le64 nonce; /* the NIC refuses operations that do not carry it */
};
static_assert(sizeof(struct braid_address) == 32, "device ABI");

/*
 * An address with this QP number is unresolved: it names the QP of that NIC that has its nonce. Only
 * a READ of no bytes may use it, and the CQE of that READ has the QP's full address.
 */
#define BRAID_ANY_QP 0xffff
/*
 * A QP whose chosen nonce has these upper 24 bits is well known. The next 32 tell it from its
 * predecessors, and an unresolved address has them zero. A NIC has at most one such QP for each value
 * of the lowest byte.
 */
#define BRAID_WELL_KNOWN_NONCE 0x6272610000000000ULL
#define BRAID_WELL_KNOWN_MASK 0xffffff0000000000ULL
#define BRAID_INCARNATION_MASK 0x000000ffffffff00ULL

/* The status of an admin command or a WQE. Positions are the ABI values, so only append. */
#define BRAID_STATUSES(X)                                                                        \
	X(OK, "success")                                                                         \
	X(INVALID, "the command or descriptor is malformed")                                     \
	X(NO_RESOURCES, "the NIC has no room for it")                                            \
	X(BUSY, "the object is still in use")                                                    \
	X(LOCAL_ACCESS, "the local buffer is not registered for this, or is unmapped")           \
	X(UNREACHABLE, "the peer is outside the subnets that this NIC may reach")                \
	X(WRONG_VERSION, "the peer speaks another version of the wire protocol")                 \
	X(NEVER_ANSWERED, "the peer never answered (is its UDP port behind a firewall?)")        \
	X(STOPPED_ANSWERING, "the peer stopped answering")                                       \
	X(REMOTE_GONE, "the peer has died, or its endpoint no longer exists")                    \
	X(REMOTE_JOB, "the peer belongs to another job (the auth_keys differ)")                  \
	X(REMOTE_ACCESS, "the peer refused the key, or the memory is unmapped there")            \
	X(REMOTE_TOO_LONG, "the peer's receive buffer is too short")                             \
	X(REMOTE_INVALID, "the peer does not support the operation")                             \
	X(REMOTE_ABORTED, "the peer gave up on the operation")                                   \
	X(LARGE_LOST, "only large packets are lost (is an MTU on the way too small?)")           \
	X(REMOTE_CLOSED, "the peer has closed its endpoint")                                     \
	X(KEY_IN_USE, "another MR of the PD has that key")                                       \
	X(UNSUPPORTED,                                                                           \
	  "one end requires a feature that the other lacks (upgrade the older Braid)")           \
	X(KEY_REQUIRED,                                                                          \
	  "the peer encrypts, and this end has no key (copy the peer's key file here)")          \
	X(REMOTE_NO_KEY, "this end encrypts, and the peer has no key (copy the key file there)") \
	X(WRONG_KEY, "the peer's key file has a different key (copy one file to every host)")    \
	X(FLUSHED, "the QP is in the error state")                                               \
	X(RNR_EXCEEDED, "the peer posted no receive within the RNR retry count")                 \
	X(LOCAL_LENGTH, "the message is too long for the QP or for the receive buffer")          \
	X(REMOTE_OPERATION, "the peer's receive buffer is not registered, or is unmapped")

enum braid_status {
#define BRAID_STATUS_ENUM(name, text) BRAID_STATUS_##name,
	BRAID_STATUSES(BRAID_STATUS_ENUM)
#undef BRAID_STATUS_ENUM
	BRAID_STATUS_COUNT
};

#endif
