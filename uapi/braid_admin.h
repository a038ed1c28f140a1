/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Admin commands, which create and destroy the NIC's CQs, QPs and MRs.
 *
 * Commands run one at a time, in order. Once a destroy command has its response, the NIC never
 * accesses that object's memory again. Reserved and unused bytes must be zero, so that a feature
 * can give them a meaning. PDs and doorbell pages have no commands: they are only numbers, which
 * the driver allocates.
 */
#ifndef BRAID_ADMIN_H
#define BRAID_ADMIN_H

#include "braid_verbs.h"

#define BRAID_ADMIN_DEPTH 64

/* CQ numbers, QP numbers and MR indexes are below these limits, and never zero. */
#define BRAID_MAX_CQS 1024
#define BRAID_MAX_QPS 1024
#define BRAID_MAX_MRS 65536
#define BRAID_MAX_TIMEOUT_MS (12 * 3600 * 1000)

enum braid_admin_opcode {
	BRAID_ADMIN_IDENTIFY = 1,
	BRAID_ADMIN_READ_COUNTERS = 2,
	BRAID_ADMIN_CREATE_CQ = 3,
	BRAID_ADMIN_DESTROY_CQ = 4, /* fails with BRAID_STATUS_BUSY while a QP uses the CQ */
	BRAID_ADMIN_CREATE_QP = 5,
	BRAID_ADMIN_DESTROY_QP = 6, /* drops the QP's outstanding WQEs without CQEs */
	BRAID_ADMIN_REG_MR = 7,
	BRAID_ADMIN_DEREG_MR = 8, /* operations that still need the MR fail */
	BRAID_ADMIN_READ_PEERS = 9,
	/* The remaining commands belong to BRAID_FEATURE_VERBS. */
	BRAID_ADMIN_MODIFY_QP = 10,
	BRAID_ADMIN_CREATE_SRQ = 11,
	BRAID_ADMIN_DESTROY_SRQ = 12, /* fails with BRAID_STATUS_BUSY while a QP uses the SRQ */
};

/*
 * In the next two commands, `memory` is the DMA address of the queue. That memory is zeroed, page
 * aligned and contiguous, and braid_queue.h defines its layout.
 */
struct braid_create_cq {
	__le64 memory;
	__le32 depth; /* a power of two, at most BRAID_MAX_CQ_DEPTH */
	__le32 reserved;
};

/*
 * Each peer executes and completes this QP's operations in the order of posting, and the CQEs of the
 * WQEs to one peer come in that order too. An operation begins at the peer only after the one before
 * has finished there or has failed, and is not sent until an earlier READ has completed.
 * Keep-alives and local opcodes take no part in the order.
 */
#define BRAID_QP_ORDERED 0x1
/* The QP's WQEs, and peers' operations on it, name MRs by their verbs keys and by no others. */
#define BRAID_QP_VERBS_KEYS 0x2
/* A SEND may take any posted receive buffer. The NIC prefers the newest, which is still in cache. */
#define BRAID_QP_ANY_RQE 0x4
#define BRAID_QP_FLAGS 0x7

struct braid_create_qp {
	__le64 memory;
	__le64 job_key; /* sent with every operation; the target QP must have the same */
	__le32 send_depth; /* a power of two, at most BRAID_MAX_SEND_DEPTH */
	__le32 receive_depth; /* a power of two, at most BRAID_MAX_RECEIVE_DEPTH */
	__le32 send_cq; /* takes BRAID_CQE_SEND_QUEUE and BRAID_CQE_SILENCE */
	__le32 pd;
	__le32 doorbell_page; /* QPs with the same page are one tenant, and share its quotas */
	__le32 timeout_ms; /* how long a peer may be silent; 1 to BRAID_MAX_TIMEOUT_MS */
	__le32 receive_cq; /* takes the other CQEs, and may be the same CQ */
	__le32 flags; /* BRAID_QP_* */
	/*
	 * Zero for a random one. A chosen nonce lets peers reach the QP without being told it. A
	 * second QP for a well-known address gets KEY_IN_USE.
	 */
	__le64 nonce;
	/* An enum braid_qp_type. The job_key, flags and nonce of a verbs QP must be zero. */
	__le32 type;
	__le32 srq; /* zero, or the SRQ of a verbs QP, whose receive_depth is then zero */
};

/* An MR's access flags. Local reads are always allowed. */
#define BRAID_ACCESS_LOCAL_WRITE 0x1
#define BRAID_ACCESS_REMOTE_READ 0x2
#define BRAID_ACCESS_REMOTE_WRITE 0x4
#define BRAID_ACCESS_REMOTE_ATOMIC 0x8
#define BRAID_ACCESS_ALL 0xf

