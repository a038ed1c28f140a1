/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The send, receive and completion queues that a process shares with the NIC, and their entries.
 *
 * Each queue is a ring whose depth is a power of two, and whose counts run freely, mod 2^32. The
 * producer writes an entry's flags last, after a write barrier. The phase bit in the flags is set
 * on the first pass over the ring, and alternates from then on. The consumer reads the phase bit,
 * issues a read barrier, and reads the rest.
 */
#ifndef BRAID_QUEUE_H
#define BRAID_QUEUE_H

#include "braid_types.h"

#define BRAID_MAX_SEND_DEPTH 4096
#define BRAID_MAX_RECEIVE_DEPTH 4096
#define BRAID_MAX_CQ_DEPTH 32768 /* the next would exceed what Linux allocates contiguously */

/* The most outstanding WQEs of one QP. At this limit the NIC stops reading the send queue. */
#define BRAID_MAX_OPERATIONS 4096

/* This many keep-alives of one QP are exempt from that limit. Any more count against it. */
#define BRAID_MAX_KEEPALIVES 65536
#define BRAID_KEEPALIVE_INTERVAL_MS 500

/* BRAID_CQE_SILENCE reports a peer that has been silent this long while a WQE waits for it. */
#define BRAID_SILENCE_WARNING_MS 10000

/* The most MWs that one QP may have bound. */
#define BRAID_MAX_MWS 65536

/* The longest SEND, and the most bytes that a WQE can carry inline. */
#define BRAID_MAX_SEND 65536
#define BRAID_MAX_INLINE 160

/*
 * Operations are reliable, execute exactly once, and are ordered only by BRAID_QP_ORDERED. A WQE
 * that fails by timeout may still have executed. After an RNR NAK the NIC retries for as long as
 * the peer responds.
 *
 * A SEND or write completes when its data, and any CQE that it causes, are in the peer's memory. A
 * READ or atomic completes when its result is in local memory.
 */
enum braid_opcode {
	BRAID_OP_SEND = 1, /* consumes the peer's next receive buffer */
	BRAID_OP_WRITE = 2,
	/* A write, then a CQE at the peer; consumes no receive buffer. */
	BRAID_OP_WRITE_IMMEDIATE = 3,
	BRAID_OP_READ = 4,
	/*
	 * Waits for the keep-alive interval, or a quarter of the QP's timeout if that is less, and
	 * then succeeds if the peer's NIC confirms that the destination QP exists. Keep one posted
	 * for as long as you wait for a peer. The NIC does so by itself during a READ.
	 */
	BRAID_OP_KEEPALIVE = 5,
	/*
	 * The local buffer holds the operands that braid_atomic.h describes, and `length` is their
	 * size. Fetched values are stored at local_address, where they overwrite the operands
	 * unless those were inline. The target MR needs BRAID_ACCESS_REMOTE_READ for an atomic
	 * read, and BRAID_ACCESS_REMOTE_ATOMIC for any other operation.
	 */
	BRAID_OP_ATOMIC = 6,

	/*
	 * The remaining opcodes are local. They have no destination, and take effect before the NIC
	 * reads the next WQE.
	 */

	/*
	 * Makes peers' operations on this QP fail with REMOTE_CLOSED from now on. The QP can still
	 * send. This WQE completes after the CQEs of all that the QP has accepted, and after the
	 * QP's outstanding responses to reads and atomics have finished.
	 */
	BRAID_OP_SHUTDOWN = 7,
	/*
	 * Binds an MW over the local buffer. Peers may then read the buffer through this QP, at its
	 * local address and with remote_key, whatever the MR's access flags. The caller chooses
	 * remote_key, which must be random and not zero.
	 */
	BRAID_OP_BIND_MW = 8,
	/* Invalidates the MW whose key is remote_key. Reads of it that are in progress fail. */
	BRAID_OP_LOCAL_INV = 9,
};

#define BRAID_SQE_PHASE 0x1
#define BRAID_SQE_INLINE 0x2 /* the payload is in data[] */
#define BRAID_SQE_DELAY_ACK 0x4 /* the peer may delay its ACK, to piggyback it */
#define BRAID_SQE_UNCOUNTED 0x8 /* the NIC's counters of operations leave this WQE out */
/* The remaining flags are for verbs QPs. */
#define BRAID_SQE_UNSIGNALED 0x10 /* success causes no CQE */
#define BRAID_SQE_SOLICITED 0x20
#define BRAID_SQE_FENCE 0x40 /* the WQE waits until earlier reads and atomics have completed */
#define BRAID_SQE_IMMEDIATE 0x80 /* a SEND carries 32 bits of immediate data in argument[0] */

#define BRAID_SQE2_UNORDERED 0x80 /* the WQE takes no part in the order of BRAID_QP_ORDERED */

/*
 * A send WQE. Each one produces a CQE, and a bad one fails alone. Keys are not checked if the
 * length is zero.
 */
struct braid_sqe {
	__u8 flags; /* BRAID_SQE_* */
	__u8 opcode; /* enum braid_opcode */
	/*
	 * On a verbs QP, data[] may hold this many struct braid_sge. They then replace local_address
	 * and local_key, and their lengths add up to `length`.
	 */
	__u8 num_sge;
	__u8 flags2; /* BRAID_SQE2_* */
	__le32 wr_id; /* the caller's cookie, returned in the CQE */
	struct braid_address destination;
	__le64 length;
	__le64 local_address;
	__le64 local_key;
	__le64 remote_address;
	__le64 remote_key;
	/* WRITE_IMMEDIATE: the immediate data. ATOMIC: argument[0] is the BRAID_ATOMIC() code. */
	__le64 argument[2];
	__u8 data[BRAID_MAX_INLINE];
};
static_assert(sizeof(struct braid_sqe) == 256, "device ABI");

