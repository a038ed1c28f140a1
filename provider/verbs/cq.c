// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Creates, destroys and arms completion queues. */
#include "provider/verbs/objects.h"

static int channel_fd(const struct braid_context *context, struct ibv_comp_channel *channel)
{
	if (!channel)
		return -1;
	return is_soft(context) ? container_of(channel, struct braid_soft_channel, ibv)->writer :
				  channel->fd;
}

struct ibv_cq *braid_create_cq(struct ibv_context *ibv, int cqe, struct ibv_comp_channel *channel,
			       int comp_vector)
{
	struct braid_context *context = to_context(ibv);
	struct braid_event_target events;
	struct braid_error error;
	struct braid_cq *cq;
	int err;

	if (cqe < 1 || cqe > BRAID_MAX_CQ_DEPTH || comp_vector ||
	    (channel && channel->context != ibv))
		return fail_with(EINVAL);
	cq = calloc(1, sizeof(*cq));
	if (!cq)
		return NULL;
	events = (struct braid_event_target){ channel_fd(context, channel), (uintptr_t)&cq->ibv };
	pthread_mutex_lock(&context->lock);
	err = cq_ring_create(&cq->ring, context->device, ring_depth(cqe), &events, &error);
	pthread_mutex_unlock(&context->lock);
	if (err) {
		free(cq);
		return fail_with(braid_report(err, &error));
	}
	pthread_mutex_init(&cq->lock, NULL);
	pthread_mutex_init(&cq->poll_lock, NULL);
	cq->ibv.handle = cq->ring.rings.handle;
	cq->ibv.cqe = (int)cq->ring.depth;
	return &cq->ibv;
}

/* The caller holds the CQ's lock, or is its last user. */
static void set_armed(struct braid_cq *cq, bool armed)
{
	if (armed != cq->armed)
		atomic_fetch_add(&to_context(cq->ibv.context)->armed_cqs, armed ? 1 : -1);
	cq->armed = armed;
}

int braid_destroy_cq(struct ibv_cq *ibv)
{
	struct braid_context *context = to_context(ibv->context);
	struct braid_cq *cq = to_cq(ibv);
	bool is_in_use;

	pthread_mutex_lock(&context->lock);
	is_in_use = cq->users;
	if (!is_in_use)
		cq_ring_destroy(&cq->ring, context->device);
	pthread_mutex_unlock(&context->lock);
	if (is_in_use)
		return EBUSY;
	braid_wait_for_acks(&ibv->mutex, &ibv->cond, &ibv->comp_events_completed, &cq->ring.rings);
	set_armed(cq, false);
	free(cq);
	return 0;
}

static bool awaits_event(const struct braid_cq *cq)
{
	return __atomic_load_n(&cq->ring.control->fired, __ATOMIC_RELAXED) !=
	       cq->ring.control->armed;
}

int braid_req_notify_cq(struct ibv_cq *ibv, int solicited_only)
{
	struct braid_context *context = to_context(ibv->context);
	struct braid_cq *cq = to_cq(ibv);

	if (is_gone(context))
		return EIO;
	if (!ibv->channel)
		return 0;
	if (is_soft(context))
		pthread_mutex_lock(&context->lock);
	pthread_mutex_lock(&cq->lock);
	/* A request for any completion stands until its event, whatever is requested meanwhile. */
	if (!solicited_only || !awaits_event(cq))
		__atomic_store_n(&cq->ring.control->solicited_only, htole32(!!solicited_only),
				 __ATOMIC_RELAXED);
	set_armed(cq, true);
	cq_ring_arm(&cq->ring, context->device);
	pthread_mutex_unlock(&cq->lock);
	if (is_soft(context))
		pthread_mutex_unlock(&context->lock);
	return 0;
}

void braid_cq_event(struct ibv_cq *ibv)
{
	struct braid_cq *cq = to_cq(ibv);

	pthread_mutex_lock(&cq->lock);
	set_armed(cq, !is_gone(to_context(ibv->context)) && awaits_event(cq));
	pthread_mutex_unlock(&cq->lock);
}
