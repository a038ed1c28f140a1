// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* QPs. A plain QP is connectionless and has no states. The NIC runs a verbs QP's state machine. */
#include "ring.h"
#include "uapi/braid_gid.h"

static const enum ib_qp_type ib_types[BRAID_QP_TYPES] = {
	[BRAID_QPT_PLAIN] = IB_QPT_DRIVER,
	[BRAID_QPT_RC] = IB_QPT_RC,
	[BRAID_QPT_UD] = IB_QPT_UD,
	[BRAID_QPT_SRD] = IB_QPT_DRIVER,
};

static void qp_event(struct braid_queue *queue, enum ib_event_type type)
{
	struct ib_qp *ibqp = &container_of(queue, struct braid_qp, queue)->ib;
	struct ib_event event = { .device = ibqp->device, .element.qp = ibqp, .event = type };

	ibqp->event_handler(&event, ibqp->qp_context);
}

static bool is_supported(const struct braid_ucontext *ucontext, const struct ib_qp_init_attr *attr,
			 const struct braid_abi_qp_request *request)
{
	if (request->type >= BRAID_QP_TYPES || attr->qp_type != ib_types[request->type] ||
	    attr->create_flags || request->flags & ~BRAID_QP_FLAGS || request->reserved)
		return false;
	if (request->type == BRAID_QPT_PLAIN)
		return !attr->srq;
	return ucontext->features & BRAID_FEATURE_VERBS;
}

static bool is_valid(const struct ib_qp_init_attr *attr, const struct braid_abi_qp_request *request)
{
	if (request->type != BRAID_QPT_PLAIN &&
	    (request->job_key || request->flags || request->nonce))
		return false;
	return attr->send_cq && attr->recv_cq &&
	       braid_valid_depth(attr->cap.max_send_wr, BRAID_MAX_SEND_DEPTH) &&
	       (attr->srq || braid_valid_depth(attr->cap.max_recv_wr, BRAID_MAX_RECEIVE_DEPTH)) &&
	       request->timeout_ms && request->timeout_ms <= BRAID_MAX_TIMEOUT_MS;
}

static struct ib_qp_cap granted_cap(enum braid_qp_type type, const struct ib_qp_init_attr *attr)
{
	u32 sges = type == BRAID_QPT_PLAIN ? 1 : BRAID_MAX_SGES;

	return (struct ib_qp_cap){
		.max_send_wr = attr->cap.max_send_wr,
		.max_recv_wr = attr->srq ? 0 : attr->cap.max_recv_wr,
		.max_send_sge = sges,
		.max_recv_sge = attr->srq ? 0 : sges,
		.max_inline_data = BRAID_MAX_INLINE,
	};
}

static size_t memory_size(const struct braid_qp *qp)
{
	if (qp->type == BRAID_QPT_PLAIN)
		return braid_qp_memory_size(qp->cap.max_send_wr, qp->cap.max_recv_wr);
	return braid_verbs_qp_memory_size(qp->cap.max_send_wr, qp->cap.max_recv_wr);
}

static u32 address_to_qpn(const struct braid_address *address)
{
	return braid_qpn(le16_to_cpu(address->port), le16_to_cpu(address->qp));
}

static int create_hw_qp(struct braid_qp *qp, const struct ib_qp_init_attr *attr,
			const struct braid_abi_qp_request *request, struct braid_object_info *info)
{
	struct braid_command command = { .opcode = cpu_to_le32(BRAID_ADMIN_CREATE_QP) };

	command.create_qp = (struct braid_create_qp){
		.memory = cpu_to_le64(qp->queue.ring->dma),
		.job_key = cpu_to_le64(request->job_key),
		.send_depth = cpu_to_le32(qp->cap.max_send_wr),
		.receive_depth = cpu_to_le32(qp->cap.max_recv_wr),
		.send_cq = cpu_to_le32(to_cq(attr->send_cq)->ring->object.handle),
		.receive_cq = cpu_to_le32(to_cq(attr->recv_cq)->ring->object.handle),
		.pd = cpu_to_le32(to_pd(qp->ib.pd)->number),
		.doorbell_page = cpu_to_le32(qp->queue.ucontext->doorbell_page),
		.timeout_ms = cpu_to_le32(request->timeout_ms),
		.flags = cpu_to_le32(request->flags),
		.nonce = cpu_to_le64(request->nonce),
		.type = cpu_to_le32(qp->type),
		.srq = cpu_to_le32(attr->srq ? to_srq(attr->srq)->queue.ring->object.handle : 0),
	};
	return braid_object_create(&qp->queue.ring->object, &command, info);
}

