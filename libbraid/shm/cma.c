// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "libbraid/shm/cma.h"

#include <sys/uio.h>

#include "util/system.h"

/*
 * Reading the cookie pins a page, which is dear in a short copy. No process can end or call exec(),
 * and have a successor with its buffers mapped, within this time.
 */
#define COOKIE_LIFETIME (100 * USEC)

/* A chunk is long enough to hide its system call, and short enough to balance the two ends. */
#define MAX_CHUNK (256 * KIB)

static bool is_verified(const struct shm_process *process)
{
	return braid_now() - process->verified_at < COOKIE_LIFETIME;
}

/* One system call reads from one address space, so the cookie vouches for the data. */
static bool read_with_cookie(struct shm_process *process, struct iovec from, struct iovec to)
{
	uint64_t cookie = ~process->cookie, began = braid_now();
	const struct iovec local[] = { { &cookie, sizeof(cookie) }, to };
	const struct iovec remote[] = {
		{ (void *)(uintptr_t)process->cookie_address, sizeof(cookie) },
		from,
	};

	if (!process->pid ||
	    process_vm_readv(process->pid, local, ARRAY_SIZE(local), remote, ARRAY_SIZE(remote),
			     0) != (ssize_t)(sizeof(cookie) + to.iov_len) ||
	    cookie != process->cookie)
		return false;
	process->verified_at = began;
	return true;
}

bool cma_probe(struct shm_process *process)
{
	return is_verified(process) ||
	       read_with_cookie(process, (struct iovec){}, (struct iovec){});
}

bool cma_read(struct shm_process *process, uint64_t from, void *to, size_t length)
{
	const struct iovec local = { to, length }, remote = { (void *)(uintptr_t)from, length };

	if (!is_verified(process))
		return read_with_cookie(process, remote, local);
	return process_vm_readv(process->pid, &local, 1, &remote, 1, 0) == (ssize_t)length &&
	       cma_probe(process);
}

bool cma_write(struct shm_process *process, const void *from, uint64_t to, size_t length)
{
	const struct iovec local = { (void *)from, length };
	const struct iovec remote = { (void *)(uintptr_t)to, length };

	return process_vm_writev(process->pid, &local, 1, &remote, 1, 0) == (ssize_t)length;
}

/*
 * Claims the next chunk at or after *offset, and returns its length, or zero if none is left. The
 * lower bound ends the caller's loop even if the other process keeps resetting the shared count.
 */
static uint64_t claim(struct cma_shared_copy *copy, uint64_t base, uint64_t length,
		      uint64_t *offset)
{
	uint64_t chunk = min_u64(divide_up(length, 2), MAX_CHUNK);
	uint64_t start = __atomic_fetch_add(&copy->claimed, chunk, __ATOMIC_RELAXED) - base;

	if (start >= length || start < *offset)
		return 0;
	*offset = start;
	return min_u64(chunk, length - start);
}

uint64_t cma_shared_read(struct shm_process *process, struct cma_shared_copy *copy, uint64_t base,
			 uint64_t from, void *to, uint64_t length, bool *failed)
{
	uint64_t total = 0;

	for (uint64_t offset = 0, size; (size = claim(copy, base, length, &offset));
	     offset += size) {
		*failed = *failed || !cma_read(process, from + offset, to + offset, size);
		total += size;
	}
	return total;
}

uint64_t cma_shared_write(struct shm_process *process, struct cma_shared_copy *copy, uint64_t base,
			  const void *from, uint64_t to, uint64_t length)
{
	uint64_t total = 0;

	if (__atomic_load_n(&copy->claimed, __ATOMIC_RELAXED) - base >= length ||
	    !cma_probe(process))
		return 0;
	for (uint64_t offset = 0, size; (size = claim(copy, base, length, &offset));
	     offset += size) {
		if (cma_write(process, from + offset, to + offset, size))
			total += size;
		else
			__atomic_store_n(&copy->write_failed, true, __ATOMIC_RELAXED);
		__atomic_fetch_add(&copy->written, size, __ATOMIC_RELEASE);
	}
	return total;
}
