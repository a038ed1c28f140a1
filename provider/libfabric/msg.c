// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The fi_msg(3) and fi_tagged(3) calls. Every variant is first turned into a struct fi_msg_tagged
 * and flags, so that there is one send path and one receive path.
 */
#include "provider/libfabric/request.h"

#define RX_FLAGS (FI_COMPLETION | FI_MORE | FI_TRIGGER)
#define PROBE_FLAGS (FI_PEEK | FI_CLAIM | FI_DISCARD)
/*
 * Applications pass these flags where they mean nothing, often by using one set of flags for both
 * sends and receives.
 */
#define IGNORED_FLAGS \
	(FI_MSG | FI_TAGGED | FI_SEND | FI_RECV | FI_REMOTE_CQ_DATA | BRAID_COMPLETION_LEVELS)

/* kind is FI_MSG or FI_TAGGED, and direction FI_SEND or FI_RECV. */
static always_inline int prepare(const struct braid_fi_ep *ep, uint64_t kind, uint64_t direction,
				 const struct fi_msg_tagged *msg, struct msg_op_args *args)
{
	/* Clearing the whole structure, with its fields for RMA, is a tenth of a local message. */
	args->length = 0;
	args->dmabuf = NULL;
	args->buf = NULL;
	args->tag = msg->tag;
	args->ignore = msg->ignore;
	args->data = msg->data;
	args->context = msg->context;
	args->cq_flags = kind | direction;
	args->flags = kind == FI_TAGGED ? MSG_OP_TAGGED : 0;
	return braid_fi_prepare(ep, kind | direction, msg->msg_iov, msg->iov_count, args);
}

/* Success is reported only if flags has FI_COMPLETION, so the inject calls come here directly. */
static always_inline ssize_t transmit(struct fid_ep *fid, uint64_t kind,
				      const struct fi_msg_tagged *msg, uint64_t flags)
{
	struct braid_fi_ep *ep = braid_fi_ep_of(fid);
	struct msg_op_args args;
	int err;

	if (unlikely(flags & ~(BRAID_TX_FLAGS | IGNORED_FLAGS)))
		return REFUSE_FLAGS(flags);
	err = prepare(ep, kind, FI_SEND, msg, &args) ?: braid_fi_transmit_flags(&args, flags);
	if (unlikely(err))
		return err;
	/* A counter could not show a later failure, and FI_MORE would strand a completed send. */
	if (ep->worker->base.buffered_sends && !args.counts &&
	    !(flags & (BRAID_COMPLETION_LEVELS | FI_MORE)))
		args.flags |= MSG_OP_BUFFERED;
	return braid_fi_submit(ep, &args, flags, msg->desc, &msg->addr, msg_send);
}

static always_inline ssize_t post_send(struct fid_ep *fid, uint64_t kind,
				       const struct fi_msg_tagged *msg, uint64_t flags)
{
	return transmit(fid, kind, msg, braid_fi_reported(&braid_fi_ep_of(fid)->tx, flags));
}

static int prepare_multi_recv(const struct braid_fi_ep *ep, struct msg_op_args *args)
{
	if (args->iov_count != 1)
		return REFUSE(-FI_EINVAL, "FI_MULTI_RECV needs exactly one iovec");
	args->flags |= MSG_OP_MULTI_RECV;
	args->buf = args->iov->iov_base;
	args->min_multi_recv = __atomic_load_n(&ep->options[FI_OPT_MIN_MULTI_RECV],
					       __ATOMIC_RELAXED);
	return 0;
}

