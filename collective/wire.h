/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The messages between members and switches, and between switches. Each is one of the NIC's
 * sends, so they come exactly once and in no order. Documentation/switch-protocol.md has the rules.
 */
#ifndef BRAID_COLLECTIVE_WIRE_H
#define BRAID_COLLECTIVE_WIRE_H

#include "lib/address.h"

#define COLL_VERSION 1

/* A switch's queue pair, which anybody can address who knows its host and port. */
#define COLL_SWITCH_QP 1
#define COLL_SWITCH_NONCE 0x6863746977736272ULL

#define COLL_MAX_MEMBERS 65536
/* A group's calls under way. */
#define COLL_DEPTH 8
/* Bytes of a pushed operand, and of one step of a pull, in the widest type that they take on. */
#define COLL_MAX_PUSH KIB
#define COLL_CHUNK (60 * KIB)

enum coll_message_type {
	COLL_END = 0, /* either way: the group is over */
	COLL_PING = 1, /* to a switch: draws an END if the group is unknown there */
	COLL_JOIN = 2, /* up, for each rank */
	COLL_JOINED = 3, /* down: all have joined */
	COLL_CALL = 4, /* up, with a pushed operand: all below have called */
	COLL_DONE = 5, /* down, with a pushed result */
	/* The steps of a pull. These pass only between switches. */
	COLL_FETCH = 6, /* down */
	COLL_PART = 7, /* up, with what was fetched */
	COLL_DELIVER = 8, /* down, with the result */
	COLL_DELIVERED = 9, /* up */
};

/* How a call or a group ended. Values are positions: only append. */
#define COLL_OUTCOMES(X)                                                                        \
	X(OK, "success")                                                                        \
	X(WRONG_VERSION, "the switch protocol's versions differ (run one release of Braid)")    \
	X(DISAGREED, "the members disagree on the operation, its types, its count or its root") \
	X(NOT_LENT, "a member's buffer is bad, or does not fit its locked-memory limit")        \
	X(REVOKED, "a member's buffer was unmapped while in use")                               \
	X(LEFT, "a member has left the group")                                                  \
	X(LOST, "a member or a switch has died, or cannot be reached")                          \
	X(NO_SWITCH, "the switch does not answer (is braid-switch running there?)")             \
	X(STOPPED, "the switch was stopped")                                                    \
	X(UNKNOWN, "the switch does not know the group (was it restarted?)")                    \
	X(NO_ROOM, "the switch has no room for the group")                                      \
	X(RANK_TAKEN, "another endpoint has joined the group in this one's place")              \
	X(MALFORMED, "the rules of the switch protocol were broken")

enum coll_outcome {
#define COLL_OUTCOME_ENUM(name, text) COLL_##name,
	COLL_OUTCOMES(COLL_OUTCOME_ENUM)
#undef COLL_OUTCOME_ENUM
	COLL_OUTCOME_COUNT
};

/* A hash of the members' names, and so as secret as they are. */
struct coll_id {
	__le64 words[2];
};

#define COLL_RELAYED 0x1 /* JOIN: the sender is a switch */

/* Every version starts so, and has END, with which it can say that the versions differ. */
struct coll_header {
	__u8 version;
	__u8 type; /* enum coll_message_type */
	__u8 outcome; /* END, CALL and DONE: enum coll_outcome */
	__u8 flags;
	__le32 call; /* counts the group's calls, from zero */
	struct coll_id group;
};
static_assert(sizeof(struct coll_header) == 24, "wire format");

struct coll_end_message {
	struct coll_header header;
	struct braid_ip ip; /* of the member or switch where it went wrong */
	__le16 port;
	__u8 reserved[6];
};
static_assert(sizeof(struct coll_end_message) == 48, "wire format");

struct coll_join_message {
	struct coll_header header;
	__le32 rank;
	__le32 members;
	__le32 timeout_ms;
	__le32 reserved;
};
static_assert(sizeof(struct coll_join_message) == 40, "wire format");

/* What all members of a call must agree on. */
struct coll_shape {
	__u8 kind; /* enum coll_kind */
	__u8 function; /* enum coll_function; zero unless the kind reduces */
	__u8 input; /* enum coll_type */
	__u8 result; /* the same as input, unless the kind reduces */
	__le32 root; /* zero if the kind has none */
	__le64 count; /* of the elements in one block */
};

/* A member's buffer, as the switch may read or write it. */
struct coll_window {
	__le64 address;
	__le64 key;
};

struct coll_call_message {
	struct coll_header header;
	struct coll_shape shape;
	struct coll_window source, result; /* a member's, for a pull */
};
static_assert(sizeof(struct coll_call_message) == 72, "wire format");

struct coll_step_message {
	struct coll_header header;
	__le64 step;
};
static_assert(sizeof(struct coll_step_message) == 32, "wire format");

/* The longest that a member sends or receives, and the longest of all. */
#define COLL_MAX_SHORT (sizeof(struct coll_call_message) + COLL_MAX_PUSH)
#define COLL_MAX_LONG (sizeof(struct coll_step_message) + COLL_CHUNK)

/* Why a call or a group failed, and where. */
struct coll_failure {
	uint8_t outcome;
	struct braid_host host; /* port zero if no one host is to blame */
};

static inline bool coll_same_id(const struct coll_id *a, const struct coll_id *b)
{
	return !memcmp(a, b, sizeof(*a));
}

static inline struct coll_header coll_header(enum coll_message_type type,
					     const struct coll_id *group, uint32_t call)
{
	return (struct coll_header){
		.version = COLL_VERSION, .type = type, .call = htole32(call), .group = *group
	};
}

static inline struct coll_end_message coll_end_message(const struct coll_id *group,
						       struct coll_failure failure)
{
	struct coll_end_message end = { .header = coll_header(COLL_END, group, 0),
					.ip = failure.host.ip,
					.port = htole16(failure.host.port) };

	end.header.outcome = failure.outcome;
	return end;
}

/* Reads an END, of which at least the header is there. */
static inline struct coll_failure coll_end_failure(const void *bytes, size_t length)
{
	struct coll_end_message end = {};

	memcpy(&end, bytes, min_u64(length, sizeof(end)));
	if (!end.header.outcome || end.header.outcome >= COLL_OUTCOME_COUNT)
		end.header.outcome = COLL_MALFORMED;
	return (struct coll_failure){ end.header.outcome, { end.ip, le16toh(end.port) } };
}

#endif
