// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Protection domains and memory regions. */
#include "provider/verbs/objects.h"

/* Flags that ask for nothing that Braid lacks. Optional ones, from bit 20 up, may be ignored. */
#define KNOWN_ACCESS                                                                 \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
	 IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED |     \
	 IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE)

struct braid_verbs_mr {
	struct rdma_core_mr core;
	struct braid_mr mr;
};

struct ibv_pd *braid_alloc_pd(struct ibv_context *ibv)
{
	struct braid_verbs_pd *pd = calloc(1, sizeof(*pd));
	struct braid_context *context = to_context(ibv);
	int err;

	if (!pd)
		return NULL;
	pthread_mutex_lock(&context->lock);
	err = context->device->backend->alloc_pd(context->device, &pd->pd);
	pthread_mutex_unlock(&context->lock);
	if (err) {
		free(pd);
		return fail_with(err == -ENOSPC ? ENOMEM : -err);
	}
	pd->ibv.handle = pd->pd.handle;
	return &pd->ibv;
}

int braid_dealloc_pd(struct ibv_pd *ibv)
{
	struct braid_context *context = to_context(ibv->context);
	struct braid_verbs_pd *pd = to_pd(ibv);
	int err = EBUSY;

	pthread_mutex_lock(&context->lock);
	if (!pd->users) {
		context->device->backend->dealloc_pd(context->device, &pd->pd);
		free(pd);
		err = 0;
	}
	pthread_mutex_unlock(&context->lock);
	return err;
}

uint32_t braid_access(unsigned int access)
{
	return (access & IBV_ACCESS_LOCAL_WRITE ? BRAID_ACCESS_LOCAL_WRITE : 0) |
	       (access & IBV_ACCESS_REMOTE_READ ? BRAID_ACCESS_REMOTE_READ : 0) |
	       (access & IBV_ACCESS_REMOTE_WRITE ? BRAID_ACCESS_REMOTE_WRITE : 0) |
	       (access & IBV_ACCESS_REMOTE_ATOMIC ? BRAID_ACCESS_REMOTE_ATOMIC : 0);
}

/* Checks a request for an MR. If it is good, returns a new MR with the context locked. */
static struct braid_verbs_mr *begin_registration(struct ibv_pd *pd, size_t length,
						 unsigned int access)
{
	struct braid_verbs_mr *mr;

	if (access & IBV_ACCESS_ON_DEMAND)
		return fail_with(EOPNOTSUPP);
	if (!length || access & ~KNOWN_ACCESS ||
	    (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC) &&
	     !(access & IBV_ACCESS_LOCAL_WRITE)))
		return fail_with(EINVAL);
	mr = calloc(1, sizeof(*mr));
	if (mr)
		pthread_mutex_lock(&to_context(pd->context)->lock);
	return mr;
}

/* Unlocks the context. err is the back end's result. */
static struct ibv_mr *end_registration(struct ibv_pd *pd, struct braid_verbs_mr *mr, int err)
{
	to_pd(pd)->users += !err;
	pthread_mutex_unlock(&to_context(pd->context)->lock);
	if (err) {
		free(mr);
		return fail_with(err == -ENOSPC ? ENOMEM : -err);
	}
	mr->core.ibv.handle = mr->mr.handle;
	mr->core.ibv.lkey = mr->core.ibv.rkey = mr->mr.verbs_key;
	return &mr->core.ibv;
}

struct ibv_mr *braid_reg_mr(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, int access)
{
	struct braid_device *device = to_context(pd->context)->device;
	const struct braid_mr_options options = {
		.pd = &to_pd(pd)->pd,
		.has_iova = true,
		.iova = access & IBV_ACCESS_ZERO_BASED ? 0 : iova,
	};
	struct braid_verbs_mr *mr;

	/* The RDMA core has this rule, so a program that breaks it fails on the soft NIC too. */
	if (options.iova && (options.iova ^ (uintptr_t)addr) % BRAID_PAGE_SIZE)
		return fail_with(EINVAL);
	mr = begin_registration(pd, length, access);
	if (!mr)
		return NULL;
	return end_registration(pd, mr,
				device->backend->reg_mr(device, addr, length, braid_access(access),
							&options, &mr->mr));
}

struct ibv_mr *braid_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova,
				   int fd, int access)
{
	struct braid_device *device = to_context(pd->context)->device;
	struct braid_verbs_mr *mr;

	if (!device->backend->reg_dmabuf_mr)
		return fail_with(EOPNOTSUPP);
	mr = begin_registration(pd, length, access);
	if (!mr)
		return NULL;
	rdma_core_set_dmabuf(&mr->core);
	return end_registration(pd, mr,
				device->backend->reg_dmabuf_mr(device, &to_pd(pd)->pd, fd, offset,
							       length, iova, braid_access(access),
							       &mr->mr));
}

int braid_dereg_mr(struct ibv_mr *ibv)
{
	struct braid_verbs_mr *mr = container_of(ibv, struct braid_verbs_mr, core.ibv);
	struct braid_context *context = to_context(ibv->context);

	pthread_mutex_lock(&context->lock);
	context->device->backend->dereg_mr(context->device, &mr->mr);
	to_pd(ibv->pd)->users--;
	pthread_mutex_unlock(&context->lock);
	free(mr);
	return 0;
}
