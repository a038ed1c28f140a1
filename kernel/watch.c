// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include <linux/mmu_notifier.h>
#include <linux/module.h>
#include <linux/sched.h>
#include <linux/slab.h>

#include "trace.h"
#include "watch.h"

#ifdef BRAID_TEST_NO_INVALIDATION
MODULE_INFO(test_build, "registrations are never invalidated");
#endif

struct braid_watch {
	struct mmu_interval_notifier notifier;
	unsigned long sequence; /* at braid_watch_begin() */

	/* Reclaim takes it, so nothing is allocated under it. */
	spinlock_t lock;
	bool unmapped; /* in part, since braid_watch_begin() */
	struct braid_page_table *table; /* both NULL until they are published */
	u8 *fresh;
};

/* These change only what may be done with a page, not which page it is. */
static bool is_harmless(enum mmu_notifier_event event)
{
	return event == MMU_NOTIFY_PROTECTION_VMA || event == MMU_NOTIFY_PROTECTION_PAGE ||
	       event == MMU_NOTIFY_SOFT_DIRTY;
}

/*
 * MMU_NOTIFY_CLEAR is not among them. It announces MADV_DONTNEED, but also a
 * migration or a huge page's split, which must not fail a transfer.
 */
static bool is_unmap(enum mmu_notifier_event event)
{
	return event == MMU_NOTIFY_UNMAP || event == MMU_NOTIFY_RELEASE;
}

static void revoke(struct braid_watch *watch, const struct mmu_notifier_range *range)
{
	const struct interval_tree_node *watched = &watch->notifier.interval_tree;
	unsigned long first = max(range->start, watched->start) >> PAGE_SHIFT;
	unsigned long last = min(range->end - 1, watched->last) >> PAGE_SHIFT;
	unsigned long base = watched->start >> PAGE_SHIFT;

	lockdep_assert_held(&watch->lock);
	watch->unmapped = true;
	if (watch->table)
		braid_page_table_clear(watch->table, first - base, last - base + 1);
}

/* Runs before the change, in any task, and perhaps in reclaim or under a folio's lock. */
static bool invalidate(struct mmu_interval_notifier *notifier,
		       const struct mmu_notifier_range *range, unsigned long sequence)
{
	struct braid_watch *watch = container_of(notifier, struct braid_watch, notifier);

	if (is_harmless(range->event) || __is_defined(BRAID_TEST_NO_INVALIDATION))
		return true;

	trace_braid_invalidate(notifier->interval_tree.start, range->start, range->end - 1,
			       is_unmap(range->event));
	spin_lock(&watch->lock);
	mmu_interval_set_seq(notifier, sequence);
	if (watch->fresh)
		WRITE_ONCE(*watch->fresh, 0);
	if (is_unmap(range->event))
		revoke(watch, range);
	spin_unlock(&watch->lock);
	return true;
}

static const struct mmu_interval_notifier_ops watch_ops = { .invalidate = invalidate };

struct braid_watch *braid_watch_start(unsigned long start, unsigned long length)
{
	struct braid_watch *watch = kzalloc(sizeof(*watch), GFP_KERNEL_ACCOUNT);
	int err;

	if (!watch)
		return ERR_PTR(-ENOMEM);
	spin_lock_init(&watch->lock);
	err = mmu_interval_notifier_insert(&watch->notifier, current->mm, start, length,
					   &watch_ops);
	if (err) {
		kfree(watch);
		return ERR_PTR(err);
	}
	return watch;
}

void braid_watch_stop(struct braid_watch *watch)
{
	mmu_interval_notifier_remove(&watch->notifier);
	if (watch->fresh)
		WRITE_ONCE(*watch->fresh, 0);
	kfree(watch);
}

void braid_watch_begin(struct braid_watch *watch)
{
	/* First, so that an unmap which is forgotten here is waited for below. */
	spin_lock(&watch->lock);
	watch->unmapped = false;
	spin_unlock(&watch->lock);
	watch->sequence = mmu_interval_read_begin(&watch->notifier);
}

bool braid_watch_disturbed(struct braid_watch *watch)
{
	return mmu_interval_check_retry(&watch->notifier, watch->sequence);
}

int braid_watch_publish(struct braid_watch *watch, struct braid_page_table *table, u8 *fresh)
{
	int err = -EFAULT;

	spin_lock(&watch->lock);
	if (!watch->unmapped) {
		watch->table = table;
		watch->fresh = fresh;
		WRITE_ONCE(*fresh, !mmu_interval_read_retry(&watch->notifier, watch->sequence));
		err = 0;
	}
	spin_unlock(&watch->lock);
	return err;
}
