// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The fi_msg and fi_tagged calls. Each becomes a struct fi_msg_tagged and flags, then a request. */
#include "provider/fabric/request.h"

#define RX_FLAGS (FI_COMPLETION | FI_MORE)
#define PROBE_FLAGS (FI_PEEK | FI_CLAIM | FI_DISCARD)
/* Callers pass these though they mean nothing here, such as flags shared by both directions. */
#define IDLE_FLAGS \
	(FI_MSG | FI_TAGGED | FI_SEND | FI_RECV | FI_REMOTE_CQ_DATA | BRAID_COMPLETION_LEVELS)

/* kind is FI_MSG or FI_TAGGED, and direction FI_SEND or FI_RECV. */
static int prepare(const struct braid_fi_ep *ep, uint64_t kind, uint64_t direction,
		   const struct fi_msg_tagged *msg, struct msg_request *request)
{
	*request = (struct msg_request){
		.tag = msg->tag,
		.ignore = msg->ignore,
		.data = msg->data,
		.context = msg->context,
		.label = kind | direction,
		.flags = kind == FI_TAGGED ? REQUEST_TAGGED : 0,
	};
	return braid_fi_prepare(ep, direction, msg->msg_iov, msg->iov_count, request);
}

/* Here FI_COMPLETION alone decides whether success is reported. */
static ssize_t transmit(struct fid_ep *fid, uint64_t kind, const struct fi_msg_tagged *msg,
			uint64_t flags)
{
	struct braid_fi_ep *ep = braid_fi_ep_of(fid);
	struct msg_request request;

	if (unlikely(flags & ~(BRAID_TX_FLAGS | IDLE_FLAGS)))
		return -FI_EBADFLAGS;
	return prepare(ep, kind, FI_SEND, msg, &request)	?:
		       braid_fi_transmit_flags(&request, flags) ?:
		       braid_fi_submit(ep, &request, msg->desc, &msg->addr, msg_send);
}

static ssize_t post_send(struct fid_ep *fid, uint64_t kind, const struct fi_msg_tagged *msg,
			 uint64_t flags)
{
	return transmit(fid, kind, msg, braid_fi_reported(&braid_fi_ep_of(fid)->tx, flags));
}

static int make_multi(const struct braid_fi_ep *ep, struct msg_request *request)
{
	if (request->piece_count != 1)
		return -FI_EINVAL;
	request->flags |= REQUEST_MULTI;
	request->place = request->pieces->iov_base;
	request->min_room = __atomic_load_n(&ep->options[FI_OPT_MIN_MULTI_RECV], __ATOMIC_RELAXED);
	return 0;
}

static ssize_t post_receive(struct fid_ep *fid, uint64_t kind, const struct fi_msg_tagged *msg,
			    uint64_t flags)
{
	struct braid_fi_ep *ep = braid_fi_ep_of(fid);
	uint64_t allowed = RX_FLAGS | IDLE_FLAGS |
			   (kind == FI_TAGGED ? PROBE_FLAGS : FI_MULTI_RECV);
	bool claimed = (flags & (FI_PEEK | FI_CLAIM)) == FI_CLAIM;
	bool directed = ep->caps & FI_DIRECTED_RECV && msg->addr != FI_ADDR_UNSPEC && !claimed;
	struct msg_request request;
	int err = prepare(ep, kind, FI_RECV, msg, &request);

	if (unlikely(err))
		return err;
	if (unlikely((flags & ~allowed) || (flags & PROBE_FLAGS) == FI_DISCARD))
		return -FI_EBADFLAGS;
	request.flags |=
		(braid_fi_reported(&ep->rx, flags) & (FI_COMPLETION | FI_PEEK) ? REQUEST_REPORT :
										 0) |
		(flags & FI_PEEK ? REQUEST_PEEK : 0) | (flags & FI_CLAIM ? REQUEST_CLAIM : 0) |
		(flags & FI_DISCARD ? REQUEST_DISCARD : 0);
	if (flags & FI_PEEK)
		request.counts = NULL;
	err = flags & FI_MULTI_RECV ? make_multi(ep, &request) : 0;
	if (unlikely(err))
		return err;
	return braid_fi_submit(ep, &request, msg->desc, directed ? &msg->addr : NULL, msg_receive);
}

static uint64_t rx_flags(struct fid_ep *fid)
{
	return braid_fi_ep_of(fid)->rx.op_flags;
}

static uint64_t tagged_rx_flags(struct fid_ep *fid)
{
	return rx_flags(fid) & ~FI_MULTI_RECV;
}

