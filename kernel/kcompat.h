/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Hides every difference between the supported kernels. The HAVE_ macros come from the compile
 * tests in kcompat_tests.c.
 */
#ifndef BRAID_KCOMPAT_H
#define BRAID_KCOMPAT_H

#include <linux/mm.h>
#include <rdma/ib_umem.h>
#include <rdma/uverbs_ioctl.h>

#include "kcompat_config.h"

#ifndef HAVE_VM_FLAGS_MOD
static inline void vm_flags_mod(struct vm_area_struct *vma, vm_flags_t set, vm_flags_t clear)
{
	vma->vm_flags = (vma->vm_flags | set) & ~clear;
}
#endif

/*
 * On kernels without pfnmap_track(), x86 warns when remap_pfn_range() fails to allocate a page
 * table, and panic_on_warn would make that fatal. braid_prepare_remap() allocates the page tables
 * first, where a failure is harmless.
 */
#ifdef HAVE_PFNMAP_TRACK
static inline int braid_prepare_remap(struct vm_area_struct *vma)
{
	return 0;
}
#else
static inline int braid_noop_pte(pte_t *pte, unsigned long address, void *data)
{
	return 0;
}

static inline int braid_prepare_remap(struct vm_area_struct *vma)
{
	return apply_to_page_range(vma->vm_mm, vma->vm_start, PAGE_SIZE, braid_noop_pte, NULL);
}
#endif

#ifdef HAVE_GUP_VMAS
#define get_user_pages_remote(mm, start, count, flags, pages, locked) \
	get_user_pages_remote(mm, start, count, flags, pages, NULL, locked)
#endif

#ifndef HAVE_UMEM_GET_VA
#define ib_umem_get_va ib_umem_get
#endif

/* The type of create_cq's last parameter, and how to get the udata from it. */
#ifdef HAVE_CREATE_CQ_BUNDLE
#define BRAID_CREATE_CQ_ATTRS struct uverbs_attr_bundle
#define braid_cq_udata(attrs) (&(attrs)->driver_udata)
#else
#define BRAID_CREATE_CQ_ATTRS struct ib_udata
#define braid_cq_udata(attrs) (attrs)
#endif

/* The last parameters of reg_user_mr. A driver with no alloc_dmah is never given a dmah. */
#ifdef HAVE_REG_MR_DMAH
#define BRAID_REG_MR_ARGS(udata) struct ib_dmah *dmah, struct ib_udata *udata
#else
#define BRAID_REG_MR_ARGS(udata) struct ib_udata *udata
#endif

/* The last parameters of reg_user_mr_dmabuf, and how to get the udata from them. */
#if defined(HAVE_REG_MR_DMAH)
#define BRAID_REG_DMABUF_ARGS(attrs) struct ib_dmah *dmah, struct uverbs_attr_bundle *attrs
#define braid_dmabuf_udata(attrs) (&(attrs)->driver_udata)
#elif defined(HAVE_REG_DMABUF_BUNDLE)
#define BRAID_REG_DMABUF_ARGS(attrs) struct uverbs_attr_bundle *attrs
#define braid_dmabuf_udata(attrs) (&(attrs)->driver_udata)
#else
#define BRAID_REG_DMABUF_ARGS(attrs) struct ib_udata *attrs
#define braid_dmabuf_udata(attrs) (attrs)
#endif

#endif
