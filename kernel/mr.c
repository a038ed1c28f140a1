// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* MRs: pins the pages of a process or a dma-buf, and registers them with the NIC. */
#include <linux/iommu.h>
#include <linux/slab.h>

#include "braid.h"
#include "object.h"
#include "trace.h"
#include "mr_notifier.h"

#define REMOTE_ACCESS (IB_ACCESS_REMOTE_READ | IB_ACCESS_REMOTE_WRITE | IB_ACCESS_REMOTE_ATOMIC)
#define SUPPORTED_ACCESS \
	(IB_ACCESS_LOCAL_WRITE | REMOTE_ACCESS | IB_ZERO_BASED | IB_ACCESS_OPTIONAL)

#define MAX_PIN_ATTEMPTS 4

struct braid_mr {
	struct ib_mr ib;
	struct braid_object object;
	struct ib_umem *umem;
	struct braid_page_table *table;
	struct braid_mr_notifier *notifier; /* NULL for a dma-buf */
};

static u32 nic_access(int access)
{
	return (access & IB_ACCESS_LOCAL_WRITE ? BRAID_ACCESS_LOCAL_WRITE : 0) |
	       (access & IB_ACCESS_REMOTE_READ ? BRAID_ACCESS_REMOTE_READ : 0) |
	       (access & IB_ACCESS_REMOTE_WRITE ? BRAID_ACCESS_REMOTE_WRITE : 0) |
	       (access & IB_ACCESS_REMOTE_ATOMIC ? BRAID_ACCESS_REMOTE_ATOMIC : 0);
}

u64 braid_mr_key(struct ib_mr *ibmr)
{
	return container_of(ibmr, struct braid_mr, ib)->object.handle;
}

static int read_mr_request(struct ib_udata *udata, u64 start, u64 length, int access,
			   struct braid_abi_mr_request *request)
{
	int err = braid_read_request(udata, request, sizeof(*request)) ?:
			  braid_write_reply(udata, NULL, 0);

	if (err)
		return err;
	if (access & ~SUPPORTED_ACCESS || request->comp_mask & ~BRAID_ABI_MR_CHOSEN_KEY ||
	    request->reserved)
		return -EOPNOTSUPP;
	if (!length || length > BRAID_MAX_MR_SIZE || start + length < start)
		return -EINVAL;
	return 0;
}

static void release_mr(struct braid_object *object)
{
	struct braid_mr *mr = container_of(object, struct braid_mr, object);

	braid_page_table_free(mr->table);
	ib_umem_release(mr->umem);
	kfree(mr);
}

/* On success the MR owns the umem. On failure the caller still does. */
static struct braid_mr *alloc_mr(struct braid_dev *dev, struct ib_umem *umem)
{
	struct braid_mr *mr = kzalloc(sizeof(*mr), GFP_KERNEL_ACCOUNT);
	struct braid_page_table *table;

	if (!mr)
		return ERR_PTR(-ENOMEM);
	table = braid_page_table_create(&dev->hw.pdev->dev, &umem->sgt_append.sgt,
					ib_umem_num_pages(umem));
	if (IS_ERR(table)) {
		kfree(mr);
		return ERR_CAST(table);
	}
	mr->table = table;
	mr->umem = umem;
	mr->object.admin = &dev->admin;
	mr->object.release = release_mr;
	return mr;
}

/* Creates the MR in the NIC. This consumes the umem, even on failure. */
static struct braid_mr *reg_mr(struct ib_pd *ibpd, struct ib_umem *umem, u64 iova, int access,
			       const struct braid_abi_mr_request *request)
{
	struct braid_command command = { .opcode = cpu_to_le32(BRAID_ADMIN_REG_MR) };
	struct braid_mr *mr = alloc_mr(to_dev(ibpd->device), umem);
	struct braid_object_info info;
	int err;

	if (IS_ERR(mr)) {
		ib_umem_release(umem);
		return mr;
	}
	command.reg_mr = (struct braid_reg_mr){
		.start = cpu_to_le64(iova),
		.length = cpu_to_le64(umem->length),
		.page_table = cpu_to_le64(mr->table->root),
		.pd = cpu_to_le32(to_pd(ibpd)->number),
		.access = cpu_to_le32(nic_access(access)),
	};
	if (access & IB_ZERO_BASED)
		command.reg_mr.flags |= cpu_to_le32(BRAID_MR_IOVA);
	if (request->comp_mask & BRAID_ABI_MR_CHOSEN_KEY) {
		command.reg_mr.flags |= cpu_to_le32(BRAID_MR_CHOSEN_KEY);
		command.reg_mr.chosen_key = cpu_to_le64(request->chosen_key);
	}
	err = braid_object_create(&mr->object, &command, &info);
	if (err)
		return ERR_PTR(err);
	mr->ib.lkey = info.verbs_key;
	mr->ib.rkey = info.verbs_key;
	mr->ib.length = umem->length;
	trace_braid_register(mr->object.handle, umem->address, umem->length);
	return mr;
}

