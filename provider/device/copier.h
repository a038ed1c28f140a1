/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Has the NIC copy to and from memory that the processor must not touch. It waits for
 * each copy, on queues of its own, so that no other completion comes between.
 */
#ifndef BRAID_DEVICE_COPIER_H
#define BRAID_DEVICE_COPIER_H

#include "provider/device/pin.h"
#include "provider/device/ring.h"

/* It starts out zeroed, and has its queues and buffer only while it has users. */
struct copier {
	uint32_t users;
	bool failed; /* for good: a copy did not happen, so nothing since can be trusted */
	struct pinner *pinner;
	struct cq_ring cq;
	struct qp_ring qp;
	void *buffer;
	struct pin pin;
};

int copier_get(struct copier *copier, struct pinner *pinner, struct braid_error *error);
void copier_put(struct copier *copier);

/* The far bytes are at address, in the region with this key. */
void copier_read(struct copier *copier, uint64_t key, uint64_t address, void *to, size_t length);
void copier_write(struct copier *copier, uint64_t key, uint64_t address, const void *from,
		  size_t length);

#endif
