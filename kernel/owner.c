// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * A context belongs to the address space that opened it. Its file says nothing
 * about that: a child may inherit it, and keep it long after the owner has ended.
 */
#include <linux/sched.h>

#include "braid.h"

static bool owner_changed(struct mmu_interval_notifier *notifier,
			  const struct mmu_notifier_range *range, unsigned long sequence)
{
	if (range->event == MMU_NOTIFY_RELEASE)
		braid_end_queue_pairs(container_of(notifier, struct braid_context, owner));
	return true;
}

static const struct mmu_interval_notifier_ops owner_ops = { .invalidate = owner_changed };

/*
 * Every interval hears of the end, so any will do. A plain mmu_notifier would
 * cost a grace period to remove.
 */
int braid_owner_bind(struct braid_context *context)
{
	int err = mmu_interval_notifier_insert(&context->owner, current->mm, 0, 1, &owner_ops);

	/* An address space's first notifier gives way to any signal. */
	return err == -EINTR ? -ERESTARTNOINTR : err;
}

void braid_owner_unbind(struct braid_context *context)
{
	mmu_interval_notifier_remove(&context->owner);
}

int braid_check_owner(const struct braid_context *context)
{
	return context->owner.mm == current->mm ? 0 : -EACCES;
}

/* The core's own cleaning up, in whichever task closes the file last, has no arguments. */
int braid_check_destroyer(struct ib_udata *udata)
{
	struct uverbs_attr_bundle *call;

	if (!udata)
		return 0;
	call = container_of(udata, struct uverbs_attr_bundle, driver_udata);
	if (!call->ucore.inlen && bitmap_empty(call->attr_present, UVERBS_API_ATTR_BKEY_LEN))
		return 0;
	return braid_check_owner(udata_context(udata));
}
