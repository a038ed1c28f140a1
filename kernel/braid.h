/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The driver's wrappers around the RDMA core's objects, and the verbs that it implements. */
#ifndef BRAID_H
#define BRAID_H

#include <linux/idr.h>
#include <linux/mmu_notifier.h>
#include <linux/xarray.h>
#include <rdma/ib_verbs.h>

#include "admin.h"
#include "kcompat.h"
#include "quota.h"
#include "uapi/braid_abi.h"

static_assert(PAGE_SIZE == BRAID_PAGE_SIZE, "a context's doorbell page must be mapped alone");

/* One incarnation of a NIC, from a probe or PCI reset to the next reset or removal. */
struct braid_dev {
	struct ib_device ib;
	struct braid_hw hw;
	struct braid_admin admin;
	struct braid_address address; /* from BRAID_ADMIN_IDENTIFY */
	/* Indexed by doorbell page; holding its lock keeps the ucontexts from being freed. */
	struct xarray ucontexts;
	/*
	 * Indexed by CQ number; holding its lock, which the interrupt handler takes, keeps the CQs
	 * from being freed.
	 */
	struct xarray cqs;
	/* These two hold struct braid_queue, and are indexed and locked in the same way. */
	struct xarray qps;
	struct xarray srqs;
	bool removing; /* set once the RDMA core is about to tell processes of the removal */
	struct ida pds;
	struct braid_quotas quotas;
	struct dentry *debugfs;
};

/*
 * Kernel memory that a process may map. A mapping holds its own reference on each page, so the
 * pages outlive braid_mmap_entry_free().
 */
struct braid_mmap_entry {
	void *memory;
	size_t size;
	bool writable;
	u32 pgoff; /* the page offset by which mmap() selects this entry */
};

struct braid_ucontext {
	struct ib_ucontext ib;
	struct braid_uid_usage *usage; /* the quota that it is charged to */
	u32 features; /* those that the process, the driver and the NIC share */
	u32 doorbell_page;
	struct braid_mmap_entry status; /* holds a struct braid_abi_status */
	struct mutex mmap_entries_lock; /* keeps an entry alive while mmap() maps it */
	struct xarray mmap_entries; /* indexed by pgoff */
	struct mmu_interval_notifier owner; /* on the mm that opened this ucontext */
	spinlock_t queues_lock; /* protects queues, each queue's entry and each QP's attr */
	struct list_head queues; /* the QPs and SRQs that exist in the NIC, newest first */
};

struct braid_pd {
	struct ib_pd ib;
	struct braid_uid_usage *usage;
	u32 number;
};

struct braid_cq {
	struct ib_cq ib;
	struct braid_ring *ring;
};

/* What QPs and SRQs have in common: they raise events, and they end with their owner. */
struct braid_queue {
	struct braid_ucontext *ucontext;
	struct list_head entry; /* in ucontext->queues; empty once destroyed in the NIC */
	struct braid_ring *ring; /* valid only while the queue is in that list */
	struct xarray *table; /* dev->qps or dev->srqs */
	/* Called from the interrupt handler. */
	void (*on_event)(struct braid_queue *queue, enum ib_event_type type);
};

struct braid_qp {
	struct ib_qp ib;
	struct braid_queue queue;
	enum braid_qp_type type;
	struct ib_qp_cap cap;
	struct braid_qp_attr attr; /* the last that the NIC accepted */
};

struct braid_srq {
	struct ib_srq ib;
	struct braid_queue queue;
};

#define to_dev(device) container_of(device, struct braid_dev, ib)
#define to_ucontext(ibucontext) container_of(ibucontext, struct braid_ucontext, ib)
#define to_pd(ibpd) container_of(ibpd, struct braid_pd, ib)
#define to_cq(ibcq) container_of(ibcq, struct braid_cq, ib)
#define to_qp(ibqp) container_of(ibqp, struct braid_qp, ib)
#define to_srq(ibsrq) container_of(ibsrq, struct braid_srq, ib)
#define udata_to_ucontext(udata) rdma_udata_to_drv_context(udata, struct braid_ucontext, ib)

