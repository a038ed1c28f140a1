/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The wire format, which Documentation/wire-protocol.md explains. A packet is a
 * header, an optional acknowledgement, and frames, with no padding. All of it
 * is little-endian. Reserved bytes are sent as zero and ignored.
 */
#ifndef BRAID_WIRE_H
#define BRAID_WIRE_H

#include <assert.h>
#include <linux/types.h>

#include "lib/base.h"

#define WIRE_VERSION 1

/* A receiver tracks this many sequence numbers, from the multiple of 64 below its first gap. */
#define WIRE_WINDOW 4096
#define WIRE_MAX_SPAN (WIRE_WINDOW - 64)

/* Operations of several frames that a flow may have under way. */
#define WIRE_SLOTS 1024

/* Writes are cut only at multiples of this in the target's address. */
#define WIRE_WRITE_ALIGNMENT 128

/* The longest that an acknowledgement waits for a ride. */
#define WIRE_ACK_DELAY (100 * USEC)

#define WIRE_HAS_ACK 0x1
#define WIRE_ACK_NOW 0x2
#define WIRE_MORE 0x4 /* the flow has frames waiting behind this packet */

struct wire_header {
	__u8 version;
	__u8 flags; /* WIRE_HAS_ACK, WIRE_ACK_NOW, WIRE_MORE */
	__le16 length; /* of the packet as it was sent; a trimmed one arrives shorter */
	__le16 reply_port; /* source ports choose the path, and identify nothing */
	__le16 max_packet; /* the largest that the sender takes */
	__le64 flow; /* random; zero if the packet is only an acknowledgement */
	__le32 serial; /* counts the flow's packets, resends too */
	__le32 psn; /* the first frame's sequence number; the others follow on */
	__le32 floor; /* no frame before this one will be sent again */
	__le16 timeout_s; /* the longest that the sender goes on unanswered */
	__u8 frames;
	__u8 path; /* the answer takes the receiver's path of the same number */
	__le32 body_sum; /* CRC-32C of all that follows the header */
	__le32 header_sum; /* CRC-32C of the header up to here */
};
static_assert(sizeof(struct wire_header) == 40, "wire format");

#define WIRE_ACK_CLOSING 0x1 /* please send the floor */
#define WIRE_ACK_DUPLICATE 0x2 /* since the last one, a frame was resent for nothing */

/* Followed by its bitmap words, its refusals, and its notes. */
struct wire_ack {
	__le64 flow; /* the one acknowledged */
	__le32 cumulative; /* every frame before it was accepted, or is below the floor */
	__le32 serial; /* of the packet that arrived last */
	__le32 psn; /* of that packet */
	__le32 held_ns; /* since it arrived */
	__le32 share; /* what the flow may have in flight, for the receiver's part */
	__u8 flags; /* WIRE_ACK_CLOSING, WIRE_ACK_DUPLICATE */
	__u8 words; /* __le64 each: bit n says that frame (cumulative & ~63) + n was accepted */
	__u8 refusals;
	__u8 notes;
};
static_assert(sizeof(struct wire_ack) == 32, "wire format");

#define WIRE_MAX_REFUSALS 64

/* A refused frame stays refused, however often it arrives. */
enum wire_verdict {
	WIRE_ACCEPTED = 0,
	WIRE_NOT_READY = 1, /* send the whole operation again, later */
	WIRE_GONE = 2, /* no queue pair has this number and nonce */
	WIRE_WRONG_JOB = 3,
	WIRE_NO_ACCESS = 4,
	WIRE_TOO_LONG = 5,
	WIRE_INVALID = 6,
	WIRE_ABORTED = 7, /* it belongs to an operation that has ended */
	WIRE_LARGE_LOST = 8, /* only in a response, which says why its bytes did not come */
};

struct wire_refusal {
	__le32 psn;
	__le16 count; /* of consecutive frames */
	__u8 verdict; /* enum wire_verdict */
	__u8 reserved;
};
static_assert(sizeof(struct wire_refusal) == 8, "wire format");

