/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The packets of the message protocol. Each is the payload of one NIC send, and has a header, the
 * body that its type names, and perhaps data. All fields are little-endian.
 * Documentation/internals/message-protocol.md says how they are used.
 */
#ifndef BRAID_LIBBRAID_MSG_WIRE_H
#define BRAID_LIBBRAID_MSG_WIRE_H

#include "util/base.h"
#include "uapi/braid_admin.h"
#include "uapi/braid_types.h"

/* Both ends rely on the following limits, so changing one needs a feature bit in the address. */
#define MSG_MAX_PACKET (8 * KIB + 64)
#define MSG_MAX_EAGER (64 * KIB)
#define MSG_REORDER_WINDOW 256 /* una_offset is always below this */
#define MSG_MAX_CREDIT MIB /* bytes of eager messages whose credit is not yet returned */
#define MSG_EAGER_OVERHEAD 256 /* the credit that a message costs besides its length */
#define MSG_MAX_UNMATCHED (1U << 21) /* RTS packets from one peer */
#define MSG_MAX_RNDV_RECEIVES 64 /* rendezvous in progress from one peer */
#define MSG_MAX_INJECT_BUFFERED (256 * MIB) /* injected bytes that a sender has had to copy */

/* Sequence numbers start just short of the wrap, so that every pair of peers exercises it. */
#define MSG_INITIAL_SEQ (UINT32_MAX - 15)

enum msg_packet_type {
	MSG_PKT_EAGER = 1, /* msg_wire_envelope, and the start of the data */
	MSG_PKT_FRAGMENT = 2, /* more data of the latest eager message */
	MSG_PKT_RTS = 3, /* msg_wire_rts */
	MSG_PKT_CTS = 4, /* msg_wire_cts: answered by RKEY, DATA or ABORT */
	MSG_PKT_RKEY = 5, /* msg_wire_rkey: the next segment to read */
	MSG_PKT_DATA = 6, /* msg_wire_position, and data */
	MSG_PKT_ABORT = 7, /* msg_wire_id: the sender no longer has that message */
	MSG_PKT_FIN = 8, /* msg_wire_id: the receiver is done with that message */
	MSG_PKT_CREDIT = 9, /* no body: returns credit, or serves as an empty packet */
	MSG_PKT_RESYNC = 10, /* msg_wire_resync: all transfers in progress have failed */
	MSG_PKT_ACK = 11, /* msg_wire_ack: answers MSG_WIRE_ACK_REQ */
	MSG_PKT_CANCEL = 12, /* msg_wire_id: drop that RTS, unless it is matched */
	MSG_PKT_CANCELED = 13, /* msg_wire_id: it was dropped */
	MSG_PKT_CLOSING = 14, /* no body: fetch the pending RTS messages, and send no more */
	MSG_PKT_BUNDLE = 15, /* whole eager messages, each a msg_wire_record and its data */
	MSG_PKT_TYPES
};

#define MSG_WIRE_TAGGED 0x01 /* EAGER, RTS */
#define MSG_WIRE_HAS_DATA 0x02 /* EAGER, RTS: the envelope's data is valid */
#define MSG_WIRE_RDMA 0x02 /* CTS: the receiver is local, but only its NIC can reach its buffer */
#define MSG_WIRE_COPY 0x04 /* CTS: the receiver cannot register its buffer, so send DATA */
#define MSG_WIRE_LAST 0x08 /* DATA: the last packet that answers a CTS */
#define MSG_WIRE_FAILED 0x10 /* FIN: the receiver did not get the whole message */
#define MSG_WIRE_PREFETCH 0x20 /* RTS: the message may be fetched before it is matched */
#define MSG_WIRE_ACK_REQ 0x40 /* any type: send an ACK once this packet is handled */
/* With ACK_REQ: send the ACK only once all messages are matched. In an ACK: they are. */
#define MSG_WIRE_MATCHED 0x80

/*
 * The key that an application gives to peers is the NIC's key, with this bit set if a counter is
 * bound to the MR. No MR's index is large enough to use the bit.
 */
