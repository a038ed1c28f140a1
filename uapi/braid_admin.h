/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Admin commands, which make and destroy the NIC's objects.
 *
 * They run one at a time, in order. Once a destroy command has its response,
 * the NIC never touches that object's memory again. Reserved and unused bytes
 * must be zero. Protection domains and doorbell pages are only numbers, which
 * the driver hands out.
 */
#ifndef BRAID_ADMIN_H
#define BRAID_ADMIN_H

#include "braid_types.h"

#define BRAID_ADMIN_DEPTH 64

/* Queue numbers are below these limits, and none is zero. */
#define BRAID_MAX_CQS 1024
#define BRAID_MAX_QPS 1024
#define BRAID_MAX_REGIONS 65536
#define BRAID_MAX_TIMEOUT_MS (12 * 3600 * 1000)

enum braid_admin_opcode {
	BRAID_ADMIN_IDENTIFY = 1,
	BRAID_ADMIN_READ_COUNTERS = 2,
	BRAID_ADMIN_CREATE_CQ = 3,
	BRAID_ADMIN_DESTROY_CQ = 4, /* BRAID_STATUS_BUSY while a queue pair uses it */
	BRAID_ADMIN_CREATE_QP = 5,
	BRAID_ADMIN_DESTROY_QP = 6, /* drops its operations without completions */
	BRAID_ADMIN_CREATE_REGION = 7,
	BRAID_ADMIN_DESTROY_REGION = 8, /* operations that still need it fail */
	BRAID_ADMIN_READ_PEERS = 9,
};

/* Ring memory is zeroed, page aligned and contiguous; braid_queue.h lays it out. */
struct braid_create_cq {
	__le64 memory;
	__le32 depth; /* a power of two, at most BRAID_MAX_CQ_DEPTH */
	__le32 reserved;
};

struct braid_create_qp {
	__le64 memory;
	__le64 job_key; /* stamped on every frame; both ends must have the same */
	__le32 send_depth; /* a power of two, at most BRAID_MAX_SEND_DEPTH */
	__le32 receive_depth; /* a power of two, at most BRAID_MAX_RECEIVE_DEPTH */
	__le32 cq;
	__le32 pd;
	__le32 doorbell_page;
	__le32 timeout_ms; /* silence after which a peer is dead; 1 to BRAID_MAX_TIMEOUT_MS */
};

/* The owner may always read a region. */
#define BRAID_ACCESS_LOCAL_WRITE 0x1
#define BRAID_ACCESS_REMOTE_READ 0x2
#define BRAID_ACCESS_REMOTE_WRITE 0x4
#define BRAID_ACCESS_REMOTE_ATOMIC 0x8
#define BRAID_ACCESS_ALL 0xf

/*
 * A region's page table has two levels of __le64 entries, and the NIC reads it
 * each time it moves data. Page n, counted from the one that holds start, is
 * described by entry n % 512 of the leaf whose address is in entry n / 512 of
 * the root. The root and the leaves are 8-byte aligned, and need be no longer
 * than their entries in use. A leaf entry is the page's DMA address plus
 * BRAID_PTE_VALID; clearing it refuses all later access to that page.
 */
#define BRAID_LEAF_ENTRIES 512
#define BRAID_PTE_VALID 0x1ULL
#define BRAID_MAX_REGION_SIZE (1ULL << 38)

struct braid_create_region {
	__le64 start; /* the address by which operations name its first byte */
	__le64 length;
	__le64 page_table; /* the root; zero on the soft NIC, which uses start as it is */
	__le32 pd;
	__le32 access; /* BRAID_ACCESS_* */
};

/* A key is the region's index, which is never zero, under 40 random bits. */
#define BRAID_KEY_INDEX_MASK 0xffffffULL

struct braid_command {
	__le32 opcode; /* enum braid_admin_opcode */
	__le32 reserved;
	union {
		struct braid_create_cq create_cq;
		struct braid_create_qp create_qp;
		struct braid_create_region create_region;
		__le64 handle; /* what to destroy: a queue's number or a region's key */
		__le64 first_peer; /* READ_PEERS: how many to pass over */
		__u8 bytes[56];
	};
};
static_assert(sizeof(struct braid_command) == 64, "device ABI");

