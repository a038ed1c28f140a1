/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Flow control for eager messages, which bounds the memory that one peer's unexpected messages
 * take. The counters are running totals modulo 2^32, and every packet carries them, so a lost
 * packet loses no credit.
 */
#ifndef BRAID_LIBBRAID_MSG_CREDIT_H
#define BRAID_LIBBRAID_MSG_CREDIT_H

#include <endian.h>

#include "libbraid/msg/wire.h"

struct msg_credit {
	uint32_t tx_used; /* by our messages to the peer */
	uint32_t tx_returned; /* how much of that the peer has returned */
	uint32_t rx_used; /* by the peer's messages to us */
	uint32_t rx_held; /* how much of that is in unexpected messages now */
	uint32_t rx_returned; /* what we last told the peer */
};

static inline uint32_t msg_eager_cost(uint64_t length)
{
	return length + MSG_EAGER_OVERHEAD;
}

static inline bool msg_credit_can_send(const struct msg_credit *credit, uint64_t length)
{
	return credit->tx_used - credit->tx_returned <= MSG_MAX_CREDIT - msg_eager_cost(length);
}

/* False means that the peer has sent a message without the credit for it. */
static inline bool msg_credit_can_hold(const struct msg_credit *credit, uint64_t length)
{
	return credit->rx_held + msg_eager_cost(length) <= MSG_MAX_CREDIT;
}

/* Credit is piggybacked on every packet, and gets a packet of its own once this much is free. */
static inline bool msg_credit_due(const struct msg_credit *credit)
{
	return credit->rx_used - credit->rx_held - credit->rx_returned >= MSG_MAX_CREDIT / 4;
}

/* Marks all free credit as returned, and gives the total for a packet's header. */
static inline uint32_t msg_credit_return(struct msg_credit *credit)
{
	credit->rx_returned = credit->rx_used - credit->rx_held;
	return credit->rx_returned;
}

static inline void msg_credit_update(struct msg_credit *credit, const struct msg_header *header)
{
	credit->tx_returned = le32toh(header->credit_returned);
	credit->rx_used = le32toh(header->credit_used);
}

#endif
