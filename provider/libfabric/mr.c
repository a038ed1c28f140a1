// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Memory regions (fi_mr(3)). Local buffers need no registration, so an MR without remote access is
 * only a handle. An MR with remote access bypasses the MR cache: it has its own key, which stops
 * working when the MR is closed.
 */
#include "provider/libfabric/mr.h"

#include <errno.h>

static uint32_t nic_access(uint64_t access)
{
	return (access & (FI_RECV | FI_READ) ? BRAID_ACCESS_LOCAL_WRITE : 0) |
	       (access & FI_REMOTE_READ ? BRAID_ACCESS_REMOTE_READ : 0) |
	       (access & FI_REMOTE_WRITE ? BRAID_ACCESS_REMOTE_WRITE | BRAID_ACCESS_REMOTE_ATOMIC :
					   0);
}

static int warn_registration_failed(const struct braid_fi_mr *mr, int err)
{
	const struct mr_cache *mr_cache = msg_worker_mr_cache(mr->domain->worker);
	uint64_t kib = mr_pinned_size((void *)(uintptr_t)mr->address, mr->length) / KIB;
	uint64_t limit = mr_cache->device->pin_limit;

	if (err == -ENOMEM && limit != UINT64_MAX)
		braid_warn("cannot pin %llu KiB: the locked-memory limit is %llu KiB, and other "
			   "MRs count against it too (raise it with ulimit -l)",
			   (unsigned long long)kib, limit / KIB);
	else if (err == -ENOSPC)
		braid_warn("cannot register memory: the NIC's table of MRs is full, or this "
			   "user's or rdma cgroup's share of it (close some)");
	else if (err == -EFAULT)
		braid_warn("cannot pin %llu KiB: it is unmapped, read-only, or of a kind that the "
			   "kernel does not let a device keep (register ordinary or shared memory)",
			   (unsigned long long)kib);
	else
		braid_warn("cannot register %llu KiB: %s", (unsigned long long)kib, strerror(-err));
	return err;
}

static int register_memory(struct braid_fi_mr *mr, const struct iovec *range, uint64_t access)
{
	int err;

	braid_fi_assert_locked(mr->domain);
	mr->address = (uintptr_t)range->iov_base;
	mr->length = range->iov_len;
	if (!mr->length || !(access & (FI_REMOTE_READ | FI_REMOTE_WRITE)))
		return 0;
	/* Local transfers use the MR cache and not this MR, so it needs no local access. */
	err = mr_get_private(msg_worker_mr_cache(mr->domain->worker), range->iov_base, mr->length,
			     nic_access(access & ~(FI_RECV | FI_READ)), &mr->ref);
	return err ? warn_registration_failed(mr, err) : 0;
}

/* Unlike host memory, a dma-buf is registered with the NIC even for local access. */
static int register_dmabuf(struct braid_fi_mr *mr, const struct braid_fi_dmabuf *dmabuf,
			   uint64_t access)
{
	struct msg_worker *worker = mr->domain->worker;
	struct braid_error error;
	int err;

	braid_fi_assert_locked(mr->domain);
	mr->address = (uintptr_t)dmabuf->base_addr + dmabuf->offset;
	mr->length = dmabuf->len;
	mr->writable = access & (FI_RECV | FI_READ | FI_REMOTE_WRITE);
	if (!mr->length)
		return -FI_EINVAL;
	mr->dmabuf = (struct dmabuf){ .fd = dmabuf->fd,
				      .offset = dmabuf->offset,
				      .length = mr->length,
				      .address = mr->address };
	err = dmabuf_open(&mr->dmabuf,
			  nic_access(access) | (mr->writable ? BRAID_ACCESS_LOCAL_WRITE : 0),
			  msg_worker_mr_cache(worker), msg_worker_hmem_copy(worker), &error);
	if (err) {
		braid_warn("%s", error.text);
		return err;
	}
	mr->ref = (struct mr_ref){ .handle = mr->dmabuf.mr.handle, .borrowed = true };
	hash_insert(&mr->domain->dmabufs, &mr->node, braid_fi_hash_descriptor(mr));
	return 0;
}

/* Refuses device memory. Without FI_HMEM, attr->iface may be uninitialised and is not read. */
static int check_iface(const struct braid_fi_domain *domain, const struct fi_mr_attr *attr)
{
	if (!domain->has_hmem || attr->iface == FI_HMEM_SYSTEM)
		return 0;
	braid_warn(
		"cannot register an accelerator's memory: it is not a dma-buf, and " BRAID_HMEM_HINT);
	return -FI_EOPNOTSUPP;
}

static int mr_close(struct fid *fid)
{
	struct braid_fi_mr *mr = container_of(fid, struct braid_fi_mr, fid.fid);
	struct braid_fi_domain *domain = mr->domain;

	braid_fi_lock(domain);
	if (mr->dmabuf.refcount) {
		braid_fi_unlock(domain);
		return REFUSE(-FI_EBUSY, "a transfer is still using the dma-buf");
	}
	mr_put(msg_worker_mr_cache(domain->worker), &mr->ref);
	if (mr->counter.writes) {
		msg_mr_counter_remove(domain->worker, &mr->counter);
		container_of(mr->counter.writes, struct braid_fi_cntr, counts)->users--;
	}
	if (mr->dmabuf.hmem_copy) {
		hash_remove(&domain->dmabufs, &mr->node);
		dmabuf_close(&mr->dmabuf);
	}
	domain->base.users--;
	braid_fi_unlock(domain);
	free(mr);
	return 0;
}

