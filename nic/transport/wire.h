/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The transport's wire format. Documentation/internals/wire-protocol.md explains the protocol.
 *
 * A packet consists of a header, an optional ACK and up to 255 frames, with no padding. A frame
 * carries one fragment of an operation, such as a send or an RDMA write, and has its own PSN. A
 * retransmitted frame keeps its PSN but, as in QUIC, travels under a new packet number.
 *
 * All fields are little-endian. Reserved bytes are sent as zero and ignored on receipt.
 */
#ifndef BRAID_NIC_TRANSPORT_WIRE_H
#define BRAID_NIC_TRANSPORT_WIRE_H

#include <assert.h>
#include <linux/types.h>

#include "util/base.h"

#define WIRE_VERSION 1

/*
 * A receiver's SACK scoreboard covers this many PSNs, starting at its cumulative ACK rounded down
 * to a multiple of 64. Because of that rounding, a sender uses 64 fewer.
 */
#define WIRE_SACK_WINDOW 4096
#define WIRE_MAX_OUTSTANDING (WIRE_SACK_WINDOW - 64)

/* Each unfinished multi-frame operation of a flow holds one of this many reassembly slots. */
#define WIRE_SLOTS 1024

/* RDMA writes are segmented only where the target address is a multiple of this. */
#define WIRE_WRITE_ALIGNMENT 128

/* A delayed ACK waits at most this long for a packet to piggyback on. */
#define WIRE_ACK_DELAY (100 * USEC)

#define WIRE_HAS_ACK 0x1 /* a struct wire_ack follows the header */
#define WIRE_ACK_REQ 0x2 /* the receiver must acknowledge this packet at once */
#define WIRE_MORE 0x4 /* the sender has more frames queued behind this packet */
#define WIRE_FLOW_ENDED 0x8 /* the sender has freed this flow; only the flow ID is valid */

struct packet_header {
	__u8 version;
	__u8 flags; /* WIRE_HAS_ACK, WIRE_ACK_REQ, WIRE_MORE, WIRE_FLOW_ENDED */
	__le16 length; /* as sent; a packet that a switch has trimmed arrives shorter */
	__le16 reply_port; /* the sender's listening port; the UDP source port only picks a path */
	__le16 max_packet; /* the largest packet that the sender can receive */
	__le64 flow; /* the random flow ID, or zero in a pure ACK */
	__le32 pkt_num; /* increases with every packet of the flow, retransmissions included */
	__le32 psn; /* the PSN of the first frame; the other frames have consecutive PSNs */
	__le32 una_psn; /* the oldest unacknowledged PSN (UNA); nothing older is resent */
	__le16 timeout_s; /* the longest timeout of the flow's operations; never zero */
	__u8 frames; /* the number of frames in the packet */
	__u8 path; /* a pure ACK returns on the receiver's path with the same number */
	__le32 body_crc; /* CRC-32C of all that follows the header */
	__le32 header_crc; /* CRC-32C of the header up to this field */
};
static_assert(sizeof(struct packet_header) == 40, "wire format");

#define WIRE_ACK_SEND_UNA 0x1 /* the receiver wants the UNA, to close or to free the flow */
#define WIRE_ACK_DUPLICATE 0x2 /* a frame was retransmitted needlessly since the last ACK */

/*
 * An ACK is followed by its SACK bitmap, its NAKs and its congestion reports, in that order. Bit n
 * of the bitmap says that the frame with PSN (cumulative & ~63) + n was accepted.
 */
struct wire_ack {
	__le64 flow; /* the ID of the flow that is acknowledged */
	__le32 cumulative; /* every earlier frame was accepted, or is below the sender's UNA */
	__le32 pkt_num; /* echoes the packet that arrived last, for RTT samples */
	__le32 psn; /* echoes the same packet */
	__le32 ack_delay_ns; /* the time since that packet reached the host */
	__le32 rwnd; /* the receive window: the cost that the flow may have in flight */
	__u8 flags; /* WIRE_ACK_SEND_UNA, WIRE_ACK_DUPLICATE */
	__u8 sack_words; /* the length of the SACK bitmap, in __le64 words */
	__u8 nak_count;
	__u8 report_count;
};
static_assert(sizeof(struct wire_ack) == 32, "wire format");

#define WIRE_MAX_NAKS 64

/*
 * The result of a frame or of a message. The values up to UINT8_MAX appear on the wire, in NAKs and
 * in responses. The others describe failures that the sender finds by itself.
 */
enum transport_status {
	TRANSPORT_OK = 0,
	TRANSPORT_RNR = 1, /* receiver not ready: send the whole operation again later */
	TRANSPORT_NO_QP = 2, /* no working QP has this number and nonce */
	TRANSPORT_WRONG_JOB = 3, /* the job keys differ */
	TRANSPORT_NO_ACCESS = 4, /* wrong key, range, access rights or PD, or an unmapped page */
	TRANSPORT_TOO_LONG = 5, /* the receive buffer is too short */
	TRANSPORT_INVALID = 6, /* the operation is unknown or malformed */
	TRANSPORT_ABORTED = 7, /* the frame belongs to an operation that has already ended */
	/* A timeout in which ACKs arrive but even packets of BASE_PLPMTU do not. Never in a NAK. */
	TRANSPORT_LARGE_LOST = 8,
	TRANSPORT_CLOSED = 9, /* the QP has been shut down */
	TRANSPORT_WITHDRAWN = 10, /* a WIRE_WITHDRAW frame took this PSN */

