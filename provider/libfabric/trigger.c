// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/libfabric/trigger.h"

#include "provider/libfabric/request.h"

struct trigger {
	struct list entry; /* in cntr->triggers */
	struct braid_fi_cntr *cntr;
	uint64_t threshold;
	const struct fi_deferred_work *work; /* only compared; NULL for a triggered operation */
	struct braid_fi_cntr *target; /* the counter that deferred work changes, or NULL */

	/* Without an endpoint, the work adds args.data to the target, or sets it to that. */
	struct braid_fi_ep *ep;
	bool adds;

	braid_fi_post *post;
	struct msg_op_args args;
	struct iovec iov[MSG_IOV_LIMIT];
	void *descriptors[MSG_IOV_LIMIT];
	struct msg_rma_iov targets[MSG_MAX_TARGETS];
	struct braid_fi_operands operands;
	bool is_atomic;
	bool has_peer;
	fi_addr_t peer;
};

static struct braid_fi_cntr *cntr_of(struct fid_cntr *fid)
{
	return fid ? container_of(fid, struct braid_fi_cntr, fid) : NULL;
}

bool braid_fi_triggers_use(const struct braid_fi_cntr *cntr)
{
	return !list_empty(&cntr->triggers) ||
	       cntr->work_queued != cntr->work.successes + cntr->work.errors + cntr->work.dropped;
}

/* A counter's triggers are looked at only by the worker that counts in it, so there must be one. */
static int attach(struct braid_fi_domain *domain, struct braid_fi_cntr *cntr,
		  struct braid_fi_worker *worker)
{
	if (cntr->domain != domain)
		return -FI_EDOMAIN;
	if (cntr->wait.mask & ~(1U << worker->index))
		return REFUSE(-FI_EOPNOTSUPP,
			      "a trigger's counters and endpoint must be on one UDP port");
	return braid_fi_cntr_attach(cntr, worker);
}

/* Takes over the trigger, even on failure. The caller holds the domain's lock. */
static int enqueue(struct braid_fi_domain *domain, struct braid_fi_worker *worker,
		   struct trigger *trigger)
{
	struct braid_fi_cntr *cntr = trigger->cntr;
	int err = cntr ? attach(domain, cntr, worker) :
			 REFUSE(-FI_EINVAL, "a trigger needs a counter");
	struct list *before;

	if (!err && trigger->target)
		err = attach(domain, trigger->target, worker);
	if (!err)
		err = worker->trigger_count == BRAID_MAX_TRIGGERS ?
			      -FI_EAGAIN :
			      braid_fi_worker_enable_follow_up(worker);
	if (err) {
		free(trigger);
		return err;
	}
	/* Thresholds usually rise, so the search begins at the end. */
	for (before = cntr->triggers.prev;
	     before != &cntr->triggers &&
	     container_of(before, struct trigger, entry)->threshold > trigger->threshold;)
		before = before->prev;
	list_prepend(before, &trigger->entry);
	if (list_empty(&cntr->worker_entry))
		list_append(&worker->trigger_cntrs, &cntr->worker_entry);
	worker->trigger_count++;
	if (trigger->target)
		trigger->target->work_queued++;
	return 0;
}

static void dequeue(struct braid_fi_worker *worker, struct trigger *trigger)
{
	list_remove(&trigger->entry);
	if (list_empty(&trigger->cntr->triggers))
		list_remove(&trigger->cntr->worker_entry);
	worker->trigger_count--;
	free(trigger);
}

/* Ends a trigger for which no operation will be counted. */
static void drop(struct braid_fi_worker *worker, struct trigger *trigger)
{
	if (trigger->target)
		trigger->target->work.dropped++;
	dequeue(worker, trigger);
}

static void set_work(struct trigger *trigger, const struct fi_deferred_work *work)
{
	trigger->work = work;
	trigger->cntr = cntr_of(work->triggering_cntr);
	trigger->threshold = work->threshold;
}

