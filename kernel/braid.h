/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The RDMA device, the objects that processes make on it, and its verbs. */
#ifndef BRAID_H
#define BRAID_H

#include <linux/idr.h>
#include <linux/mmu_notifier.h>
#include <linux/xarray.h>
#include <rdma/ib_verbs.h>

#include "admin.h"
#include "compat.h"
#include "quota.h"
#include "uapi/braid_abi.h"

static_assert(PAGE_SIZE == BRAID_PAGE_SIZE, "a context's doorbell page must be mapped alone");

/* One life of a NIC, from a probe or reset to the next reset or removal. */
struct braid_dev {
	struct ib_device ib;
	struct braid_function function;
	struct braid_admin admin;
	struct braid_address address;
	struct xarray contexts; /* by doorbell page; its lock keeps them from being freed */
	struct xarray cqs; /* by number; likewise, and the interrupt takes it */
	struct ida pds;
	struct braid_quotas quotas;
	struct dentry *debugfs;
};

/* Kernel memory that a process may map. A mapping keeps the pages after they are freed here. */
struct braid_shared {
	void *memory;
	size_t size;
	bool writable;
	u32 page_offset; /* its name in mmap() */
};

struct braid_context {
	struct ib_ucontext ib;
	struct braid_holding *holding;
	u32 doorbell_page;
	struct braid_shared status;
	struct mutex shared_lock; /* keeps memory from going while it is being mapped */
	struct xarray shared; /* by page offset */
	struct mmu_interval_notifier owner; /* on the address space that opened it */
	spinlock_t qps_lock;
	struct list_head qps; /* those that the NIC still has */
};

struct braid_pd {
	struct ib_pd ib;
	struct braid_holding *holding;
	u32 number;
};

struct braid_cq {
	struct ib_cq ib;
	struct braid_ring *ring;
};

struct braid_qp {
	struct ib_qp ib;
	struct braid_context *context;
	struct list_head link; /* in the context's qps */
	struct braid_ring *ring; /* while it is linked */
	struct ib_qp_cap cap;
};

#define to_dev(device) container_of(device, struct braid_dev, ib)
#define to_context(ucontext) container_of(ucontext, struct braid_context, ib)
#define to_pd(ib_pd_) container_of(ib_pd_, struct braid_pd, ib)
#define to_cq(ib_cq_) container_of(ib_cq_, struct braid_cq, ib)
#define to_qp(ib_qp_) container_of(ib_qp_, struct braid_qp, ib)
#define udata_context(udata) rdma_udata_to_drv_context(udata, struct braid_context, ib)

/* owner.c */
int braid_owner_bind(struct braid_context *context);
void braid_owner_unbind(struct braid_context *context);
int braid_check_owner(const struct braid_context *context);
int braid_check_destroyer(struct ib_udata *udata);

/*
 * Copies a call's request, having checked both its sizes and that the context is
 * the caller's. Callers in the kernel have no udata.
 */
static inline int braid_read_request(struct ib_udata *udata, void *request, size_t request_size,
				     size_t reply_size)
{
	int err = udata ? braid_check_owner(udata_context(udata)) : -EOPNOTSUPP;

	if (err)
		return err;
	if (udata->inlen != request_size || udata->outlen != reply_size)
		return -EINVAL;
	return request_size ? ib_copy_from_udata(request, udata, request_size) : 0;
}

/* verbs.c */
int braid_register(struct braid_dev *dev);

/* context.c */
int braid_shared_alloc(struct braid_shared *shared, size_t size, bool writable);
void braid_shared_free(struct braid_shared *shared);
int braid_context_offer(struct braid_context *context, struct braid_shared *shared,
			struct braid_abi_mapping *mapping);
void braid_context_withdraw(struct braid_context *context, struct braid_shared *shared);
void braid_contexts_mark_gone(struct braid_dev *dev);
int braid_alloc_ucontext(struct ib_ucontext *ucontext, struct ib_udata *udata);
void braid_dealloc_ucontext(struct ib_ucontext *ucontext);
int braid_mmap(struct ib_ucontext *ucontext, struct vm_area_struct *vma);
int braid_alloc_pd(struct ib_pd *ib_pd, struct ib_udata *udata);
int braid_dealloc_pd(struct ib_pd *ib_pd, struct ib_udata *udata);

/* queue.c */
irqreturn_t braid_completion_interrupt(int irq, void *data);
void braid_wake_consumers(struct braid_dev *dev);
int braid_create_cq(struct ib_cq *ib_cq, const struct ib_cq_init_attr *attr, BRAID_CQ_CALL *call);
int braid_destroy_cq(struct ib_cq *ib_cq, struct ib_udata *udata);
int braid_create_qp(struct ib_qp *ib_qp, struct ib_qp_init_attr *attr, struct ib_udata *udata);
int braid_query_qp(struct ib_qp *ib_qp, struct ib_qp_attr *attr, int mask,
		   struct ib_qp_init_attr *init_attr);
int braid_destroy_qp(struct ib_qp *ib_qp, struct ib_udata *udata);
void braid_end_queue_pairs(struct braid_context *context);

/* region.c */
struct ib_mr *braid_reg_user_mr(struct ib_pd *ib_pd, u64 start, u64 length, u64 iova, int access,
				BRAID_MR_CALL(udata));
struct ib_mr *braid_reg_user_mr_dmabuf(struct ib_pd *ib_pd, u64 offset, u64 length, u64 iova,
				       int fd, int access, BRAID_DMABUF_CALL(call));
int braid_dereg_mr(struct ib_mr *ib_mr, struct ib_udata *udata);

/* debugfs.c */
void braid_debugfs_add(struct braid_dev *dev);

#endif
