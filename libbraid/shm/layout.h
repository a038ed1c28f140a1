/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The memory that the two ends of a same-host channel share: a header page, and then a ring of
 * records that the producer writes and the consumer reads. Both ends are on one host, so fields are
 * in its byte order. Either end may find garbage in any field, and validates all that it reads.
 */
#ifndef BRAID_LIBBRAID_SHM_LAYOUT_H
#define BRAID_LIBBRAID_SHM_LAYOUT_H

#include "util/base.h"
#include "uapi/braid_types.h"

/* The version is part of the socket's name, so peers of different versions use the NIC. */
#define SHM_VERSION 1

/* Records start on cache lines, so a short one crosses between two CPUs in a single transfer. */
#define SHM_LINE 64U
#define SHM_MAX_BODY (8 * KIB + SHM_LINE)
#define SHM_MIN_RING (32 * KIB)
#define SHM_MAX_RING (128 * KIB)

enum shm_state {
	SHM_CONNECTING,
	SHM_OPEN,
	SHM_CLOSED, /* the consumer's endpoint has closed normally */
};

/* What the consumer is able to do. */
#define SHM_FEATURE_CMA 0x1 /* reach the producer's memory by cross-memory attach (CMA) */
#define SHM_FEATURE_RMA 0x2 /* execute RMA and atomics */

/* Whether an end must be woken. See shm_wake(). */
enum shm_sleep {
	SHM_POLLING,
	SHM_MAY_SLEEP,
	SHM_ASLEEP,
};

/* The groups of fields are two cache lines apart, because CPUs prefetch lines in pairs. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the padding is the point */
struct shm_header {
	/* The consumer rarely changes these, and the producer reads them for each record. */
	uint32_t state; /* enum shm_state */
	uint32_t features; /* SHM_FEATURE_* */
	uint32_t consumer_sleep; /* enum shm_sleep */
	uint32_t notify_armed; /* see shm_tx_notify() */

	/* The position up to which the consumer has handled the records. */
	_Alignas(2 * SHM_LINE) uint64_t consumed;

	/* The producer rarely changes these. */
	_Alignas(2 * SHM_LINE) uint32_t producer_sleep; /* enum shm_sleep */
	uint64_t revoked_id; /* buffers of messages up to this id may have been reused */
};

struct shm_record {
	uint32_t stamp; /* shm_stamp() of its position, which the producer writes last */
	uint16_t size; /* of the body */
	uint8_t type; /* the user of the channel defines the types */
	uint8_t status; /* of a request, which the consumer answers in place */
	uint64_t body[];
};

/* The first message on a channel's socket. It carries the descriptor of the shared memory. */
struct shm_hello {
	struct braid_address address; /* of the producer's endpoint */
	uint64_t ring_size;
	uint64_t cookie; /* see struct shm_process */
	uint64_t cookie_address;
};

/* Every later message is one of these bytes. */
enum shm_signal {
	SHM_SIGNAL_WAKE,
	SHM_SIGNAL_REJECTED, /* the consumer has found garbage, and closes the channel */
};

/* A stamp is never zero, and differs from that of any earlier lap for 128 GiB. */
static inline uint32_t shm_stamp(uint64_t position)
{
	return (uint32_t)(position / SHM_LINE) | 1U << 31;
}

/* Returns how much of the ring a record takes. */
static inline uint32_t shm_record_span(uint32_t body_size)
{
	return (sizeof(struct shm_record) + body_size + SHM_LINE - 1) & ~(SHM_LINE - 1);
}

#endif