static always_inline ssize_t post_receive(struct fid_ep *fid, uint64_t kind,
					  const struct fi_msg_tagged *msg, uint64_t flags)
{
	struct braid_fi_ep *ep = braid_fi_ep_of(fid);
	uint64_t allowed = RX_FLAGS | IGNORED_FLAGS |
			   (kind == FI_TAGGED ? PROBE_FLAGS : FI_MULTI_RECV);
	/* A claimed message is found by its context, so the source address is ignored. */
	bool claimed = (flags & (FI_PEEK | FI_CLAIM)) == FI_CLAIM;
	bool directed = ep->caps & FI_DIRECTED_RECV && msg->addr != FI_ADDR_UNSPEC && !claimed;
	struct msg_op_args args;
	int err = prepare(ep, kind, FI_RECV, msg, &args);

	if (unlikely(err))
		return err;
	if (unlikely((flags & ~allowed) || (flags & PROBE_FLAGS) == FI_DISCARD))
		return REFUSE_FLAGS(flags);
	if (kind == FI_MSG && unlikely(ep->srx))
		return REFUSE(-FI_EOPNOTSUPP, "the endpoint's receives go to its shared context");
	args.flags |= (braid_fi_reported(&ep->rx, flags) & (FI_COMPLETION | FI_PEEK) ?
			       MSG_OP_SIGNALED :
			       0) |
		      (flags & FI_PEEK ? MSG_OP_PEEK : 0) | (flags & FI_CLAIM ? MSG_OP_CLAIM : 0) |
		      (flags & FI_DISCARD ? MSG_OP_DISCARD : 0);
	/* A peek receives nothing, so it is not counted. */
	if (flags & FI_PEEK)
		args.counts = NULL;
	err = flags & FI_MULTI_RECV ? prepare_multi_recv(ep, &args) : 0;
	if (unlikely(err))
		return err;
	return braid_fi_submit(ep, &args, flags, msg->desc, directed ? &msg->addr : NULL,
			       msg_receive);
}

/*
 * An inject's completion shows only in a counter. Without a counter, the endpoint's completion
 * level cannot be observed, and the cheapest one is used.
 */
static uint64_t inject_flags(struct fid_ep *fid)
{
	const struct braid_fi_ep *ep = braid_fi_ep_of(fid);
	uint64_t levels = braid_fi_tx_flags(fid) & (FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE);

	return FI_INJECT | (braid_fi_counts(ep, FI_SEND) ? levels : 0);
}

static uint64_t rx_flags(struct fid_ep *fid)
{
	return braid_fi_handle_of(&fid->fid)->rx_flags;
}

static uint64_t tagged_rx_flags(struct fid_ep *fid)
{
	return rx_flags(fid) & ~FI_MULTI_RECV;
}

/* These build a struct fi_msg_tagged. The variable arguments initialise its other fields. */
#define IOV_MSG(iov, count, ...) \
	(&(const struct fi_msg_tagged){ .msg_iov = (iov), .iov_count = (count), __VA_ARGS__ })
#define BUFFER_MSG(buffer, length, ...) \
	IOV_MSG((&(const struct iovec){ (void *)(buffer), (length) }), 1, __VA_ARGS__)

static ssize_t untagged_recv(struct fid_ep *fid, void *buffer, size_t length, void *desc,
			     fi_addr_t from, void *context)
{
	return post_receive(fid, FI_MSG,
			    BUFFER_MSG(buffer, length, .desc = &desc, .addr = from,
				       .context = context),
			    rx_flags(fid));
}

static ssize_t untagged_recvv(struct fid_ep *fid, const struct iovec *iov, void **desc,
			      size_t count, fi_addr_t from, void *context)
{
	return post_receive(fid, FI_MSG,
			    IOV_MSG(iov, count, .desc = desc, .addr = from, .context = context),
			    rx_flags(fid));
}

static ssize_t untagged_recvmsg(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
	return post_receive(fid, FI_MSG,
			    IOV_MSG(msg->msg_iov, msg->iov_count, .desc = msg->desc,
				    .addr = msg->addr, .context = msg->context),
			    flags);
}

static ssize_t untagged_send(struct fid_ep *fid, const void *buffer, size_t length, void *desc,
			     fi_addr_t to, void *context)
{
	return post_send(fid, FI_MSG,
			 BUFFER_MSG(buffer, length, .desc = &desc, .addr = to, .context = context),
			 braid_fi_tx_flags(fid));
}

static ssize_t untagged_sendv(struct fid_ep *fid, const struct iovec *iov, void **desc,
			      size_t count, fi_addr_t to, void *context)
{
	return post_send(fid, FI_MSG,
			 IOV_MSG(iov, count, .desc = desc, .addr = to, .context = context),
			 braid_fi_tx_flags(fid));
}

static ssize_t untagged_sendmsg(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
	return post_send(fid, FI_MSG,
			 IOV_MSG(msg->msg_iov, msg->iov_count, .desc = msg->desc, .addr = msg->addr,
				 .context = msg->context, .data = msg->data),
			 flags);
}

static ssize_t untagged_inject(struct fid_ep *fid, const void *buffer, size_t length, fi_addr_t to)
{
	return transmit(fid, FI_MSG, BUFFER_MSG(buffer, length, .addr = to), inject_flags(fid));
}

