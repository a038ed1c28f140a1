// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Creates and destroys queue pairs, those of braiddv(7) included. */
#include "provider/verbs/braiddv.h"
#include "provider/verbs/context.h"
#include "provider/verbs/objects.h"
#include "uapi/braid_gid.h"

#define KNOWN_ATTRIBUTES \
	(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)

static int check_attr(struct ibv_context *context, const struct ibv_qp_init_attr_ex *attr,
		      enum braid_qp_type type)
{
	const struct ibv_qp_cap *cap = &attr->cap;

	if (attr->comp_mask & ~KNOWN_ATTRIBUTES ||
	    (attr->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS && attr->create_flags) ||
	    (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS &&
	     attr->send_ops_flags & ~braid_send_ops(type)))
		return EOPNOTSUPP;
	if (!(attr->comp_mask & IBV_QP_INIT_ATTR_PD) || !attr->pd || attr->pd->context != context ||
	    !attr->send_cq || attr->send_cq->context != context || !attr->recv_cq ||
	    attr->recv_cq->context != context || (attr->srq && attr->srq->context != context))
		return EINVAL;
	if (cap->max_send_wr > BRAID_MAX_SEND_DEPTH || cap->max_send_sge > BRAID_MAX_SGES ||
	    cap->max_inline_data > BRAID_MAX_INLINE)
		return EINVAL;
	if (!attr->srq &&
	    (cap->max_recv_wr > BRAID_MAX_RECEIVE_DEPTH || cap->max_recv_sge > BRAID_MAX_SGES))
		return EINVAL;
	return 0;
}

static void qp_free(struct braid_qp *qp)
{
	free(qp->sends.slots);
	free(qp->own_receives.wrs.slots);
	free(qp);
}

static struct braid_qp *qp_alloc(struct ibv_context *context,
				 const struct ibv_qp_init_attr_ex *attr, enum braid_qp_type type)
{
	struct braid_qp *qp = calloc(1, sizeof(*qp));

	if (!qp)
		return NULL;
	qp->core.ibv = (struct ibv_qp){
		.context = context,
		.qp_context = attr->qp_context,
		.pd = attr->pd,
		.send_cq = attr->send_cq,
		.recv_cq = attr->recv_cq,
		.srq = attr->srq,
		.state = IBV_QPS_RESET,
		.qp_type = attr->qp_type,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.cond = PTHREAD_COND_INITIALIZER,
	};
	qp->type = type;
	qp->sq_sig_all = attr->sq_sig_all;
	qp->attr.cap = (struct ibv_qp_cap){
		.max_send_wr = ring_depth(attr->cap.max_send_wr),
		.max_recv_wr = attr->srq ? 0 : ring_depth(attr->cap.max_recv_wr),
		.max_send_sge = BRAID_MAX_SGES,
		.max_recv_sge = attr->srq ? 0 : BRAID_MAX_SGES,
		.max_inline_data = BRAID_MAX_INLINE,
	};
	pthread_mutex_init(&qp->send_lock, NULL);
	pthread_mutex_init(&qp->own_receives.lock, NULL);
	qp->receives = attr->srq ? &to_srq(attr->srq)->queue : &qp->own_receives;
	if (wr_table_init(&qp->sends, qp->attr.cap.max_send_wr) &&
	    (attr->srq || wr_table_init(&qp->own_receives.wrs, qp->attr.cap.max_recv_wr)))
		return qp;
	qp_free(qp);
	return NULL;
}

/* The caller holds the context's lock. */
static void count_user(const struct ibv_qp *qp, int change)
{
	to_pd(qp->pd)->users += change;
	to_cq(qp->send_cq)->users += change;
	to_cq(qp->recv_cq)->users += change;
	if (qp->srq)
		to_srq(qp->srq)->users += change;
}

static int check_address(const struct braid_address *address, struct braid_error *error)
{
	union ibv_gid gid;

	if (braid_make_gid(address->ip, le16toh(address->port), gid.raw))
		return 0;
	return braid_fail(error, -EADDRNOTAVAIL,
			  "over IPv6, verbs need a UDP port from %u up, and the NIC has %u (change "
			  "FI_BRAID_PORTS, or braid-nic's --listen or --ports)",
			  BRAID_GID_FIRST_PORT, le16toh(address->port));
}

