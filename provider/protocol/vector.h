/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* A caller's buffer, in up to four pieces. Offsets and lengths must lie within it. */
#ifndef BRAID_PROTOCOL_VECTOR_H
#define BRAID_PROTOCOL_VECTOR_H

#include <string.h>
#include <sys/uio.h>

#include "provider/device/dmabuf.h"

#define VECTOR_MAX_PIECES 4

struct vector {
	struct iovec pieces[VECTOR_MAX_PIECES];
	const struct dmabuf *dmabuf; /* that some pieces stand in for, or NULL */
};

static inline void vector_set(struct vector *vector, const struct iovec *pieces, size_t count,
			      const struct dmabuf *dmabuf)
{
	vector->dmabuf = dmabuf;
	for (size_t i = 0; i < count; i++)
		vector->pieces[i] = pieces[i];
}

/* The contiguous bytes at offset: at least one, and at most limit. */
static inline struct iovec vector_run(const struct vector *vector, uint64_t offset, uint64_t limit)
{
	const struct iovec *piece = vector->pieces;

	for (; offset >= piece->iov_len; piece++)
		offset -= piece->iov_len;
	return (struct iovec){ piece->iov_base + offset, min_u64(piece->iov_len - offset, limit) };
}

/* As pin_acquire(), for a run. */
static inline int vector_pin(const struct vector *vector, struct pinner *pinner, struct iovec run,
			     uint32_t access, struct pin *pin)
{
	if (dmabuf_holds(vector->dmabuf, run.iov_base))
		return dmabuf_pin(vector->dmabuf, run, access, pin);
	return pin_acquire(pinner, run.iov_base, run.iov_len, access, pin);
}

/* What the NIC calls the start of a run. */
static inline uint64_t vector_address(const struct vector *vector, struct iovec run)
{
	if (dmabuf_holds(vector->dmabuf, run.iov_base))
		return dmabuf_address(vector->dmabuf, run.iov_base);
	return (uintptr_t)run.iov_base;
}

static inline bool vector_usable(const struct vector *vector, uint64_t offset, size_t length,
				 bool write)
{
	for (size_t done = 0; done < length;) {
		struct iovec run = vector_run(vector, offset + done, length - done);

		if (!dmabuf_holds(vector->dmabuf, run.iov_base) &&
		    !memory_usable(run.iov_base, run.iov_len, write))
			return false;
		done += run.iov_len;
	}
	return true;
}

static inline void vector_read(const struct vector *vector, uint64_t offset, void *to,
			       size_t length)
{
	for (size_t done = 0; done < length;) {
		struct iovec run = vector_run(vector, offset + done, length - done);

		if (dmabuf_holds(vector->dmabuf, run.iov_base))
			copier_read(vector->dmabuf->copier, vector->dmabuf->pin.region.key,
				    vector_address(vector, run), to + done, run.iov_len);
		else
			memcpy(to + done, run.iov_base, run.iov_len);
		done += run.iov_len;
	}
}

static inline void vector_write(const struct vector *vector, uint64_t offset, const void *from,
				size_t length)
{
	for (size_t done = 0; done < length;) {
		struct iovec run = vector_run(vector, offset + done, length - done);

		if (dmabuf_holds(vector->dmabuf, run.iov_base))
			copier_write(vector->dmabuf->copier, vector->dmabuf->pin.region.key,
				     vector_address(vector, run), from + done, run.iov_len);
		else
			memcpy(run.iov_base, from + done, run.iov_len);
		done += run.iov_len;
	}
}

#endif