#define MSG_KEY_COUNTED BRAID_KEY_ULP_BIT
/* A chosen key has no bit to spare, so an endpoint that counts accesses says so in its address. */
#define MSG_ADDRESS_COUNTED BRAID_ADDRESS_ULP_BIT

/* The second word of a write's immediate data. The first word is the remote CQ data. */
#define MSG_IMM_LENGTH_MASK ((1ULL << 43) - 1) /* of the whole operation */
#define MSG_IMM_MODIFIES (1ULL << 43) /* a write, or any atomic but a read */
#define MSG_IMM_HELLO (1ULL << 58) /* the sender waits for this endpoint, and wants its goodbye */
#define MSG_IMM_GOODBYE (1ULL << 59) /* the sender has closed; the first word is a msg_wire_ack */
#define MSG_IMM_HAS_DATA (1ULL << 60)
#define MSG_IMM_COUNTED (1ULL << 61) /* count it for the MR whose key the write uses */
#define MSG_IMM_READ (1ULL << 62) /* a read, or an atomic that fetches */
#define MSG_IMM_ATOMIC (1ULL << 63)

struct msg_header {
	__u8 type; /* enum msg_packet_type */
	__u8 flags; /* MSG_WIRE_* */
	__le16 una_offset; /* seq minus the oldest sequence number that is not yet retired */
	__le32 seq; /* one sequence for each direction, shared by all packet types */
	__le32 credit_used; /* all that this end has ever used, this packet included */
	__le32 credit_returned; /* how much of the other end's credit_used is free again */
};
static_assert(sizeof(struct msg_header) == 16, "message protocol");

struct msg_wire_envelope {
	__le64 length;
	__le64 tag;
	__le64 data; /* remote CQ data */
};
static_assert(sizeof(struct msg_wire_envelope) == 24, "message protocol");

/* Each record of a bundle starts at a multiple of 8 bytes. */
struct msg_wire_record {
	__u8 flags; /* as in the header of an EAGER packet */
	__u8 handled; /* zero on the wire; the receiver's note for a packet that it must retry */
	__u8 reserved[6];
	struct msg_wire_envelope envelope;
};
static_assert(sizeof(struct msg_wire_record) == 32, "message protocol");

/* A segment of a message, which the receiver may read by RDMA. */
struct msg_wire_rma_iov {
	__le64 address;
	__le64 length;
	__le64 key; /* zero if the receiver is local, and is to use cross-memory attach */
};

struct msg_wire_id {
	__le64 id; /* the sender's id of a rendezvous message: rising, and never zero */
};
static_assert(sizeof(struct msg_wire_id) == 8, "message protocol");

struct msg_wire_ack {
	__le64 expected_seq; /* the packets below this number have been handled */
};
static_assert(sizeof(struct msg_wire_ack) == 8, "message protocol");

struct msg_wire_resync {
	__le64 id; /* the peer must fail its rendezvous sends up to this id */
	struct msg_wire_ack ack; /* replaces any ACK that was lost */
};
static_assert(sizeof(struct msg_wire_resync) == 16, "message protocol");

struct msg_wire_rts {
	struct msg_wire_envelope envelope;
	__le64 id;
	struct msg_wire_rma_iov rma_iov; /* the first segment, or of length zero */
};
static_assert(sizeof(struct msg_wire_rts) == 56, "message protocol");

struct msg_wire_position {
	__le64 id;
	__le64 offset;
};
static_assert(sizeof(struct msg_wire_position) == 16, "message protocol");

struct msg_wire_cts {
	struct msg_wire_position position;
	__le64 length; /* all the bytes that the receiver still wants */
};
static_assert(sizeof(struct msg_wire_cts) == 24, "message protocol");

struct msg_wire_rkey {
	struct msg_wire_position position;
	struct msg_wire_rma_iov rma_iov;
};
static_assert(sizeof(struct msg_wire_rkey) == 40, "message protocol");

#endif
