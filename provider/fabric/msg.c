// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The fi_msg and fi_tagged calls. Each becomes a struct fi_msg_tagged and flags, then a request. */
#include "provider/fabric/objects.h"

#define TX_FLAGS (BRAID_TX_OP_FLAGS | FI_REMOTE_CQ_DATA | FI_MORE)
#define RX_FLAGS (BRAID_RX_OP_FLAGS | FI_MORE)
#define PROBE_FLAGS (FI_PEEK | FI_CLAIM | FI_DISCARD)
/* Callers pass these though they mean nothing here, such as flags shared by both directions. */
#define IDLE_FLAGS \
	(FI_MSG | FI_TAGGED | FI_SEND | FI_RECV | FI_REMOTE_CQ_DATA | BRAID_COMPLETION_LEVELS)

static struct braid_fi_ep *ep_of(struct fid_ep *fid)
{
	return container_of(fid, struct braid_fi_ep, fid);
}

/* kind is FI_MSG or FI_TAGGED. */
static int prepare(const struct braid_fi_ep *ep, const struct braid_fi_side *side, uint64_t kind,
		   const struct fi_msg_tagged *msg, struct msg_request *request)
{
	if (unlikely(!ep->enabled))
		return -FI_EOPBADSTATE;
	if (unlikely(!side->capable))
		return -FI_EOPNOTSUPP;
	if (unlikely(msg->iov_count > VECTOR_MAX_PIECES))
		return -FI_EINVAL;
	*request = (struct msg_request){
		.pieces = msg->msg_iov,
		.piece_count = msg->msg_iov ? msg->iov_count : 0,
		.tag = msg->tag,
		.ignore = msg->ignore,
		.data = msg->data,
		.context = msg->context,
		.label = kind | (side == &ep->tx ? FI_SEND : FI_RECV),
		.flags = kind == FI_TAGGED ? REQUEST_TAGGED : 0,
	};
	/* Capped so that the sum cannot overflow, yet shows that it is too long to send. */
	for (size_t i = 0; i < request->piece_count; i++)
		request->length += min_u64(msg->msg_iov[i].iov_len, MSG_MAX_LENGTH + 1);
	return 0;
}

static ssize_t submit(struct braid_fi_ep *ep, struct msg_request *request, const fi_addr_t *peer,
		      int (*post)(struct msg_endpoint *, const struct msg_request *))
{
	int err = -FI_EINVAL;

	braid_fi_lock(ep->domain);
	request->peer = peer ? braid_fi_av_address(ep->av, *peer) : NULL;
	if (likely(request->peer || !peer))
		err = post(ep->endpoint, request);
	/* Some callers retry without reading a completion queue. */
	if (unlikely(err == -FI_EAGAIN))
		msg_engine_progress(ep->domain->engine);
	braid_fi_unlock(ep->domain);
	return err;
}

/* Here FI_COMPLETION alone decides whether success is reported. */
static ssize_t transmit(struct braid_fi_ep *ep, uint64_t kind, const struct fi_msg_tagged *msg,
			uint64_t flags)
{
	struct msg_request request;
	int err = prepare(ep, &ep->tx, kind, msg, &request);

	if (unlikely(err))
		return err;
	if (unlikely(flags & ~(TX_FLAGS | IDLE_FLAGS)))
		return -FI_EBADFLAGS;
	if (unlikely(request.length > (flags & FI_INJECT ? MSG_MAX_INJECT : MSG_MAX_LENGTH)))
		return -FI_EMSGSIZE;
	request.flags |= (flags & FI_COMPLETION ? REQUEST_REPORT : 0) |
			 (flags & FI_REMOTE_CQ_DATA ? REQUEST_WITH_DATA : 0) |
			 (flags & FI_INJECT ? REQUEST_INJECT : 0) |
			 (flags & FI_MATCH_COMPLETE ? REQUEST_AWAIT_MATCH : 0) |
			 (flags & FI_MORE ? REQUEST_MORE : 0);
	return submit(ep, &request, &msg->addr, msg_send);
}