static ssize_t untagged_senddata(struct fid_ep *fid, const void *buffer, size_t length, void *desc,
				 uint64_t data, fi_addr_t to, void *context)
{
	return post_send(fid, FI_MSG,
			 BUFFER_MSG(buffer, length, .desc = &desc, .addr = to, .context = context,
				    .data = data),
			 braid_fi_tx_flags(fid) | FI_REMOTE_CQ_DATA);
}

static ssize_t untagged_injectdata(struct fid_ep *fid, const void *buffer, size_t length,
				   uint64_t data, fi_addr_t to)
{
	return transmit(fid, FI_MSG, BUFFER_MSG(buffer, length, .addr = to, .data = data),
			inject_flags(fid) | FI_REMOTE_CQ_DATA);
}

struct fi_ops_msg braid_fi_msg_ops = {
	.size = sizeof(struct fi_ops_msg),
	.recv = untagged_recv,
	.recvv = untagged_recvv,
	.recvmsg = untagged_recvmsg,
	.send = untagged_send,
	.sendv = untagged_sendv,
	.sendmsg = untagged_sendmsg,
	.inject = untagged_inject,
	.senddata = untagged_senddata,
	.injectdata = untagged_injectdata,
};

static ssize_t tagged_recv(struct fid_ep *fid, void *buffer, size_t length, void *desc,
			   fi_addr_t from, uint64_t tag, uint64_t ignore, void *context)
{
	return post_receive(fid, FI_TAGGED,
			    BUFFER_MSG(buffer, length, .desc = &desc, .addr = from, .tag = tag,
				       .ignore = ignore, .context = context),
			    tagged_rx_flags(fid));
}

static ssize_t tagged_recvv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t from, uint64_t tag, uint64_t ignore, void *context)
{
	return post_receive(fid, FI_TAGGED,
			    IOV_MSG(iov, count, .desc = desc, .addr = from, .tag = tag,
				    .ignore = ignore, .context = context),
			    tagged_rx_flags(fid));
}

static ssize_t tagged_recvmsg(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t flags)
{
	return post_receive(fid, FI_TAGGED, msg, flags);
}

static ssize_t tagged_send(struct fid_ep *fid, const void *buffer, size_t length, void *desc,
			   fi_addr_t to, uint64_t tag, void *context)
{
	return post_send(fid, FI_TAGGED,
			 BUFFER_MSG(buffer, length, .desc = &desc, .addr = to, .tag = tag,
				    .context = context),
			 braid_fi_tx_flags(fid));
}

static ssize_t tagged_sendv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t to, uint64_t tag, void *context)
{
	return post_send(fid, FI_TAGGED,
			 IOV_MSG(iov, count, .desc = desc, .addr = to, .tag = tag,
				 .context = context),
			 braid_fi_tx_flags(fid));
}

static ssize_t tagged_sendmsg(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t flags)
{
	return post_send(fid, FI_TAGGED, msg, flags);
}

static ssize_t tagged_inject(struct fid_ep *fid, const void *buffer, size_t length, fi_addr_t to,
			     uint64_t tag)
{
	return transmit(fid, FI_TAGGED, BUFFER_MSG(buffer, length, .addr = to, .tag = tag),
			inject_flags(fid));
}

static ssize_t tagged_senddata(struct fid_ep *fid, const void *buffer, size_t length, void *desc,
			       uint64_t data, fi_addr_t to, uint64_t tag, void *context)
{
	return post_send(fid, FI_TAGGED,
			 BUFFER_MSG(buffer, length, .desc = &desc, .addr = to, .tag = tag,
				    .context = context, .data = data),
			 braid_fi_tx_flags(fid) | FI_REMOTE_CQ_DATA);
}

static ssize_t tagged_injectdata(struct fid_ep *fid, const void *buffer, size_t length,
				 uint64_t data, fi_addr_t to, uint64_t tag)
{
	return transmit(fid, FI_TAGGED,
			BUFFER_MSG(buffer, length, .addr = to, .tag = tag, .data = data),
			inject_flags(fid) | FI_REMOTE_CQ_DATA);
}

struct fi_ops_tagged braid_fi_tagged_ops = {
	.size = sizeof(struct fi_ops_tagged),
	.recv = tagged_recv,
	.recvv = tagged_recvv,
	.recvmsg = tagged_recvmsg,
	.send = tagged_send,
	.sendv = tagged_sendv,
	.sendmsg = tagged_sendmsg,
	.inject = tagged_inject,
	.senddata = tagged_senddata,
	.injectdata = tagged_injectdata,
};
