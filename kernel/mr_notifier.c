// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include <linux/mmu_notifier.h>
#include <linux/sched/mm.h>
#include <linux/slab.h>
#include <linux/workqueue.h>

#include "kcompat.h"
#include "trace.h"
#include "mr_notifier.h"

/* Pages [first, end), counted from the page that holds the MR's first byte. */
struct page_range {
	size_t first;
	size_t end;
};

struct braid_mr_notifier {
	struct mmu_interval_notifier interval;
	unsigned long sequence; /* from the last mmu_interval_read_begin() */
	bool remote_access; /* peers may use the MR, so it needs revalidation */
	struct work_struct revalidate_work;

	/* Protects the fields below. Memory reclaim takes this lock, so never allocate under it. */
	spinlock_t lock;
	bool unmapped; /* some of the range was unmapped since the last read_begin */
	struct page_range pending; /* the pages that await revalidation; end is zero if none do */
	struct ib_umem *umem; /* this and the next two are NULL until they are attached */
	struct braid_page_table *table;
	u8 *mr_valid;
};

/*
 * Revalidation faults pages in, which can take any length of time. It has its own workqueue so that
 * it cannot hold up the admin queue's work items.
 */
static struct workqueue_struct *revalidate_wq;

int braid_mr_notifier_init(void)
{
	revalidate_wq = alloc_workqueue("braid_revalidation", WQ_UNBOUND, 0);
	return revalidate_wq ? 0 : -ENOMEM;
}

void braid_mr_notifier_exit(void)
{
	destroy_workqueue(revalidate_wq);
}

/* These events change the permissions of a page, but not which page is mapped. */
static bool is_protection_change(enum mmu_notifier_event event)
{
	return event == MMU_NOTIFY_PROTECTION_VMA || event == MMU_NOTIFY_PROTECTION_PAGE ||
	       event == MMU_NOTIFY_SOFT_DIRTY;
}

/*
 * Returns true for the events after which the pages are certainly gone. MMU_NOTIFY_CLEAR is not
 * one: it announces MADV_DONTNEED, but also a migration or the split of a huge page, which must not
 * fail a transfer. Only the result tells these apart, so braid_mr_revalidate() checks it.
 */
static bool is_unmap(enum mmu_notifier_event event)
{
	return event == MMU_NOTIFY_UNMAP || event == MMU_NOTIFY_RELEASE;
}

static struct page_range pages_within(const struct braid_mr_notifier *notifier,
				      unsigned long first_byte, unsigned long last_byte)
{
	const struct interval_tree_node *node = &notifier->interval.interval_tree;
	unsigned long base = node->start >> PAGE_SHIFT;

	return (struct page_range){
		.first = (max(first_byte, node->start) >> PAGE_SHIFT) - base,
		.end = (min(last_byte, node->last) >> PAGE_SHIFT) - base + 1,
	};
}

static void revoke(struct braid_mr_notifier *notifier, struct page_range pages)
{
	lockdep_assert_held(&notifier->lock);
	notifier->unmapped = true;
	if (notifier->table)
		braid_page_table_clear(notifier->table, pages.first, pages.end);
}

/*
 * Makes peers retry their operations from before the mapping changes until braid_mr_revalidate()
 * has checked these pages.
 */
static void suspend(struct braid_mr_notifier *notifier, struct page_range pages)
{
	lockdep_assert_held(&notifier->lock);
	if (!notifier->table || !notifier->remote_access)
		return;
	if (notifier->pending.end) {
		pages.first = min(pages.first, notifier->pending.first);
		pages.end = max(pages.end, notifier->pending.end);
	}
	notifier->pending = pages;
	braid_page_table_set_suspended(notifier->table, true);
	queue_work(revalidate_wq, &notifier->revalidate_work);
}

/*
 * Returns true if the address still maps the pinned page. The address is faulted in, because a
 * failed attempt at reclaim or migration may have left the page without a PTE. The fault also maps
 * a file's page again, so a truncation that has yet to remove that page must call the notifier
 * again.
 */
static bool still_maps(struct mm_struct *mm, unsigned long address, struct page *pinned)
{
	struct page *mapped;
	long found;

	/*
	 * The page was removed from its file, and a fault would refill the hole that was punched.
	 */
	if (!READ_ONCE(page_folio(pinned)->mapping))
		return false;
	mmap_read_lock(mm);
	found = get_user_pages_remote(mm, address, 1, FOLL_FORCE, &mapped, NULL);
	mmap_read_unlock(mm);
	if (found != 1)
		return false;
	put_page(mapped);
	return mapped == pinned;
}

static void revoke_replaced(struct braid_mr_notifier *notifier, struct page_range pages)
{
	unsigned long base = notifier->interval.interval_tree.start & PAGE_MASK;
	struct sg_table *sgt = &notifier->umem->sgt_append.sgt;
	struct sg_page_iter pinned;
	size_t page = pages.first;

	for_each_sgtable_page(sgt, &pinned, pages.first)
	{
		if (braid_page_table_is_valid(notifier->table, page) &&
		    !still_maps(notifier->interval.mm, base + page * PAGE_SIZE,
				sg_page_iter_page(&pinned)))
			braid_page_table_clear(notifier->table, page, page + 1);
		if (++page == pages.end)
			break;
		cond_resched();
	}
}