static int mr_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct braid_fi_mr *mr = container_of(fid, struct braid_fi_mr, fid.fid);
	struct braid_fi_cntr *cntr = container_of(other, struct braid_fi_cntr, fid.fid);
	int err = 0;

	if (!other || other->fclass != FI_CLASS_CNTR || !mr->ref.handle.key)
		return -FI_EINVAL;
	if (cntr->domain != mr->domain)
		return -FI_EDOMAIN;
	if (flags != FI_REMOTE_WRITE)
		return REFUSE_FLAGS(flags);
	if (!(mr->fid.key & MSG_KEY_COUNTED))
		return REFUSE(-FI_EOPNOTSUPP, "binding a counter to an MR needs FI_RMA_EVENT");
	braid_fi_lock(mr->domain);
	if (mr->counter.writes) {
		err = -FI_EINVAL;
	} else {
		mr->counter.writes = &cntr->counts;
		msg_mr_counter_add(mr->domain->worker, &mr->counter, mr->fid.key);
		cntr->users++;
	}
	braid_fi_unlock(mr->domain);
	return err;
}

/* An MR is usable as soon as it is registered, so FI_ENABLE changes nothing. */
static int mr_control(struct fid *fid, int command, void *argument)
{
	return command == FI_ENABLE ? 0 : -FI_ENOSYS;
}

static struct fi_ops mr_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = mr_close,
	.bind = mr_bind,
	.control = mr_control,
	.ops_open = UNSUPPORTED,
};

/* Peers reach an MR through any endpoint of its domain, so it cannot have its own auth_key. */
static int check_auth_key(const struct braid_fi_domain *domain, const struct fi_mr_attr *attr)
{
	uint64_t job_key = domain->job_key;
	int err;

	/* Before API 1.5, struct fi_mr_attr had no auth_key. */
	if (domain->fabric->fid.api_version < FI_VERSION(1, 5))
		return 0;
	err = job_key_digest(attr->auth_key, attr->auth_key_size, &job_key);
	if (err || job_key == domain->job_key)
		return err;
	braid_warn("cannot register memory with an auth_key that is not its domain's (open a "
		   "domain with that key)");
	return -FI_EOPNOTSUPP;
}

static int mr_regattr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
		      struct fid_mr **opened)
{
	struct braid_fi_domain *domain = container_of(fid, struct braid_fi_domain, fid.fid);
	bool dmabuf = flags & BRAID_FI_MR_DMABUF;
	struct braid_fi_mr *mr;
	int err;

	if (!attr || attr->iov_count > 1 || ((attr->iov_count || dmabuf) && !attr->mr_iov))
		return -FI_EINVAL;
	if (flags & ~(BRAID_FI_MR_DMABUF | FI_RMA_EVENT))
		return REFUSE_FLAGS(flags);
	err = check_auth_key(domain, attr);
	if (!err && !dmabuf)
		err = check_iface(domain, attr);
	if (err)
		return err;
	mr = calloc(1, sizeof(*mr));
	if (!mr)
		return -FI_ENOMEM;
	mr->self = mr;
	mr->domain = domain;

	braid_fi_lock(domain);
	if (dmabuf)
		err = register_dmabuf(mr, (const void *)attr->mr_iov, attr->access);
	else if (attr->iov_count)
		err = register_memory(mr, attr->mr_iov, attr->access);
	domain->base.users += !err;
	braid_fi_unlock(domain);
	if (err) {
		free(mr);
		return err;
	}
	mr->fid.fid = (struct fid){ FI_CLASS_MR, attr->context, &mr_fid_ops };
	mr->fid.mem_desc = mr;
	mr->fid.key = mr->ref.handle.key ?: attr->requested_key;
	/* This bit of the key tells peers to notify this side of each access, for its counters. */
	if (mr->ref.handle.key && (domain->has_rma_event || flags & FI_RMA_EVENT))
		mr->fid.key |= MSG_KEY_COUNTED;
	braid_log(BRAID_LOG_DEBUG, "registered %zu bytes at %#" PRIx64 ", access %#" PRIx64,
		  mr->length, mr->address, attr->access);
	*opened = &mr->fid;
	return 0;
}

static int mr_regv(struct fid *fid, const struct iovec *iov, size_t count, uint64_t access,
		   uint64_t offset, uint64_t requested_key, uint64_t flags, struct fid_mr **opened,
		   void *context)
{
	const struct fi_mr_attr attr = {
		.mr_iov = iov,
		.iov_count = count,
		.access = access,
		.offset = offset,
		.requested_key = requested_key,
		.context = context,
	};

	/* Only fi_mr_regattr() can describe a dma-buf. */
	if (flags & BRAID_FI_MR_DMABUF)
		return REFUSE_FLAGS(flags);
	return mr_regattr(fid, &attr, flags, opened);
}

static int mr_reg(struct fid *fid, const void *buffer, size_t length, uint64_t access,
		  uint64_t offset, uint64_t requested_key, uint64_t flags, struct fid_mr **opened,
		  void *context)
{
	const struct iovec iov = { (void *)buffer, length };

	return mr_regv(fid, &iov, 1, access, offset, requested_key, flags, opened, context);
}

struct fi_ops_mr braid_fi_mr_ops = {
	.size = sizeof(struct fi_ops_mr),
	.reg = mr_reg,
	.regv = mr_regv,
	.regattr = mr_regattr,
};
