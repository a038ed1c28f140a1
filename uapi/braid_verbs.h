/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * What BRAID_FEATURE_VERBS adds to the NIC: QPs with InfiniBand's semantics, shared receive queues
 * (SRQs) and asynchronous events.
 *
 * A verbs QP differs from a plain one in these ways:
 * - It has InfiniBand's states, which BRAID_ADMIN_MODIFY_QP and errors change. In the error state
 *   every WQE completes with BRAID_STATUS_FLUSHED. The NIC looks for new RQEs to flush only at a
 *   doorbell, so the process posts, issues a full fence, and rings if it reads that state.
 * - It names MRs by their verbs keys, and its RQEs are struct braid_verbs_rqe.
 * - Its nonce is BRAID_VERBS_NONCE(), so only QPs of one type reach each other.
 * - It takes neither keep-alives nor the local opcodes.
 * - A WRITE_IMMEDIATE consumes an RQE, whose wr_id is in the CQE.
 */
#ifndef BRAID_VERBS_H
#define BRAID_VERBS_H

#include "braid_queue.h"

enum braid_qp_type {
	BRAID_QPT_PLAIN = 0,
	/* Sends to its one peer in order. The first failure moves it to the error state. */
	BRAID_QPT_RC = 1,
	/*
	 * Takes only SENDs, which complete in order and succeed whether or not they arrive. The NIC
	 * puts a GRH in the first BRAID_GRH_SIZE bytes of each receive buffer.
	 */
	BRAID_QPT_UD = 2,
	/* Reliable and unordered, to any peer. Every WQE has a CQE, and a bad one fails alone. */
	BRAID_QPT_SRD = 3,
	BRAID_QP_TYPES
};

/* The values are those of enum ib_qp_state. */
enum braid_qp_state {
	BRAID_QPS_RESET = 0,
	BRAID_QPS_INIT = 1,
	BRAID_QPS_RTR = 2,
	BRAID_QPS_RTS = 3,
	BRAID_QPS_SQD = 4,
	BRAID_QPS_SQE = 5,
	BRAID_QPS_ERR = 6,
	BRAID_QP_STATES
};

#define BRAID_VERBS_NONCE(type) (0x7665726273000000ULL | (type))

#define BRAID_MAX_SRQS 1024 /* SRQ numbers are below this, and never zero */
#define BRAID_MAX_SGES 7
#define BRAID_MAX_VERBS_MESSAGE (1U << 31)
#define BRAID_MAX_DATAGRAM 4096
#define BRAID_GRH_SIZE 40
#define BRAID_GRH_NEXT_HEADER 0x1b
/* The NIC needs no resources for each read or atomic, so this only has to fit verbs' attribute. */
#define BRAID_MAX_RD_ATOMIC 128
#define BRAID_PSN_MASK 0xffffffU
#define BRAID_RNR_RETRY_FOREVER 7

struct braid_sge {
	__le64 address;
	__le32 length;
	__le32 key; /* a verbs key */
};
static_assert(BRAID_MAX_SGES * sizeof(struct braid_sge) <= BRAID_MAX_INLINE, "an SQE holds them");

/* The first eight bytes mean what they do in struct braid_rqe. */
struct braid_verbs_rqe {
	__u8 flags;
	__u8 num_sge;
	__u8 reserved[2];
	__le32 wr_id;
	__le64 reserved2;
	struct braid_sge sges[BRAID_MAX_SGES];
};
static_assert(sizeof(struct braid_verbs_rqe) == 128, "device ABI");

/* In the argument[1] of a receive's CQE, this says that argument[0] is immediate data. */
#define BRAID_CQE_WITH_IMMEDIATE 0x1

/* The control block of an SRQ, whose RQEs start at BRAID_RING_OFFSET. */
struct braid_srq_control {
	/*
	 * The process stores a limit, and then changes `armed`. When a receive next leaves fewer RQEs
	 * than that, the NIC copies `armed` to `fired` and raises BRAID_EVENT_SRQ_LIMIT.
	 */
	__le32 limit;
	__le32 armed;
	__le32 fired;
	__u8 reserved[52];
};
static_assert(sizeof(struct braid_srq_control) == 64, "device ABI");

static inline __u32 braid_srq_memory_size(__u32 depth)
{
	return BRAID_RING_OFFSET + depth * (__u32)sizeof(struct braid_verbs_rqe);
}

/* The receive depth of a QP with an SRQ is zero. */
static inline __u32 braid_verbs_qp_memory_size(__u32 send_depth, __u32 receive_depth)
{
	return braid_receive_ring_offset(send_depth) +
	       receive_depth * (__u32)sizeof(struct braid_verbs_rqe);
}

struct braid_create_srq {
	__le64 memory; /* as in struct braid_create_cq */
	__le32 depth; /* a power of two, at most BRAID_MAX_RECEIVE_DEPTH */
	__le32 pd; /* that of the RQEs' MRs */
};

/*
 * A QP's next state, with all its attributes. The NIC refuses a transition that InfiniBand lacks.
 * Moving to RESET drops the WQEs without CQEs, and starts both rings again from a count of zero, so
 * the process must then clear them.
 */
struct braid_qp_attr {
	struct braid_address peer; /* RC: read on the way to RTR */
	/* RC: each operation takes one PSN, and the peer refuses any but the next. */
	__le32 rq_psn; /* read on the way to RTR */
	__le32 sq_psn; /* read on the way from RTR to RTS */
	__le32 qkey; /* UD and SRD: a SQE's argument[1] must equal its destination's */
	__le32 timeout_ms; /* as in struct braid_create_qp; read from RTR to RTS, or SQD to SQD */
	__le32 rnr_delay_us; /* RC: how long each of the peer's RNR retries lasts */
	__u8 rnr_retry; /* RC: up to BRAID_RNR_RETRY_FOREVER */
	__u8 access; /* RC: the BRAID_ACCESS_REMOTE_* operations that the peer may use */
	__u8 state; /* enum braid_qp_state */
	__u8 notify_drained; /* 1 asks for BRAID_EVENT_SQ_DRAINED, on the way from RTS to SQD */
};
static_assert(sizeof(struct braid_qp_attr) == 56, "device ABI");

struct braid_modify_qp {
	__le32 qp;
	__le32 reserved;
	struct braid_qp_attr attr;
};

/* InfiniBand's asynchronous events. The last concerns an SRQ, and the others a QP. */
enum braid_event {
	BRAID_EVENT_QP_FATAL, /* DMA to one of its rings failed */
	BRAID_EVENT_QP_REQ_ERR,
	BRAID_EVENT_QP_ACCESS_ERR,
	BRAID_EVENT_COMM_EST,
	BRAID_EVENT_SQ_DRAINED,
	BRAID_EVENT_LAST_WQE_REACHED,
	BRAID_EVENT_SRQ_LIMIT,
	BRAID_EVENTS
};

#endif
