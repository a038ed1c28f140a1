// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "libbraid/device/dmabuf.h"

#include <errno.h>
#include <sys/mman.h>

static int reg_error(struct braid_error *error, int err, const char *why)
{
	return braid_fail(error, err, "cannot register a dma-buf: %s", why ?: strerror(-err));
}

static int register_dmabuf(struct dmabuf *dmabuf, uint32_t access, struct mr_cache *mr_cache,
			   struct braid_error *error)
{
	int err = mr_get_dmabuf(mr_cache, dmabuf->fd, dmabuf->offset, dmabuf->length,
				dmabuf->address, access, &dmabuf->mr);

	if (!mr_cache->device->backend->reg_dmabuf_mr)
		return reg_error(
			error, err,
			"the soft NIC reaches only mapped memory (map it, and register that)");
	if (err == -EFAULT)
		return reg_error(error, err, "it lies in another device, and " BRAID_HMEM_HINT);
	return err ? reg_error(error, err, NULL) : 0;
}

static int reserve_placeholder(struct dmabuf *dmabuf, struct braid_error *error)
{
	dmabuf->placeholder = mmap(NULL, dmabuf->length, PROT_NONE,
				   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	return dmabuf->placeholder == MAP_FAILED ? reg_error(error, -errno, NULL) : 0;
}

int dmabuf_open(struct dmabuf *dmabuf, uint32_t access, struct mr_cache *mr_cache,
		struct hmem_copy *hmem_copy, struct braid_error *error)
{
	int err = register_dmabuf(dmabuf, access, mr_cache, error);

	if (err)
		return err;
	err = hmem_copy_get(hmem_copy, mr_cache, error);
	if (err)
		goto put_mr;
	err = reserve_placeholder(dmabuf, error);
	if (err)
		goto put_hmem_copy;
	dmabuf->hmem_copy = hmem_copy;
	return 0;

put_hmem_copy:
	hmem_copy_put(hmem_copy);
put_mr:
	mr_put(mr_cache, &dmabuf->mr);
	return err;
}

void dmabuf_close(struct dmabuf *dmabuf)
{
	mr_put(dmabuf->hmem_copy->mr_cache, &dmabuf->mr);
	hmem_copy_put(dmabuf->hmem_copy);
	munmap(dmabuf->placeholder, dmabuf->length);
}
