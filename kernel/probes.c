// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Not part of the module. Stable kernels take backports, so a version number
 * does not say which interface a kernel has: Kbuild compiles each section here.
 */
#include <linux/mm.h>
#include <rdma/ib_umem.h>
#include <rdma/ib_verbs.h>

#ifdef PROBE_VM_FLAGS_MOD
void (*probe)(struct vm_area_struct *, vm_flags_t, vm_flags_t) = vm_flags_mod;
#endif

#ifdef PROBE_PFNMAP_TRACK
int (*probe)(unsigned long, unsigned long, pgprot_t *) = pfnmap_track;
#endif

#ifdef PROBE_UMEM_GET_VA
struct ib_umem *(*probe)(struct ib_device *, unsigned long, size_t, int) = ib_umem_get_va;
#endif

#ifdef PROBE_CREATE_CQ_BUNDLE
int create_cq(struct ib_cq *, const struct ib_cq_init_attr *, struct uverbs_attr_bundle *);
struct ib_device_ops probe = { .create_cq = create_cq };
#endif

#ifdef PROBE_REG_MR_DMAH
struct ib_mr *reg_mr(struct ib_pd *, u64, u64, u64, int, struct ib_dmah *, struct ib_udata *);
struct ib_device_ops probe = { .reg_user_mr = reg_mr };
#endif

#ifdef PROBE_REG_DMABUF_BUNDLE
struct ib_mr *reg_dmabuf(struct ib_pd *, u64, u64, u64, int, int, struct uverbs_attr_bundle *);
struct ib_device_ops probe = { .reg_user_mr_dmabuf = reg_dmabuf };
#endif