/* These make a struct fi_msg_tagged, from its other fields by name. */
#define PIECES(iov, count, ...) \
	(&(const struct fi_msg_tagged){ .msg_iov = (iov), .iov_count = (count), __VA_ARGS__ })
#define BUFFER(buffer, length, ...) \
	PIECES((&(const struct iovec){ (void *)(buffer), (length) }), 1, __VA_ARGS__)

static ssize_t plain_recv(struct fid_ep *fid, void *buffer, size_t length, void *desc,
			  fi_addr_t from, void *context)
{
	return post_receive(fid, FI_MSG,
			    BUFFER(buffer, length, .desc = &desc, .addr = from, .context = context),
			    rx_flags(fid));
}

static ssize_t plain_recvv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			   fi_addr_t from, void *context)
{
	return post_receive(fid, FI_MSG,
			    PIECES(iov, count, .desc = desc, .addr = from, .context = context),
			    rx_flags(fid));
}

static ssize_t plain_recvmsg(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
	return post_receive(fid, FI_MSG,
			    PIECES(msg->msg_iov, msg->iov_count, .desc = msg->desc,
				   .addr = msg->addr, .context = msg->context),
			    flags);
}

static ssize_t plain_send(struct fid_ep *fid, const void *buffer, size_t length, void *desc,
			  fi_addr_t to, void *context)
{
	return post_send(fid, FI_MSG,
			 BUFFER(buffer, length, .desc = &desc, .addr = to, .context = context),
			 braid_fi_tx_flags(fid));
}

static ssize_t plain_sendv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			   fi_addr_t to, void *context)
{
	return post_send(fid, FI_MSG,
			 PIECES(iov, count, .desc = desc, .addr = to, .context = context),
			 braid_fi_tx_flags(fid));
}

static ssize_t plain_sendmsg(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
	return post_send(fid, FI_MSG,
			 PIECES(msg->msg_iov, msg->iov_count, .desc = msg->desc, .addr = msg->addr,
				.context = msg->context, .data = msg->data),
			 flags);
}

static ssize_t plain_inject(struct fid_ep *fid, const void *buffer, size_t length, fi_addr_t to)
{
	return transmit(fid, FI_MSG, BUFFER(buffer, length, .addr = to), FI_INJECT);
}

static ssize_t plain_senddata(struct fid_ep *fid, const void *buffer, size_t length, void *desc,
			      uint64_t data, fi_addr_t to, void *context)
{
	return post_send(fid, FI_MSG,
			 BUFFER(buffer, length, .desc = &desc, .addr = to, .context = context,
				.data = data),
			 braid_fi_tx_flags(fid) | FI_REMOTE_CQ_DATA);
}

static ssize_t plain_injectdata(struct fid_ep *fid, const void *buffer, size_t length,
				uint64_t data, fi_addr_t to)
{
	return transmit(fid, FI_MSG, BUFFER(buffer, length, .addr = to, .data = data),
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
			    BUFFER(buffer, length, .desc = &desc, .addr = from, .tag = tag,
				   .ignore = ignore, .context = context),
			    tagged_rx_flags(fid));
}

static ssize_t tagged_recvv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t from, uint64_t tag, uint64_t ignore, void *context)
{
	return post_receive(fid, FI_TAGGED,
			    PIECES(iov, count, .desc = desc, .addr = from, .tag = tag,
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
			 BUFFER(buffer, length, .desc = &desc, .addr = to, .tag = tag,
				.context = context),
			 braid_fi_tx_flags(fid));
}

static ssize_t tagged_sendv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t to, uint64_t tag, void *context)
{
	return post_send(fid, FI_TAGGED,
			 PIECES(iov, count, .desc = desc, .addr = to, .tag = tag,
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
	return transmit(fid, FI_TAGGED, BUFFER(buffer, length, .addr = to, .tag = tag), FI_INJECT);
}

static ssize_t tagged_senddata(struct fid_ep *fid, const void *buffer, size_t length, void *desc,
			       uint64_t data, fi_addr_t to, uint64_t tag, void *context)
{
	return post_send(fid, FI_TAGGED,
			 BUFFER(buffer, length, .desc = &desc, .addr = to, .tag = tag,
				.context = context, .data = data),
			 braid_fi_tx_flags(fid) | FI_REMOTE_CQ_DATA);
}

static ssize_t tagged_injectdata(struct fid_ep *fid, const void *buffer, size_t length,
				 uint64_t data, fi_addr_t to, uint64_t tag)
{
	return transmit(fid, FI_TAGGED,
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