static ssize_t post_send(struct fid_ep *fid, uint64_t kind, const struct fi_msg_tagged *msg,
			 uint64_t flags)
{
	struct braid_fi_ep *ep = ep_of(fid);

	return transmit(ep, kind, msg, flags | (ep->tx.selective ? 0 : FI_COMPLETION));
}

static ssize_t post_receive(struct fid_ep *fid, uint64_t kind, const struct fi_msg_tagged *msg,
			    uint64_t flags)
{
	struct braid_fi_ep *ep = ep_of(fid);
	uint64_t allowed = RX_FLAGS | IDLE_FLAGS | (kind == FI_TAGGED ? PROBE_FLAGS : 0);
	bool claimed = (flags & (FI_PEEK | FI_CLAIM)) == FI_CLAIM;
	bool directed = ep->directed && msg->addr != FI_ADDR_UNSPEC && !claimed;
	struct msg_request request;
	int err = prepare(ep, &ep->rx, kind, msg, &request);

	if (unlikely(err))
		return err;
	if (unlikely((flags & ~allowed) || (flags & PROBE_FLAGS) == FI_DISCARD))
		return -FI_EBADFLAGS;
	request.flags |=
		(!ep->rx.selective || (flags & (FI_COMPLETION | FI_PEEK)) ? REQUEST_REPORT : 0) |
		(flags & FI_PEEK ? REQUEST_PEEK : 0) | (flags & FI_CLAIM ? REQUEST_CLAIM : 0) |
		(flags & FI_DISCARD ? REQUEST_DISCARD : 0);
	return submit(ep, &request, directed ? &msg->addr : NULL, msg_receive);
}

static uint64_t tx_flags(struct fid_ep *fid)
{
	return ep_of(fid)->tx.op_flags;
}

static uint64_t rx_flags(struct fid_ep *fid)
{
	return ep_of(fid)->rx.op_flags;
}

/* These make a struct fi_msg_tagged, from its other fields by name. */
#define PIECES(iov, count, ...) \
	(&(const struct fi_msg_tagged){ .msg_iov = (iov), .iov_count = (count), __VA_ARGS__ })
#define BUFFER(buffer, length, ...) \
	PIECES((&(const struct iovec){ (void *)(buffer), (length) }), 1, __VA_ARGS__)

static ssize_t plain_recv(struct fid_ep *fid, void *buffer, size_t length, void *desc,
			  fi_addr_t from, void *context)
{
	return post_receive(fid, FI_MSG, BUFFER(buffer, length, .addr = from, .context = context),
			    rx_flags(fid));
}

static ssize_t plain_recvv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			   fi_addr_t from, void *context)
{
	return post_receive(fid, FI_MSG, PIECES(iov, count, .addr = from, .context = context),
			    rx_flags(fid));
}

static ssize_t plain_recvmsg(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
	return post_receive(fid, FI_MSG,
			    PIECES(msg->msg_iov, msg->iov_count, .addr = msg->addr,
				   .context = msg->context),
			    flags);
}

static ssize_t plain_send(struct fid_ep *fid, const void *buffer, size_t length, void *desc,
			  fi_addr_t to, void *context)
{
	return post_send(fid, FI_MSG, BUFFER(buffer, length, .addr = to, .context = context),
			 tx_flags(fid));
}

static ssize_t plain_sendv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			   fi_addr_t to, void *context)
{
	return post_send(fid, FI_MSG, PIECES(iov, count, .addr = to, .context = context),
			 tx_flags(fid));
}

static ssize_t plain_sendmsg(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
	return post_send(fid, FI_MSG,
			 PIECES(msg->msg_iov, msg->iov_count, .addr = msg->addr,
				.context = msg->context, .data = msg->data),
			 flags);
}

