// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* What QPs and SRQs have in common: their asynchronous events, and their end with the owner. */
#include "ring.h"

static const enum ib_event_type event_types[BRAID_EVENTS] = {
	[BRAID_EVENT_QP_FATAL] = IB_EVENT_QP_FATAL,
	[BRAID_EVENT_QP_REQ_ERR] = IB_EVENT_QP_REQ_ERR,
	[BRAID_EVENT_QP_ACCESS_ERR] = IB_EVENT_QP_ACCESS_ERR,
	[BRAID_EVENT_COMM_EST] = IB_EVENT_COMM_EST,
	[BRAID_EVENT_SQ_DRAINED] = IB_EVENT_SQ_DRAINED,
	[BRAID_EVENT_LAST_WQE_REACHED] = IB_EVENT_QP_LAST_WQE_REACHED,
	[BRAID_EVENT_SRQ_LIMIT] = IB_EVENT_SRQ_LIMIT_REACHED,
};

static_assert(BRAID_MAX_SRQS == BRAID_MAX_QPS, "one bound serves both tables");

static union braid_pending_events *pending_events(struct braid_dev *dev, const struct xarray *table)
{
	return table == &dev->qps ? dev->admin.area->qp_events : dev->admin.area->srq_events;
}

static void dispatch_table(struct braid_dev *dev, struct xarray *table)
{
	union braid_pending_events *pending = pending_events(dev, table);
	struct braid_queue *queue;
	unsigned long number;

	xa_lock(table);
	xa_for_each(table, number, queue) {
		/* With one load, no error is seen after the LAST_WQE_REACHED that it caused. */
		union braid_pending_events seen = { .any = READ_ONCE(pending[number].any) };

		for (int event = 0; event < BRAID_EVENTS; event++) {
			if (!seen.raised[event])
				continue;
			WRITE_ONCE(pending[number].raised[event], 0);
			mb(); /* clear the byte before the consumer can cause the event again */
			queue->on_event(queue, event_types[event]);
		}
	}
	xa_unlock(table);
}

void braid_dispatch_async_events(struct braid_dev *dev)
{
	if (!READ_ONCE(dev->admin.area->async_pending))
		return;
	WRITE_ONCE(dev->admin.area->async_pending, 0);
	mb(); /* an event that the scan misses must set the byte again */
	dispatch_table(dev, &dev->qps);
	dispatch_table(dev, &dev->srqs);
}

static int enable_events(struct braid_queue *queue)
{
	struct braid_dev *dev = to_dev(queue->ucontext->ib.device);
	u64 number = queue->ring->object.handle;

	if (number >= BRAID_MAX_QPS)
		return -EIO;
	/* An earlier queue with this number may have left events pending. */
	WRITE_ONCE(pending_events(dev, queue->table)[number].any, 0);
	return xa_insert_irq(queue->table, number, queue, GFP_KERNEL);
}

/*
 * Hands a queue that the NIC has just created to the process. mapping points into the reply. On
 * failure the queue is destroyed.
 */
int braid_queue_publish(struct braid_queue *queue, struct ib_udata *udata, void *reply, size_t size,
			struct braid_abi_mapping *mapping)
{
	struct braid_ucontext *ucontext = queue->ucontext;
	int err = braid_mmap_entry_insert(ucontext, &queue->ring->mmap_entry, mapping);

	if (!err)
		err = braid_write_reply(udata, reply, size);
	if (!err)
		err = enable_events(queue);
	if (err) {
		braid_ring_destroy(queue->ring);
		return err;
	}
	spin_lock(&ucontext->queues_lock);
	list_add(&queue->entry, &ucontext->queues);
	spin_unlock(&ucontext->queues_lock);
	return 0;
}

/* This precedes the destroy command, after which the NIC may give the number to another queue. */
static void unpublish(struct braid_queue *queue)
{
	lockdep_assert_held(&queue->ucontext->queues_lock);
	list_del_init(&queue->entry);
	xa_erase_irq(queue->table, queue->ring->object.handle);
}

int braid_queue_destroy(struct braid_queue *queue, struct ib_udata *udata)
{
	int err = braid_check_destroy(udata);
	bool exists;

	if (err)
		return err;
	spin_lock(&queue->ucontext->queues_lock);
	exists = !list_empty(&queue->entry);
	if (exists)
		unpublish(queue);
	spin_unlock(&queue->ucontext->queues_lock);

	if (exists)
		braid_ring_destroy(queue->ring);
	return 0;
}

/*
 * Destroys a ucontext's QPs and SRQs in the NIC when its owner exits or execs, so that peers learn
 * of that at once. Called from an MMU notifier, and never sleeps. The RDMA core keeps its objects
 * until the file is closed.
 *
 * The newest queue goes first, so each SRQ follows its QPs. braid_queue_destroy() takes queues_lock
 * too, so these commands are queued before the core can go on to destroy the CQs.
 */
void braid_destroy_owner_queues(struct braid_ucontext *ucontext)
{
	struct braid_queue *queue, *next;

	spin_lock(&ucontext->queues_lock);
	list_for_each_entry_safe(queue, next, &ucontext->queues, entry) {
		unpublish(queue);
		braid_ring_destroy_async(queue->ring);
	}
	spin_unlock(&ucontext->queues_lock);
}