static inline bool braid_has_verbs(const struct braid_dev *dev)
{
	return dev->hw.features & BRAID_FEATURE_VERBS;
}

/* owner.c */
int braid_owner_bind(struct braid_ucontext *ucontext);
void braid_owner_unbind(struct braid_ucontext *ucontext);
int braid_check_owner(const struct braid_ucontext *ucontext);
int braid_check_destroy(struct ib_udata *udata);

/* udata.c */
int braid_copy_request(struct ib_udata *udata, void *request, size_t size);
int braid_read_request(struct ib_udata *udata, void *request, size_t size);
int braid_write_reply(struct ib_udata *udata, const void *reply, size_t size);

/* verbs.c */
int braid_register_device(struct braid_dev *dev);

/* ucontext.c */
int braid_mmap_entry_alloc(struct braid_mmap_entry *entry, size_t size, bool writable);
void braid_mmap_entry_free(struct braid_mmap_entry *entry);
int braid_mmap_entry_insert(struct braid_ucontext *ucontext, struct braid_mmap_entry *entry,
			    struct braid_abi_mapping *mapping);
void braid_mmap_entry_remove(struct braid_ucontext *ucontext, struct braid_mmap_entry *entry);
void braid_ucontexts_mark_gone(struct braid_dev *dev);
int braid_alloc_ucontext(struct ib_ucontext *ibucontext, struct ib_udata *udata);
void braid_dealloc_ucontext(struct ib_ucontext *ibucontext);
int braid_mmap(struct ib_ucontext *ibucontext, struct vm_area_struct *vma);
int braid_alloc_pd(struct ib_pd *ibpd, struct ib_udata *udata);
int braid_dealloc_pd(struct ib_pd *ibpd, struct ib_udata *udata);

/* cq.c */
void braid_dispatch_cq_events(struct braid_dev *dev);
void braid_notify_all_cqs(struct braid_dev *dev);
int braid_create_cq(struct ib_cq *ibcq, const struct ib_cq_init_attr *attr,
		    BRAID_CREATE_CQ_ATTRS *attrs);
int braid_destroy_cq(struct ib_cq *ibcq, struct ib_udata *udata);

/* queue.c */
int braid_queue_publish(struct braid_queue *queue, struct ib_udata *udata, void *reply, size_t size,
			struct braid_abi_mapping *mapping);
int braid_queue_destroy(struct braid_queue *queue, struct ib_udata *udata);
void braid_destroy_owner_queues(struct braid_ucontext *ucontext);
void braid_dispatch_async_events(struct braid_dev *dev);

/* qp.c */
int braid_create_qp(struct ib_qp *ibqp, struct ib_qp_init_attr *attr, struct ib_udata *udata);
int braid_modify_qp(struct ib_qp *ibqp, const struct braid_qp_attr *attr);
int braid_query_qp(struct ib_qp *ibqp, struct ib_qp_attr *attr, int mask,
		   struct ib_qp_init_attr *init_attr);
int braid_destroy_qp(struct ib_qp *ibqp, struct ib_udata *udata);

/* srq.c */
int braid_create_srq(struct ib_srq *ibsrq, struct ib_srq_init_attr *attr, struct ib_udata *udata);
int braid_destroy_srq(struct ib_srq *ibsrq, struct ib_udata *udata);

/* mr.c */
u64 braid_mr_key(struct ib_mr *ibmr);
struct ib_mr *braid_reg_user_mr(struct ib_pd *ibpd, u64 start, u64 length, u64 iova, int access,
				BRAID_REG_MR_ARGS(udata));
struct ib_mr *braid_reg_user_mr_dmabuf(struct ib_pd *ibpd, u64 offset, u64 length, u64 iova, int fd,
				       int access, BRAID_REG_DMABUF_ARGS(attrs));
int braid_dereg_mr(struct ib_mr *ibmr, struct ib_udata *udata);

/* debugfs.c */
void braid_debugfs_add(struct braid_dev *dev);

#endif