/*
 * An MR's page table has two levels of __le64 entries. Page n, counted from the page that holds
 * `start`, is described by entry n % 512 of the leaf whose DMA address is in entry n / 512 of the
 * root. The root and the leaves are 8-byte aligned, and need only be as long as their entries in
 * use. A leaf entry is the page's DMA address plus BRAID_PTE_VALID.
 *
 * The NIC reads the table each time it moves data and caches nothing, so clearing an entry revokes
 * access to that page without a command.
 *
 * While BRAID_ROOT_SUSPENDED is set in the root's first entry, new remote writes, reads and atomics
 * with the MR's key get an RNR NAK, and their sender retries them. Operations that have begun, and
 * local accesses, continue.
 */
#define BRAID_LEAF_ENTRIES 512
#define BRAID_PTE_VALID 0x1ULL
#define BRAID_ROOT_SUSPENDED 0x1ULL
#define BRAID_MAX_MR_SIZE (1ULL << 38)

#define BRAID_MR_IOVA 0x1 /* iova is valid */
#define BRAID_MR_CHOSEN_KEY 0x2 /* chosen_key is valid */
/*
 * The range need not be mapped, and has no size limit. Each operation is checked against the mappings
 * when it begins. Only the soft NIC has this.
 */
#define BRAID_MR_ON_DEMAND 0x4
#define BRAID_MR_FLAGS 0x7

struct braid_reg_mr {
	/* The first byte's address in the process. With a page table, only its page offset counts. */
	__le64 start;
	__le64 length;
	__le64 page_table; /* the root's DMA address; zero on the soft NIC */
	__le32 pd;
	__le32 access; /* BRAID_ACCESS_* */
	__le32 flags; /* BRAID_MR_* */
	__le32 reserved;
	/*
	 * The address that operations use for the first byte, in place of start. It may be zero.
	 * Writes are segmented by this address, so only if it equals start modulo 128 does each
	 * aligned line of memory arrive whole.
	 */
	__le64 iova;
	/* One more key for the MR, of any value. A second MR of the PD gets KEY_IN_USE. */
	__le64 chosen_key;
};

/*
 * An MR's keys serve local and remote access alike, and work only through QPs of its PD. The key has
 * 40 random bits above the 24 of the MR's index. The verbs key has 16 above 16.
 */
struct braid_mr_keys {
	__le64 key;
	__le32 verbs_key;
	__le32 reserved;
};

#define BRAID_KEY_INDEX_MASK 0xffffffULL
#define BRAID_VERBS_KEY_INDEX_MASK 0xffffU
static_assert(BRAID_MAX_MRS - 1 <= BRAID_VERBS_KEY_INDEX_MASK, "an MR's index must fit");
/* Only a chosen key can have this bit, so an upper-layer protocol may set it in other keys. */
#define BRAID_KEY_ULP_BIT (1ULL << 23)
static_assert(BRAID_MAX_MRS <= BRAID_KEY_ULP_BIT, "an MR's index must leave the bit free");

struct braid_command {
	__le32 opcode; /* enum braid_admin_opcode */
	__le32 reserved;
	union {
		struct braid_create_cq create_cq;
		struct braid_create_qp create_qp;
		struct braid_reg_mr reg_mr;
		struct braid_modify_qp modify_qp;
		struct braid_create_srq create_srq;
		__le64 handle; /* what to destroy: a CQ, QP or SRQ number, or an MR's key */
		__le64 first_peer; /* READ_PEERS: how many peers to skip */
		__u8 bytes[120];
	};
};
static_assert(sizeof(struct braid_command) == 128, "device ABI");

/*
 * The counters, which count from the start of braid-nic or the soft NIC. A frame is the part of a
 * packet that belongs to one operation. Positions are the ABI values, so only append.
 */
#define BRAID_COUNTERS(X)                                                              \
	X(packets_sent) /* to the link, with retransmissions and ACKs */               \
	X(packets_received) /* from the link, and intact */                            \
	X(packets_resent)                                                              \
	X(packets_corrupt) /* malformed, or failed a checksum or authentication */     \
	X(packets_wrong_version)                                                       \
	X(packets_looped) /* to the NIC's own address, so never on the link */         \
	X(packets_marked) /* received with an ECN mark */                              \
	X(packets_trimmed) /* arrived with the payload trimmed off */                  \
	X(frames_duplicate)                                                            \
	X(frames_refused) /* NAKed, other than by an RNR NAK */                        \
	X(frames_not_ready) /* RNR NAKed: no receive buffer or CQ slot */              \
	X(bytes_sent) /* payload, not counting retransmissions */                      \
	X(bytes_received)                                                              \
	X(sends) /* this and the next four count successes */                          \
	X(writes)                                                                      \
	X(reads)                                                                       \
	X(atomics)                                                                     \
	X(receives)                                                                    \
	X(operations_failed)                                                           \
	X(timeouts)                                                                    \
	X(doorbells)                                                                   \
	X(interrupts)                                                                  \
	X(live_cqs) /* the live_ counters are how many exist now */                    \
	X(live_qps)                                                                    \
	X(live_regions)                                                                \
	X(live_peers) /* flows, counting each direction */                             \
	X(frames_buffered) /* of ordered QPs, which arrived before their turn */       \
	X(packets_rejected) /* the two ends' keys or required features do not match */ \
	X(packets_replayed) /* authentic, but seen before */                           \
	X(retries_sent) /* to encrypted packets that lacked a fresh token */

