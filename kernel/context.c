// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* User contexts, what they may map, and their protection domains. */
#include <linux/kmemleak.h>
#include <linux/mm.h>

#include "braid.h"

/* In mmap(), the doorbell is at page offset zero and shared memory at the others. */
#define DOORBELL_OFFSET 0
#define SHARED_OFFSETS XA_LIMIT(1, INT_MAX)

int braid_shared_alloc(struct braid_shared *shared, size_t size, bool writable)
{
	shared->size = PAGE_ALIGN(size);
	shared->writable = writable;
	shared->memory = alloc_pages_exact(
		shared->size, GFP_KERNEL_ACCOUNT | __GFP_ZERO | __GFP_RETRY_MAYFAIL | __GFP_NOWARN);
	if (!shared->memory)
		return -ENOMEM;
	/* kmemleak follows only the slab and vmalloc() by itself. */
	kmemleak_alloc(shared->memory, shared->size, 1, GFP_KERNEL);
	return 0;
}

void braid_shared_free(struct braid_shared *shared)
{
	kmemleak_free(shared->memory);
	free_pages_exact(shared->memory, shared->size);
}

int braid_context_offer(struct braid_context *context, struct braid_shared *shared,
			struct braid_abi_mapping *mapping)
{
	int err = xa_alloc(&context->shared, &shared->page_offset, shared, SHARED_OFFSETS,
			   GFP_KERNEL);

	mapping->offset = (u64)shared->page_offset << PAGE_SHIFT;
	mapping->size = shared->size;
	return err;
}

/* Harmless for memory that was never offered. */
void braid_context_withdraw(struct braid_context *context, struct braid_shared *shared)
{
	mutex_lock(&context->shared_lock);
	xa_cmpxchg(&context->shared, shared->page_offset, shared, NULL, 0);
	mutex_unlock(&context->shared_lock);
}

/*
 * The mapping takes a reference on each page. rdma_user_mmap_io() would swap in
 * one scratch page on removal, which would read as completions and hide `gone`.
 */
static int map_shared(struct braid_shared *shared, struct vm_area_struct *vma)
{
	int err = 0;

	if (!shared || vma->vm_end - vma->vm_start != shared->size)
		return -EINVAL;
	if (!shared->writable) {
		if (vma->vm_flags & VM_WRITE)
			return -EPERM;
		vm_flags_mod(vma, 0, VM_MAYWRITE);
	}
	for (size_t offset = 0; !err && offset < shared->size; offset += PAGE_SIZE)
		err = vm_insert_page(vma, vma->vm_start + offset,
				     virt_to_page(shared->memory + offset));
	return err;
}

static int map_doorbell(struct braid_context *context, struct vm_area_struct *vma)
{
	struct pci_dev *pci = to_dev(context->ib.device)->function.pci;
	unsigned long first = PHYS_PFN(pci_resource_start(pci, BRAID_BAR_DOORBELLS));
	int err = braid_prepare_remap(vma);

	if (err)
		return err;
	return rdma_user_mmap_io(&context->ib, vma, first + context->doorbell_page, PAGE_SIZE,
				 pgprot_noncached(vma->vm_page_prot), NULL);
}

int braid_mmap(struct ib_ucontext *ucontext, struct vm_area_struct *vma)
{
	struct braid_context *context = to_context(ucontext);
	int err = braid_check_owner(context);

	if (err)
		return err;
	if (!(vma->vm_flags & VM_SHARED) || vma->vm_flags & VM_EXEC)
		return -EINVAL;
	vm_flags_mod(vma, VM_DONTCOPY | VM_DONTEXPAND, VM_MAYEXEC);
	if (vma->vm_pgoff == DOORBELL_OFFSET)
		return map_doorbell(context, vma);

	mutex_lock(&context->shared_lock);
	err = map_shared(xa_load(&context->shared, vma->vm_pgoff), vma);
	mutex_unlock(&context->shared_lock);
	return err;
}

void braid_contexts_mark_gone(struct braid_dev *dev)
{
	struct braid_context *context;
	unsigned long page;

	xa_lock(&dev->contexts);
	xa_for_each(&dev->contexts, page, context) {
		struct braid_abi_status *status = context->status.memory;

		WRITE_ONCE(status->gone, cpu_to_le32(1));
	}
	xa_unlock(&dev->contexts);
}

