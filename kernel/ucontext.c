// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Ucontexts, the memory that a process may mmap() through one, and PDs. */
#include <linux/kmemleak.h>
#include <linux/mm.h>

#include "braid.h"

/* In mmap(), page offset zero is the doorbell page, and any other selects an mmap entry. */
#define DOORBELL_PGOFF 0
#define ENTRY_PGOFFS XA_LIMIT(1, INT_MAX)

int braid_mmap_entry_alloc(struct braid_mmap_entry *entry, size_t size, bool writable)
{
	entry->size = PAGE_ALIGN(size);
	entry->writable = writable;
	entry->memory = alloc_pages_exact(entry->size, GFP_KERNEL_ACCOUNT | __GFP_ZERO |
							       __GFP_RETRY_MAYFAIL | __GFP_NOWARN);
	if (!entry->memory)
		return -ENOMEM;
	/* kmemleak tracks only slab and vmalloc() memory unless it is told about other memory. */
	kmemleak_alloc(entry->memory, entry->size, 1, GFP_KERNEL);
	return 0;
}

void braid_mmap_entry_free(struct braid_mmap_entry *entry)
{
	kmemleak_free(entry->memory);
	free_pages_exact(entry->memory, entry->size);
}

/* Gives the entry a page offset in this ucontext, and describes it to user space in *mapping. */
int braid_mmap_entry_insert(struct braid_ucontext *ucontext, struct braid_mmap_entry *entry,
			    struct braid_abi_mapping *mapping)
{
	int err = xa_alloc(&ucontext->mmap_entries, &entry->pgoff, entry, ENTRY_PGOFFS, GFP_KERNEL);

	mapping->offset = (u64)entry->pgoff << PAGE_SHIFT;
	mapping->size = entry->size;
	return err;
}

/* Does nothing if the entry was never inserted. */
void braid_mmap_entry_remove(struct braid_ucontext *ucontext, struct braid_mmap_entry *entry)
{
	mutex_lock(&ucontext->mmap_entries_lock);
	xa_cmpxchg(&ucontext->mmap_entries, entry->pgoff, entry, NULL, 0);
	mutex_unlock(&ucontext->mmap_entries_lock);
}

/*
 * vm_insert_page() takes a reference on each page, so the mapping keeps its contents after the
 * device is removed. rdma_user_mmap_io() would instead replace all pages with one scratch page, in
 * which the process would read false CQEs and would never see braid_abi_status.gone.
 */
static int mmap_pages(struct braid_ucontext *ucontext, struct vm_area_struct *vma)
{
	struct braid_mmap_entry *entry = xa_load(&ucontext->mmap_entries, vma->vm_pgoff);
	int err = 0;

	lockdep_assert_held(&ucontext->mmap_entries_lock);
	if (!entry || vma->vm_end - vma->vm_start != entry->size)
		return -EINVAL;
	if (!entry->writable) {
		if (vma->vm_flags & VM_WRITE)
			return -EPERM;
		vm_flags_mod(vma, 0, VM_MAYWRITE);
	}
	for (size_t offset = 0; !err && offset < entry->size; offset += PAGE_SIZE)
		err = vm_insert_page(vma, vma->vm_start + offset,
				     virt_to_page(entry->memory + offset));
	return err;
}

static int mmap_doorbell(struct braid_ucontext *ucontext, struct vm_area_struct *vma)
{
	struct pci_dev *pdev = to_dev(ucontext->ib.device)->hw.pdev;
	unsigned long first = PHYS_PFN(pci_resource_start(pdev, BRAID_BAR_DOORBELLS));
	int err = braid_prepare_remap(vma);

	if (err)
		return err;
	return rdma_user_mmap_io(&ucontext->ib, vma, first + ucontext->doorbell_page, PAGE_SIZE,
				 pgprot_noncached(vma->vm_page_prot), NULL);
}

int braid_mmap(struct ib_ucontext *ibucontext, struct vm_area_struct *vma)
{
	struct braid_ucontext *ucontext = to_ucontext(ibucontext);
	int err = braid_check_owner(ucontext);

	if (err)
		return err;
	if (!(vma->vm_flags & VM_SHARED) || vma->vm_flags & VM_EXEC)
		return -EINVAL;
	vm_flags_mod(vma, VM_DONTCOPY | VM_DONTEXPAND, VM_MAYEXEC);
	if (vma->vm_pgoff == DOORBELL_PGOFF)
		return mmap_doorbell(ucontext, vma);

	mutex_lock(&ucontext->mmap_entries_lock);
	err = mmap_pages(ucontext, vma);
	mutex_unlock(&ucontext->mmap_entries_lock);
	return err;
}

void braid_ucontexts_mark_gone(struct braid_dev *dev)
{
	struct ib_event fatal = { .device = &dev->ib, .event = IB_EVENT_DEVICE_FATAL };
	struct braid_ucontext *ucontext;
	unsigned long page;

	xa_lock(&dev->ucontexts);
	xa_for_each(&dev->ucontexts, page, ucontext) {
		struct braid_abi_status *status = ucontext->status.memory;

		WRITE_ONCE(status->gone, cpu_to_le32(1));
	}
	/*
	 * Only a registered device may dispatch events, and a ucontext keeps it registered. On
	 * removal the RDMA core sends this event itself.
	 */
	if (!xa_empty(&dev->ucontexts) && !READ_ONCE(dev->removing))
		ib_dispatch_event(&fatal);
	xa_unlock(&dev->ucontexts);
}

