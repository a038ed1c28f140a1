/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The wire format of the switch protocol, which runs collectives in the network. The members of a
 * group are the leaves of a tree of switches; "up" is towards the root. Each message is one
 * reliable send of the NIC, so messages arrive exactly once but in any order.
 *
 * A small call is eager: its operands travel inside CALL, and its result inside DONE. A large call
 * is a rendezvous: CALL carries addresses and keys, and the switches move the data in chunks, by
 * RDMA read and write. Documentation/internals/switch-protocol.md has the rules.
 */
#ifndef BRAID_COLLECTIVE_WIRE_H
#define BRAID_COLLECTIVE_WIRE_H

#include "util/address.h"

#define COLL_VERSION 2

/* A switch's QP has a fixed number and nonce, so its IP address and port suffice to reach it. */
#define COLL_SWITCH_QP 1
#define COLL_SWITCH_NONCE 0x6863746977736272ULL

#define COLL_MAX_MEMBERS 65536
/* The most calls that one group may have in flight. */
#define COLL_DEPTH 8
/* The bytes in the largest eager call and in one chunk, counted in the accumulator's type. */
#define COLL_MAX_EAGER KIB
#define COLL_CHUNK_SIZE (60 * KIB)

enum coll_message_type {
	COLL_END = 0, /* up or down: the group has ended */
	COLL_PING = 1, /* to a switch, which replies with END if it does not know the group */
	COLL_JOIN = 2, /* up, once for each rank */
	COLL_JOINED = 3, /* down: every rank has joined */
	COLL_CALL = 4, /* up: every rank below has made this call; carries an eager operand */
	COLL_DONE = 5, /* down: the call's status, and an eager result */
	/* These four move one chunk of a rendezvous, and pass only between switches. */
	COLL_FETCH = 6, /* down: asks for the chunk's data */
	COLL_PARTIAL = 7, /* up: the data, or the partial result of reducing it */
	COLL_DELIVER = 8, /* down: the chunk's result */
	COLL_DELIVERED = 9, /* up: the result has been written to every member below */
	COLL_RECEIPT = 10, /* down: once the NIC has ACKed this, a tentative CALL takes effect */
	/*
	 * Up, or to a member's successor: asks the root to end the group. The root's END follows
	 * every DONE that it has sent, so all members complete the same calls.
	 */
	COLL_STOP = 11,
};

/* How a call or a group ended. The values are positions in this list, so only append. */
#define COLL_STATUSES(X)                                                                        \
	X(OK, "success")                                                                        \
	X(WRONG_VERSION, "the switch protocol's versions differ (run one release of Braid)")    \
	X(DISAGREED, "the members disagree on the operation, its types, its count or its root") \
	X(BAD_BUFFER, "a member's buffer is bad, or does not fit its locked-memory limit")      \
	X(REVOKED, "a member's buffer was unmapped while in use")                               \
	X(LEFT, "a member has left the group")                                                  \
	X(LOST, "a member or a switch has died, or cannot be reached")                          \
	X(NO_SWITCH, "the switch does not answer (is braid-switch running there?)")             \
	X(STOPPED, "the switch was stopped")                                                    \
	X(UNKNOWN, "the switch does not know the group (was it restarted?)")                    \
	X(NO_RESOURCES, "the switch has no room for the group")                                 \
	X(RANK_TAKEN, "another endpoint has joined the group in this one's place")              \
	X(MALFORMED, "the rules of the switch protocol were broken")                            \
	X(SWITCH_DIED, "the switch has died")                                                   \
	X(INTERRUPTED, "the switch died or fell silent during a call")                          \
	X(NOT_REJOINED, "the switch was stopped or died, and the group could not rejoin it")    \
	X(WRONG_KEY,                                                                            \
	  "the switch has a different key, or only one end has a key (share one key file)")

enum coll_status {
#define COLL_STATUS_ENUM(name, text) COLL_##name,
	COLL_STATUSES(COLL_STATUS_ENUM)
#undef COLL_STATUS_ENUM
	COLL_STATUS_COUNT
};

/* These statuses end only the switches' state for a group. Its members may rejoin and continue. */
static inline bool coll_is_recoverable(enum coll_status status)
{
	return status == COLL_STOPPED || status == COLL_UNKNOWN || status == COLL_SWITCH_DIED;
}

/* A group's id is a hash of its members' addresses, whose random nonces make it unguessable. */
struct coll_id {
	__le64 words[2];
};

#define COLL_RELAYED 0x1 /* JOIN: the sender is a switch */
#define COLL_TENTATIVE 0x2 /* CALL: must have no effect until its RECEIPT is ACKed */
#define COLL_CLEAN 0x4 /* END, down: no call that still lacks a DONE had any effect */
/* JOIN: RDMA may come from other NICs of the switch, since no firewall admits only replies. */
#define COLL_ANY_SOURCE 0x8