/* Deferred work is counted only in its own counter, and has a CQ entry only if it asks for one. */
static int read_context(struct trigger *trigger)
{
	const struct fi_triggered_context *triggered = trigger->args.context;
	const struct braid_fi_work_context *deferred = trigger->args.context;
	struct msg_op_args *args = &trigger->args;

	if (triggered && triggered->event_type == FI_TRIGGER_THRESHOLD) {
		trigger->cntr = cntr_of(triggered->trigger.threshold.cntr);
		trigger->threshold = triggered->trigger.threshold.threshold;
		return 0;
	}
	if (!deferred || deferred->event_type != BRAID_TRIGGER_WORK)
		return REFUSE(-FI_EINVAL, "FI_TRIGGER needs a context with FI_TRIGGER_THRESHOLD");
	set_work(trigger, deferred->work);
	trigger->target = cntr_of(deferred->work->completion_cntr);
	args->context = deferred->context;
	args->counts = trigger->target ? &trigger->target->work : NULL;
	args->flags &= ~(MSG_OP_SIGNALED | MSG_OP_BUFFERED);
	args->flags |= deferred->signaled ? MSG_OP_SIGNALED : 0;
	return 0;
}

static void keep_arguments(struct trigger *trigger, const struct msg_op_args *args,
			   void **descriptors)
{
	trigger->args = *args;
	trigger->args.flags &= ~MSG_OP_MORE;
	trigger->args.iov = trigger->iov;
	for (size_t i = 0; i < args->iov_count; i++) {
		trigger->iov[i] = args->iov[i];
		trigger->descriptors[i] = descriptors && trigger->ep->domain->dmabufs.count ?
						  descriptors[i] :
						  NULL;
	}
	trigger->args.targets = trigger->targets;
	for (size_t i = 0; trigger->post == msg_rma && i < args->target_count; i++)
		trigger->targets[i] = args->targets[i];
}

never_inline int braid_fi_defer(struct braid_fi_ep *ep, const struct msg_op_args *args,
				uint64_t flags, void **descriptors, const fi_addr_t *peer,
				braid_fi_post *post, const struct braid_fi_operands *operands)
{
	const struct braid_address *found;
	struct braid_address context;
	struct trigger *trigger;
	int err;

	if (!(ep->caps & FI_TRIGGER))
		return REFUSE(-FI_EBADFLAGS, "the endpoint lacks FI_TRIGGER");
	if (flags & (FI_INJECT | FI_MULTI_RECV | FI_PEEK | FI_CLAIM))
		return REFUSE_FLAGS(flags);
	trigger = malloc(sizeof(*trigger));
	if (!trigger)
		return -FI_ENOMEM;
	*trigger = (struct trigger){ .ep = ep,
				     .post = post,
				     .is_atomic = operands,
				     .has_peer = peer,
				     .peer = peer ? *peer : 0 };
	if (operands)
		trigger->operands = *operands;
	braid_fi_lock(ep->domain);
	keep_arguments(trigger, args, descriptors);
	err = read_context(trigger) ?: peer ? braid_fi_find_peer(ep, *peer, &context, &found) : 0;
	if (err)
		free(trigger);
	else
		err = enqueue(ep->domain, ep->worker, trigger);
	braid_fi_unlock(ep->domain);
	return err;
}

/* Counters that no worker has yet go with the endpoints that they are likely to serve. */
static struct braid_fi_worker *worker_of(const struct braid_fi_workers *workers,
					 const struct trigger *trigger)
{
	uint32_t mask = (trigger->cntr ? trigger->cntr->wait.mask : 0) | trigger->target->wait.mask;

	for (uint32_t i = 0; i < workers->count; i++) {
		if (mask ? mask & 1U << i : workers->all[i]->endpoint_count)
			return workers->all[i];
	}
	return workers->all[0];
}

int braid_fi_defer_cntr_op(struct braid_fi_domain *domain, const struct fi_deferred_work *work)
{
	struct trigger *trigger;
	int err;

	if (!work->op.cntr->cntr || work->completion_cntr)
		return REFUSE(-FI_EINVAL,
			      "work on a counter needs that one, and no completion_cntr");
	trigger = calloc(1, sizeof(*trigger));
	if (!trigger)
		return -FI_ENOMEM;
	set_work(trigger, work);
	trigger->target = cntr_of(work->op.cntr->cntr);
	trigger->adds = work->op_type == FI_OP_CNTR_ADD;
	trigger->args.data = work->op.cntr->value;
	braid_fi_lock(domain);
	err = enqueue(domain, worker_of(&domain->workers, trigger), trigger);
	braid_fi_unlock(domain);
	return err;
}

