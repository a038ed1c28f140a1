/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The packets of the message protocol, each the payload of one NIC send: a
 * header, the body that its type names, and perhaps data. All little-endian.
 * Documentation/message-protocol.md says how they are used.
 */
#ifndef BRAID_PROTOCOL_WIRE_H
#define BRAID_PROTOCOL_WIRE_H

#include "lib/base.h"
#include "uapi/braid_types.h"

/* Both ends rely on the following limits, so changing one changes the version. */
#define MSG_VERSION 1

#define MSG_MAX_PACKET (8 * KIB + 64)
#define MSG_MAX_EAGER (64 * KIB)
#define MSG_SPAN 256 /* a packet's number is less than this far above its floor */
#define MSG_CREDIT MIB /* of eager messages that a receiver has not let go of */
#define MSG_EAGER_OVERHEAD 256 /* what each of them costs besides its length */
#define MSG_MAX_UNMATCHED (1U << 21) /* announcements */
#define MSG_MAX_FETCHES 64 /* announced messages being fetched from one peer */

/* Just short of the wrap, so that every conversation crosses it. */
#define MSG_FIRST_NUMBER (UINT32_MAX - 15)

enum msg_type {
	MSG_EAGER = 1, /* wire_envelope, and the start of the data */
	MSG_FRAGMENT = 2, /* more data of the latest eager message */
	MSG_ANNOUNCE = 3, /* wire_announce */
	MSG_PULL = 4, /* wire_pull: answered by a window, chunks or an abort */
	MSG_WINDOW = 5, /* wire_offer */
	MSG_CHUNK = 6, /* wire_position, and data */
	MSG_ABORT = 7, /* wire_id: the sender no longer has that message */
	MSG_FINISH = 8, /* wire_id: the receiver is done with that message */
	MSG_CREDIT_RETURN = 9, /* the header alone */
	MSG_SKIP = 10, /* wire_id: all transfers were given up, the peer's up to this one */
	MSG_TYPES
};

#define WIRE_TAGGED 0x01 /* EAGER, ANNOUNCE */
#define WIRE_HAS_DATA 0x02 /* EAGER, ANNOUNCE: the envelope's data is meant */
#define WIRE_COPY 0x04 /* PULL: the receiver cannot pin, so send chunks */
#define WIRE_LAST 0x08 /* CHUNK: ends the answer to a pull */
#define WIRE_FAILED 0x10 /* FINISH: the receiver did not get it all */
#define WIRE_PREFETCH 0x20 /* ANNOUNCE: it may be fetched before it is matched */

/*
 * The key that a caller hands to peers is the NIC's, with this bit set if the
 * region's owner counts accesses. No region's index is that large.
 */
#define MSG_KEY_COUNTED (1ULL << 23)

/* A notice is the second word of a write's immediate data. The first is the CQ data. */
#define NOTICE_LENGTH_MASK ((1ULL << 43) - 1) /* of the whole operation */
#define NOTICE_CHANGES (1ULL << 43) /* a write, or any atomic but a read */
#define NOTICE_HAS_DATA (1ULL << 60)
#define NOTICE_COUNTED (1ULL << 61) /* for the region whose key the write bears */
#define NOTICE_READ (1ULL << 62) /* a read, or an atomic that fetches */
#define NOTICE_ATOMIC (1ULL << 63)

struct wire_header {
	__u8 type; /* enum msg_type */
	__u8 flags; /* WIRE_* */
	__le16 above_floor; /* number, less the oldest number that is not yet settled */
	__le32 number; /* counts this endpoint's packets to that one */
	__le32 spent; /* credit that this end has ever used, this packet included */
	__le32 returned; /* of the other end's spent, how much is free again */
};
static_assert(sizeof(struct wire_header) == 16, "message protocol");

struct wire_envelope {
	__le64 length;
	__le64 tag;
	__le64 data; /* for the receiver's completion */
};
static_assert(sizeof(struct wire_envelope) == 24, "message protocol");

/* A part of a message that the receiver may read. */
struct wire_window {
	__le64 address;
	__le64 length;
	__le64 key;
};

struct wire_id {
	__le64 id; /* the sender's name for an announced message: rising, and never zero */
};
static_assert(sizeof(struct wire_id) == 8, "message protocol");

struct wire_announce {
	struct wire_envelope envelope;
	__le64 id;
	struct wire_window window; /* the message's start, or of length zero */
};
static_assert(sizeof(struct wire_announce) == 56, "message protocol");

struct wire_position {
	__le64 id;
	__le64 offset;
};
static_assert(sizeof(struct wire_position) == 16, "message protocol");

struct wire_pull {
	struct wire_position position;
	__le64 length; /* all that is still wanted */
};
static_assert(sizeof(struct wire_pull) == 24, "message protocol");

struct wire_offer {
	struct wire_position position;
	struct wire_window window;
};
static_assert(sizeof(struct wire_offer) == 40, "message protocol");

#endif