enum braid_counter {
#define BRAID_COUNTER_ENUM(name) BRAID_COUNTER_##name,
	BRAID_COUNTERS(BRAID_COUNTER_ENUM)
#undef BRAID_COUNTER_ENUM
	BRAID_COUNTER_COUNT
};

#define BRAID_MAX_COUNTERS 63
static_assert(BRAID_COUNTER_COUNT <= BRAID_MAX_COUNTERS, "device ABI");

/*
 * A remote NIC that this one has recently sent to. The counts restart from zero after the flow has
 * been idle.
 */
struct braid_peer {
	__u8 ip[16];
	__le16 port; /* zero marks the end of the list */
	__u8 paths; /* how many paths the flow may use */
	__u8 paths_working; /* paths that have delivered, and lost nothing since */
	__u8 paths_failing; /* paths that have lost a packet, and delivered none since */
	__u8 reserved[3];
	__le64 round_trip_ns; /* the smoothed RTT; zero before the first ACK */
	__le64 bytes_in_flight;
	__le64 bytes_sent; /* including headers and retransmissions */
	__le64 packets_sent;
	__le64 packets_resent;
};
static_assert(sizeof(struct braid_peer) == 64, "device ABI");

#define BRAID_PEERS_PER_RESPONSE 7
#define BRAID_MAX_PEERS_LISTED 1024 /* listings stop here, though a NIC may have more */

#define BRAID_RESPONSE_PHASE 0x1 /* set on the first pass over the ring, then alternating */

struct braid_response {
	union {
		/* IDENTIFY, with qp and nonce zero; CREATE_QP */
		struct braid_address address;
		__le64 handle; /* CREATE_CQ, CREATE_SRQ: the number */
		struct braid_mr_keys mr; /* REG_MR */
		__le64 counters[BRAID_MAX_COUNTERS]; /* READ_COUNTERS, by enum braid_counter */
		struct braid_peer peers[BRAID_PEERS_PER_RESPONSE]; /* READ_PEERS */
	};
	__u8 reserved[6];
	__u8 status; /* enum braid_status */
	__u8 flags; /* BRAID_RESPONSE_*; written last, since it holds the phase */
};
static_assert(sizeof(struct braid_response) == 512, "device ABI");

#define BRAID_RUNNING_MASK 0x3fffffffU

/* The asynchronous events of one QP or SRQ. Each has a byte, so that neither side needs atomics. */
union braid_pending_events {
	__u8 raised[8]; /* indexed by enum braid_event */
	__u64 any;
};
static_assert(BRAID_EVENTS <= sizeof(union braid_pending_events), "device ABI");

/*
 * The memory that the driver and the NIC share for admin commands. Command n and its response are
 * both in slot n % BRAID_ADMIN_DEPTH. Commands have no phase bit, since the admin doorbell counts
 * them. Posting more than BRAID_ADMIN_DEPTH commands ahead of the responses fails the NIC.
 */
struct braid_admin_area {
	struct braid_command commands[BRAID_ADMIN_DEPTH];
	struct braid_response responses[BRAID_ADMIN_DEPTH];
	/*
	 * Indexed by CQ number. The NIC stores 1 when an armed CQ gets a CQE, and then raises
	 * BRAID_VECTOR_COMPLETION. The driver clears the byte before it notifies the consumer.
	 */
	__u8 cq_events[BRAID_MAX_CQS];
	/*
	 * The NIC sets some of the BRAID_RUNNING_MASK bits when it starts. Once they are all clear
	 * again, the NIC has been reset or no longer exists, and does no more DMA. braid-nic holds
	 * this word as a robust futex, so the host's kernel clears the bits even after SIGKILL.
	 */
	__le32 running;
	__u8 reserved[60];
	/*
	 * The area ends here unless BRAID_FEATURE_VERBS is enabled. The NIC stores 1 in an event's
	 * byte, then in async_pending, and then raises BRAID_VECTOR_COMPLETION. The driver clears
	 * them in the opposite order, before it notifies the consumer. An event that is raised
	 * again before that is reported once.
	 */
	__u8 async_pending;
	__u8 reserved2[63];
	union braid_pending_events qp_events[BRAID_MAX_QPS];
	union braid_pending_events srq_events[BRAID_MAX_SRQS];
};
static_assert(sizeof(struct braid_admin_area) == 58496, "device ABI");

#endif
