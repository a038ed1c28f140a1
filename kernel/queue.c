// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Completion queues, their interrupt, and queue pairs. */
#include <linux/interrupt.h>
#include <linux/log2.h>

#include "ring.h"
#include "uapi/braid_queue.h"

static bool valid_depth(u32 depth, u32 limit)
{
	return is_power_of_2(depth) && depth <= limit;
}

irqreturn_t braid_completion_interrupt(int irq, void *data)
{
	struct braid_dev *dev = data;
	u8 *events = dev->admin.area->cq_events;
	struct braid_cq *cq;
	unsigned long number;

	xa_lock(&dev->cqs);
	xa_for_each(&dev->cqs, number, cq) {
		if (!READ_ONCE(events[number]))
			continue;
		WRITE_ONCE(events[number], 0);
		mb(); /* cleared before the consumer can arm the queue again */
		cq->ib.comp_handler(&cq->ib, cq->ib.cq_context);
	}
	xa_unlock(&dev->cqs);
	return IRQ_HANDLED;
}

/* Gives every queue an event, armed or not, so that those who sleep find that the NIC is gone. */
void braid_wake_consumers(struct braid_dev *dev)
{
	struct braid_cq *cq;
	unsigned long number, flags;

	xa_lock_irqsave(&dev->cqs, flags);
	xa_for_each(&dev->cqs, number, cq)
		cq->ib.comp_handler(&cq->ib, cq->ib.cq_context);
	xa_unlock_irqrestore(&dev->cqs, flags);
}

static int route_events(struct braid_dev *dev, struct braid_cq *cq)
{
	u64 number = cq->ring->object.handle;

	if (number >= BRAID_MAX_CQS)
		return -EIO;
	/* The number's last owner may have left one. */
	WRITE_ONCE(dev->admin.area->cq_events[number], 0);
	return xa_insert_irq(&dev->cqs, number, cq, GFP_KERNEL);
}

static int start_cq(struct braid_cq *cq, u32 depth)
{
	struct braid_command command = { .opcode = cpu_to_le32(BRAID_ADMIN_CREATE_CQ) };

	command.create_cq.memory = cpu_to_le64(cq->ring->dma);
	command.create_cq.depth = cpu_to_le32(depth);
	return braid_object_create(&cq->ring->object, &command, NULL);
}

int braid_create_cq(struct ib_cq *ib_cq, const struct ib_cq_init_attr *attr, BRAID_CQ_CALL *call)
{
	struct ib_udata *udata = call ? braid_cq_udata(call) : NULL;
	struct braid_abi_cq_reply reply = {};
	struct braid_cq *cq = to_cq(ib_cq);
	int err;

	err = braid_read_request(udata, NULL, 0, sizeof(reply));
	if (err)
		return err;
	if (attr->flags)
		return -EOPNOTSUPP;
	if (!valid_depth(attr->cqe, BRAID_MAX_CQ_DEPTH))
		return -EINVAL;

	cq->ring = braid_ring_alloc(udata_context(udata), braid_cq_memory_size(attr->cqe));
	if (IS_ERR(cq->ring))
		return PTR_ERR(cq->ring);
	err = start_cq(cq, attr->cqe);
	if (err)
		return err;
	ib_cq->cqe = attr->cqe;
	reply.number = cq->ring->object.handle;

	err = braid_context_offer(cq->ring->context, &cq->ring->shared, &reply.rings);
	if (!err)
		err = ib_copy_to_udata(udata, &reply, sizeof(reply));
	if (!err)
		err = route_events(to_dev(ib_cq->device), cq);
	if (err)
		braid_ring_destroy(cq->ring);
	return err;
}

int braid_destroy_cq(struct ib_cq *ib_cq, struct ib_udata *udata)
{
	struct braid_ring *ring = to_cq(ib_cq)->ring;
	int err = braid_check_destroyer(udata);

	if (err)
		return err;
	xa_erase_irq(&to_dev(ib_cq->device)->cqs, ring->object.handle);
	braid_ring_destroy(ring);
	return 0;
}

static int check_qp(const struct ib_qp_init_attr *attr, const struct braid_abi_qp_request *request)
{
	if (attr->qp_type != IB_QPT_DRIVER || attr->create_flags || attr->srq)
		return -EOPNOTSUPP;
	if (!attr->send_cq || attr->recv_cq != attr->send_cq ||
	    !valid_depth(attr->cap.max_send_wr, BRAID_MAX_SEND_DEPTH) ||
	    !valid_depth(attr->cap.max_recv_wr, BRAID_MAX_RECEIVE_DEPTH))
		return -EINVAL;
	if (request->reserved || !request->timeout_ms || request->timeout_ms > BRAID_MAX_TIMEOUT_MS)
		return -EINVAL;
	return 0;
}

