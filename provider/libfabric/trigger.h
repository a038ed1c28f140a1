/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Triggered operations and deferred work (fi_trigger(3)). A trigger is a checked operation that waits
 * in its counter's list. The worker posts it after whichever call or round of progress has brought
 * the counter to its threshold.
 */
#ifndef BRAID_PROVIDER_LIBFABRIC_TRIGGER_H
#define BRAID_PROVIDER_LIBFABRIC_TRIGGER_H

#include <rdma/fi_trigger.h>

#include "provider/libfabric/objects.h"

/* A worker holds this many at most. Beyond it, posting one gives -FI_EAGAIN. */
#define BRAID_MAX_TRIGGERS MSG_MAX_OPERATIONS

/*
 * Deferred work is posted as a triggered operation with this context, whose event type is private.
 * The application's context is inside.
 */
#define BRAID_TRIGGER_WORK ((enum fi_trigger_event)INT32_MAX)

struct braid_fi_work_context {
	enum fi_trigger_event event_type;
	const struct fi_deferred_work *work;
	void *context;
	bool signaled;
};

/* The caller of these three holds no lock. */

/* Queues an operation whose context says when to post it. operands is NULL except for an atomic. */
int braid_fi_defer(struct braid_fi_ep *ep, const struct msg_op_args *args, uint64_t flags,
		   void **descriptors, const fi_addr_t *peer, braid_fi_post *post,
		   const struct braid_fi_operands *operands);
/* Queues deferred work that sets a counter or adds to it. */
int braid_fi_defer_cntr_op(struct braid_fi_domain *domain, const struct fi_deferred_work *work);
/* Answers FI_QUEUE_WORK, FI_CANCEL_WORK and FI_FLUSH_WORK on a domain. It is in work.c. */
int braid_fi_work_control(struct fid *fid, int command, void *argument);

/* The caller of these two holds the domain's lock. */

/* Drops that deferred work, or else all that waits for the counter, or else all. Returns how much. */
size_t braid_fi_work_drop(struct braid_fi_domain *domain, const struct fi_deferred_work *work,
			  const struct fid_cntr *cntr);
/* Returns whether a trigger waits for the counter, or deferred work has yet to change it. */
bool braid_fi_triggers_use(const struct braid_fi_cntr *cntr);

/* The caller of these three holds the worker's lock. */

/* Posts the triggers whose thresholds have been reached, and returns whether there were any. */
bool braid_fi_triggers_fire(struct braid_fi_worker *worker);
/* Ends the endpoint's trigger with that context as fi_cancel() does. Returns whether there is one. */
bool braid_fi_triggers_cancel(struct braid_fi_ep *ep, const void *context);
void braid_fi_triggers_drop(struct braid_fi_ep *ep);

#endif