static ssize_t plain_inject(struct fid_ep *fid, const void *buffer, size_t length, fi_addr_t to)
{
	return transmit(ep_of(fid), FI_MSG, BUFFER(buffer, length, .addr = to), FI_INJECT);
}

static ssize_t plain_senddata(struct fid_ep *fid, const void *buffer, size_t length, void *desc,
			      uint64_t data, fi_addr_t to, void *context)
{
	return post_send(fid, FI_MSG,
			 BUFFER(buffer, length, .addr = to, .context = context, .data = data),
			 tx_flags(fid) | FI_REMOTE_CQ_DATA);
}

static ssize_t plain_injectdata(struct fid_ep *fid, const void *buffer, size_t length,
				uint64_t data, fi_addr_t to)
{
	return transmit(ep_of(fid), FI_MSG, BUFFER(buffer, length, .addr = to, .data = data),
			FI_INJECT | FI_REMOTE_CQ_DATA);
}

struct fi_ops_msg braid_fi_msg_ops = {
	.size = sizeof(struct fi_ops_msg),
	.recv = plain_recv,
	.recvv = plain_recvv,
	.recvmsg = plain_recvmsg,
	.send = plain_send,
	.sendv = plain_sendv,
	.sendmsg = plain_sendmsg,
	.inject = plain_inject,
	.senddata = plain_senddata,
	.injectdata = plain_injectdata,
};

static ssize_t tagged_recv(struct fid_ep *fid, void *buffer, size_t length, void *desc,
			   fi_addr_t from, uint64_t tag, uint64_t ignore, void *context)
{
	return post_receive(fid, FI_TAGGED,
			    BUFFER(buffer, length, .addr = from, .tag = tag, .ignore = ignore,
				   .context = context),
			    rx_flags(fid));
}

static ssize_t tagged_recvv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t from, uint64_t tag, uint64_t ignore, void *context)
{
	return post_receive(fid, FI_TAGGED,
			    PIECES(iov, count, .addr = from, .tag = tag, .ignore = ignore,
				   .context = context),
			    rx_flags(fid));
}

static ssize_t tagged_recvmsg(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t flags)
{
	return post_receive(fid, FI_TAGGED, msg, flags);
}

static ssize_t tagged_send(struct fid_ep *fid, const void *buffer, size_t length, void *desc,
			   fi_addr_t to, uint64_t tag, void *context)
{
	return post_send(fid, FI_TAGGED,
			 BUFFER(buffer, length, .addr = to, .tag = tag, .context = context),
			 tx_flags(fid));
}

static ssize_t tagged_sendv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t to, uint64_t tag, void *context)
{
	return post_send(fid, FI_TAGGED,
			 PIECES(iov, count, .addr = to, .tag = tag, .context = context),
			 tx_flags(fid));
}

static ssize_t tagged_sendmsg(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t flags)
{
	return post_send(fid, FI_TAGGED, msg, flags);
}

static ssize_t tagged_inject(struct fid_ep *fid, const void *buffer, size_t length, fi_addr_t to,
			     uint64_t tag)
{
	return transmit(ep_of(fid), FI_TAGGED, BUFFER(buffer, length, .addr = to, .tag = tag),
			FI_INJECT);
}

static ssize_t tagged_senddata(struct fid_ep *fid, const void *buffer, size_t length, void *desc,
			       uint64_t data, fi_addr_t to, uint64_t tag, void *context)
{
	return post_send(fid, FI_TAGGED,
			 BUFFER(buffer, length, .addr = to, .tag = tag, .context = context,
				.data = data),
			 tx_flags(fid) | FI_REMOTE_CQ_DATA);
}

static ssize_t tagged_injectdata(struct fid_ep *fid, const void *buffer, size_t length,
				 uint64_t data, fi_addr_t to, uint64_t tag)
{
	return transmit(ep_of(fid), FI_TAGGED,
			BUFFER(buffer, length, .addr = to, .tag = tag, .data = data),
			FI_INJECT | FI_REMOTE_CQ_DATA);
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
