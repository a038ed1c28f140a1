// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Shared receive queues. */
#include "provider/verbs/objects.h"

static struct braid_srq_control *control_of(const struct braid_srq *srq)
{
	return srq->rings.memory;
}

static void srq_free(struct braid_srq *srq)
{
	free(srq->queue.wrs.slots);
	free(srq);
}

struct ibv_srq *braid_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
	struct braid_context *context = to_context(pd->context);
	struct braid_srq_params params = { .pd = &to_pd(pd)->pd };
	struct ibv_srq_attr *attr = &init->attr;
	struct braid_error error;
	struct braid_srq *srq;
	int err;

	if (!attr->max_wr || attr->max_wr > BRAID_MAX_RECEIVE_DEPTH ||
	    attr->max_sge > BRAID_MAX_SGES)
		return fail_with(EINVAL);
	params.depth = ring_depth(attr->max_wr);
	srq = calloc(1, sizeof(*srq));
	if (!srq || !wr_table_init(&srq->queue.wrs, params.depth)) {
		free(srq);
		return fail_with(ENOMEM);
	}
	params.events = (struct braid_event_target){ context->event_fd, (uintptr_t)&srq->ibv };
	pthread_mutex_lock(&context->lock);
	err = context->device->backend->create_srq(context->device, &params, &srq->rings, &error);
	to_pd(pd)->users += !err;
	pthread_mutex_unlock(&context->lock);
	if (err) {
		srq_free(srq);
		return fail_with(braid_report(err, &error));
	}
	srq->ibv = (struct ibv_srq){
		.context = pd->context,
		.srq_context = init->srq_context,
		.pd = pd,
		.handle = srq->rings.handle,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.cond = PTHREAD_COND_INITIALIZER,
	};
	pthread_mutex_init(&srq->queue.lock, NULL);
	srq->queue.rqes = srq->rings.memory + BRAID_RING_OFFSET;
	attr->max_wr = params.depth;
	attr->max_sge = BRAID_MAX_SGES;
	return &srq->ibv;
}

struct ibv_srq *braid_create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr)
{
	struct ibv_srq_init_attr basic = { attr->srq_context, attr->attr };
	struct ibv_srq *srq;

	if (attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE && attr->srq_type != IBV_SRQT_BASIC)
		return fail_with(EOPNOTSUPP);
	if (!(attr->comp_mask & IBV_SRQ_INIT_ATTR_PD) || !attr->pd || attr->pd->context != context)
		return fail_with(EINVAL);
	srq = braid_create_srq(attr->pd, &basic);
	attr->attr = basic.attr;
	return srq;
}

int braid_modify_srq(struct ibv_srq *ibv, struct ibv_srq_attr *attr, int mask)
{
	struct braid_srq *srq = to_srq(ibv);
	struct braid_srq_control *control = control_of(srq);

	if (mask & IBV_SRQ_MAX_WR)
		return EOPNOTSUPP;
	if (!mask)
		return 0;
	if (mask != IBV_SRQ_LIMIT || attr->srq_limit > srq->queue.wrs.size)
		return EINVAL;
	if (is_gone(to_context(ibv->context)))
		return EIO;
	pthread_mutex_lock(&srq->queue.lock);
	__atomic_store_n(&control->limit, htole32(attr->srq_limit), __ATOMIC_RELAXED);
	__atomic_store_n(&control->armed, htole32(le32toh(control->armed) + 1), __ATOMIC_RELEASE);
	pthread_mutex_unlock(&srq->queue.lock);
	return 0;
}

int braid_query_srq(struct ibv_srq *ibv, struct ibv_srq_attr *attr)
{
	struct braid_srq *srq = to_srq(ibv);
	const struct braid_srq_control *control = control_of(srq);

	if (is_gone(to_context(ibv->context)))
		return EIO;
	*attr = (struct ibv_srq_attr){ .max_wr = srq->queue.wrs.size, .max_sge = BRAID_MAX_SGES };
	pthread_mutex_lock(&srq->queue.lock);
	if (__atomic_load_n(&control->fired, __ATOMIC_RELAXED) != control->armed)
		attr->srq_limit = le32toh(control->limit);
	pthread_mutex_unlock(&srq->queue.lock);
	return 0;
}

int braid_destroy_srq(struct ibv_srq *ibv)
{
	struct braid_context *context = to_context(ibv->context);
	struct braid_srq *srq = to_srq(ibv);
	bool is_in_use;

	pthread_mutex_lock(&context->lock);
	is_in_use = srq->users;
	if (!is_in_use) {
		context->device->backend->destroy_srq(context->device, &srq->rings);
		to_pd(ibv->pd)->users--;
	}
	pthread_mutex_unlock(&context->lock);
	if (is_in_use)
		return EBUSY;
	braid_wait_for_acks(&ibv->mutex, &ibv->cond, &ibv->events_completed, &srq->rings);
	srq_free(srq);
	return 0;
}
