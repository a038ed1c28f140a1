/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * An application's buffer as a scatter list, in host memory or in a dma-buf. The offsets and
 * lengths that these functions take must lie within the buffer.
 */
#ifndef BRAID_LIBBRAID_MSG_IOV_H
#define BRAID_LIBBRAID_MSG_IOV_H

#include <string.h>
#include <sys/uio.h>

#include "libbraid/device/dmabuf.h"

#define MSG_IOV_LIMIT 4

struct msg_iov {
	struct iovec iov[MSG_IOV_LIMIT];
	const struct dmabuf *dmabuf; /* whose placeholder addresses iov may use, or NULL */
};

static inline void msg_iov_set(struct msg_iov *buffer, const struct iovec *iov, size_t count,
			       const struct dmabuf *dmabuf)
{
	buffer->dmabuf = dmabuf;
	/* The caller has just stored the fields one by one, so a single wide load would stall. */
	for (size_t i = 0; i < count && i < MSG_IOV_LIMIT; i++) {
		buffer->iov[i].iov_base = iov[i].iov_base;
		buffer->iov[i].iov_len = iov[i].iov_len;
	}
}

/* Returns the contiguous range at offset, which has at least one byte and at most limit. */
static inline struct iovec msg_iov_range(const struct msg_iov *buffer, uint64_t offset,
					 uint64_t limit)
{
	const struct iovec *iov = buffer->iov;

	for (; offset >= iov->iov_len; iov++)
		offset -= iov->iov_len;
	return (struct iovec){ iov->iov_base + offset, min_u64(iov->iov_len - offset, limit) };
}

/* Gets an MR for a range, as mr_get() does. A dma-buf has an MR already. */
static inline int msg_iov_get_mr(const struct msg_iov *buffer, struct mr_cache *mr_cache,
				 struct iovec range, uint32_t access, struct mr_ref *mr)
{
	if (!dmabuf_holds(buffer->dmabuf, range.iov_base))
		return mr_get(mr_cache, range.iov_base, range.iov_len, access, mr);
	*mr = mr_borrow(buffer->dmabuf->mr.handle.key);
	return 0;
}

/* Returns the IOVA of a range. */
static inline uint64_t msg_iov_address(const struct msg_iov *buffer, struct iovec range)
{
	if (dmabuf_holds(buffer->dmabuf, range.iov_base))
		return dmabuf_address(buffer->dmabuf, range.iov_base);
	return (uintptr_t)range.iov_base;
}

/* Returns whether the bytes can be copied without a fault: see memory_usable(). */
static inline bool msg_iov_usable(const struct msg_iov *buffer, uint64_t offset, size_t length,
				  bool write)
{
	for (size_t done = 0; done < length;) {
		struct iovec range = msg_iov_range(buffer, offset + done, length - done);

		if (!dmabuf_holds(buffer->dmabuf, range.iov_base) &&
		    !memory_usable(range.iov_base, range.iov_len, write))
			return false;
		done += range.iov_len;
	}
	return true;
}

/* A call of memcpy() would be a large part of a short message's time. */
static inline void copy_bytes(void *to, const void *from, size_t length)
{
	const size_t word = sizeof(uint64_t);

	if (length >= word && length <= 2 * word) {
		memcpy(to, from, word);
		memcpy(to + length - word, from + length - word, word);
	} else if (length) {
		memcpy(to, from, length);
	}
}

static inline void msg_iov_read(const struct msg_iov *buffer, uint64_t offset, void *to,
				size_t length)
{
	for (size_t done = 0; done < length;) {
		struct iovec range = msg_iov_range(buffer, offset + done, length - done);

		if (dmabuf_holds(buffer->dmabuf, range.iov_base))
			hmem_copy_read(buffer->dmabuf->hmem_copy, buffer->dmabuf->mr.handle.key,
				       msg_iov_address(buffer, range), to + done, range.iov_len);
		else
			memcpy(to + done, range.iov_base, range.iov_len);
		done += range.iov_len;
	}
}

static inline void msg_iov_write(const struct msg_iov *buffer, uint64_t offset, const void *from,
				 size_t length)
{
	for (size_t done = 0; done < length;) {
		struct iovec range = msg_iov_range(buffer, offset + done, length - done);

		if (dmabuf_holds(buffer->dmabuf, range.iov_base))
			hmem_copy_write(buffer->dmabuf->hmem_copy, buffer->dmabuf->mr.handle.key,
					msg_iov_address(buffer, range), from + done, range.iov_len);
		else
			copy_bytes(range.iov_base, from + done, range.iov_len);
		done += range.iov_len;
	}
}

#endif