/*
 * Every protocol version must keep this header and END, so that it can report a version mismatch.
 */
struct coll_header {
	__u8 version;
	__u8 type; /* enum coll_message_type */
	__u8 status; /* END, CALL and DONE: enum coll_status */
	__u8 flags;
	union {
		__le32 call; /* the call's number, counted from zero since JOINED */
		/*
		 * END, PING, JOIN, JOINED and STOP: a number that the child changes each time it
		 * joins the group, so that messages about an earlier join can be recognised.
		 */
		__le32 epoch;
	};
	struct coll_id group;
};
static_assert(sizeof(struct coll_header) == 24, "wire format");

/* STOP has this layout too. */
struct coll_end_message {
	struct coll_header header;
	struct braid_ip ip; /* with port, the member or switch that caused the end */
	__le16 port;
	__u8 reserved[6];
};
static_assert(sizeof(struct coll_end_message) == 48, "wire format");

struct coll_join_message {
	struct coll_header header;
	__le32 rank;
	__le32 members;
	__le64 calls_done; /* before this rejoin; the group fails unless all members agree */
	struct braid_address member; /* the rank's address, which its own switch fills in */
};
static_assert(sizeof(struct coll_join_message) == 72, "wire format");

struct coll_joined_message {
	struct coll_header header;
	/*
	 * The members form a ring, along which STOP travels when a switch is down. This is the next
	 * member in the ring after those that are at or below the receiver.
	 */
	struct braid_address successor;
};
static_assert(sizeof(struct coll_joined_message) == 56, "wire format");

/* The call descriptor, which must be identical at all members. */
struct coll_call_desc {
	__u8 kind; /* enum coll_kind */
	__u8 op; /* enum braid_reduce_op or coll_op, and COLL_SATURATE; zero unless it reduces */
	__u8 input; /* enum braid_datatype */
	__u8 result; /* enum braid_datatype; differs from input only in a reduction */
	__le32 root; /* the root rank, or zero if this kind has no root */
	__le64 count; /* elements in one block (see plan.h) */
};

/* The address and remote key with which a switch reads or writes a member's buffer. */
struct coll_rma_iov {
	__le64 address;
	__le64 key;
};

struct coll_call_message {
	struct coll_header header;
	struct coll_call_desc desc;
	struct coll_rma_iov source, result; /* used only by a member, in a rendezvous */
};
static_assert(sizeof(struct coll_call_message) == 72, "wire format");

/* FETCH, PARTIAL, DELIVER and DELIVERED. In PARTIAL and DELIVER the data follows. */
struct coll_chunk_message {
	struct coll_header header;
	__le64 chunk;
};
static_assert(sizeof(struct coll_chunk_message) == 32, "wire format");

/* The longest message that a member sends or receives, and the longest between switches. */
#define COLL_MAX_SHORT (sizeof(struct coll_call_message) + COLL_MAX_EAGER)
#define COLL_MAX_LONG (sizeof(struct coll_chunk_message) + COLL_CHUNK_SIZE)

/* Why a call or a group failed, and where. */
struct coll_failure {
	uint8_t status;
	struct braid_sockaddr host; /* the host at fault; its port is zero if there is none */
};

static inline bool coll_same_id(const struct coll_id *a, const struct coll_id *b)
{
	return !memcmp(a, b, sizeof(*a));
}

static inline struct coll_header coll_header(enum coll_message_type type,
					     const struct coll_id *group, uint32_t call_or_epoch)
{
	return (struct coll_header){ .version = COLL_VERSION,
				     .type = type,
				     .call = htole32(call_or_epoch),
				     .group = *group };
}

static inline struct coll_end_message coll_end_message(enum coll_message_type type,
						       const struct coll_id *group, uint32_t epoch,
						       struct coll_failure failure)
{
	struct coll_end_message end = { .header = coll_header(type, group, epoch),
					.ip = failure.host.ip,
					.port = htole16(failure.host.port) };

	end.header.status = failure.status;
	return end;
}

/* Decodes an END or a STOP. A short one is padded with zeroes, since its version may differ. */
static inline struct coll_failure coll_end_failure(const void *bytes, size_t length)
{
	struct coll_end_message end = {};

	memcpy(&end, bytes, min_u64(length, sizeof(end)));
	if (!end.header.status || end.header.status >= COLL_STATUS_COUNT)
		end.header.status = COLL_MALFORMED;
	return (struct coll_failure){ end.header.status, { end.ip, le16toh(end.port) } };
}

#endif