/* Clearing the page table revokes the key at once, however long the NIC takes to respond. */
static void dereg_mr(struct braid_mr *mr)
{
	trace_braid_deregister(mr->object.handle, mr->umem->address, mr->umem->length);
	if (mr->notifier)
		braid_mr_notifier_destroy(mr->notifier);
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
 * Refuses two kinds of memory that Linux 6.1 would pin and later kernels would not: pages that the
 * process may not read, and writable shared file mappings whose writeback cannot see the NIC dirty
 * a page.
 */
static int check_mappings(u64 start, u64 length, int access)
{
	struct vm_area_struct *vma;
	u64 addr = start;

	if (mmap_read_lock_killable(current->mm))
		return -EINTR;
	while (addr < start + length && (vma = vma_lookup(current->mm, addr)) &&
	       may_pin(vma, access))
		addr = vma->vm_end;
	mmap_read_unlock(current->mm);
	return addr < start + length ? -EFAULT : 0;
}

/*
 * Pins the range, and retries if the notifier reports an invalidation meanwhile. Pinning itself
 * causes one when it breaks copy-on-write, so a second attempt is common. The last attempt is kept
 * in any case: the MR then works, but its mr_valid byte is never set.
 */
static struct ib_umem *pin_pages(struct ib_device *device, struct braid_mr_notifier *notifier,
				 u64 start, u64 length, int access)
{
	for (int attempt = 1;; attempt++) {
		struct ib_umem *umem;

		braid_mr_notifier_read_begin(notifier);
		umem = ib_umem_get_va(device, start, length, access);
		if (IS_ERR(umem) || !braid_mr_notifier_check_retry(notifier) ||
		    attempt == MAX_PIN_ATTEMPTS)
			return umem;
		ib_umem_release(umem);
	}
}

/* The MR owns the notifier from here on, even if this fails. */
static int attach_notifier(struct braid_mr *mr, struct braid_mr_notifier *notifier,
			   struct braid_ucontext *ucontext)
{
	struct braid_abi_status *status = ucontext->status.memory;
	u64 index = mr->object.handle & BRAID_KEY_INDEX_MASK;

	mr->notifier = notifier;
	if (index >= ARRAY_SIZE(status->mr_valid))
		return -EIO;
	return braid_mr_notifier_attach(notifier, mr->umem, mr->table, &status->mr_valid[index]);
}

struct ib_mr *braid_reg_user_mr(struct ib_pd *ibpd, u64 start, u64 length, u64 iova, int access,
				BRAID_REG_MR_ARGS(udata))
{
	struct braid_abi_mr_request request;
	struct braid_mr_notifier *notifier;
	struct ib_umem *umem;
	struct braid_mr *mr;
	int err;

	err = read_mr_request(udata, start, length, access, &request);
	if (!err)
		err = check_mappings(start, length, access);
	if (err)
		return ERR_PTR(err);
	notifier = braid_mr_notifier_create(start, length, access & REMOTE_ACCESS);
	if (IS_ERR(notifier))
		return ERR_CAST(notifier);
	umem = pin_pages(ibpd->device, notifier, start, length, access);
	mr = IS_ERR(umem) ? ERR_CAST(umem) : reg_mr(ibpd, umem, iova, access, &request);
	if (IS_ERR(mr)) {
		braid_mr_notifier_destroy(notifier);
		return ERR_CAST(mr);
	}
	err = attach_notifier(mr, notifier, udata_to_ucontext(udata));
	if (err) {
		dereg_mr(mr);
		return ERR_PTR(err);
	}
	return &mr->ib;
}

/* QEMU gives braid-nic only the guest's RAM, so the NIC cannot reach another device's BAR. */
static bool is_in_ram(struct ib_umem *umem)
{
	struct iommu_domain *domain = iommu_get_domain_for_dev(umem->ibdev->dma_device);
	struct scatterlist *sg;
	unsigned int i;

	for_each_sgtable_dma_sg(&umem->sgt_append.sgt, sg, i) {
		for (u64 offset = 0; offset < sg_dma_len(sg); offset += PAGE_SIZE) {
			dma_addr_t dma = sg_dma_address(sg) + offset;

			if (!page_is_ram(PHYS_PFN(domain ? iommu_iova_to_phys(domain, dma) : dma)))
				return false;
			cond_resched();
		}
	}
	return true;
}

struct ib_mr *braid_reg_user_mr_dmabuf(struct ib_pd *ibpd, u64 offset, u64 length, u64 iova, int fd,
				       int access, BRAID_REG_DMABUF_ARGS(attrs))
{
	struct braid_abi_mr_request request;
	struct ib_umem_dmabuf *dmabuf;
	struct braid_mr *mr;
	int err;

	err = read_mr_request(braid_dmabuf_udata(attrs), offset, length, access, &request);
	if (err)
		return ERR_PTR(err);
	dmabuf = ib_umem_dmabuf_get_pinned(ibpd->device, offset, length, fd, access);
	if (IS_ERR(dmabuf))
		return ERR_CAST(dmabuf);
	if (!is_in_ram(&dmabuf->umem)) {
		ib_umem_release(&dmabuf->umem);
		return ERR_PTR(-EFAULT);
	}
	dmabuf->umem.iova = iova; /* ib_umem_num_pages() counts from the iova */
	mr = reg_mr(ibpd, &dmabuf->umem, iova, access, &request);
	return IS_ERR(mr) ? ERR_CAST(mr) : &mr->ib;
}

int braid_dereg_mr(struct ib_mr *ibmr, struct ib_udata *udata)
{
	int err = braid_check_destroy(udata);

	if (!err)
		dereg_mr(container_of(ibmr, struct braid_mr, ib));
	return err;
}
