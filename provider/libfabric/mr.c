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

static int warn_registration_failed(const struct braid_fi_mr *mr, const struct mr_cache *mr_cache,
				    int err)
{
	uint64_t kib = mr_pinned_size((void *)(uintptr_t)mr->address, mr->length) / KIB;
	uint64_t limit = mr_cache->device->pin_limit;

	if (err == -EEXIST)
		return REFUSE(-FI_ENOKEY, "key %#" PRIx64 " is in use", mr->options.chosen_key);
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

static void count_on(struct braid_fi_mr *mr, struct braid_fi_cntr *cntr,
		     struct braid_fi_worker *worker)
{
	struct braid_fi_mr_part *part = mr->parts[worker->index];

	part->counter.writes = &cntr->parts[worker->index];
	msg_mr_counter_add(worker->base.worker, &part->counter, part->ref.handle.key);
}

static void remove_part(struct braid_fi_mr *mr, struct braid_fi_worker *worker)
{
	struct braid_fi_mr_part *part = mr->parts[worker->index];

	if (!part)
		return;
	mr_put(msg_worker_mr_cache(worker->base.worker), &part->ref);
	if (part->counter.writes)
		msg_mr_counter_remove(worker->base.worker, &part->counter);
	free(part);
	mr->parts[worker->index] = NULL;
}

static void remove_parts(struct braid_fi_mr *mr)
{
	for (uint32_t i = 0; i < mr->domain->workers.count; i++)
		remove_part(mr, mr->domain->workers.all[i]);
}

static int add_part(struct braid_fi_mr *mr, struct braid_fi_worker *worker)
{
	struct mr_cache *mr_cache = msg_worker_mr_cache(worker->base.worker);
	struct braid_fi_mr_part *part = calloc(1, sizeof(*part));
	int err;

	if (!part)
		return -FI_ENOMEM;
	err = mr_get_private(mr_cache, (void *)(uintptr_t)mr->address, mr->length, mr->access,
			     &mr->options, &part->ref);
	if (err) {
		free(part);
		return warn_registration_failed(mr, mr_cache, err);
	}
	mr->parts[worker->index] = part;
	if (!mr->options.has_chosen_key) {
		mr->options.has_chosen_key = true;
		mr->options.chosen_key = part->ref.handle.key;
	}
	return 0;
}

int braid_fi_mrs_replicate(struct braid_fi_domain *domain, struct braid_fi_worker *worker)
{
	int err = domain->dmabufs.count ? -FI_EOPNOTSUPP : 0;

	list_for_each(struct braid_fi_mr, mr, &domain->mrs, entry)
		err = err ?: add_part(mr, worker);
	list_for_each(struct braid_fi_mr, mr, &domain->mrs, entry) {
		if (err)
			remove_part(mr, worker);
		else if (mr->cntr)
			count_on(mr, mr->cntr, worker);
	}
	return err;
}

int braid_fi_mrs_attach(struct braid_fi_domain *domain, struct braid_fi_worker *worker)
{
	int err = 0;

	list_for_each(struct braid_fi_mr, mr, &domain->mrs, entry) {
		if (mr->cntr && !err)
			err = braid_fi_cntr_attach(mr->cntr, worker);
	}
	return err;
}

static int register_memory(struct braid_fi_mr *mr, const struct fi_mr_attr *attr)
{
	struct braid_fi_domain *domain = mr->domain;
	int err = 0;

	braid_fi_assert_locked(domain);
	mr->address = (uintptr_t)attr->mr_iov->iov_base;
	mr->length = attr->mr_iov->iov_len;
	if (!mr->length || !(attr->access & (FI_REMOTE_READ | FI_REMOTE_WRITE)))
		return 0;
	/* Local transfers use the MR cache and not this MR, so it needs no local access. */
	mr->access = nic_access(attr->access & ~(FI_RECV | FI_READ));
	mr->options = (struct braid_mr_options){
		.has_iova = !(domain->mr_mode & FI_MR_VIRT_ADDR),
		.has_chosen_key = !(domain->mr_mode & FI_MR_PROV_KEY),
		.chosen_key = domain->mr_mode & FI_MR_PROV_KEY ? 0 : attr->requested_key,
		.on_demand = !(domain->mr_mode & FI_MR_ALLOCATED),
	};
	for (uint32_t i = 0; i < domain->workers.count && !err; i++)
		err = add_part(mr, domain->workers.all[i]);
	if (err)
		remove_parts(mr);
	else
		list_append(&domain->mrs, &mr->entry);
	return err;
}

/* Unlike host memory, a dma-buf is registered with the NIC even for local access. */
static int register_dmabuf(struct braid_fi_mr *mr, const struct braid_fi_dmabuf *dmabuf,
			   uint64_t access)
{
	struct msg_worker *worker = braid_fi_first_worker(mr->domain)->base.worker;
	struct braid_error error;
	int err;

	braid_fi_assert_locked(mr->domain);
	mr->address = (uintptr_t)dmabuf->base_addr + dmabuf->offset;
	mr->length = dmabuf->len;
	mr->writable = access & (FI_RECV | FI_READ | FI_REMOTE_WRITE);
	if (!mr->length)
		return -FI_EINVAL;
	if (mr->domain->workers.count > 1 || mr->domain->mr_mode != BRAID_BASIC_MR_MODE) {
		braid_warn("cannot register a dma-buf in a domain with several workers, or without "
			   "provider keys and virtual addresses (open it with FI_HMEM)");
		return -FI_EOPNOTSUPP;
	}
	mr->parts[0] = calloc(1, sizeof(*mr->parts[0]));
	if (!mr->parts[0])
		return -FI_ENOMEM;
	mr->dmabuf = (struct dmabuf){ .fd = dmabuf->fd,
				      .offset = dmabuf->offset,
				      .length = mr->length,
				      .address = mr->address };
	err = dmabuf_open(&mr->dmabuf,
			  nic_access(access) | (mr->writable ? BRAID_ACCESS_LOCAL_WRITE : 0),
			  msg_worker_mr_cache(worker), msg_worker_hmem_copy(worker), &error);
	if (err) {
		braid_warn("%s", error.text);
		free(mr->parts[0]);
		return err;
	}
	mr->parts[0]->ref = (struct mr_ref){ .handle = mr->dmabuf.mr.handle, .borrowed = true };
	mr->options.chosen_key = mr->dmabuf.mr.handle.key;
	list_append(&mr->domain->mrs, &mr->entry);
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
	remove_parts(mr);
	list_remove(&mr->entry);
	if (mr->cntr)
		mr->cntr->users--;
	if (mr->dmabuf.hmem_copy) {
		hash_remove(&domain->dmabufs, &mr->node);
		dmabuf_close(&mr->dmabuf);
	}
	braid_fi_first_worker(domain)->base.users--;
	braid_fi_unlock(domain);
	free(mr);
	return 0;
}

static int bind_cntr(struct braid_fi_mr *mr, struct braid_fi_cntr *cntr)
{
	const struct braid_fi_workers *workers = &mr->domain->workers;
	int err = mr->cntr ? -FI_EINVAL : 0;

	/* Peers may reach the MR through any endpoint of the domain. */
	for (uint32_t i = 0; i < workers->count && !err; i++) {
		if (workers->all[i]->endpoint_count)
			err = braid_fi_cntr_attach(cntr, workers->all[i]);
	}
	if (err)
		return err;
	for (uint32_t i = 0; i < workers->count; i++)
		count_on(mr, cntr, workers->all[i]);
	mr->cntr = cntr;
	cntr->users++;
	return 0;
}

static int mr_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct braid_fi_mr *mr = container_of(fid, struct braid_fi_mr, fid.fid);
	struct braid_fi_cntr *cntr = container_of(other, struct braid_fi_cntr, fid.fid);
	int err;

	if (!other || other->fclass != FI_CLASS_CNTR || !mr->parts[0])
		return -FI_EINVAL;
	if (cntr->domain != mr->domain)
		return -FI_EDOMAIN;
	if (flags != FI_REMOTE_WRITE)
		return REFUSE_FLAGS(flags);
	if (!mr->is_counted)
		return REFUSE(-FI_EOPNOTSUPP, "binding a counter to an MR needs FI_RMA_EVENT");
	braid_fi_lock(mr->domain);
	err = bind_cntr(mr, cntr);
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
	list_init(&mr->entry);

	braid_fi_lock(domain);
	if (dmabuf)
		err = register_dmabuf(mr, (const void *)attr->mr_iov, attr->access);
	else if (attr->iov_count)
		err = register_memory(mr, attr);
	braid_fi_first_worker(domain)->base.users += !err;
	braid_fi_unlock(domain);
	if (err) {
		free(mr);
		return err;
	}
	mr->fid.fid = (struct fid){ FI_CLASS_MR, attr->context, &mr_fid_ops };
	mr->fid.mem_desc = mr;
	mr->fid.key = mr->parts[0] ? mr->options.chosen_key : attr->requested_key;
	mr->is_counted = domain->has_rma_event;
	/* This bit of the key tells peers to notify this side of each access, for its counters. */
	if (mr->parts[0] && domain->mr_mode & FI_MR_PROV_KEY &&
	    (domain->has_rma_event || flags & FI_RMA_EVENT)) {
		mr->fid.key |= MSG_KEY_COUNTED;
		mr->is_counted = true;
	}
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
