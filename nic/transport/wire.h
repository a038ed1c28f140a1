/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The transport's wire format. Documentation/internals/wire-protocol.md explains the protocol.
 *
 *   plaintext:  packet_header  body  header CRC  [payload  payload CRC]
 *   encrypted:  packet_header  crypto_header  body  [payload]  tag
 *
 * The body is the rest of the header: options, if there are any, and then what the packet's type
 * calls for. In a data packet it ends with the headers of the frames, whose payloads follow in the
 * same order. A frame carries one fragment of an operation, such as a send or an RDMA write, and has
 * its own PSN. A retransmitted frame keeps its PSN but, as in QUIC, has a new packet number.
 *
 * Nothing is padded, and all fields are little-endian. A varint is an unsigned LEB128 number.
 * Reserved bits are sent as zero and ignored on receipt.
 */
#ifndef BRAID_NIC_TRANSPORT_WIRE_H
#define BRAID_NIC_TRANSPORT_WIRE_H

#include <string.h>

#include "uapi/braid_types.h"
#include "util/base.h"

#define wire_packed __attribute__((packed))

/*
 * A receiver's SACK scoreboard covers this many PSNs, starting at its cumulative ACK rounded down
 * to a multiple of 64. Because of that rounding, a sender uses 64 fewer.
 */
#define WIRE_SACK_WINDOW 4096
#define WIRE_MAX_OUTSTANDING (WIRE_SACK_WINDOW - 64)

/* Each unfinished multi-frame operation of a flow holds one of this many reassembly slots. */
#define WIRE_SLOTS 1024

/* A flow has enough compression contexts to give one to every outstanding frame. */
#define WIRE_CONTEXTS WIRE_SACK_WINDOW

/* RDMA writes are segmented only where the target address is a multiple of this. */
#define WIRE_WRITE_ALIGNMENT 128

/* A delayed ACK waits at most this long for a packet to piggyback on. */
#define WIRE_ACK_DELAY (100 * USEC)

/* A packet of an unknown type is ignored. */
enum wire_packet_type {
	/* From a flow's sender. */
	WIRE_PACKET_DATA = 0, /* a wire_data, perhaps a piggybacked ACK, and any number of frames */
	WIRE_PACKET_END = 1, /* no body: the sender has freed the flow */
	/* From a flow's receiver. */
	WIRE_PACKET_ACK = 2, /* a wire_ack: a pure ACK */
	WIRE_PACKET_RETRY = 3, /* a wire_retry */
	WIRE_PACKET_REJECT = 4, /* a wire_reject */
};

#define WIRE_PACKET_TYPE_MASK 0x07
#define WIRE_ENCRYPTED 0x08
#define WIRE_HAS_OPTIONS 0x10 /* the body starts with a __le16 length, and options of that length */
/* The remaining flags apply to data packets. */
#define WIRE_HAS_ACK 0x20 /* a __le64 flow ID and a wire_ack follow the wire_data */
#define WIRE_ACK_REQ 0x40 /* the receiver must acknowledge this packet at once */
#define WIRE_MORE 0x80 /* the sender has more frames queued behind this packet */

struct packet_header {
	__u8 version; /* BRAID_WIRE_VERSION */
	__u8 flags; /* an enum wire_packet_type, and the flags above */
	__le16 length; /* as sent; a packet that a switch has trimmed arrives shorter */
	__le16 reply_port; /* the sender's listening port; the UDP source port only picks a path */
	__le16 header_length; /* from the start of the packet to the end of the body */
	__le64 flow; /* the random ID of the flow, whichever of its ends sent the packet */
	/*
	 * The low half of the 64-bit packet number. A flow numbers its data packets, retransmissions
	 * included, and a NIC numbers all its other packets in one sequence.
	 */
	__le32 pkt_num;
} wire_packed;
static_assert(sizeof(struct packet_header) == 20, "wire format");

