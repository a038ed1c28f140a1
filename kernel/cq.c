// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* CQs, and their completion-channel events. */
#include "ring.h"
#include "uapi/braid_queue.h"

/* All CQs share one vector. The NIC sets a CQ's byte in cq_events before it interrupts. */
void braid_dispatch_cq_events(struct braid_dev *dev)
{
	u8 *events = dev->admin.area->cq_events;
	struct braid_cq *cq;
	unsigned long number;

	xa_lock(&dev->cqs);
	xa_for_each(&dev->cqs, number, cq) {
		if (!READ_ONCE(events[number]))
			continue;
		WRITE_ONCE(events[number], 0);
		mb(); /* clear the byte before the consumer can arm the CQ again */
		cq->ib.comp_handler(&cq->ib, cq->ib.cq_context);
	}
	xa_unlock(&dev->cqs);
}

/* Sends every CQ an event, armed or not, so that sleeping processes learn that the NIC is gone. */
void braid_notify_all_cqs(struct braid_dev *dev)
{
	struct braid_cq *cq;
	unsigned long number, flags;

	xa_lock_irqsave(&dev->cqs, flags);
	xa_for_each(&dev->cqs, number, cq)
		cq->ib.comp_handler(&cq->ib, cq->ib.cq_context);
	xa_unlock_irqrestore(&dev->cqs, flags);
}

static int enable_cq_events(struct braid_dev *dev, struct braid_cq *cq)
{
	u64 number = cq->ring->object.handle;

	if (number >= BRAID_MAX_CQS)
		return -EIO;
	/* An earlier CQ with this number may have left an event pending. */
	WRITE_ONCE(dev->admin.area->cq_events[number], 0);
	return xa_insert_irq(&dev->cqs, number, cq, GFP_KERNEL);
}

static int create_hw_cq(struct braid_cq *cq, u32 depth)
{
	struct braid_command command = { .opcode = cpu_to_le32(BRAID_ADMIN_CREATE_CQ) };

	command.create_cq.memory = cpu_to_le64(cq->ring->dma);
	command.create_cq.depth = cpu_to_le32(depth);
	return braid_object_create(&cq->ring->object, &command, NULL);
}

int braid_create_cq(struct ib_cq *ibcq, const struct ib_cq_init_attr *attr,
		    BRAID_CREATE_CQ_ATTRS *attrs)
{
	struct ib_udata *udata = attrs ? braid_cq_udata(attrs) : NULL;
	struct braid_abi_cq_reply reply = {};
	struct braid_cq *cq = to_cq(ibcq);
	int err;

	err = braid_read_request(udata, NULL, 0);
	if (err)
		return err;
	if (attr->flags)
		return -EOPNOTSUPP;
	if (!braid_valid_depth(attr->cqe, BRAID_MAX_CQ_DEPTH))
		return -EINVAL;

	cq->ring = braid_ring_alloc(udata_to_ucontext(udata), braid_cq_memory_size(attr->cqe));
	if (IS_ERR(cq->ring))
		return PTR_ERR(cq->ring);
	err = create_hw_cq(cq, attr->cqe);
	if (err)
		return err;
	ibcq->cqe = attr->cqe;
	reply.number = cq->ring->object.handle;

	err = braid_mmap_entry_insert(cq->ring->ucontext, &cq->ring->mmap_entry, &reply.rings);
	if (!err)
		err = braid_write_reply(udata, &reply, sizeof(reply));
	if (!err)
		err = enable_cq_events(to_dev(ibcq->device), cq);
	if (err)
		braid_ring_destroy(cq->ring);
	return err;
}

int braid_destroy_cq(struct ib_cq *ibcq, struct ib_udata *udata)
{
	struct braid_ring *ring = to_cq(ibcq)->ring;
	int err = braid_check_destroy(udata);

	if (err)
		return err;
	xa_erase_irq(&to_dev(ibcq->device)->cqs, ring->object.handle);
	braid_ring_destroy(ring);
	return 0;
}