	TRANSPORT_UNREADABLE = 256, /* the read() callback failed */
	TRANSPORT_NEVER_ANSWERED, /* a timeout, with no ACK ever received on the flow */
	TRANSPORT_STOPPED_ANSWERING, /* a timeout, after earlier ACKs */
	TRANSPORT_PORT_UNREACHABLE, /* the peer's host reports by ICMP that nothing listens */
};

/* Rejects a range of frames. A rejected frame stays rejected, however often it arrives. */
struct wire_nak {
	__le32 psn;
	__le16 count; /* of consecutive frames */
	__u8 status; /* enum transport_status */
	__u8 reserved;
};
static_assert(sizeof(struct wire_nak) == 8, "wire format");

#define WIRE_MAX_REPORTS 8

enum wire_report_kind {
	WIRE_REPORT_ECN_CE = 1,
	WIRE_REPORT_TRIMMED = 2,
};

/*
 * Reports that a switch ECN-marked or trimmed a range of frames. A report is sent only once,
 * because loss recovery does not depend on it.
 */
struct wire_report {
	__le32 psn;
	__le32 pkt_num; /* the newest packet meant; later retransmissions are not covered */
	__le16 count; /* of consecutive frames */
	__u8 kind; /* enum wire_report_kind */
	__u8 reserved;
};
static_assert(sizeof(struct wire_report) == 12, "wire format");

enum wire_type {
	WIRE_SEND = 1,
	WIRE_WRITE = 2,
	WIRE_WRITE_IMMEDIATE = 3, /* arguments: the immediate data */
	WIRE_READ = 4, /* arguments: request ID, length */
	WIRE_RESPONSE = 5, /* answers a read or an atomic; arguments: request ID, status */
	WIRE_KEEPALIVE = 6, /* argument: zero, or a request ID that must still be outstanding */
	WIRE_ABORT = 7, /* ends the unfinished operation that slot and first_psn name */
	WIRE_ATOMIC = 8, /* arguments: request ID (zero unless it fetches), BRAID_ATOMIC() */
	WIRE_WITHDRAW = 9, /* replaces a frame that exceeds the path MTU; see resegment.c */
};

/* Each flag adds an extension of two __le64, in this order. An absent extension reads as zero. */
#define WIRE_HAS_TARGET 0x1 /* the remote address and key */
#define WIRE_HAS_ARGUMENTS 0x2

/* A frame header is followed by its extensions and then by its payload. */
struct wire_frame {
	__u8 type; /* enum wire_type */
	__u8 flags; /* WIRE_HAS_TARGET, WIRE_HAS_ARGUMENTS */
	__le16 length; /* of this frame's payload */
	__le16 source_qp;
	__le16 target_qp;
	__le64 source_nonce; /* with the QP number, identifies one incarnation of a QP */
	__le64 target_nonce;
	__le64 job_key; /* must equal the target QP's job key */
	__le64 total; /* the operation's length; equals length in a single-frame operation */
	__le64 offset; /* of this frame's payload within the operation */
	/* The operation's first PSN, which tells it from the slot's other users. */
	__le32 first_psn;
	__le16 slot; /* the reassembly slot, or zero in a single-frame operation */
	__le16 reserved;
};
static_assert(sizeof(struct wire_frame) == 56, "wire format");

/* The header fields that all frames of an operation share, in host byte order. */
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

/* The header fields that tell the receiver where one frame's payload belongs. */
struct wire_fragment {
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
	WIRE_TRIMMED, /* a switch cut off the body, so only the header can be used */
	WIRE_CORRUPT,
	WIRE_OTHER_VERSION,
};

/*
 * Fills in the header's version, length and CRCs, and copies the header to the start of the packet.
 */
void wire_finalize(struct packet_header *header, uint8_t *packet, size_t length);
/* Checks the CRCs and copies out the header. Sets body only if the result is WIRE_INTACT. */
enum wire_check wire_verify(const uint8_t *packet, size_t length, struct packet_header *header,
			    struct wire_reader *body);

/* Parses the start of a packet as an ICMP error quotes it. Only the header is verified. */
bool wire_verify_quote(const uint8_t *quote, size_t length, struct packet_header *header,
		       struct wire_reader *body);

/* Consumes length bytes and returns them, possibly unaligned, or NULL if too few are left. */
const uint8_t *wire_pull(struct wire_reader *reader, size_t length);

/* Returns the size of the frame header with its extensions. */
size_t wire_frame_overhead(const struct braid_operation *operation);
/* Writes a frame header, and returns where the payload goes. */
uint8_t *wire_put_frame(uint8_t *at, const struct braid_operation *operation,
			const struct wire_fragment *fragment);
/* Parses the next frame. Returns its payload, or NULL if the frame is malformed. */
const uint8_t *wire_pull_frame(struct wire_reader *reader, struct braid_operation *operation,
			       struct wire_fragment *fragment);

/*
 * PSNs have 32 bits on the wire and 64 in memory, where they never wrap. Returns the 64-bit PSN
 * that is closest to near.
 */
static inline uint64_t wire_expand_psn(uint32_t psn, uint64_t near)
{
	return near + (uint64_t)(int64_t)(int32_t)(psn - (uint32_t)near);
}

#endif