/* Documentation/internals/encryption.md explains these fields. */
struct crypto_header {
	__le32 pkt_num_high;
	__le32 key_id; /* names the key of the key file from which the packet's key is derived */
	__le64 token; /* from the receiver's latest WIRE_PACKET_RETRY; random before the first */
};
static_assert(sizeof(struct crypto_header) == 16, "wire format");

#define WIRE_CRC_SIZE sizeof(__le32) /* a CRC-32C */
#define WIRE_TAG_SIZE 16

/*
 * Options are how later releases add features. A receiver skips an option that it does not know,
 * unless the option is required, in which case it rejects the packet. None is defined yet.
 */
#define WIRE_OPTION_REQUIRED 0x80

struct wire_option {
	__u8 kind; /* WIRE_OPTION_REQUIRED is part of it */
	__u8 length; /* of the value that follows */
};

struct wire_data {
	__le32 psn; /* of the first frame; the other frames have consecutive PSNs */
	__le16 una_offset; /* psn less the UNA, below which the sender resends nothing */
	__u8 path; /* a pure ACK returns on the receiver's path with the same number */
} wire_packed;
static_assert(sizeof(struct wire_data) == 7, "wire format");

#define WIRE_ACK_SEND_UNA 0x1 /* the receiver wants the UNA, to close or to free the flow */
#define WIRE_ACK_DUPLICATE 0x2 /* a frame was retransmitted needlessly since the last ACK */
#define WIRE_ACK_NO_CONTEXT 0x4 /* a frame was dropped because its context is not defined */

/*
 * An ACK is followed by its SACK bitmap, its NAKs and its congestion reports, in that order. Bit n
 * of the bitmap says that the frame with PSN (cumulative & ~63) + n was accepted.
 */
struct wire_ack {
	__le32 cumulative; /* every earlier frame was accepted, or is below the sender's UNA */
	__le32 pkt_num; /* echoes the packet that arrived last, for RTT samples */
	__le32 ack_delay_ns; /* the time since that packet reached the host */
	__le32 rwnd; /* the receive window: the cost that the flow may have in flight */
	__le16 psn; /* echoes the low half of that packet's PSN */
	__u8 path; /* on which a pure ACK was sent */
	__u8 flags; /* WIRE_ACK_* */
	__u8 sack_words; /* the length of the SACK bitmap, in __le64 words */
	__u8 nak_count;
	__u8 report_count;
} wire_packed;
static_assert(sizeof(struct wire_ack) == 23, "wire format");

#define WIRE_MAX_NAKS 64

/*
 * The result of a frame or of a message. The values up to UINT8_MAX appear on the wire, in NAKs,
 * responses and rejections. The others describe failures that the sender finds by itself.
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
	/*
	 * The frame waits in the reorder buffer, and its result will follow. The range of such a NAK
	 * may span frames that were accepted.
	 */
	TRANSPORT_BUFFERED = 11,
	/* That buffer cannot keep the frame: send the operation again once it is the oldest. */
	TRANSPORT_TOO_EARLY = 12,

	/* The reasons for a WIRE_PACKET_REJECT. */
	TRANSPORT_UNSUPPORTED = 13, /* the packet has an unknown required option */
	TRANSPORT_KEY_REQUIRED = 14, /* the packet is plaintext, and its receiver has a key */
	TRANSPORT_NO_KEY = 15, /* the packet is encrypted, and its receiver has no key */
	TRANSPORT_WRONG_KEY = 16, /* the receiver has no key with that key_id */

	/* Only verbs QPs send these. */
	TRANSPORT_RNR_EXCEEDED = 17, /* no receive was posted within the sender's RNR retries */
	TRANSPORT_BAD_RQE = 18, /* the receive buffer cannot be written */

	TRANSPORT_UNREADABLE = 256, /* the map() callback failed */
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

/* Asks the sender to send again with the token that is in this packet's crypto_header. */
struct wire_retry {
	__le64 pkt_num; /* of the data packet that was dropped */
};

