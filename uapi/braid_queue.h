/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The rings that a process shares with the NIC, and their descriptors.
 *
 * A ring's producer writes an entry's flags last. The phase bit in them is set
 * on the first pass over the ring, and alternates from then on. Counts run
 * freely, mod 2^32.
 */
#ifndef BRAID_QUEUE_H
#define BRAID_QUEUE_H

#include "braid_types.h"

#define BRAID_MAX_SEND_DEPTH 1024
#define BRAID_MAX_RECEIVE_DEPTH 4096
#define BRAID_MAX_CQ_DEPTH 4096

/* A queue pair's unfinished operations. With this many, the NIC reads no more. */
#define BRAID_MAX_OPERATIONS 4096

#define BRAID_MAX_SEND 65536
#define BRAID_MAX_INLINE 160

/* Operations are reliable, happen exactly once, and are not ordered. */
enum braid_opcode {
	BRAID_OP_SEND = 1, /* into the peer's next posted buffer */
	BRAID_OP_WRITE = 2,
	BRAID_OP_WRITE_IMMEDIATE = 3, /* also completes at the peer, and takes no buffer */
	BRAID_OP_READ = 4,
	BRAID_OP_PROBE = 5, /* succeeds if the destination queue pair lives */
	/*
	 * The local bytes are the payload of braid_atomic.h. What is fetched goes to
	 * local_address, over the operands unless those were inline.
	 */
	BRAID_OP_ATOMIC = 6,
};

#define BRAID_SQE_PHASE 0x1
#define BRAID_SQE_INLINE 0x2 /* the bytes to go out are in data[] */
#define BRAID_SQE_LAZY 0x4 /* nobody awaits it, so its acknowledgement may wait for a ride */

/* Every one yields a completion. With a length of zero, no key is looked at. */
struct braid_sqe {
	__u8 flags; /* BRAID_SQE_* */
	__u8 opcode; /* enum braid_opcode */
	__le16 reserved;
	__le32 request; /* the poster's own tag, echoed in the completion */
	struct braid_address destination;
	__le64 length;
	__le64 local_address;
	__le64 local_key;
	__le64 remote_address;
	__le64 remote_key;
	__le64 argument[2]; /* WRITE_IMMEDIATE: for the peer's completion; ATOMIC: what to do */
	__u8 data[BRAID_MAX_INLINE];
};
static_assert(sizeof(struct braid_sqe) == 256, "device ABI");

#define BRAID_RQE_PHASE 0x1

/*
 * Read when a send arrives, so it needs no doorbell. Buffers are taken in order
 * but complete in any. The ring cannot overrun while no more than its depth
 * are posted and not yet completed.
 */
struct braid_rqe {
	__u8 flags; /* BRAID_RQE_* */
	__u8 reserved[3];
	__le32 request; /* the poster's own tag, echoed in the completion */
	__le64 length;
	__le64 address;
	__le64 key;
};
static_assert(sizeof(struct braid_rqe) == 32, "device ABI");

enum braid_cqe_kind {
	BRAID_CQE_REQUEST = 1, /* a braid_sqe ended */
	BRAID_CQE_RECEIVE = 2, /* a braid_rqe was filled, or found to be unusable */
	BRAID_CQE_IMMEDIATE = 3, /* all of a peer's WRITE_IMMEDIATE has been placed */
};

#define BRAID_CQE_PHASE 0x80
#define BRAID_CQE_KIND_MASK 0x0f

struct braid_cqe {
	struct braid_address peer; /* the destination of a request, else the sender */
	__le64 length; /* bytes moved */
	__le64 argument[2]; /* IMMEDIATE: the sender's */
	/*
	 * REQUEST and RECEIVE: the descriptor's tag. IMMEDIATE: the index of the region
	 * that the sender's key lets it write. An empty write needs no key, so it may be zero.
	 */
	__le32 request;
	__le16 qp;
	__u8 status; /* enum braid_status */
	__u8 flags; /* the phase, and an enum braid_cqe_kind */
};
static_assert(sizeof(struct braid_cqe) == 64, "device ABI");

#define BRAID_POLLING_SOON_US 200

enum braid_polling {
	BRAID_POLLING_NONE = 0,
	BRAID_POLLING_NOW = 1,
	BRAID_POLLING_SOON = 2, /* within BRAID_POLLING_SOON_US: ring unless that will do */
};

/* Starts a queue pair's memory. Only the NIC writes it. */
struct braid_qp_control {
	/*
	 * An enum braid_polling, by which the doorbell may be skipped. The poster
	 * stores its descriptor, fences, and reads this; the NIC lowers this,
	 * fences, and reads the ring once more.
	 */
	__le32 polling;
	__le32 send_consumed; /* send descriptors read, whose slots are free again */
	__le32 status; /* not BRAID_STATUS_OK once a ring proved unreachable: it takes no more work */
	__u8 reserved[52];
};
static_assert(sizeof(struct braid_qp_control) == 64, "device ABI");

/* Starts a completion queue's memory. Only the consumer writes it. */
struct braid_cq_control {
	__le32 consumed; /* entries read; the NIC holds back rather than overrun */
	/*
	 * Each change asks for one interrupt, at the next entry. The consumer
	 * changes this, fences, and reads the ring once more; the NIC stores an
	 * entry, fences, and reads this.
	 */
	__le32 armed;
	__u8 reserved[56];
};
static_assert(sizeof(struct braid_cq_control) == 64, "device ABI");

/* A page for the control block, then the send ring and receive ring, or the completions. */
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

/* Whether the entry with this count has its phase bit set. */
static inline int braid_phase(__u32 count, __u32 depth)
{
	return !(count & depth);
}

#endif