#define BRAID_RQE_PHASE 0x1

/*
 * A receive WQE. The NIC reads it when a SEND arrives, so it needs no doorbell. Buffers are
 * consumed in order, unless the QP has BRAID_QP_ANY_RQE, and complete in any order. The ring cannot
 * overflow as long as no more than its depth are posted and not yet completed.
 *
 * A SEND that does not fit is NAKed, and the buffer stays posted. A buffer that the NIC cannot
 * write completes with LOCAL_ACCESS, and the SEND takes the next one.
 */
struct braid_rqe {
	__u8 flags; /* BRAID_RQE_* */
	__u8 reserved[3];
	__le32 wr_id; /* the caller's cookie, returned in the CQE */
	__le64 length;
	__le64 address;
	__le64 key;
};
static_assert(sizeof(struct braid_rqe) == 32, "device ABI");

enum braid_cqe_kind {
	BRAID_CQE_SEND_QUEUE = 1, /* a send WQE has completed */
	BRAID_CQE_RECEIVE = 2, /* a receive buffer was filled, or was found to be unusable */
	BRAID_CQE_IMMEDIATE = 3, /* all of a peer's WRITE_IMMEDIATE has been placed */
	/*
	 * A warning that WQEs are waiting for a silent peer. It completes no WQE, and may be
	 * repeated. The status says what kind of silence it is.
	 */
	BRAID_CQE_SILENCE = 4,
};

#define BRAID_CQE_PHASE 0x80
#define BRAID_CQE_KIND_MASK 0x0f

struct braid_cqe {
	struct braid_address peer; /* the source of what arrived, or a WQE's destination */
	__le64 length; /* bytes transferred */
	__le64 argument[2]; /* IMMEDIATE: the immediate data */
	/*
	 * SEND_QUEUE and RECEIVE: the WQE's wr_id. IMMEDIATE: the index of the MR that the sender's
	 * key gave it write access to. A zero-length write needs no key, so that index may be zero.
	 */
	__le32 wr_id;
	__le16 qp;
	__u8 status; /* enum braid_status */
	__u8 flags; /* the phase, and an enum braid_cqe_kind */
};
static_assert(sizeof(struct braid_cqe) == 64, "device ABI");

#define BRAID_POLLING_SOON_US 200

/* Whether the NIC will read a send queue without a doorbell. */
enum braid_polling {
	BRAID_POLLING_NONE = 0, /* the NIC is asleep, so ring the doorbell */
	BRAID_POLLING_NOW = 1, /* the NIC is polling the queue, so no doorbell is needed */
	/* The NIC will read it within BRAID_POLLING_SOON_US. Ring only if that is too late. */
	BRAID_POLLING_SOON = 2,
};

/* The control block at the start of a QP's memory. Only the NIC writes it. */
struct braid_qp_control {
	/*
	 * An enum braid_polling. The process stores its WQE, issues a full fence, and reads this
	 * field. Before it sleeps, the NIC changes this field, issues a full fence, and reads the
	 * send queue once more. So at least one side sees the other's store, and no WQE is missed.
	 */
	__le32 polling;
	__le32 send_consumed; /* how many send WQEs the NIC has read; their slots are free */
	/* An error status once DMA to a ring has failed. The QP then takes no more work. */
	__le32 status;
	__le32 state; /* a verbs QP's enum braid_qp_state */
	__le32 draining; /* non-zero while a verbs QP in SQD has outstanding WQEs */
	__u8 reserved[44];
};
static_assert(sizeof(struct braid_qp_control) == 64, "device ABI");

/* The control block at the start of a CQ's memory. The NIC writes only `fired`. */
struct braid_cq_control {
	/*
	 * How many CQEs have been read. The NIC never overruns the CQ: while it is full, peers get
	 * RNR NAKs and local completions wait. Those get the freed slots first.
	 */
	__le32 consumed;
	/*
	 * Each change of this value arms the CQ for one interrupt, at the next CQE. The consumer
	 * changes it, issues a full fence, and polls the CQ once more. The NIC stores a CQE, issues
	 * a full fence, and reads this field.
	 */
	__le32 armed;
	/* If not zero, only the CQE of a solicited receive or of a failure causes the interrupt. */
	__le32 solicited_only;
	__le32 fired; /* with BRAID_FEATURE_VERBS, the value of `armed` at the last interrupt */
	__u8 reserved[48];
};
static_assert(sizeof(struct braid_cq_control) == 64, "device ABI");

/*
 * A queue's memory has one page for the control block. The send ring and then the receive ring
 * follow it in a QP, and the CQEs in a CQ.
 */
#define BRAID_RING_OFFSET BRAID_PAGE_SIZE

static inline __u32 braid_receive_ring_offset(__u32 send_depth)
{
	return BRAID_RING_OFFSET + send_depth * (__u32)sizeof(struct braid_sqe);
}

static inline __u32 braid_qp_memory_size(__u32 send_depth, __u32 receive_depth)
{
	return braid_receive_ring_offset(send_depth) +
	       receive_depth * (__u32)sizeof(struct braid_rqe);
}

static inline __u32 braid_cq_memory_size(__u32 depth)
{
	return BRAID_RING_OFFSET + depth * (__u32)sizeof(struct braid_cqe);
}

/* Returns the phase bit that the entry with this count has. */
static inline int braid_phase(__u32 count, __u32 depth)
{
	return !(count & depth);
}

#endif
