/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The steps that all data transfer calls share: checking the arguments, filling in a struct
 * msg_op_args, and posting it to the message protocol. They are inline because they are on the fast
 * path.
 */
#ifndef BRAID_PROVIDER_LIBFABRIC_REQUEST_H
#define BRAID_PROVIDER_LIBFABRIC_REQUEST_H

#include "provider/libfabric/objects.h"

#define BRAID_TX_FLAGS (BRAID_TX_OP_FLAGS | FI_REMOTE_CQ_DATA | FI_MORE | FI_FENCE)

static inline struct braid_fi_ep *braid_fi_ep_of(struct fid_ep *fid)
{
	return container_of(fid, struct braid_fi_ep, fid);
}

static inline uint64_t braid_fi_tx_flags(struct fid_ep *fid)
{
	return braid_fi_ep_of(fid)->tx.op_flags;
}

/* Adds FI_COMPLETION to flags, unless the CQ was bound with FI_SELECTIVE_COMPLETION. */
static inline uint64_t braid_fi_reported(const struct braid_fi_direction *direction, uint64_t flags)
{
	return flags | (direction->selective ? 0 : FI_COMPLETION);
}

/*
 * Checks that the endpoint is enabled and has these caps, and fills in the operation's iovecs,
 * length and counter. args->cq_flags must be set already, because it selects the counter.
 */
static inline int braid_fi_prepare(const struct braid_fi_ep *ep, uint64_t caps,
				   const struct iovec *iov, size_t count, struct msg_op_args *args)
{
	if (unlikely(!ep->enabled))
		return REFUSE(-FI_EOPBADSTATE, "the endpoint is not enabled");
	if (unlikely(caps & ~ep->caps))
		return REFUSE(-FI_EOPNOTSUPP, "the endpoint lacks the caps %#" PRIx64,
			      caps & ~ep->caps);
	if (unlikely(count > MSG_IOV_LIMIT))
		return REFUSE(-FI_EINVAL, "%zu iovecs are more than iov_limit", count);
	args->counts = braid_fi_counts(ep, args->cq_flags);
	args->iov = iov;
	args->iov_count = iov ? count : 0;
	/* Each length is capped, so that the sum cannot overflow but still exceeds the limit. */
	for (size_t i = 0; i < args->iov_count; i++)
		args->length += min_u64(iov[i].iov_len, MSG_MAX_LENGTH + 1);
	return 0;
}

/* Checks the length of a transmit operation, and translates its FI_* flags to MSG_OP_* flags. */
static inline int braid_fi_transmit_flags(struct msg_op_args *args, uint64_t flags)
{
	if (unlikely(args->length > (flags & FI_INJECT ? MSG_MAX_INJECT : MSG_MAX_LENGTH)))
		return REFUSE(-FI_EMSGSIZE, "the buffer is longer than %s",
			      flags & FI_INJECT ? "inject_size" : "max_msg_size");
	args->flags |= (flags & FI_COMPLETION ? MSG_OP_SIGNALED : 0) |
		       (flags & FI_REMOTE_CQ_DATA ? MSG_OP_CQ_DATA : 0) |
		       (flags & FI_INJECT ? MSG_OP_INJECT : 0) |
		       (flags & FI_DELIVERY_COMPLETE ? MSG_OP_DELIVERY_COMPLETE : 0) |
		       (flags & FI_MATCH_COMPLETE ? MSG_OP_MATCH_COMPLETE : 0) |
		       (flags & FI_FENCE ? MSG_OP_FENCE : 0) | (flags & FI_MORE ? MSG_OP_MORE : 0);
	/* FI_INJECT_COMPLETE is the weakest level, so it applies only if no other is asked for. */
	if ((flags & BRAID_COMPLETION_LEVELS) == FI_INJECT_COMPLETE)
		args->flags |= MSG_OP_INJECT_COMPLETE;
	return 0;
}

/*
 * Resolves the peer and calls post() under the domain's lock. descriptors may be NULL, and so may
 * peer, for a receive from any source.
 */
static inline ssize_t braid_fi_submit(struct braid_fi_ep *ep, struct msg_op_args *args,
				      void **descriptors, const fi_addr_t *peer,
				      braid_fi_post *post)
{
	int err;

	braid_fi_lock(ep->domain);
	args->peer = peer ? braid_fi_av_address(ep->av, *peer) : NULL;
	if (unlikely(peer && !args->peer))
		err = REFUSE(-FI_EINVAL, "address %" PRIu64 " is not in the address vector", *peer);
	else if (unlikely(ep->domain->dmabufs.count && descriptors))
		err = braid_fi_post_dmabuf(ep, *args, descriptors, post);
	else
		err = post(ep->endpoint, args);
	/* Some applications retry without reading a CQ, and would otherwise spin for ever. */
	if (unlikely(err == -FI_EAGAIN))
		msg_worker_progress(ep->domain->worker);
	braid_fi_unlock(ep->domain);
	return err;
}

#endif
