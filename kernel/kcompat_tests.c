// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Compile tests for the kernel interfaces that kcompat.h adapts to. This file is not linked into
 * the module: Kbuild compiles each section alone, and defines HAVE_NAME if TEST_NAME compiles. The
 * kernel's version number would not do, because stable kernels take backports.
 */
#include <linux/mm.h>
#include <rdma/ib_umem.h>
#include <rdma/ib_verbs.h>

#ifdef TEST_VM_FLAGS_MOD
void (*test)(struct vm_area_struct *, vm_flags_t, vm_flags_t) = vm_flags_mod;
#endif

#ifdef TEST_PFNMAP_TRACK
int (*test)(unsigned long, unsigned long, pgprot_t *) = pfnmap_track;
#endif

#ifdef TEST_GUP_VMAS
long (*test)(struct mm_struct *, unsigned long, unsigned long, unsigned int, struct page **,
	     struct vm_area_struct **, int *) = get_user_pages_remote;
#endif

#ifdef TEST_UMEM_GET_VA
struct ib_umem *(*test)(struct ib_device *, unsigned long, size_t, int) = ib_umem_get_va;
#endif

#ifdef TEST_CREATE_CQ_BUNDLE
int create_cq(struct ib_cq *, const struct ib_cq_init_attr *, struct uverbs_attr_bundle *);
struct ib_device_ops test = { .create_cq = create_cq };
#endif

#ifdef TEST_REG_MR_DMAH
struct ib_mr *reg_mr(struct ib_pd *, u64, u64, u64, int, struct ib_dmah *, struct ib_udata *);
struct ib_device_ops test = { .reg_user_mr = reg_mr };
#endif

#ifdef TEST_REG_DMABUF_BUNDLE
struct ib_mr *reg_dmabuf(struct ib_pd *, u64, u64, u64, int, int, struct uverbs_attr_bundle *);
struct ib_device_ops test = { .reg_user_mr_dmabuf = reg_dmabuf };
#endif
