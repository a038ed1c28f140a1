/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Sending and receiving messages whose every byte and completion field is checked. */
#ifndef BRAID_TESTS_MESSAGE_H
#define BRAID_TESTS_MESSAGE_H

#include "tests/programs/harness/endpoint.h"

/* One that is injected, one that is sent eagerly, and one that goes by rendezvous. */
#define SMALL 21
#define MEDIUM 3001
#define LARGE (MIB + 3)

#define ANY_TAG UINT64_MAX /* as a value of ignore */

struct message {
	size_t size;
	uint64_t seed; /* of its bytes */
	uint64_t tag;
	uint64_t data; /* remote CQ data, unless zero */
	bool untagged;
};

/* What a receive matches. */
struct wanted {
	size_t room;
	uint64_t tag;
	uint64_t ignore;
	const struct name *from; /* NULL for anybody */
	bool untagged;
};

#define MESSAGE(...) ((struct message){ __VA_ARGS__ })
#define WANTED(...) ((struct wanted){ __VA_ARGS__ })

/* A receive that the message fits exactly, from anybody. */
struct wanted just(struct message message);

struct op *post_send(struct endpoint *sender, const struct name *to, struct message message);
struct op *post_receive(struct endpoint *receiver, struct wanted wanted);
/* fi_trecvmsg() with FI_PEEK and the given flags. Returns once it has completed. */
struct op *peek(struct endpoint *receiver, struct wanted wanted, uint64_t flags);

/* These wait for the completion, check it and the buffer, and release the buffer. */
void expect_sent(struct op *send);
void expect_message(struct op *receive, struct message message);
void expect_error(struct op *op, int error);

/* Checks a completion's tag and data alone. */
void expect_envelope(struct op *op, struct message message);
/* Requires that no tagged message is waiting to be received. */
void expect_nothing_waiting(struct endpoint *receiver);

/* Sends the message, receives it, and checks both ends. */
void transfer(struct endpoint *sender, struct endpoint *receiver, struct message message);
/* Returns once the tagged messages sent so far have reached the receiver, matched or not. */
void settle(struct endpoint *sender, struct endpoint *receiver);

#endif
