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
	list_remove(&mr->entry);
	if (!--mr->references)
		free(mr);
}

static struct nccl_mr *find_shared(const struct comm *comm, const void *data, size_t size)
{
	list_for_each(struct nccl_mr, mr, &comm->mrs, entry) {
		if (mr->data == data && mr->size == size)
			return mr;
	}
	return NULL;
}

static const char *hint_for(int err, int fd)
{
	if (fd >= 0)
		return " (only a PCI NIC takes dma-bufs, and only in RAM: unset FI_BRAID_HMEM)";
	return err == -ENOMEM && device_is_pci(&rails->domain.device) ?
		       " (raise the locked-memory limit with ulimit -l)" :
		       "";
}

/* fd is negative for host memory. Returns 0 or a negative errno. */
static int create(struct comm *comm, void *data, size_t size, uint64_t offset, int fd,
		  struct nccl_mr **created)
{
	uint32_t access = comm->sends ? 0 : BRAID_ACCESS_LOCAL_WRITE | BRAID_ACCESS_REMOTE_WRITE;
	struct nccl_mr *mr = malloc(sizeof(*mr));
	int err = 0;

	if (!mr)
		return -ENOMEM;
	*mr = (struct nccl_mr){ .data = data, .size = size, .references = 1 };
	list_init(&mr->entry);
	for (uint32_t i = 0; i < rail_count && size && !err; i++) {
		struct mr_cache *cache = msg_worker_mr_cache(rails[i].domain.worker);

		rail_lock(&rails[i]);
		err = fd < 0 ? mr_get_private(cache, data, size, access, NULL, &mr->on_rail[i]) :
			       mr_get_dmabuf(cache, fd, offset, size, (uintptr_t)data, access,
					     &mr->on_rail[i]);
		rail_unlock(&rails[i]);
	}
	if (err) {
		put_all(mr);
		return err;
	}
	if (comm->collnet)
		list_append(&comm->mrs, &mr->entry);
	*created = mr;
	return 0;
}

static enum nccl_result register_all(struct comm *comm, void *data, size_t size, uint64_t offset,
				     int fd, void **registered)
{
	struct nccl_mr *mr;
	int err = 0;

	plugin_lock();
	mr = find_shared(comm, data, size);
	if (mr)
		mr->references++;
	else
		err = create(comm, data, size, offset, fd, &mr);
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
