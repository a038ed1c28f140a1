// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* QPs. They are connectionless, of type IB_QPT_DRIVER, and need no modify_qp. */
#include "ring.h"
#include "uapi/braid_queue.h"

static int check_qp(const struct ib_qp_init_attr *attr, const struct braid_abi_qp_request *request)
{
	if (attr->qp_type != IB_QPT_DRIVER || attr->create_flags || attr->srq ||
	    request->flags & ~BRAID_QP_FLAGS)
		return -EOPNOTSUPP;
	if (!attr->send_cq || !attr->recv_cq ||
	    !braid_valid_depth(attr->cap.max_send_wr, BRAID_MAX_SEND_DEPTH) ||
	    !braid_valid_depth(attr->cap.max_recv_wr, BRAID_MAX_RECEIVE_DEPTH))
		return -EINVAL;
	if (!request->timeout_ms || request->timeout_ms > BRAID_MAX_TIMEOUT_MS)
		return -EINVAL;
	return 0;
}

static int create_hw_qp(struct braid_qp *qp, const struct ib_qp_init_attr *attr,
			const struct braid_abi_qp_request *request, struct braid_object_info *info)
{
	struct braid_command command = { .opcode = cpu_to_le32(BRAID_ADMIN_CREATE_QP) };

	command.create_qp = (struct braid_create_qp){
		.memory = cpu_to_le64(qp->ring->dma),
		.job_key = cpu_to_le64(request->job_key),
		.send_depth = cpu_to_le32(qp->cap.max_send_wr),
		.receive_depth = cpu_to_le32(qp->cap.max_recv_wr),
		.send_cq = cpu_to_le32(to_cq(attr->send_cq)->ring->object.handle),
		.receive_cq = cpu_to_le32(to_cq(attr->recv_cq)->ring->object.handle),
		.pd = cpu_to_le32(to_pd(qp->ib.pd)->number),
		.doorbell_page = cpu_to_le32(qp->ucontext->doorbell_page),
		.timeout_ms = cpu_to_le32(request->timeout_ms),
		.flags = cpu_to_le32(request->flags),
		.nonce = cpu_to_le64(request->nonce),
	};
	return braid_object_create(&qp->ring->object, &command, info);
}

int braid_create_qp(struct ib_qp *ibqp, struct ib_qp_init_attr *attr, struct ib_udata *udata)
{
	struct braid_abi_qp_request request;
	struct braid_abi_qp_reply reply = {};
	struct braid_qp *qp = to_qp(ibqp);
	struct braid_object_info info;
	int err;

	err = braid_read_request(udata, &request, sizeof(request));
	if (!err)
		err = check_qp(attr, &request);
	if (err)
		return err;

	attr->cap.max_send_sge = 1;
	attr->cap.max_recv_sge = 1;
	attr->cap.max_inline_data = BRAID_MAX_INLINE;
	qp->cap = attr->cap;
	qp->ucontext = udata_to_ucontext(udata);
	qp->ring = braid_ring_alloc(qp->ucontext,
				    braid_qp_memory_size(qp->cap.max_send_wr, qp->cap.max_recv_wr));
	if (IS_ERR(qp->ring))
		return PTR_ERR(qp->ring);
	err = create_hw_qp(qp, attr, &request, &info);
	if (err)
		return err;
	ibqp->qp_num = qp->ring->object.handle;
	ibqp->port = 1;
	reply.address = info.address;

	err = braid_mmap_entry_insert(qp->ucontext, &qp->ring->mmap_entry, &reply.rings);
	if (!err)
		err = braid_write_reply(udata, &reply, sizeof(reply));
	if (err) {
		braid_ring_destroy(qp->ring);
		return err;
	}
	spin_lock(&qp->ucontext->qps_lock);
	list_add(&qp->entry, &qp->ucontext->qps);
	spin_unlock(&qp->ucontext->qps_lock);
	return 0;
}

/* A QP is in RTS from its creation until the NIC or the owner dies. `rdma res` needs this verb. */
int braid_query_qp(struct ib_qp *ibqp, struct ib_qp_attr *attr, int mask,
		   struct ib_qp_init_attr *init_attr)
{
	bool alive = braid_admin_alive(&to_dev(ibqp->device)->admin);
	bool destroyed = list_empty(&to_qp(ibqp)->entry);
	enum ib_qp_state state = alive && !destroyed ? IB_QPS_RTS : IB_QPS_ERR;

	*attr = (struct ib_qp_attr){
		.qp_state = state,
		.cur_qp_state = state,
		.cap = to_qp(ibqp)->cap,
		.port_num = 1,
	};
	*init_attr = (struct ib_qp_init_attr){
		.qp_type = ibqp->qp_type,
		.send_cq = ibqp->send_cq,
		.recv_cq = ibqp->recv_cq,
		.cap = attr->cap,
	};
	return 0;
}

int braid_destroy_qp(struct ib_qp *ibqp, struct ib_udata *udata)
{
	struct braid_qp *qp = to_qp(ibqp);
	int err = braid_check_destroy(udata);
	bool destroyed;

	if (err)
		return err;
	spin_lock(&qp->ucontext->qps_lock);
	destroyed = list_empty(&qp->entry);
	list_del_init(&qp->entry);
	spin_unlock(&qp->ucontext->qps_lock);

	if (!destroyed)
		braid_ring_destroy(qp->ring);
	return 0;
}

/*
 * Destroys a ucontext's QPs in the NIC when its owner exits or execs, so that peers learn of that
 * at once. Called from an MMU notifier, and never sleeps. The RDMA core keeps the ib_qps until the
 * file is closed.
 *
 * braid_destroy_qp() takes qps_lock too, so these commands are queued before the core can go on to
 * destroy the CQs.
 */
void braid_destroy_owner_qps(struct braid_ucontext *ucontext)
{
	struct braid_qp *qp, *next;

	spin_lock(&ucontext->qps_lock);
	list_for_each_entry_safe(qp, next, &ucontext->qps, entry) {
		list_del_init(&qp->entry);
		braid_ring_destroy_async(qp->ring);
	}
	spin_unlock(&ucontext->qps_lock);
}
