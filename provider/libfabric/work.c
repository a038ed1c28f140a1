// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* A domain's deferred work queue. Each transfer goes through its usual call, with FI_TRIGGER. */
#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>

#include "provider/libfabric/trigger.h"

/* Every struct fi_op_* of a transfer has an endpoint, a message and flags. */
#define CALL(function, type, op, ...)                                                           \
	({                                                                                      \
		struct type msg = (op)->msg;                                                    \
		struct braid_fi_work_context context = { BRAID_TRIGGER_WORK, work, msg.context, \
							 (op)->flags & FI_COMPLETION };         \
                                                                                                \
		msg.context = &context;                                                         \
		(int)function((op)->ep, &msg, ##__VA_ARGS__, (op)->flags | FI_TRIGGER);         \
	})
#define IOCS(list) (list).msg_iov, (list).desc, (list).iov_count

static int queue_work(struct braid_fi_domain *domain, const struct fi_deferred_work *work)
{
	const struct fi_op_compare_atomic *compare = work->op.compare_atomic;

	if (!work->op.msg)
		return -FI_EINVAL;
	if (work->op_type == FI_OP_CNTR_SET || work->op_type == FI_OP_CNTR_ADD)
		return braid_fi_defer_cntr_op(domain, work);
	if (!work->op.msg->ep)
		return -FI_EINVAL;
	switch (work->op_type) {
	case FI_OP_RECV:
		return CALL(fi_recvmsg, fi_msg, work->op.msg);
	case FI_OP_SEND:
		return CALL(fi_sendmsg, fi_msg, work->op.msg);
	case FI_OP_TRECV:
		return CALL(fi_trecvmsg, fi_msg_tagged, work->op.tagged);
	case FI_OP_TSEND:
		return CALL(fi_tsendmsg, fi_msg_tagged, work->op.tagged);
	case FI_OP_READ:
		return CALL(fi_readmsg, fi_msg_rma, work->op.rma);
	case FI_OP_WRITE:
		return CALL(fi_writemsg, fi_msg_rma, work->op.rma);
	case FI_OP_ATOMIC:
		return CALL(fi_atomicmsg, fi_msg_atomic, work->op.atomic);
	case FI_OP_FETCH_ATOMIC:
		return CALL(fi_fetch_atomicmsg, fi_msg_atomic, work->op.fetch_atomic,
			    IOCS(work->op.fetch_atomic->fetch));
	case FI_OP_COMPARE_ATOMIC:
		return CALL(fi_compare_atomicmsg, fi_msg_atomic, compare, IOCS(compare->compare),
			    IOCS(compare->fetch));
	default:
		return -FI_ENOSYS;
	}
}

int braid_fi_work_control(struct fid *fid, int command, void *argument)
{
	struct braid_fi_domain *domain = container_of(fid, struct braid_fi_domain, fid.fid);
	const struct fi_deferred_work *work = argument;
	size_t dropped;

	if (!domain->has_trigger ||
	    (command != FI_QUEUE_WORK && command != FI_CANCEL_WORK && command != FI_FLUSH_WORK))
		return -FI_ENOSYS;
	if (!work && command != FI_FLUSH_WORK)
		return -FI_EINVAL;
	if (command == FI_QUEUE_WORK)
		return queue_work(domain, work);
	braid_fi_lock(domain);
	dropped = braid_fi_work_drop(domain, command == FI_CANCEL_WORK ? work : NULL,
				     work ? work->triggering_cntr : NULL);
	braid_fi_unlock(domain);
	return dropped || command == FI_FLUSH_WORK ? 0 : -FI_ENOENT;
}
