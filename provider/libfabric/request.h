/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The steps that all data transfer calls share: checking the arguments, filling in a struct
 * msg_op_args, and posting it to the message protocol. They are inline because they are on the fast
 * path.
 */
#ifndef BRAID_PROVIDER_LIBFABRIC_REQUEST_H
#define BRAID_PROVIDER_LIBFABRIC_REQUEST_H

#include "provider/libfabric/trigger.h"

#define BRAID_TX_FLAGS (BRAID_TX_OP_FLAGS | FI_REMOTE_CQ_DATA | FI_MORE | FI_FENCE)

static inline uint64_t braid_fi_tx_flags(struct fid_ep *fid)
{
	return braid_fi_handle_of(&fid->fid)->tx_flags;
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

/* Finds a peer that is not simply an entry of the AV. Its address may be stored in context. */
int braid_fi_find_peer(const struct braid_fi_ep *ep, fi_addr_t peer, struct braid_address *context,
		       const struct braid_address **found);

/* Does that, and then as braid_fi_post_args(). */
int braid_fi_post_to_found(const struct braid_fi_ep *ep, const struct msg_op_args *args,
			   void **descriptors, fi_addr_t peer, braid_fi_post *post);

static always_inline int braid_fi_post_args(const struct braid_fi_ep *ep,
					    const struct msg_op_args *args, void **descriptors,
					    braid_fi_post *post)
{
	if (unlikely(ep->domain->dmabufs.count && descriptors))
		return braid_fi_post_dmabuf(ep, *args, descriptors, post);
	return post(ep->endpoint, args);
}

/*
 * Resolves the peer and calls post(). The caller holds the worker's lock. descriptors may be NULL, and
 * so may peer, for a receive from any source.
 */
static always_inline int braid_fi_post_to(const struct braid_fi_ep *ep, struct msg_op_args *args,
					  void **descriptors, const fi_addr_t *peer,
					  braid_fi_post *post)
{
	braid_domain_assert_locked(&ep->worker->base);
	args->peer = peer && likely(ep->av) ? braid_fi_av_address(ep->av, *peer) : NULL;
	if (unlikely(peer && !args->peer))
		return braid_fi_post_to_found(ep, args, descriptors, *peer, post);
	return braid_fi_post_args(ep, args, descriptors, post);
}

/* Posts the operation, or queues it if flags has FI_TRIGGER. The caller holds no lock. */
static always_inline ssize_t braid_fi_submit(struct braid_fi_ep *ep, struct msg_op_args *args,
					     uint64_t flags, void **descriptors,
					     const fi_addr_t *peer, braid_fi_post *post)
{
	struct braid_fi_worker *worker = ep->worker;
	int err;

	if (unlikely(flags & FI_TRIGGER))
		return braid_fi_defer(ep, args, flags, descriptors, peer, post, NULL);
	braid_fi_worker_lock(worker);
	err = braid_fi_post_to(ep, args, descriptors, peer, post);
	/* Some applications retry without reading a CQ, and would otherwise spin for ever. */
	if (unlikely(err == -FI_EAGAIN))
		msg_worker_progress(worker->base.worker);
	braid_fi_worker_unlock(worker);
	return err;
}

#endif
