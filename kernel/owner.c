// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Ties a ucontext to its owner, the address space that opened it. Only the owner may use the
 * ucontext, and its QPs and SRQs are destroyed when the owner exits or execs. The uverbs file
 * cannot serve for either purpose, because a child may inherit it and keep it open long after the
 * owner has gone.
 */
#include <linux/sched.h>

#include "braid.h"

static bool braid_owner_invalidate(struct mmu_interval_notifier *notifier,
				   const struct mmu_notifier_range *range, unsigned long sequence)
{
	if (range->event == MMU_NOTIFY_RELEASE)
		braid_destroy_owner_queues(container_of(notifier, struct braid_ucontext, owner));
	return true;
}

static const struct mmu_interval_notifier_ops owner_ops = { .invalidate = braid_owner_invalidate };

/*
 * Every interval notifier gets MMU_NOTIFY_RELEASE, so a one-byte interval is enough. A plain
 * mmu_notifier would cost an SRCU grace period to unregister.
 */
int braid_owner_bind(struct braid_ucontext *ucontext)
{
	int err = mmu_interval_notifier_insert(&ucontext->owner, current->mm, 0, 1, &owner_ops);

	/*
	 * Registering an mm's first notifier fails if any signal is pending, so restart the call.
	 */
	return err == -EINTR ? -ERESTARTNOINTR : err;
}

void braid_owner_unbind(struct braid_ucontext *ucontext)
{
	mmu_interval_notifier_remove(&ucontext->owner);
}

int braid_check_owner(const struct braid_ucontext *ucontext)
{
	return ucontext->owner.mm == current->mm ? 0 : -EACCES;
}

/*
 * Only the owner may destroy an object by an explicit call. The RDMA core's own clean-up runs in
 * whichever task closes the file last, and must be allowed too. It can be told apart because its
 * attribute bundle is empty.
 */
int braid_check_destroy(struct ib_udata *udata)
{
	struct uverbs_attr_bundle *attrs;

	if (!udata)
		return 0;
	attrs = container_of(udata, struct uverbs_attr_bundle, driver_udata);
	if (!attrs->ucore.inlen && bitmap_empty(attrs->attr_present, UVERBS_API_ATTR_BKEY_LEN))
		return 0;
	return braid_check_owner(udata_to_ucontext(udata));
}
