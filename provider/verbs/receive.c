// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Posts receive WRs, to a QP's own queue or to an SRQ. */
#include "provider/verbs/objects.h"

/* The caller holds the queue's lock. */
static int post(struct receive_queue *queue, const struct ibv_recv_wr *wr)
{
	uint32_t posted = queue->wrs.added, depth = queue->wrs.size;
	struct braid_verbs_rqe *rqe = &queue->rqes[posted & (depth - 1)];

	if ((unsigned int)wr->num_sge > BRAID_MAX_SGES)
		return EINVAL;
	if (wr_table_count(&queue->wrs) == depth)
		return ENOMEM;
	rqe->num_sge = wr->num_sge;
	rqe->wr_id = htole32(wr_table_add(&queue->wrs, wr->wr_id));
	copy_sges(rqe->sges, wr->sg_list, wr->num_sge);
	__atomic_store_n(&rqe->flags, braid_phase(posted, depth) ? BRAID_RQE_PHASE : 0,
			 __ATOMIC_RELEASE);
	return 0;
}

/* Posts WRs up to the first that fails, which is the very first if err is not zero. */
static int post_list(struct receive_queue *queue, int err, struct ibv_recv_wr *wr,
		     struct ibv_recv_wr **bad)
{
	while (wr && !err && !(err = post(queue, wr)))
		wr = wr->next;
	if (err)
		*bad = wr;
	return err;
}

int braid_post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	struct braid_context *context = to_context(ibv->context);
	struct braid_qp *qp = to_qp(ibv);
	int err;

	if (is_gone(context))
		return post_list(NULL, EIO, wr, bad);
	pthread_mutex_lock(&qp->own_receives.lock);
	err = post_list(&qp->own_receives,
			ibv->srq || qp->attr.qp_state == IBV_QPS_RESET ? EINVAL : 0, wr, bad);
	pthread_mutex_unlock(&qp->own_receives.lock);
	if (unlikely(qp_ring_receives_need_doorbell(&qp->ring))) {
		pthread_mutex_lock(&context->lock);
		device_doorbell(context->device, qp->ring.rings.number);
		pthread_mutex_unlock(&context->lock);
	}
	return err;
}

int braid_post_srq_recv(struct ibv_srq *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	struct receive_queue *queue = &to_srq(ibv)->queue;
	int err;

	pthread_mutex_lock(&queue->lock);
	err = post_list(queue, is_gone(to_context(ibv->context)) ? EIO : 0, wr, bad);
	pthread_mutex_unlock(&queue->lock);
	return err;
}
