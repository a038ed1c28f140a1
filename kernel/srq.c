// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* SRQs. A process posts to one, and sets its limit, in memory that it shares with the NIC. */
#include "ring.h"

static void srq_event(struct braid_queue *queue, enum ib_event_type type)
{
	struct ib_srq *ibsrq = &container_of(queue, struct braid_srq, queue)->ib;
	struct ib_event event = { .device = ibsrq->device, .element.srq = ibsrq, .event = type };

	ibsrq->event_handler(&event, ibsrq->srq_context);
}

static int create_hw_srq(struct braid_srq *srq, u32 depth)
{
	struct braid_command command = { .opcode = cpu_to_le32(BRAID_ADMIN_CREATE_SRQ) };

	command.create_srq = (struct braid_create_srq){
		.memory = cpu_to_le64(srq->queue.ring->dma),
		.depth = cpu_to_le32(depth),
		.pd = cpu_to_le32(to_pd(srq->ib.pd)->number),
	};
	return braid_object_create(&srq->queue.ring->object, &command, NULL);
}

int braid_create_srq(struct ib_srq *ibsrq, struct ib_srq_init_attr *attr, struct ib_udata *udata)
{
	struct braid_queue *queue = &to_srq(ibsrq)->queue;
	struct braid_abi_srq_reply reply = {};
	u32 depth = attr->attr.max_wr;
	int err;

	err = braid_read_request(udata, NULL, 0);
	if (err)
		return err;
	queue->ucontext = udata_to_ucontext(udata);
	if (!(queue->ucontext->features & BRAID_FEATURE_VERBS) || attr->srq_type != IB_SRQT_BASIC)
		return -EOPNOTSUPP;
	if (!braid_valid_depth(depth, BRAID_MAX_RECEIVE_DEPTH) ||
	    attr->attr.max_sge > BRAID_MAX_SGES)
		return -EINVAL;

	queue->table = &to_dev(ibsrq->device)->srqs;
	queue->on_event = srq_event;
	queue->ring = braid_ring_alloc(queue->ucontext, braid_srq_memory_size(depth));
	if (IS_ERR(queue->ring))
		return PTR_ERR(queue->ring);
	err = create_hw_srq(to_srq(ibsrq), depth);
	if (err)
		return err;
	attr->attr.max_sge = BRAID_MAX_SGES;
	reply.number = queue->ring->object.handle;
	return braid_queue_publish(queue, udata, &reply, sizeof(reply), &reply.rings);
}

int braid_destroy_srq(struct ib_srq *ibsrq, struct ib_udata *udata)
{
	return braid_queue_destroy(&to_srq(ibsrq)->queue, udata);
}