/* Counted since braid-nic or the soft NIC started. Values are positions: only append. */
#define BRAID_COUNTERS(X)                                                      \
	X(packets_sent) /* to the link, resends and acknowledgements too */    \
	X(packets_received) /* from the link, and intact */                    \
	X(packets_resent)                                                      \
	X(packets_corrupt) /* malformed, or failed a checksum */               \
	X(packets_wrong_version)                                               \
	X(packets_looped) /* to the NIC's own address, so never on the link */ \
	X(packets_marked) /* received with an ECN mark */                      \
	X(packets_trimmed) /* received without their frames */                 \
	X(frames_duplicate)                                                    \
	X(frames_refused) /* for any reason but the next */                    \
	X(frames_not_ready) /* no receive buffer or completion slot */         \
	X(bytes_sent) /* payload, each byte once, whatever the resends */      \
	X(bytes_received)                                                      \
	X(sends) /* operations of each kind that succeeded */                  \
	X(writes)                                                              \
	X(reads)                                                               \
	X(atomics)                                                             \
	X(receives)                                                            \
	X(operations_failed)                                                   \
	X(timeouts)                                                            \
	X(doorbells)                                                           \
	X(interrupts)                                                          \
	X(live_cqs) /* from here to live_peers: how many exist now */          \
	X(live_qps)                                                            \
	X(live_regions)                                                        \
	X(live_peers) /* transport contexts, each direction counted */

enum braid_counter {
#define BRAID_COUNTER_ENUM(name) BRAID_COUNTER_##name,
	BRAID_COUNTERS(BRAID_COUNTER_ENUM)
#undef BRAID_COUNTER_ENUM
	BRAID_COUNTER_COUNT
};

#define BRAID_COUNTER_ROOM 63
static_assert(BRAID_COUNTER_COUNT <= BRAID_COUNTER_ROOM, "device ABI");

/* A NIC that this one has lately sent to. Its counts start anew after it has been idle. */
struct braid_peer {
	__u8 ip[16];
	__le16 port; /* zero after the last */
	__u8 paths;
	__u8 paths_working; /* they have delivered, and lost nothing since */
	__u8 paths_failing; /* they have lost packets, and delivered nothing since */
	__u8 reserved[3];
	__le64 round_trip_ns; /* smoothed; zero until it has answered */
	__le64 bytes_in_flight;
	__le64 bytes_sent; /* headers and resends too */
	__le64 packets_sent;
	__le64 packets_resent;
};
static_assert(sizeof(struct braid_peer) == 64, "device ABI");

#define BRAID_PEER_ROOM 7
#define BRAID_PEERS_SHOWN 1024 /* where a listing stops, since there can be far more */

#define BRAID_RESPONSE_PHASE 0x1 /* set on the first pass over the ring, then alternating */

struct braid_response {
	union {
		/* IDENTIFY, with qp and nonce zero; CREATE_QP */
		struct braid_address address;
		__le64 handle; /* CREATE_CQ: its number; CREATE_REGION: its key */
		__le64 counters[BRAID_COUNTER_ROOM]; /* READ_COUNTERS, by enum braid_counter */
		struct braid_peer peers[BRAID_PEER_ROOM]; /* READ_PEERS */
	};
	__u8 reserved[6];
	__u8 status; /* enum braid_status */
	__u8 flags; /* BRAID_RESPONSE_*; written last, since it holds the phase */
};
static_assert(sizeof(struct braid_response) == 512, "device ABI");

/* Command n and its response are both in slot n % BRAID_ADMIN_DEPTH. */
struct braid_admin_area {
	struct braid_command commands[BRAID_ADMIN_DEPTH];
	struct braid_response responses[BRAID_ADMIN_DEPTH];
	/* The NIC stores 1 when an armed queue gets an entry; the driver clears it. */
	__u8 cq_events[BRAID_MAX_CQS];
};
static_assert(sizeof(struct braid_admin_area) == 37888, "device ABI");

#endif
