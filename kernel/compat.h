/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Every difference between the supported kernels. probes.c finds them. */
#ifndef BRAID_COMPAT_H
#define BRAID_COMPAT_H

#include <linux/mm.h>
#include <rdma/ib_umem.h>
#include <rdma/uverbs_ioctl.h>

#include "probes.h"

#ifndef HAVE_VM_FLAGS_MOD
static inline void vm_flags_mod(struct vm_area_struct *vma, vm_flags_t set, vm_flags_t clear)
{
	vma->vm_flags = (vma->vm_flags | set) & ~clear;
}
#endif

/*
 * Without pfnmap_track(), x86 warns when remap_pfn_range() cannot allocate a page
 * table, and a warning may be set to panic. So the tables are allocated beforehand.
 */
#ifdef HAVE_PFNMAP_TRACK
static inline int braid_prepare_remap(struct vm_area_struct *vma)
{
	return 0;
}
#else
static inline int braid_leave_pte(pte_t *pte, unsigned long address, void *data)
{
	return 0;
}

static inline int braid_prepare_remap(struct vm_area_struct *vma)
{
	return apply_to_page_range(vma->vm_mm, vma->vm_start, PAGE_SIZE, braid_leave_pte, NULL);
}
#endif

#ifndef HAVE_UMEM_GET_VA
#define ib_umem_get_va ib_umem_get
#endif

/* The last parameter of create_cq, and the way from it to the udata. */
#ifdef HAVE_CREATE_CQ_BUNDLE
#define BRAID_CQ_CALL struct uverbs_attr_bundle
#define braid_cq_udata(call) (&(call)->driver_udata)
#else
#define BRAID_CQ_CALL struct ib_udata
#define braid_cq_udata(call) (call)
#endif

/* The last parameters of reg_user_mr. A driver with no alloc_dmah is never given a dmah. */
#ifdef HAVE_REG_MR_DMAH
#define BRAID_MR_CALL(udata) struct ib_dmah *dmah, struct ib_udata *udata
#else
#define BRAID_MR_CALL(udata) struct ib_udata *udata
#endif

/* The same for reg_user_mr_dmabuf, and the way from them to the udata. */
#if defined(HAVE_REG_MR_DMAH)
#define BRAID_DMABUF_CALL(call) struct ib_dmah *dmah, struct uverbs_attr_bundle *call
#define braid_dmabuf_udata(call) (&(call)->driver_udata)
#elif defined(HAVE_REG_DMABUF_BUNDLE)
#define BRAID_DMABUF_CALL(call) struct uverbs_attr_bundle *call
#define braid_dmabuf_udata(call) (&(call)->driver_udata)
#else
#define BRAID_DMABUF_CALL(call) struct ib_udata *call
#define braid_dmabuf_udata(call) (call)
#endif

#endif
