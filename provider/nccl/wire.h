/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * What the plugin's two ends exchange. Documentation/internals/nccl.md explains the protocol. All
 * fields are little-endian.
 */
#ifndef BRAID_PROVIDER_NCCL_WIRE_H
#define BRAID_PROVIDER_NCCL_WIRE_H

#include "util/peer_name.h"
#include "util/workers.h"
#include "provider/nccl/abi.h"

#define NCCL_MAGIC 0x31647262 /* "brd1" */

#define MAX_RAILS (1 + BRAID_MAX_WORKER_THREADS)
#define MAX_GROUPED_RECEIVES 8
/* A CollNet communicator is up to this many groups at the switch, each on a rail of its own. */
#define MAX_GROUPS 4

/* NCCL carries this from the listener to those who connect. */
struct nccl_handle {
	__le32 magic;
	__le32 comm; /* the listener's id, which the accepted communicator keeps */
	struct braid_name name;
	__le64 secret; /* rank 0's makes the ids of a CollNet communicator's groups */
	__le16 group_ports[MAX_GROUPS]; /* of the rails that can join groups, and then zeroes */
	/* This is zero on the wire. The connecting end keeps its communicator's id in it. */
	uint32_t connecting;
};
static_assert(sizeof(struct nccl_handle) <= NCCL_HANDLE_SIZE, "NCCL's limit");

/* A message of an unknown type is ignored. */
enum nccl_message_type {
	NCCL_CONNECT = 1,
	NCCL_ACCEPT = 2, /* lists the receiver's rails */
	NCCL_CTS = 3, /* a receive is posted; lists its buffer's key on each of those rails */
	NCCL_CLOSE = 4,
	NCCL_JOINED = 5, /* goes round the ranks of a CollNet communicator twice */
};

struct nccl_wire_rail {
	struct braid_address address;
	__u8 interface; /* its place in the host's list of NICs */
	__u8 is_bulk; /* long messages are striped over it */
	__u8 reserved[6];
};

/* Messages go between the first rails, in order. Each ends with the last item of its list. */
struct nccl_message {
	__u8 type; /* enum nccl_message_type */
	__u8 count; /* of the items in its list */
	__u8 reserved[2];
	__le32 comm; /* the id at the end that receives this */
	union {
		struct {
			struct braid_name name;
			__le32 comm;
		} connect;
		struct nccl_wire_rail rails[MAX_RAILS];
		struct nccl_cts {
			__le64 address;
			__le32 size;
			__le32 tag;
			__le32 slot; /* MAX_GROUPED_RECEIVES times the request's, plus the buffer's */
			__le32 reserved;
			__le64 keys[MAX_RAILS];
		} cts;
	};
};

/* The remote CQ data of each write has the receiver's id, the slot and the whole message's size. */
#define SIZE_BITS 31
#define SLOT_BITS 8
#define ID_BITS (64 - SLOT_BITS - SIZE_BITS)
#define MAX_MESSAGE ((1ULL << SIZE_BITS) - 1)
static_assert(NCCL_MAX_REQUESTS * MAX_GROUPED_RECEIVES == 1 << SLOT_BITS, "wire format");

#endif