static int start_qp(struct braid_qp *qp, const struct ib_qp_init_attr *attr,
		    const struct braid_abi_qp_request *request, struct braid_address *address)
{
	struct braid_command command = { .opcode = cpu_to_le32(BRAID_ADMIN_CREATE_QP) };

	command.create_qp = (struct braid_create_qp){
		.memory = cpu_to_le64(qp->ring->dma),
		.job_key = cpu_to_le64(request->job_key),
		.send_depth = cpu_to_le32(qp->cap.max_send_wr),
		.receive_depth = cpu_to_le32(qp->cap.max_recv_wr),
		.cq = cpu_to_le32(to_cq(attr->send_cq)->ring->object.handle),
		.pd = cpu_to_le32(to_pd(qp->ib.pd)->number),
		.doorbell_page = cpu_to_le32(qp->context->doorbell_page),
		.timeout_ms = cpu_to_le32(request->timeout_ms),
	};
	return braid_object_create(&qp->ring->object, &command, address);
}

int braid_create_qp(struct ib_qp *ib_qp, struct ib_qp_init_attr *attr, struct ib_udata *udata)
{
	struct braid_abi_qp_request request;
	struct braid_abi_qp_reply reply = {};
	struct braid_qp *qp = to_qp(ib_qp);
	int err;

	err = braid_read_request(udata, &request, sizeof(request), sizeof(reply));
	if (!err)
		err = check_qp(attr, &request);
	if (err)
		return err;

	attr->cap.max_send_sge = 1;
	attr->cap.max_recv_sge = 1;
	attr->cap.max_inline_data = BRAID_MAX_INLINE;
	qp->cap = attr->cap;
	qp->context = udata_context(udata);
	qp->ring = braid_ring_alloc(qp->context,
				    braid_qp_memory_size(qp->cap.max_send_wr, qp->cap.max_recv_wr));
	if (IS_ERR(qp->ring))
		return PTR_ERR(qp->ring);
	err = start_qp(qp, attr, &request, &reply.address);
	if (err)
		return err;
	ib_qp->qp_num = qp->ring->object.handle;
	ib_qp->port = 1;

	err = braid_context_offer(qp->context, &qp->ring->shared, &reply.rings);
	if (!err)
		err = ib_copy_to_udata(udata, &reply, sizeof(reply));
	if (err) {
		braid_ring_destroy(qp->ring);
		return err;
	}
	spin_lock(&qp->context->qps_lock);
	list_add(&qp->link, &qp->context->qps);
	spin_unlock(&qp->context->qps_lock);
	return 0;
}

/* A queue pair is ready from the start; `rdma res` asks all the same. */
int braid_query_qp(struct ib_qp *ib_qp, struct ib_qp_attr *attr, int mask,
		   struct ib_qp_init_attr *init_attr)
{
	bool alive = braid_admin_alive(&to_dev(ib_qp->device)->admin);
	bool ended = list_empty(&to_qp(ib_qp)->link);
	enum ib_qp_state state = alive && !ended ? IB_QPS_RTS : IB_QPS_ERR;

	*attr = (struct ib_qp_attr){
		.qp_state = state,
		.cur_qp_state = state,
		.cap = to_qp(ib_qp)->cap,
		.port_num = 1,
	};
	*init_attr = (struct ib_qp_init_attr){
		.qp_type = ib_qp->qp_type,
		.send_cq = ib_qp->send_cq,
		.recv_cq = ib_qp->recv_cq,
		.cap = attr->cap,
	};
	return 0;
}

int braid_destroy_qp(struct ib_qp *ib_qp, struct ib_udata *udata)
{
	struct braid_qp *qp = to_qp(ib_qp);
	int err = braid_check_destroyer(udata);
	bool ended;

	if (err)
		return err;
	spin_lock(&qp->context->qps_lock);
	ended = list_empty(&qp->link);
	list_del_init(&qp->link);
	spin_unlock(&qp->context->qps_lock);

	if (!ended)
		braid_ring_destroy(qp->ring);
	return 0;
}

/*
 * For when the owner has ended; never sleeps. The lock puts these commands ahead
 * of any that destroy the completion queues. The core keeps its ib_qps until the
 * file is closed.
 */
void braid_end_queue_pairs(struct braid_context *context)
{
	struct braid_qp *qp, *next;

	spin_lock(&context->qps_lock);
	list_for_each_entry_safe(qp, next, &context->qps, link) {
		list_del_init(&qp->link);
		braid_ring_abandon(qp->ring);
	}
	spin_unlock(&context->qps_lock);
}