#define WIRE_MAX_NOTES 8

enum wire_note_kind {
	WIRE_NOTE_MARKED = 1,
	WIRE_NOTE_TRIMMED = 2,
};

/* What a switch did to some packets. It is said once, since the sender can do without. */
struct wire_note {
	__le32 psn;
	__le32 serial; /* of the newest of them; frames resent since then are not meant */
	__le16 count; /* of consecutive frames */
	__u8 kind; /* enum wire_note_kind */
	__u8 reserved;
};
static_assert(sizeof(struct wire_note) == 12, "wire format");

enum wire_type {
	WIRE_SEND = 1,
	WIRE_WRITE = 2,
	WIRE_WRITE_IMMEDIATE = 3, /* arguments: for the target's completion */
	WIRE_READ = 4, /* arguments: request, length */
	WIRE_RESPONSE = 5, /* arguments: request, verdict */
	WIRE_PROBE = 6, /* arguments: a request that must still be in hand, or zero */
	WIRE_ABANDON = 7, /* ends the operation that slot and first_psn name */
	WIRE_ATOMIC = 8, /* arguments: request (zero unless it fetches), what to do */
};

/* Each adds two __le64 to the frame, in this order. Left out, they are zero. */
#define WIRE_HAS_TARGET 0x1 /* address and key */
#define WIRE_HAS_ARGUMENTS 0x2

/* Followed by its extensions, then its payload. */
struct wire_frame {
	__u8 type; /* enum wire_type */
	__u8 flags; /* WIRE_HAS_TARGET, WIRE_HAS_ARGUMENTS */
	__le16 length; /* of this frame's payload */
	__le16 source_qp;
	__le16 target_qp;
	__le64 source_nonce;
	__le64 target_nonce;
	__le64 job_key;
	__le64 total; /* the operation's payload; if it equals length, the frame stands alone */
	__le64 offset;
	__le32 first_psn; /* of the operation; tells it from others that used the slot */
	__le16 slot;
	__le16 reserved;
};
static_assert(sizeof(struct wire_frame) == 56, "wire format");

/* What every frame of an operation says, in host order. */
struct braid_operation {
	uint8_t type;
	uint16_t source_qp;
	uint16_t target_qp;
	uint64_t source_nonce;
	uint64_t target_nonce;
	uint64_t job_key;
	uint64_t total;
	uint64_t address;
	uint64_t key;
	uint64_t argument[2];
};

/* What differs from frame to frame. */
struct wire_piece {
	uint64_t offset;
	uint32_t first_psn;
	uint16_t slot;
	uint16_t length;
};

/* The part of a packet that has yet to be parsed. */
struct wire_reader {
	const uint8_t *at;
	size_t left;
};

enum wire_check {
	WIRE_INTACT,
	WIRE_TRIMMED, /* only the header can be used */
	WIRE_CORRUPT,
	WIRE_OTHER_VERSION,
};

/* Fills in the version, length and checksums, and puts the header before its body. */
void wire_seal(struct wire_header *header, uint8_t *packet, size_t length);
enum wire_check wire_open(const uint8_t *packet, size_t length, struct wire_header *header,
			  struct wire_reader *body);

/* Returns the next bytes, which may be unaligned, or NULL if there are too few. */
const uint8_t *wire_take(struct wire_reader *reader, size_t length);

size_t wire_frame_overhead(const struct braid_operation *operation);
/* Returns where the payload goes. */
uint8_t *wire_put_frame(uint8_t *at, const struct braid_operation *operation,
			const struct wire_piece *piece);
/* Returns the payload, or NULL if the frame is malformed. */
const uint8_t *wire_take_frame(struct wire_reader *reader, struct braid_operation *operation,
			       struct wire_piece *piece);

/* Sequence numbers have 64 bits in memory, where they never wrap, and 32 on the wire. */
static inline uint64_t wire_widen(uint32_t psn, uint64_t near)
{
	return near + (uint64_t)(int64_t)(int32_t)(psn - (uint32_t)near);
}

#endif