static void braid_mr_revalidate(struct work_struct *work)
{
	struct braid_mr_notifier *notifier = container_of(work, struct braid_mr_notifier,
							  revalidate_work);
	struct mm_struct *mm = notifier->interval.mm;
	struct page_range pages;

	spin_lock(&notifier->lock);
	pages = notifier->pending;
	notifier->pending.end = 0;
	spin_unlock(&notifier->lock);

	/* The previous run may already have handled the pages for which this one was queued. */
	if (!pages.end)
		return;
	if (mmget_not_zero(mm)) {
		/*
		 * Wait until the invalidations in progress have finished changing the page tables.
		 */
		mmu_interval_read_begin(&notifier->interval);
		revoke_replaced(notifier, pages);
		mmput(mm);
	} else {
		braid_page_table_clear(notifier->table, pages.first, pages.end);
	}

	spin_lock(&notifier->lock);
	if (!notifier->pending.end)
		braid_page_table_set_suspended(notifier->table, false);
	spin_unlock(&notifier->lock);
}

/* Runs before the mapping changes, in any task, possibly in reclaim or under a folio lock. */
static bool braid_mr_invalidate(struct mmu_interval_notifier *interval,
				const struct mmu_notifier_range *range, unsigned long sequence)
{
	struct braid_mr_notifier *notifier = container_of(interval, struct braid_mr_notifier,
							  interval);
	struct page_range pages = pages_within(notifier, range->start, range->end - 1);

	if (is_protection_change(range->event))
		return true;

	trace_braid_invalidate(interval->interval_tree.start, range->start, range->end - 1,
			       is_unmap(range->event));
	spin_lock(&notifier->lock);
	mmu_interval_set_seq(interval, sequence);
	if (notifier->mr_valid)
		WRITE_ONCE(*notifier->mr_valid, 0);
	if (is_unmap(range->event))
		revoke(notifier, pages);
	else
		suspend(notifier, pages);
	spin_unlock(&notifier->lock);
	return true;
}

static const struct mmu_interval_notifier_ops mr_notifier_ops = { .invalidate =
									  braid_mr_invalidate };

struct braid_mr_notifier *braid_mr_notifier_create(unsigned long start, unsigned long length,
						   bool remote_access)
{
	struct braid_mr_notifier *notifier = kzalloc(sizeof(*notifier), GFP_KERNEL_ACCOUNT);
	int err;

	if (!notifier)
		return ERR_PTR(-ENOMEM);
	notifier->remote_access = remote_access;
	INIT_WORK(&notifier->revalidate_work, braid_mr_revalidate);
	spin_lock_init(&notifier->lock);
	err = mmu_interval_notifier_insert(&notifier->interval, current->mm, start, length,
					   &mr_notifier_ops);
	if (err) {
		kfree(notifier);
		return ERR_PTR(err);
	}
	return notifier;
}

void braid_mr_notifier_destroy(struct braid_mr_notifier *notifier)
{
	/*
	 * The work item uses the interval notifier, so cancel it first. Clearing remote_access
	 * keeps an invalidation from queuing it again.
	 */
	spin_lock(&notifier->lock);
	notifier->remote_access = false;
	spin_unlock(&notifier->lock);
	cancel_work_sync(&notifier->revalidate_work);
	mmu_interval_notifier_remove(&notifier->interval);
	if (notifier->mr_valid)
		WRITE_ONCE(*notifier->mr_valid, 0);
	kfree(notifier);
}

void braid_mr_notifier_read_begin(struct braid_mr_notifier *notifier)
{
	/*
	 * Clear the flag first. mmu_interval_read_begin() then waits for any unmap that had set it,
	 * so the pages are pinned after that unmap.
	 */
	spin_lock(&notifier->lock);
	notifier->unmapped = false;
	spin_unlock(&notifier->lock);
	notifier->sequence = mmu_interval_read_begin(&notifier->interval);
}

bool braid_mr_notifier_check_retry(struct braid_mr_notifier *notifier)
{
	return mmu_interval_check_retry(&notifier->interval, notifier->sequence);
}

int braid_mr_notifier_attach(struct braid_mr_notifier *notifier, struct ib_umem *umem,
			     struct braid_page_table *table, u8 *mr_valid)
{
	int err = -EFAULT;

	spin_lock(&notifier->lock);
	if (!notifier->unmapped) {
		bool changed = mmu_interval_read_retry(&notifier->interval, notifier->sequence);

		notifier->umem = umem;
		notifier->table = table;
		notifier->mr_valid = mr_valid;
		WRITE_ONCE(*mr_valid, !changed);
		if (changed)
			suspend(notifier, (struct page_range){ 0, table->pages });
		err = 0;
	}
	spin_unlock(&notifier->lock);
	return err;
}
