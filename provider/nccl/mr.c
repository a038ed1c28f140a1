// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/nccl/mr.h"

#include <errno.h>

#include "provider/nccl/comm.h"
#include "provider/nccl/log.h"

static void put_all(struct nccl_mr *mr)
{
	for (uint32_t i = 0; i < rail_count; i++) {
		rail_lock(&rails[i]);
		mr_put(msg_worker_mr_cache(rails[i].domain.worker), &mr->on_rail[i]);
		rail_unlock(&rails[i]);
	}
	free(mr);
}

static const char *hint_for(int err, int fd)
{
	if (fd >= 0)
		return " (only a PCI NIC takes dma-bufs, and only in RAM: unset FI_BRAID_HMEM)";
	return err == -ENOMEM && device_is_pci(&rails->domain.device) ?
		       " (raise the locked-memory limit with ulimit -l)" :
		       "";
}

/* fd is negative for host memory. */
static enum nccl_result register_all(const struct comm *comm, void *data, size_t size,
				     uint64_t offset, int fd, void **registered)
{
	uint32_t access = comm->sends ? 0 : BRAID_ACCESS_LOCAL_WRITE | BRAID_ACCESS_REMOTE_WRITE;
	struct nccl_mr *mr = calloc(1, sizeof(*mr));
	int err = mr ? 0 : -ENOMEM;

	plugin_lock();
	for (uint32_t i = 0; i < rail_count && size && !err; i++) {
		struct mr_cache *cache = msg_worker_mr_cache(rails[i].domain.worker);

		rail_lock(&rails[i]);
		err = fd < 0 ? mr_get_private(cache, data, size, access, NULL, &mr->on_rail[i]) :
			       mr_get_dmabuf(cache, fd, offset, size, (uintptr_t)data, access,
					     &mr->on_rail[i]);
		rail_unlock(&rails[i]);
	}
	if (err && mr)
		put_all(mr);
	plugin_unlock();
	if (err)
		return nccl_fail(NCCL_SYSTEM_ERROR, "cannot register %zu bytes: %s%s", size,
				 strerror(-err), hint_for(err, fd));
	*registered = mr;
	return NCCL_SUCCESS;
}

enum nccl_result mr_register(void *comm, void *data, size_t size, int kind, void **mr)
{
	if (kind != NCCL_PTR_HOST)
		return nccl_fail(NCCL_INVALID_ARGUMENT, "a GPU's memory needs a dma-buf");
	return register_all(comm, data, size, 0, -1, mr);
}

enum nccl_result mr_register_dmabuf(void *comm, void *data, size_t size, int kind, uint64_t offset,
				    int fd, void **mr)
{
	return fd < 0 ? mr_register(comm, data, size, kind, mr) :
			register_all(comm, data, size, offset, fd, mr);
}

enum nccl_result mr_deregister(void *comm, void *mr)
{
	plugin_lock();
	if (mr)
		put_all(mr);
	plugin_unlock();
	return NCCL_SUCCESS;
}