static void fail(struct braid_fi_worker *worker, struct trigger *trigger, enum msg_status status)
{
	msg_fail(trigger->ep->endpoint, &trigger->args, trigger->post == msg_receive, status);
	dequeue(worker, trigger);
}

/* Returns false if the operation has to wait for room. */
static bool fire(struct braid_fi_worker *worker, struct trigger *trigger)
{
	uint8_t payload[2 * MSG_MAX_ATOMIC];
	struct msg_op_args args = trigger->args;
	int err;

	if (!trigger->ep) {
		braid_fi_cntr_change(trigger->target, false, trigger->adds, args.data);
		drop(worker, trigger);
		return true;
	}
	if (trigger->is_atomic) {
		braid_fi_gather_operands(&trigger->operands, args.length, payload);
		args.payload = payload;
	}
	err = braid_fi_post_to(trigger->ep, &args, trigger->descriptors,
			       trigger->has_peer ? &trigger->peer : NULL, trigger->post);
	if (!err)
		dequeue(worker, trigger);
	else if (err != -FI_EAGAIN)
		fail(worker, trigger,
		     err == -FI_ENODEV ? MSG_STATUS_DEVICE_GONE : MSG_STATUS_CANCELED);
	return err != -FI_EAGAIN;
}

/* As fi_trigger(3) specifies, errors count towards the threshold of deferred work. */
static bool fire_reached(struct braid_fi_worker *worker, struct braid_fi_cntr *cntr)
{
	struct msg_counts value = braid_fi_cntr_value(cntr);
	bool fired = false;

	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a fired trigger has left the list */
	list_for_each(struct trigger, trigger, &cntr->triggers, entry) {
		if (trigger->threshold > value.successes + value.errors)
			break;
		if (!trigger->work && trigger->threshold > value.successes)
			continue;
		if (!fire(worker, trigger))
			break;
		fired = true;
	}
	return fired;
}

bool braid_fi_triggers_fire(struct braid_fi_worker *worker)
{
	bool any = false, fired;

	/* What one trigger does may bring another counter to a threshold. */
	do {
		fired = false;
		list_for_each(struct braid_fi_cntr, cntr, &worker->trigger_cntrs, worker_entry)
			fired |= fire_reached(worker, cntr);
		any |= fired;
	} while (fired);
	return any;
}

bool braid_fi_triggers_cancel(struct braid_fi_ep *ep, const void *context)
{
	list_for_each(struct braid_fi_cntr, cntr, &ep->worker->trigger_cntrs, worker_entry) {
		list_for_each(struct trigger, trigger, &cntr->triggers, entry) {
			if (trigger->ep == ep && trigger->args.context == context) {
				fail(ep->worker, trigger, MSG_STATUS_CANCELED);
				return true;
			}
		}
	}
	return false;
}

void braid_fi_triggers_drop(struct braid_fi_ep *ep)
{
	list_for_each(struct braid_fi_cntr, cntr, &ep->worker->trigger_cntrs, worker_entry) {
		list_for_each(struct trigger, trigger, &cntr->triggers, entry) {
			if (trigger->ep == ep)
				drop(ep->worker, trigger);
		}
	}
}

static size_t drop_work_of(struct braid_fi_worker *worker, struct braid_fi_cntr *cntr,
			   const struct fi_deferred_work *work)
{
	size_t count = 0;

	list_for_each(struct trigger, trigger, &cntr->triggers, entry) {
		if (trigger->work && (!work || trigger->work == work)) {
			drop(worker, trigger);
			count++;
		}
	}
	return count;
}

size_t braid_fi_work_drop(struct braid_fi_domain *domain, const struct fi_deferred_work *work,
			  const struct fid_cntr *cntr)
{
	size_t count = 0;

	for (uint32_t i = 0; i < domain->workers.count; i++) {
		struct braid_fi_worker *worker = domain->workers.all[i];

		list_for_each(struct braid_fi_cntr, each, &worker->trigger_cntrs, worker_entry) {
			if (!cntr || cntr == &each->fid)
				count += drop_work_of(worker, each, work);
		}
	}
	return count;
}
