// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Memory regions. Transfers need none for local buffers, so one for local use is
 * only a handle. One for remote access has a key of its own, which dies as it closes.
 */
#include "provider/fabric/mr.h"

#include <errno.h>

static uint32_t nic_access(uint64_t access)
{
	return (access & (FI_RECV | FI_READ) ? BRAID_ACCESS_LOCAL_WRITE : 0) |
	       (access & FI_REMOTE_READ ? BRAID_ACCESS_REMOTE_READ : 0) |
	       (access & FI_REMOTE_WRITE ? BRAID_ACCESS_REMOTE_WRITE | BRAID_ACCESS_REMOTE_ATOMIC :
					   0);
}

static int explain(const struct braid_fi_mr *mr, int err)
{
	const struct pinner *pinner = msg_engine_pinner(mr->domain->engine);
	uint64_t kib = pin_size((void *)(uintptr_t)mr->address, mr->length) / KIB;
	uint64_t limit = pinner->device->pin_limit;

	if (err == -ENOMEM && limit != UINT64_MAX)
		braid_warn("cannot pin %llu KiB: the locked-memory limit is %llu KiB, and other "
			   "regions count against it too (raise it with ulimit -l)",
			   (unsigned long long)kib, limit / KIB);
	else if (err == -ENOSPC)
		braid_warn("cannot register memory: the NIC's table of regions is full, or this "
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

	mr->address = (uintptr_t)range->iov_base;
	mr->length = range->iov_len;
	if (!mr->length || !(access & (FI_REMOTE_READ | FI_REMOTE_WRITE)))
		return 0;
	/* Local transfers go through the cache, so they need no right here. */
	err = pin_acquire_private(msg_engine_pinner(mr->domain->engine), range->iov_base,
				  mr->length, nic_access(access & ~(FI_RECV | FI_READ)), &mr->pin);
	return err ? explain(mr, err) : 0;
}

static int register_dmabuf(struct braid_fi_mr *mr, const struct braid_fi_dmabuf *dmabuf,
			   uint64_t access)
{
	struct msg_engine *engine = mr->domain->engine;
	struct braid_error error;
	int err;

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
			  msg_engine_pinner(engine), msg_engine_copier(engine), &error);
	if (err) {
		braid_warn("%s", error.text);
		return err;
	}
	mr->pin = (struct pin){ .region = mr->dmabuf.pin.region, .borrowed = true };
	hash_insert(&mr->domain->dmabufs, &mr->by_descriptor, braid_fi_hash_descriptor(mr));
	return 0;
}

/* Without FI_HMEM the caller need not have filled in the kind of memory. */
static int check_reach(const struct braid_fi_domain *domain, const struct fi_mr_attr *attr)
{
	if (!domain->has_hmem || attr->iface == FI_HMEM_SYSTEM)
		return 0;
	braid_warn(
		"cannot register an accelerator's memory: it is not a dma-buf, and " BRAID_HMEM_CURE);
	return -FI_EOPNOTSUPP;
}

static int mr_close(struct fid *fid)
{
	struct braid_fi_mr *mr = container_of(fid, struct braid_fi_mr, fid.fid);
	struct braid_fi_domain *domain = mr->domain;

	braid_fi_lock(domain);
	if (mr->dmabuf.borrowers) {
		braid_fi_unlock(domain);
		return -FI_EBUSY;
	}
	pin_release(msg_engine_pinner(domain->engine), &mr->pin);
	if (mr->watch.writes) {
		msg_region_unwatch(domain->engine, &mr->watch);
		container_of(mr->watch.writes, struct braid_fi_cntr, counts)->users--;
	}
	if (mr->dmabuf.copier) {
		hash_remove(&domain->dmabufs, &mr->by_descriptor);
		dmabuf_close(&mr->dmabuf);
	}
	domain->users--;
	braid_fi_unlock(domain);
	free(mr);
	return 0;
}

static int mr_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct braid_fi_mr *mr = container_of(fid, struct braid_fi_mr, fid.fid);
	struct braid_fi_cntr *cntr = container_of(other, struct braid_fi_cntr, fid.fid);
	int err = 0;

	if (!other || other->fclass != FI_CLASS_CNTR || !mr->pin.region.key)
		return -FI_EINVAL;
	if (cntr->domain != mr->domain)
		return -FI_EDOMAIN;
	if (flags != FI_REMOTE_WRITE)
		return -FI_EBADFLAGS;
	if (!(mr->fid.key & MSG_KEY_COUNTED))
		return -FI_EOPNOTSUPP;
	braid_fi_lock(mr->domain);
	if (mr->watch.writes) {
		err = -FI_EINVAL;
	} else {
		mr->watch.writes = &cntr->counts;
		msg_region_watch(mr->domain->engine, &mr->watch, mr->fid.key);
		cntr->users++;
	}
	braid_fi_unlock(mr->domain);
	return err;
}

/* A region works from the start, so enabling it changes nothing. */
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

/* A region is open to all the endpoints of its domain, so it cannot keep to a key of its own. */
static int check_auth_key(const struct braid_fi_domain *domain, const struct fi_mr_attr *attr)
{
	uint64_t job_key = domain->job_key;
	int err;

	/* Before this version, the attributes end short of the key. */
	if (domain->fabric->fid.api_version < FI_VERSION(1, 5))
		return 0;
	err = braid_fi_job_key(attr->auth_key, attr->auth_key_size, &job_key);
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
		return -FI_EBADFLAGS;
	err = check_auth_key(domain, attr);
	if (!err && !dmabuf)
		err = check_reach(domain, attr);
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
	domain->users += !err;
	braid_fi_unlock(domain);
	if (err) {
		free(mr);
		return err;
	}
	mr->fid.fid = (struct fid){ FI_CLASS_MR, attr->context, &mr_fid_ops };
	mr->fid.mem_desc = mr;
	mr->fid.key = mr->pin.region.key ?: attr->requested_key;
	if (mr->pin.region.key && (domain->counts_access || flags & FI_RMA_EVENT))
		mr->fid.key |= MSG_KEY_COUNTED;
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

	/* Only attributes can describe a dma-buf. */
	if (flags & BRAID_FI_MR_DMABUF)
		return -FI_EBADFLAGS;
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
