/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * A registered part of a dma-buf, which only the NIC touches. Within the provider its
 * bytes go by stand-in addresses, which no host buffer can share and which fault if used.
 */
#ifndef BRAID_DEVICE_DMABUF_H
#define BRAID_DEVICE_DMABUF_H

#include <sys/uio.h>

#include "provider/device/copier.h"

#define BRAID_HMEM_CURE \
	"the NIC reaches only RAM (set FI_BRAID_HMEM=0, so that the caller stages through that)"

struct dmabuf {
	/* The opener fills these in. It keeps its own descriptor. */
	int fd;
	uint64_t offset;
	size_t length;
	uint64_t address; /* the NIC's for the first byte */

	struct copier *copier;
	struct pin pin;
	void *stand_in;
	uint32_t borrowers; /* operations that have stand-in addresses */
};

int dmabuf_open(struct dmabuf *dmabuf, uint32_t access, struct pinner *pinner,
		struct copier *copier, struct braid_error *error);
void dmabuf_close(struct dmabuf *dmabuf);

/* As pin_acquire(), for stand-in addresses. */
int dmabuf_pin(const struct dmabuf *dmabuf, struct iovec run, uint32_t access, struct pin *pin);

/* dmabuf may be NULL. */
static inline bool dmabuf_holds(const struct dmabuf *dmabuf, const void *stand_in)
{
	return unlikely(dmabuf) &&
	       (uintptr_t)stand_in - (uintptr_t)dmabuf->stand_in < dmabuf->length;
}

static inline uint64_t dmabuf_address(const struct dmabuf *dmabuf, const void *stand_in)
{
	return dmabuf->address + (uint64_t)(stand_in - dmabuf->stand_in);
}

#endif