static int check_context_request(struct braid_dev *dev, struct ib_udata *udata)
{
	struct braid_abi_context_request request;

	/* The version comes first: another's reply may have another size. */
	if (udata->inlen != sizeof(request))
		return -EINVAL;
	if (ib_copy_from_udata(&request, udata, sizeof(request)))
		return -EFAULT;
	if (request.abi_version != BRAID_ABI_VERSION) {
		dev_notice_ratelimited(
			&dev->function.pci->dev,
			"%s has ABI version %u and this driver %u: use a provider and braid.ko from one release\n",
			current->comm, request.abi_version, BRAID_ABI_VERSION);
		return -EPROTO;
	}
	if (request.reserved || udata->outlen != sizeof(struct braid_abi_context_reply))
		return -EINVAL;
	return 0;
}

static int acquire_context(struct braid_dev *dev, struct braid_context *context)
{
	int err = braid_quota_charge(&dev->quotas, BRAID_KIND_CONTEXT, &context->holding);

	if (err)
		return err;
	err = braid_owner_bind(context);
	if (err)
		goto refund;
	err = braid_shared_alloc(&context->status, sizeof(struct braid_abi_status), false);
	if (err)
		goto unbind;
	err = xa_alloc(&dev->contexts, &context->doorbell_page, context,
		       XA_LIMIT(0, BRAID_DOORBELL_PAGES - 1), GFP_KERNEL);
	if (err)
		goto free_status;
	return 0;

free_status:
	braid_shared_free(&context->status);
unbind:
	braid_owner_unbind(context);
refund:
	braid_quota_refund(context->holding);
	return err == -EBUSY ? -ENOSPC : err;
}

int braid_alloc_ucontext(struct ib_ucontext *ucontext, struct ib_udata *udata)
{
	struct braid_abi_context_reply reply = { .doorbell = { DOORBELL_OFFSET, PAGE_SIZE } };
	struct braid_context *context = to_context(ucontext);
	struct braid_dev *dev = to_dev(ucontext->device);
	int err;

	err = check_context_request(dev, udata);
	if (err)
		return err;
	mutex_init(&context->shared_lock);
	xa_init_flags(&context->shared, XA_FLAGS_ALLOC);
	spin_lock_init(&context->qps_lock);
	INIT_LIST_HEAD(&context->qps);
	err = acquire_context(dev, context);
	if (err)
		return err;

	/* Now that the context is listed, a later death will mark it. */
	err = braid_admin_alive(&dev->admin) ? 0 : -EIO;
	if (!err)
		err = braid_context_offer(context, &context->status, &reply.status);
	if (!err)
		err = ib_copy_to_udata(udata, &reply, sizeof(reply));
	if (err)
		braid_dealloc_ucontext(ucontext);
	return err;
}

/*
 * The doorbell page, like a protection domain's number, is free at once: the
 * commands that destroy its users are queued ahead of any that could reuse it.
 */
void braid_dealloc_ucontext(struct ib_ucontext *ucontext)
{
	struct braid_context *context = to_context(ucontext);

	braid_owner_unbind(context);
	xa_erase(&to_dev(ucontext->device)->contexts, context->doorbell_page);
	xa_destroy(&context->shared);
	braid_shared_free(&context->status);
	mutex_destroy(&context->shared_lock);
	braid_quota_refund(context->holding);
}

int braid_alloc_pd(struct ib_pd *ib_pd, struct ib_udata *udata)
{
	int err = braid_read_request(udata, NULL, 0, 0);
	struct braid_dev *dev = to_dev(ib_pd->device);
	struct braid_pd *pd = to_pd(ib_pd);
	int number;

	if (!err)
		err = braid_quota_charge(&dev->quotas, BRAID_KIND_PD, &pd->holding);
	if (err)
		return err;
	number = ida_alloc_range(&dev->pds, 1, BRAID_MAX_PDS, GFP_KERNEL);
	if (number < 0) {
		braid_quota_refund(pd->holding);
		return number;
	}
	pd->number = number;
	return 0;
}

int braid_dealloc_pd(struct ib_pd *ib_pd, struct ib_udata *udata)
{
	int err = braid_check_destroyer(udata);

	if (err)
		return err;
	ida_free(&to_dev(ib_pd->device)->pds, to_pd(ib_pd)->number);
	braid_quota_refund(to_pd(ib_pd)->holding);
	return 0;
}
