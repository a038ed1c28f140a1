/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * An MR over part of a dma-buf, whose memory only the NIC accesses. So that the message layer can
 * describe these bytes with ordinary iovecs, each dma-buf gets a range of placeholder virtual
 * addresses. The range is reserved with PROT_NONE, so no host buffer overlaps it and a CPU access
 * faults.
 */
#ifndef BRAID_LIBBRAID_DEVICE_DMABUF_H
#define BRAID_LIBBRAID_DEVICE_DMABUF_H

#include <sys/uio.h>

#include "libbraid/device/hmem_copy.h"

#define BRAID_HMEM_HINT \
	"the NIC reaches only RAM (set FI_BRAID_HMEM=0, so that the caller stages through that)"

struct dmabuf {
	/* The caller sets these four before dmabuf_open(), and may close fd afterwards. */
	int fd;
	uint64_t offset;
	size_t length;
	uint64_t address; /* the IOVA of the first byte */

	struct hmem_copy *hmem_copy;
	struct mr_ref mr;
	void *placeholder;
	uint32_t refcount; /* operations that are using the placeholder addresses */
};

int dmabuf_open(struct dmabuf *dmabuf, uint32_t access, struct mr_cache *mr_cache,
		struct hmem_copy *hmem_copy, struct braid_error *error);
void dmabuf_close(struct dmabuf *dmabuf);

/* Returns whether an address is in the placeholder range of dmabuf, which may be NULL. */
static inline bool dmabuf_holds(const struct dmabuf *dmabuf, const void *placeholder)
{
	return unlikely(dmabuf) &&
	       (uintptr_t)placeholder - (uintptr_t)dmabuf->placeholder < dmabuf->length;
}

/* Translates a placeholder address to the IOVA that the NIC uses. */
static inline uint64_t dmabuf_address(const struct dmabuf *dmabuf, const void *placeholder)
{
	return dmabuf->address + (uint64_t)(placeholder - dmabuf->placeholder);
}

#endif