int braid_create_qp(struct ib_qp *ibqp, struct ib_qp_init_attr *attr, struct ib_udata *udata)
{
	struct braid_abi_qp_request request;
	struct braid_abi_qp_reply reply = {};
	struct braid_qp *qp = to_qp(ibqp);
	struct braid_queue *queue = &qp->queue;
	struct braid_object_info info;
	int err;

	err = braid_read_request(udata, &request, sizeof(request));
	if (err)
		return err;
	queue->ucontext = udata_to_ucontext(udata);
	if (!is_supported(queue->ucontext, attr, &request))
		return -EOPNOTSUPP;
	if (!is_valid(attr, &request))
		return -EINVAL;

	qp->type = request.type;
	qp->cap = granted_cap(qp->type, attr);
	queue->table = &to_dev(ibqp->device)->qps;
	queue->on_event = qp_event;
	queue->ring = braid_ring_alloc(queue->ucontext, memory_size(qp));
	if (IS_ERR(queue->ring))
		return PTR_ERR(queue->ring);
	err = create_hw_qp(qp, attr, &request, &info);
	if (err)
		return err;
	attr->cap = qp->cap;
	ibqp->qp_num = qp->type == BRAID_QPT_PLAIN ? queue->ring->object.handle :
						     address_to_qpn(&info.address);
	ibqp->port = 1;
	reply.address = info.address;
	return braid_queue_publish(queue, udata, &reply, sizeof(reply), &reply.rings);
}

/* The ring is valid throughout, because the caller is the owner and holds the QP's uobject. */
int braid_modify_qp(struct ib_qp *ibqp, const struct braid_qp_attr *attr)
{
	struct braid_command command = { .opcode = cpu_to_le32(BRAID_ADMIN_MODIFY_QP) };
	struct braid_qp *qp = to_qp(ibqp);
	struct braid_ucontext *ucontext = qp->queue.ucontext;
	int err = braid_check_owner(ucontext);

	if (err)
		return err;
	if (qp->type == BRAID_QPT_PLAIN)
		return -EINVAL;
	command.modify_qp.qp = cpu_to_le32(qp->queue.ring->object.handle);
	command.modify_qp.attr = *attr;
	err = braid_admin_call(&to_dev(ibqp->device)->admin, &command, NULL);
	if (err)
		return err;
	spin_lock(&ucontext->queues_lock);
	qp->attr = *attr;
	spin_unlock(&ucontext->queues_lock);
	return 0;
}

/* A plain QP is in RTS from its creation until the NIC or the owner dies. */
static enum ib_qp_state read_state(const struct braid_qp *qp)
{
	const struct braid_qp_control *control;

	lockdep_assert_held(&qp->queue.ucontext->queues_lock);
	if (list_empty(&qp->queue.entry) || !braid_admin_alive(&to_dev(qp->ib.device)->admin))
		return IB_QPS_ERR;
	if (qp->type == BRAID_QPT_PLAIN)
		return IB_QPS_RTS;
	/* The process can write anything here. */
	control = qp->queue.ring->mmap_entry.memory;
	return min_t(u32, le32_to_cpu(READ_ONCE(control->state)), IB_QPS_ERR);
}

/* This serves `rdma res`. A process knows its own QPs' attributes. */
int braid_query_qp(struct ib_qp *ibqp, struct ib_qp_attr *attr, int mask,
		   struct ib_qp_init_attr *init_attr)
{
	struct braid_qp *qp = to_qp(ibqp);

	*attr = (struct ib_qp_attr){ .cap = qp->cap, .port_num = 1 };
	spin_lock(&qp->queue.ucontext->queues_lock);
	attr->qp_state = read_state(qp);
	attr->dest_qp_num = address_to_qpn(&qp->attr.peer);
	attr->rq_psn = le32_to_cpu(qp->attr.rq_psn);
	attr->sq_psn = le32_to_cpu(qp->attr.sq_psn);
	spin_unlock(&qp->queue.ucontext->queues_lock);
	attr->cur_qp_state = attr->qp_state;

	*init_attr = (struct ib_qp_init_attr){
		.qp_type = ibqp->qp_type,
		.send_cq = ibqp->send_cq,
		.recv_cq = ibqp->recv_cq,
		.srq = ibqp->srq,
		.cap = attr->cap,
	};
	return 0;
}

int braid_destroy_qp(struct ib_qp *ibqp, struct ib_udata *udata)
{
	return braid_queue_destroy(&to_qp(ibqp)->queue, udata);
}
