/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Helpers that send and receive messages, and check every byte and completion field. */
#ifndef BRAID_TESTS_HARNESS_MESSAGE_H
#define BRAID_TESTS_HARNESS_MESSAGE_H

#include "tests/harness/endpoint.h"

/* Sizes of a message that fits an inject, an eager message, and a rendezvous message. */
#define SMALL 21
#define MEDIUM 3001
#define LARGE (MIB + 3)

#define ANY_TAG UINT64_MAX /* an ignore mask that matches every tag */

/* Describes a message fully, so that the receiver can check what arrives. */
struct message {
	size_t size;
	uint64_t seed; /* for pattern_fill() */
	uint64_t tag;
	uint64_t data; /* remote CQ data, unless zero */
	bool untagged;
};

/* Describes a receive: the size of its buffer, and which messages it matches. */
struct wanted {
	size_t size;
	uint64_t tag;
	uint64_t ignore;
	const struct name *from; /* NULL for any source */
	bool untagged;
};

#define MESSAGE(...) ((struct message){ __VA_ARGS__ })
#define WANTED(...) ((struct wanted){ __VA_ARGS__ })

/* Returns a receive, from any source, that matches the message and has exactly its size. */
struct wanted just(struct message message);

struct op *post_send(struct endpoint *sender, const struct name *to, struct message message);
struct op *post_receive(struct endpoint *receiver, struct wanted wanted);
/* Calls fi_trecvmsg() with FI_PEEK and the given flags, and waits for its completion. */
struct op *peek(struct endpoint *receiver, struct wanted wanted, uint64_t flags);

/* These wait for the completion, check the completion and the buffer, and free the buffer. */
void expect_sent(struct op *send);
void expect_message(struct op *receive, struct message message);
void expect_error(struct op *op, int error);

/* Checks only the tag and the remote CQ data of a completion. */
void expect_envelope(struct op *op, struct message message);
/* Asserts that the receiver has no unexpected tagged message. */
void expect_nothing_waiting(struct endpoint *receiver);

/* Sends the message, receives it, and checks both ends. */
void transfer(struct endpoint *sender, struct endpoint *receiver, struct message message);
/* Returns once all tagged messages sent so far have been matched or queued as unexpected. */
void flush_messages(struct endpoint *sender, struct endpoint *receiver);

#endif
