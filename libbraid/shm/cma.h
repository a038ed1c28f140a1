/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Cross-memory attach (CMA): copying straight to and from another process on this host. */
#ifndef BRAID_LIBBRAID_SHM_CMA_H
#define BRAID_LIBBRAID_SHM_CMA_H

#include <sys/types.h>

#include "util/base.h"

/*
 * A process id can be reused, and survives exec(). So each process keeps a random cookie in its
 * private memory, and a copy counts only if the cookie is still there.
 */
struct shm_process {
	pid_t pid; /* zero if the process is outside this PID namespace */
	uint64_t cookie;
	uint64_t cookie_address;
	uint64_t verified_at; /* when the latest read that found the cookie began */
};

/* Returns whether the kernel allows CMA with the process, and it is still the same program. */
bool cma_probe(struct shm_process *process);
/* Both return false unless every byte was copied. Call cma_probe() just before writing. */
bool cma_read(struct shm_process *process, uint64_t from, void *to, size_t length);
bool cma_write(struct shm_process *process, const void *from, uint64_t to, size_t length);

/*
 * A copy that both processes work on at once. It lies in shared memory, and each process claims a
 * chunk at a time, so the copy finishes even if only one of them is running.
 *
 * Both counts start from a base that looks random. Garbage, such as zeroes, then cannot pass for an
 * unclaimed chunk, which the source would write after the destination had reused its buffer.
 */
struct cma_shared_copy {
	uint64_t claimed; /* bytes; it grows past the length */
	uint64_t written; /* the bytes that the source has claimed and is done with */
	uint32_t write_failed;
};

/*
 * The destination's part. It returns once nothing is left to claim, with the number of bytes that
 * it claimed. If it could not read them all, it sets *failed.
 */
uint64_t cma_shared_read(struct shm_process *process, struct cma_shared_copy *copy, uint64_t base,
			 uint64_t from, void *to, uint64_t length, bool *failed);
/* The source's part. Returns the number of bytes that it wrote. */
uint64_t cma_shared_write(struct shm_process *process, struct cma_shared_copy *copy, uint64_t base,
			  const void *from, uint64_t to, uint64_t length);

#endif