static int create_rings(struct braid_qp *qp, struct braid_error *error)
{
	struct ibv_qp *ibv = &qp->core.ibv;
	struct braid_context *context = to_context(ibv->context);
	const struct braid_qp_params params = {
		.type = qp->type,
		.pd = &to_pd(ibv->pd)->pd,
		.cq = &to_cq(ibv->send_cq)->ring.rings,
		.receive_cq = &to_cq(ibv->recv_cq)->ring.rings,
		.srq = ibv->srq ? &to_srq(ibv->srq)->rings : NULL,
		.send_depth = qp->attr.cap.max_send_wr,
		.receive_depth = qp->attr.cap.max_recv_wr,
		.timeout_ms = braid_qp_timeout_ms(qp, &qp->attr),
		.events = { context->event_fd, (uintptr_t)ibv },
	};
	int err;

	pthread_mutex_lock(&context->lock);
	err = qp_ring_create(&qp->ring, context->device, &params, error);
	if (!err && (err = check_address(&qp->ring.address, error)))
		qp_ring_destroy(&qp->ring);
	if (!err) {
		context->qps[qp->ring.rings.number] = qp;
		count_user(ibv, 1);
	}
	pthread_mutex_unlock(&context->lock);
	return err;
}

static struct ibv_qp *create(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr,
			     enum braid_qp_type type)
{
	int err = check_attr(context, attr, type);
	struct braid_error error;
	struct braid_qp *qp;

	if (err)
		return fail_with(err);
	qp = qp_alloc(context, attr, type);
	if (!qp)
		return fail_with(ENOMEM);
	err = create_rings(qp, &error);
	if (err) {
		qp_free(qp);
		return fail_with(braid_report(err, &error));
	}
	qp->own_receives.rqes = (struct braid_verbs_rqe *)qp->ring.receives;
	qp->core.ibv.handle = qp->ring.rings.handle;
	qp->core.ibv.qp_num = braid_qpn(le16toh(qp->ring.address.port), qp->ring.rings.number);
	if (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) {
		rdma_core_set_extended(&qp->core);
		braid_qp_set_wr_ops(&qp->core.ex);
	}
	attr->cap = qp->attr.cap;
	return &qp->core.ibv;
}

struct ibv_qp *braid_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	if (attr->qp_type != IBV_QPT_RC && attr->qp_type != IBV_QPT_UD)
		return fail_with(EOPNOTSUPP);
	return create(context, attr, attr->qp_type == IBV_QPT_RC ? BRAID_QPT_RC : BRAID_QPT_UD);
}

struct ibv_qp *braid_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	struct ibv_qp_init_attr_ex extended = {
		.qp_context = attr->qp_context,
		.send_cq = attr->send_cq,
		.recv_cq = attr->recv_cq,
		.srq = attr->srq,
		.cap = attr->cap,
		.qp_type = attr->qp_type,
		.sq_sig_all = attr->sq_sig_all,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = pd,
	};
	struct ibv_qp *qp = braid_create_qp_ex(pd->context, &extended);

	attr->cap = extended.cap;
	return qp;
}

int braid_destroy_qp(struct ibv_qp *ibv)
{
	struct braid_context *context = to_context(ibv->context);
	struct braid_qp *qp = to_qp(ibv);

	pthread_mutex_lock(&context->lock);
	braid_transmit_deferred(context);
	qp_ring_destroy(&qp->ring);
	braid_purge_cqes(qp);
	context->qps[qp->ring.rings.number] = NULL;
	count_user(ibv, -1);
	pthread_mutex_unlock(&context->lock);
	braid_wait_for_acks(&ibv->mutex, &ibv->cond, &ibv->events_completed, &qp->ring.rings);
	qp_free(qp);
	return 0;
}

__attribute__((visibility("default"))) bool braiddv_is_supported(struct ibv_context *context)
{
	return braid_is_context(context);
}

__attribute__((visibility("default"))) struct ibv_qp *braiddv_create_qp_ex(
	struct ibv_context *context, struct ibv_qp_init_attr_ex *attr,
	struct braiddv_qp_init_attr *braid_attr, uint32_t inlen)
{
	if (!braid_is_context(context))
		return fail_with(EOPNOTSUPP);
	if (attr->qp_type != IBV_QPT_DRIVER || inlen < sizeof(*braid_attr) || braid_attr->reserved)
		return fail_with(EINVAL);
	/* A later header's structure is longer, and asks for nothing new if the rest is zero. */
	for (uint32_t at = sizeof(*braid_attr); at < inlen; at++)
		if (((const uint8_t *)braid_attr)[at])
			return fail_with(EOPNOTSUPP);
	if (braid_attr->comp_mask || braid_attr->driver_qp_type != BRAIDDV_QP_DRIVER_TYPE_SRD)
		return fail_with(EOPNOTSUPP);
	return create(context, attr, BRAID_QPT_SRD);
}