/* Says why a data packet cannot be read. Its sender may lack the key, so this is never encrypted. */
struct wire_reject {
	__le32 pkt_num; /* of that packet */
	__u8 status; /* enum transport_status */
	__u8 option; /* with TRANSPORT_UNSUPPORTED, the option's kind */
} wire_packed;

/* The responder answers an operation of an unknown type with TRANSPORT_INVALID. */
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

/* Between verbs QPs, an operation's key has the rkey in its low half, and these in its high half. */
#define WIRE_VERBS_PSN_SHIFT 32 /* 24 bits that number an RC QP's operations */
#define WIRE_VERBS_RNR_RETRY_SHIFT 56 /* 3 bits */
#define WIRE_VERBS_SOLICITED (1ULL << 59)
#define WIRE_VERBS_IMMEDIATE (1ULL << 60) /* a send's first argument is immediate data */

/*
 * A compression context: what all frames between two QPs have in common. As in ROHC, frames define
 * it until one of them is acknowledged, and from then on carry only its number.
 */
struct wire_context {
	__le64 source_nonce; /* with the QP number, identifies one incarnation of a QP */
	__le64 target_nonce;
	__le64 job_key; /* must equal the target QP's job key */
	__le16 source_qp;
	__le16 target_qp;
	__le16 max_packet; /* the largest packet that the sender can receive */
	__le16 timeout_s; /* for how long the sender may retransmit; never zero */
	__u8 features; /* as in the sender's struct braid_address */
} wire_packed;
static_assert(sizeof(struct wire_context) == 33, "wire format");

/*
 * A frame header has a byte for the type, a byte of these flags, and a varint that numbers its
 * context. The flags add fields, in the order below, and an absent field reads as zero. Unless the
 * frame is the packet's last, a __le16 then gives the length of its payload.
 */
#define WIRE_DEFINES_CONTEXT 0x01 /* a struct wire_context */
/* Varints: the frame's PSN less first_psn, slot, offset, and unless WIRE_ADMITTED is set, total. */
#define WIRE_FRAGMENT 0x02
#define WIRE_HAS_TARGET 0x04 /* the remote address as a varint, and the __le64 key */
#define WIRE_HAS_ARGUMENTS 0x08 /* two varints */
#define WIRE_ORDERED 0x10 /* a varint: first_psn less after_psn, or zero if that is zero */
#define WIRE_ADMITTED 0x20 /* the receiver knows this fragment's operation, which is left out */

#define WIRE_MAX_VARINT 10
#define WIRE_MAX_FRAME_HEADER \
	(2 + sizeof(struct wire_context) + sizeof(__le64) + 9 * WIRE_MAX_VARINT)

/*
 * No full packet has more header than this, CRCs included, once its context is defined. That holds
 * in plaintext, for operations below 32 GiB that are not ordered and have no immediate data.
 */
#define WIRE_FULL_PACKET_HEADER 64

/* What all frames of an operation share, in host byte order. */
struct braid_operation {
	uint8_t type;
	/* These five travel in the context. */
	uint16_t source_qp;
	uint16_t target_qp;
	uint64_t source_nonce;
	uint64_t target_nonce;
	uint64_t job_key;

	uint64_t total; /* the operation's length */
	uint64_t address;
	uint64_t key;
	uint64_t argument[2];
};

/* The rest of a frame header, in host byte order. */
struct wire_frame {
	uint64_t psn;
	/* The operation's first PSN, which tells it from the slot's other users. */
	uint64_t first_psn;
	/* The first_psn of the operation that must be executed before this one, or zero. */
	uint64_t after_psn;
	uint64_t offset; /* of this frame's payload within the operation */
	const struct wire_context *definition; /* with WIRE_DEFINES_CONTEXT */
	uint16_t context;
	uint16_t slot; /* the reassembly slot, or zero in a single-frame operation */
	uint16_t length; /* of this frame's payload */
	uint8_t flags; /* wire_put_frame() decides WIRE_HAS_TARGET and WIRE_HAS_ARGUMENTS itself */
};

