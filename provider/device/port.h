/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* A queue pair, as the port of a collective's member or switch. */
#ifndef BRAID_DEVICE_PORT_H
#define BRAID_DEVICE_PORT_H

#include "collective/port.h"
#include "lib/hash.h"
#include "provider/device/pin.h"
#include "provider/device/ring.h"

struct ring_port_config {
	struct pinner *pinner;
	const struct cq_ring *cq;
	uint32_t timeout_ms;
	uint32_t receive_count; /* a power of two */
	uint32_t receive_size;
	/* Sends that are too long to go inline are copied to one of these, unless they are long. */
	uint32_t copy_count;
	/* What long transfers' bytes lie in: reads, writes, and sends over COLL_MAX_SHORT. */
	uint64_t long_key;
	void (*receive)(void *owner, const struct braid_address *from, const void *message,
			size_t length);
	void *owner;
};

struct ring_port_slot {
	struct coll_transfer *transfer; /* NULL while it is free */
	void *copy;
	uint32_t next_free;
};

struct ring_port {
	struct coll_port port;
	struct ring_port_config config;
	struct qp_ring qp;
	uint8_t *memory; /* the receive buffers, and then the copies */
	struct pin pin;
	void *spare_copies; /* each starts with a pointer to the next */
	uint32_t copies_ever_used;

	struct hash_table lanes; /* one for each peer that sends are under way to */
	struct list waiting; /* for a slot, a copy or room in the ring */
	uint32_t first_free; /* or, past the last of those, slots_ever_used */
	uint32_t slots_ever_used;
	uint32_t slots_in_use;
	struct ring_port_slot slots[BRAID_MAX_OPERATIONS];
};

/* The port starts out zeroed. */
int ring_port_open(struct ring_port *port, const struct ring_port_config *config,
		   struct braid_error *error);
/* Fails the transfers that are left. The caller disowns its entries in the completion queue. */
void ring_port_close(struct ring_port *port);

/* Takes one of the queue pair's completions. */
void ring_port_take(struct ring_port *port, const struct braid_cqe *cqe);
/* Hands the NIC what has been posted, as far as there is room. */
void ring_port_flush(struct ring_port *port);
/* When to flush again if no completion comes first, or NEVER. */
uint64_t ring_port_deadline(const struct ring_port *port);
/* Fails every transfer, and those that this gives rise to. The NIC must be done with them. */
void ring_port_fail(struct ring_port *port);

static inline bool ring_port_idle(const struct ring_port *port)
{
	return !port->slots_in_use && list_empty(&port->waiting);
}

#endif
