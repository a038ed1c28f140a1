/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The state of an RMA read, an RMA write or an atomic. */
#ifndef BRAID_LIBBRAID_MSG_RMA_H
#define BRAID_LIBBRAID_MSG_RMA_H

#include "libbraid/msg/msg.h"

struct msg_peer;

/* The part of an operation that one WQE carries. Without an MR, its bytes are copied. */
struct msg_rma_segment {
	uint8_t opcode;
	uint64_t offset; /* within the operation */
	uint64_t length; /* at the target */
	uint64_t size; /* of the local bytes, which include a compare-and-swap's comparands */
	uint64_t argument[2];
	uint64_t address; /* of the local bytes, if there is an MR */
	struct mr_ref mr;
	void *private_bounce; /* a bounce buffer registered for this segment alone, or NULL */
};

struct msg_rma {
	struct msg_completion done; /* its entry is in peer.sched.backlog, or in no list */
	struct msg_peer *peer;
	struct msg_iov buffer;
	struct msg_rma_iov targets[MSG_MAX_TARGETS];
	void *copy; /* an atomic's operands, or an injected write that had to wait */
	uint64_t atomic; /* BRAID_ATOMIC() */
	uint64_t imm; /* MSG_IMM_*, to send once all the rest is done, or zero */
	uint64_t counted_key; /* with MSG_IMM_COUNTED: the key that the write with imm must use */
	uint64_t local_key; /* as in struct msg_op_args */
	uint64_t offset; /* of the next segment */
	uint64_t copy_end; /* up to here the buffer is copied, and is known to be accessible */
	uint32_t flags; /* enum msg_op_flags */
	uint32_t segments; /* outstanding */
	uint8_t opcode;
	bool reads; /* it is a read or a fetching atomic */
};

bool msg_rma_step(struct msg_rma *rma);
/* Posts no more of the operation, which completes once its outstanding segments have. */
void msg_rma_end(struct msg_rma *rma, enum msg_status status);
/* Ends a queued operation because its peer has failed. */
void msg_rma_fail(struct msg_rma *rma, enum msg_status status);
/* Copies the bytes that the segment sends, if any, to an SQE or a bounce buffer. */
void msg_segment_fill(const struct msg_rma *rma, const struct msg_rma_segment *segment, void *to);
/* copied is the endpoint's bounce buffer that the segment used, or NULL. */
void msg_segment_completed(struct msg_rma *rma, struct msg_rma_segment *segment, const void *copied,
			   enum msg_status status);

#endif
