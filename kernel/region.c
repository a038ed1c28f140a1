// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Regions: a process's pages or a dma-buf's, pinned and described to the NIC. */
#include <linux/iommu.h>
#include <linux/slab.h>

#include "braid.h"
#include "object.h"
#include "trace.h"
#include "watch.h"

#define SUPPORTED_ACCESS                                                          \
	(IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_READ | IB_ACCESS_REMOTE_WRITE | \
	 IB_ACCESS_REMOTE_ATOMIC | IB_ACCESS_OPTIONAL)

#define PIN_ATTEMPTS 4

struct braid_mr {
	struct ib_mr ib;
	struct braid_object object;
	struct ib_umem *umem;
	struct braid_page_table *table;
	struct braid_watch *watch; /* NULL for a dma-buf */
};

static u32 nic_access(int access)
{
	return (access & IB_ACCESS_LOCAL_WRITE ? BRAID_ACCESS_LOCAL_WRITE : 0) |
	       (access & IB_ACCESS_REMOTE_READ ? BRAID_ACCESS_REMOTE_READ : 0) |
	       (access & IB_ACCESS_REMOTE_WRITE ? BRAID_ACCESS_REMOTE_WRITE : 0) |
	       (access & IB_ACCESS_REMOTE_ATOMIC ? BRAID_ACCESS_REMOTE_ATOMIC : 0);
}

static int check_region(struct ib_udata *udata, u64 start, u64 length, int access)
{
	int err = braid_read_request(udata, NULL, 0, 0);

	if (err)
		return err;
	if (access & ~SUPPORTED_ACCESS)
		return -EOPNOTSUPP;
	if (!length || length > BRAID_MAX_REGION_SIZE || start + length < start)
		return -EINVAL;
	return 0;
}

static void free_region(struct braid_object *object)
{
	struct braid_mr *mr = container_of(object, struct braid_mr, object);

	braid_page_table_free(mr->table);
	ib_umem_release(mr->umem);
	kfree(mr);
}

/* Takes the pinned pages over, unless it fails. */
static struct braid_mr *alloc_region(struct braid_dev *dev, struct ib_umem *umem)
{
	struct braid_mr *mr = kzalloc(sizeof(*mr), GFP_KERNEL_ACCOUNT);
	struct braid_page_table *table;

	if (!mr)
		return ERR_PTR(-ENOMEM);
	table = braid_page_table_create(&dev->function.pci->dev, &umem->sgt_append.sgt,
					ib_umem_num_pages(umem));
	if (IS_ERR(table)) {
		kfree(mr);
		return ERR_CAST(table);
	}
	mr->table = table;
	mr->umem = umem;
	mr->object.admin = &dev->admin;
	mr->object.release = free_region;
	return mr;
}

/* Takes the pinned pages over, even if it fails. */
static struct braid_mr *create_region(struct ib_pd *ib_pd, struct ib_umem *umem, u64 iova,
				      int access)
{
	struct braid_command command = { .opcode = cpu_to_le32(BRAID_ADMIN_CREATE_REGION) };
	struct braid_mr *mr = alloc_region(to_dev(ib_pd->device), umem);
	int err;

	if (IS_ERR(mr)) {
		ib_umem_release(umem);
		return mr;
	}
	command.create_region = (struct braid_create_region){
		.start = cpu_to_le64(iova),
		.length = cpu_to_le64(umem->length),
		.page_table = cpu_to_le64(mr->table->root),
		.pd = cpu_to_le32(to_pd(ib_pd)->number),
		.access = cpu_to_le32(nic_access(access)),
	};
	err = braid_object_create(&mr->object, &command, NULL);
	if (err)
		return ERR_PTR(err);
	mr->ib.lkey = lower_32_bits(mr->object.handle);
	mr->ib.rkey = upper_32_bits(mr->object.handle);
	mr->ib.length = umem->length;
	trace_braid_register(mr->object.handle, umem->address, umem->length);
	return mr;
}

/* The key dies here, however long the NIC takes to confirm it. */
static void destroy_region(struct braid_mr *mr)
{
	trace_braid_deregister(mr->object.handle, mr->umem->address, mr->umem->length);
	if (mr->watch)
		braid_watch_stop(mr->watch);
	braid_page_table_clear(mr->table, 0, mr->table->pages);
	braid_object_destroy(&mr->object);
}

static bool may_pin(const struct vm_area_struct *vma, int access)
{
	bool written_back = vma->vm_flags & VM_SHARED && vma->vm_ops && vma->vm_ops->page_mkwrite;

	return vma->vm_flags & (VM_READ | VM_WRITE) &&
	       !(written_back && ib_access_writable(access));
}