static int check_features(struct braid_dev *dev, const struct braid_abi_context_request *request)
{
	u32 lacking = request->features_required & ~dev->hw.features;
	u32 needed = dev->hw.features_required & ~request->features_supported;

	if (lacking)
		dev_notice_ratelimited(
			&dev->hw.pdev->dev,
			"%s requires features %#x that are missing: upgrade braid.ko and braid-nic\n",
			current->comm, lacking);
	else if (needed)
		dev_notice_ratelimited(&dev->hw.pdev->dev,
				       "%s lacks the required features %#x: upgrade its provider\n",
				       current->comm, needed);
	return lacking || needed ? -EOPNOTSUPP : 0;
}

static int read_ucontext_request(struct braid_dev *dev, struct ib_udata *udata,
				 struct braid_abi_context_request *request)
{
	int err = braid_copy_request(udata, request, sizeof(*request));

	if (err)
		return err;
	if (request->abi_version != BRAID_ABI_VERSION) {
		dev_notice_ratelimited(
			&dev->hw.pdev->dev,
			"%s has ABI version %u and this driver %u: use a provider and braid.ko from one release\n",
			current->comm, request->abi_version, BRAID_ABI_VERSION);
		return -EPROTO;
	}
	return request->reserved ? -EOPNOTSUPP : check_features(dev, request);
}

static int init_ucontext(struct braid_dev *dev, struct braid_ucontext *ucontext)
{
	int err = braid_quota_charge(&dev->quotas, BRAID_RES_UCONTEXT, &ucontext->usage);

	if (err)
		return err;
	err = braid_owner_bind(ucontext);
	if (err)
		goto uncharge;
	err = braid_mmap_entry_alloc(&ucontext->status, sizeof(struct braid_abi_status), false);
	if (err)
		goto unbind;
	err = xa_alloc(&dev->ucontexts, &ucontext->doorbell_page, ucontext,
		       XA_LIMIT(0, BRAID_DOORBELL_PAGES - 1), GFP_KERNEL);
	if (err)
		goto free_status;
	return 0;

free_status:
	braid_mmap_entry_free(&ucontext->status);
unbind:
	braid_owner_unbind(ucontext);
uncharge:
	braid_quota_uncharge(ucontext->usage);
	return err == -EBUSY ? -ENOSPC : err;
}

int braid_alloc_ucontext(struct ib_ucontext *ibucontext, struct ib_udata *udata)
{
	struct braid_abi_context_reply reply = { .doorbell = { DOORBELL_PGOFF, PAGE_SIZE } };
	struct braid_ucontext *ucontext = to_ucontext(ibucontext);
	struct braid_dev *dev = to_dev(ibucontext->device);
	struct braid_abi_context_request request;
	int err;

	err = read_ucontext_request(dev, udata, &request);
	if (err)
		return err;
	ucontext->features = request.features_supported & dev->hw.features;
	reply.features = ucontext->features;
	mutex_init(&ucontext->mmap_entries_lock);
	xa_init_flags(&ucontext->mmap_entries, XA_FLAGS_ALLOC);
	spin_lock_init(&ucontext->queues_lock);
	INIT_LIST_HEAD(&ucontext->queues);
	err = init_ucontext(dev, ucontext);
	if (err)
		return err;

	/*
	 * Check only now that the ucontext is in dev->ucontexts. If the NIC dies after this,
	 * braid_ucontexts_mark_gone() will find it there.
	 */
	err = braid_admin_alive(&dev->admin) ? 0 : -EIO;
	if (!err)
		err = braid_mmap_entry_insert(ucontext, &ucontext->status, &reply.status);
	if (!err)
		err = braid_write_reply(udata, &reply, sizeof(reply));
	if (err)
		braid_dealloc_ucontext(ibucontext);
	return err;
}

/*
 * The doorbell page can be reused at once, and so can a PD's number. The admin queue runs in order,
 * and the commands that destroy their old users are ahead of any command that reuses them.
 */
void braid_dealloc_ucontext(struct ib_ucontext *ibucontext)
{
	struct braid_ucontext *ucontext = to_ucontext(ibucontext);

	braid_owner_unbind(ucontext);
	xa_erase(&to_dev(ibucontext->device)->ucontexts, ucontext->doorbell_page);
	xa_destroy(&ucontext->mmap_entries);
	braid_mmap_entry_free(&ucontext->status);
	mutex_destroy(&ucontext->mmap_entries_lock);
	braid_quota_uncharge(ucontext->usage);
}

int braid_alloc_pd(struct ib_pd *ibpd, struct ib_udata *udata)
{
	int err = braid_read_request(udata, NULL, 0) ?: braid_write_reply(udata, NULL, 0);
	struct braid_dev *dev = to_dev(ibpd->device);
	struct braid_pd *pd = to_pd(ibpd);
	int number;

	if (!err)
		err = braid_quota_charge(&dev->quotas, BRAID_RES_PD, &pd->usage);
	if (err)
		return err;
	number = ida_alloc_range(&dev->pds, 1, BRAID_MAX_PDS, GFP_KERNEL);
	if (number < 0) {
		braid_quota_uncharge(pd->usage);
		return number;
	}
	pd->number = number;
	return 0;
}

int braid_dealloc_pd(struct ib_pd *ibpd, struct ib_udata *udata)
{
	int err = braid_check_destroy(udata);

	if (err)
		return err;
	ida_free(&to_dev(ibpd->device)->pds, to_pd(ibpd)->number);
	braid_quota_uncharge(to_pd(ibpd)->usage);
	return 0;
}
