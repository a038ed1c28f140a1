// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The fi_rma(3) calls. Every variant is first turned into a struct fi_msg_rma and flags. */
#include <rdma/fi_rma.h>

#include "provider/libfabric/request.h"

#define RMA_FLAGS (BRAID_TX_FLAGS | FI_RMA | FI_READ | FI_WRITE)

/*
 * direction is FI_READ or FI_WRITE. Success is reported only if flags has FI_COMPLETION, so the
 * inject calls come here directly.
 */
static ssize_t transfer(struct fid_ep *fid, uint64_t direction, const struct fi_msg_rma *msg,
			uint64_t flags)
{
	struct braid_fi_ep *ep = braid_fi_ep_of(fid);
	struct msg_rma_iov targets[MSG_MAX_TARGETS];
	struct msg_op_args args = {
		.data = msg->data,
		.context = msg->context,
		.cq_flags = FI_RMA | direction,
		.targets = targets,
		.target_count = msg->rma_iov_count,
	};
	uint64_t remote_length = 0;
	int err;

	if (unlikely(flags & ~RMA_FLAGS))
		return REFUSE_FLAGS(flags);
	/* The endpoint's op_flags may hold flags that are meant for writes. A read ignores them. */
	if (direction == FI_READ)
		flags &= ~(FI_INJECT | FI_REMOTE_CQ_DATA);
	err = braid_fi_prepare(ep, FI_RMA | direction, msg->msg_iov, msg->iov_count, &args) ?:
		      braid_fi_transmit_flags(&args, flags);
	if (unlikely(err))
		return err;
	args.flags |= direction == FI_READ ? MSG_OP_READ : 0;

	if (unlikely(msg->rma_iov_count > MSG_MAX_TARGETS || (msg->rma_iov_count && !msg->rma_iov)))
		return -FI_EINVAL;
	for (size_t i = 0; i < msg->rma_iov_count; i++) {
		const struct fi_rma_iov *target = &msg->rma_iov[i];

		targets[i] = (struct msg_rma_iov){ target->addr, target->len, target->key };
		remote_length += min_u64(target->len, MSG_MAX_LENGTH);
	}
	if (unlikely(remote_length < args.length))
		return REFUSE(-FI_EINVAL, "the remote ranges are shorter than the local buffer");
	return braid_fi_submit(ep, &args, flags, msg->desc, &msg->addr, msg_rma);
}

static ssize_t rma_readmsg(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags)
{
	return transfer(fid, FI_READ, msg, braid_fi_reported(&braid_fi_ep_of(fid)->tx, flags));
}

static ssize_t rma_writemsg(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags)
{
	return transfer(fid, FI_WRITE, msg, braid_fi_reported(&braid_fi_ep_of(fid)->tx, flags));
}

/*
 * These build a struct fi_msg_rma with one remote range, whose length the local buffer decides. The
 * variable arguments initialise the other fields.
 */
#define IOV_MSG(iov, count, address, key, ...)                                       \
	(&(const struct fi_msg_rma){                                                 \
		.msg_iov = (iov),                                                    \
		.iov_count = (count),                                                \
		.rma_iov = &(const struct fi_rma_iov){ (address), SIZE_MAX, (key) }, \
		.rma_iov_count = 1,                                                  \
		__VA_ARGS__ })
#define BUFFER_MSG(buffer, length, ...) \
	IOV_MSG((&(const struct iovec){ (void *)(buffer), (length) }), 1, __VA_ARGS__)

static ssize_t rma_readv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t from, uint64_t address, uint64_t key, void *context)
{
	return rma_readmsg(fid,
			   IOV_MSG(iov, count, address, key, .desc = desc, .addr = from,
				   .context = context),
			   braid_fi_tx_flags(fid));
}

static ssize_t rma_read(struct fid_ep *fid, void *buffer, size_t length, void *desc, fi_addr_t from,
			uint64_t address, uint64_t key, void *context)
{
	return rma_readv(fid, &(struct iovec){ buffer, length }, &desc, 1, from, address, key,
			 context);
}

static ssize_t rma_writev(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			  fi_addr_t to, uint64_t address, uint64_t key, void *context)
{
	return rma_writemsg(fid,
			    IOV_MSG(iov, count, address, key, .desc = desc, .addr = to,
				    .context = context),
			    braid_fi_tx_flags(fid));
}

static ssize_t rma_write(struct fid_ep *fid, const void *buffer, size_t length, void *desc,
			 fi_addr_t to, uint64_t address, uint64_t key, void *context)
{
	return rma_writev(fid, &(struct iovec){ (void *)buffer, length }, &desc, 1, to, address,
			  key, context);
}

static ssize_t rma_writedata(struct fid_ep *fid, const void *buffer, size_t length, void *desc,
			     uint64_t data, fi_addr_t to, uint64_t address, uint64_t key,
			     void *context)
{
	return rma_writemsg(fid,
			    BUFFER_MSG(buffer, length, address, key, .desc = &desc, .addr = to,
				       .context = context, .data = data),
			    braid_fi_tx_flags(fid) | FI_REMOTE_CQ_DATA);
}

static ssize_t rma_inject(struct fid_ep *fid, const void *buffer, size_t length, fi_addr_t to,
			  uint64_t address, uint64_t key)
{
	return transfer(fid, FI_WRITE, BUFFER_MSG(buffer, length, address, key, .addr = to),
			FI_INJECT);
}

static ssize_t rma_injectdata(struct fid_ep *fid, const void *buffer, size_t length, uint64_t data,
			      fi_addr_t to, uint64_t address, uint64_t key)
{
	return transfer(fid, FI_WRITE,
			BUFFER_MSG(buffer, length, address, key, .addr = to, .data = data),
			FI_INJECT | FI_REMOTE_CQ_DATA);
}

struct fi_ops_rma braid_fi_rma_ops = {
	.size = sizeof(struct fi_ops_rma),
	.read = rma_read,
	.readv = rma_readv,
	.readmsg = rma_readmsg,
	.write = rma_write,
	.writev = rma_writev,
	.writemsg = rma_writemsg,
	.inject = rma_inject,
	.writedata = rma_writedata,
	.injectdata = rma_injectdata,
};