/*
 * Linux 6.1 would pin two things that later kernels refuse: memory that the process
 * may not read, and a file's pages for writing, though writeback cannot see the NIC
 * dirty them.
 */
static int check_mappings(u64 start, u64 length, int access)
{
	struct vm_area_struct *vma;
	u64 at = start;

	if (mmap_read_lock_killable(current->mm))
		return -EINTR;
	while (at < start + length && (vma = vma_lookup(current->mm, at)) && may_pin(vma, access))
		at = vma->vm_end;
	mmap_read_unlock(current->mm);
	return at < start + length ? -EFAULT : 0;
}

/*
 * Pinning breaks copy-on-write, which disturbs the watch, so a second attempt is
 * usual. The last is kept in any case: the region then works, but is never fresh.
 */
static struct ib_umem *pin(struct ib_device *device, struct braid_watch *watch, u64 start,
			   u64 length, int access)
{
	for (int attempt = 1;; attempt++) {
		struct ib_umem *umem;

		braid_watch_begin(watch);
		umem = ib_umem_get_va(device, start, length, access);
		if (IS_ERR(umem) || !braid_watch_disturbed(watch) || attempt == PIN_ATTEMPTS)
			return umem;
		ib_umem_release(umem);
	}
}

/* Takes the watch over, even if it fails. */
static int publish(struct braid_mr *mr, struct braid_watch *watch, struct braid_context *context)
{
	struct braid_abi_status *status = context->status.memory;
	u64 index = mr->object.handle & BRAID_KEY_INDEX_MASK;

	mr->watch = watch;
	if (index >= ARRAY_SIZE(status->fresh))
		return -EIO;
	return braid_watch_publish(watch, mr->table, &status->fresh[index]);
}

struct ib_mr *braid_reg_user_mr(struct ib_pd *ib_pd, u64 start, u64 length, u64 iova, int access,
				BRAID_MR_CALL(udata))
{
	int err = check_region(udata, start, length, access) ?:
							       check_mappings(start, length, access);
	struct braid_watch *watch;
	struct ib_umem *umem;
	struct braid_mr *mr;

	if (err)
		return ERR_PTR(err);
	watch = braid_watch_start(start, length);
	if (IS_ERR(watch))
		return ERR_CAST(watch);
	umem = pin(ib_pd->device, watch, start, length, access);
	mr = IS_ERR(umem) ? ERR_CAST(umem) : create_region(ib_pd, umem, iova, access);
	if (IS_ERR(mr)) {
		braid_watch_stop(watch);
		return ERR_CAST(mr);
	}
	err = publish(mr, watch, udata_context(udata));
	if (err) {
		destroy_region(mr);
		return ERR_PTR(err);
	}
	return &mr->ib;
}

/* The NIC is given the machine's RAM, and cannot reach another device's memory. */
static bool is_in_ram(struct ib_umem *umem)
{
	struct iommu_domain *domain = iommu_get_domain_for_dev(umem->ibdev->dma_device);
	struct scatterlist *segment;
	unsigned int i;

	for_each_sgtable_dma_sg(&umem->sgt_append.sgt, segment, i) {
		for (u64 offset = 0; offset < sg_dma_len(segment); offset += PAGE_SIZE) {
			dma_addr_t dma = sg_dma_address(segment) + offset;

			if (!page_is_ram(PHYS_PFN(domain ? iommu_iova_to_phys(domain, dma) : dma)))
				return false;
			cond_resched();
		}
	}
	return true;
}

struct ib_mr *braid_reg_user_mr_dmabuf(struct ib_pd *ib_pd, u64 offset, u64 length, u64 iova,
				       int fd, int access, BRAID_DMABUF_CALL(call))
{
	int err = check_region(braid_dmabuf_udata(call), offset, length, access);
	struct ib_umem_dmabuf *dmabuf;
	struct braid_mr *mr;

	if (err)
		return ERR_PTR(err);
	dmabuf = ib_umem_dmabuf_get_pinned(ib_pd->device, offset, length, fd, access);
	if (IS_ERR(dmabuf))
		return ERR_CAST(dmabuf);
	if (!is_in_ram(&dmabuf->umem)) {
		ib_umem_release(&dmabuf->umem);
		return ERR_PTR(-EFAULT);
	}
	dmabuf->umem.iova = iova; /* which ib_umem_num_pages() counts from */
	mr = create_region(ib_pd, &dmabuf->umem, iova, access);
	return IS_ERR(mr) ? ERR_CAST(mr) : &mr->ib;
}

int braid_dereg_mr(struct ib_mr *ib_mr, struct ib_udata *udata)
{
	int err = braid_check_destroyer(udata);

	if (!err)
		destroy_region(container_of(ib_mr, struct braid_mr, ib));
	return err;
}
