/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* A caller's buffer, in up to four pieces. Offsets and lengths must lie within it. */
#ifndef BRAID_PROTOCOL_VECTOR_H
#define BRAID_PROTOCOL_VECTOR_H

#include <string.h>
#include <sys/uio.h>

#include "provider/device/memory.h"

#define VECTOR_MAX_PIECES 4

struct vector {
	struct iovec pieces[VECTOR_MAX_PIECES];
};

static inline void vector_set(struct vector *vector, const struct iovec *pieces, size_t count)
{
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

static inline bool vector_usable(const struct vector *vector, uint64_t offset, size_t length,
				 bool write)
{
	for (size_t done = 0; done < length;) {
		struct iovec run = vector_run(vector, offset + done, length - done);

		if (!memory_usable(run.iov_base, run.iov_len, write))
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

		memcpy(to + done, run.iov_base, run.iov_len);
		done += run.iov_len;
	}
}

static inline void vector_write(const struct vector *vector, uint64_t offset, const void *from,
				size_t length)
{
	for (size_t done = 0; done < length;) {
		struct iovec run = vector_run(vector, offset + done, length - done);

		memcpy(run.iov_base, from + done, run.iov_len);
		done += run.iov_len;
	}
}

#endif