/* The part of a packet that has yet to be parsed. */
struct wire_reader {
	const uint8_t *at;
	size_t left;
};

/* A received packet, divided into its parts. */
struct wire_packet {
	struct packet_header header;
	struct wire_reader body;
	struct wire_reader payload; /* in a trimmed packet, at is NULL */
};

enum wire_check {
	WIRE_INTACT, /* it has no payload */
	WIRE_UNCHECKED, /* the header is intact, and the payload's CRC has yet to be checked */
	WIRE_TRIMMED, /* a switch cut off the payload, so only the header can be used */
	WIRE_SEALED, /* encrypted: the lengths are consistent, and nothing else has been checked */
	WIRE_CORRUPT,
	WIRE_VERSION_1,
};

static inline enum wire_packet_type wire_packet_type(const struct packet_header *header)
{
	return header->flags & WIRE_PACKET_TYPE_MASK;
}

/* Returns the offset of the body, which is all that depends on WIRE_ENCRYPTED before it. */
static inline size_t wire_body_offset(bool encrypted)
{
	return sizeof(struct packet_header) + (encrypted ? sizeof(struct crypto_header) : 0);
}

/* Returns how many bytes a packet with a payload has besides its body and that payload. */
static inline size_t wire_overhead(bool encrypted)
{
	return wire_body_offset(encrypted) + (encrypted ? WIRE_TAG_SIZE : 2 * WIRE_CRC_SIZE);
}

/*
 * Completes a plaintext packet whose body and payload are in place: fills in the header's version
 * and length, copies the header to the packet, and adds the CRCs. Returns the packet's length.
 */
size_t wire_finalize(struct packet_header *header, uint8_t *bytes, size_t payload_length,
		     uint32_t payload_crc);
/* Checks the header's CRC, and divides the packet. A sealed packet's parts are still ciphertext. */
enum wire_check wire_verify(const uint8_t *bytes, size_t length, struct wire_packet *packet);
/* These check the whole payload of a WIRE_UNCHECKED packet: by itself, or against its known CRC. */
bool wire_payload_is_intact(const struct wire_reader *payload);
bool wire_payload_has_crc(const struct wire_reader *payload, uint32_t crc);

/* Consumes length bytes and returns them, possibly unaligned, or NULL if too few are left. */
static inline const uint8_t *wire_pull(struct wire_reader *reader, size_t length)
{
	const uint8_t *bytes = reader->at;

	if (length > reader->left)
		return NULL;
	reader->at += length;
	reader->left -= length;
	return bytes;
}

/* Consumes and copies length bytes. Returns false if too few are left. */
static inline bool wire_read(struct wire_reader *reader, void *to, size_t length)
{
	const uint8_t *bytes = wire_pull(reader, length);

	if (bytes)
		memcpy(to, bytes, length);
	return bytes;
}

/*
 * Consumes the packet's options. Sets *unknown to the kind of a required option that this release
 * lacks, or to zero. Returns false if the options are malformed.
 */
bool wire_pull_options(struct wire_packet *packet, uint8_t *unknown);

/* Writes a frame header without the length that may follow it, and returns its end. */
uint8_t *wire_put_frame(uint8_t *at, const struct braid_operation *operation,
			const struct wire_frame *frame);
/*
 * Parses the next frame, which has this PSN, and consumes its header and payload. The fields of the
 * operation that travel in the context are left zero. Returns false if the frame is malformed.
 */
bool wire_pull_frame(struct wire_packet *packet, uint64_t psn, struct braid_operation *operation,
		     struct wire_frame *frame, const uint8_t **payload);

/*
 * PSNs and packet numbers have 32 bits in most fields, and 64 in memory, where they never wrap.
 * Returns the 64-bit number that is closest to near.
 */
static inline uint64_t wire_expand(uint32_t number, uint64_t near)
{
	return near + (uint64_t)(int64_t)(int32_t)(number - (uint32_t)near);
}

#endif
