/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* What every data-transfer call does on its way to the protocol. */
#ifndef BRAID_FABRIC_REQUEST_H
#define BRAID_FABRIC_REQUEST_H

#include "provider/fabric/objects.h"

#define BRAID_TX_FLAGS (BRAID_TX_OP_FLAGS | FI_REMOTE_CQ_DATA | FI_MORE | FI_FENCE)

static inline struct braid_fi_ep *braid_fi_ep_of(struct fid_ep *fid)
{
	return container_of(fid, struct braid_fi_ep, fid);
}

static inline uint64_t braid_fi_tx_flags(struct fid_ep *fid)
{
	return braid_fi_ep_of(fid)->tx.op_flags;
}

/* Adds FI_COMPLETION, unless this side's completions are selective. */
static inline uint64_t braid_fi_reported(const struct braid_fi_side *side, uint64_t flags)
{
	return flags | (side->selective ? 0 : FI_COMPLETION);
}

/* Checks that the endpoint may do this, and gives a labelled request its buffer and counter. */
static inline int braid_fi_prepare(const struct braid_fi_ep *ep, uint64_t caps,
				   const struct iovec *pieces, size_t count,
				   struct msg_request *request)
{
	if (unlikely(!ep->enabled))
		return -FI_EOPBADSTATE;
	if (unlikely(caps & ~ep->caps))
		return -FI_EOPNOTSUPP;
	if (unlikely(count > VECTOR_MAX_PIECES))
		return -FI_EINVAL;
	request->counts = braid_fi_counts(ep, request->label);
	request->pieces = pieces;
	request->piece_count = pieces ? count : 0;
	/* Capped so that the sum cannot overflow, yet shows that it is too long to send. */
	for (size_t i = 0; i < request->piece_count; i++)
		request->length += min_u64(pieces[i].iov_len, MSG_MAX_LENGTH + 1);
	return 0;
}

static inline int braid_fi_transmit_flags(struct msg_request *request, uint64_t flags)
{
	if (unlikely(request->length > (flags & FI_INJECT ? MSG_MAX_INJECT : MSG_MAX_LENGTH)))
		return -FI_EMSGSIZE;
	request->flags |=
		(flags & FI_COMPLETION ? REQUEST_REPORT : 0) |
		(flags & FI_REMOTE_CQ_DATA ? REQUEST_WITH_DATA : 0) |
		(flags & FI_INJECT ? REQUEST_INJECT : 0) |
		(flags & FI_MATCH_COMPLETE ? REQUEST_AWAIT_MATCH : 0) |
		((flags & BRAID_COMPLETION_LEVELS) == FI_INJECT_COMPLETE ? REQUEST_HASTY : 0) |
		(flags & FI_FENCE ? REQUEST_FENCE : 0) | (flags & FI_MORE ? REQUEST_MORE : 0);
	return 0;
}

/* peer and descriptors may be NULL. */
static inline ssize_t braid_fi_submit(struct braid_fi_ep *ep, struct msg_request *request,
				      void **descriptors, const fi_addr_t *peer,
				      braid_fi_post *post)
{
	int err;

	braid_fi_lock(ep->domain);
	request->peer = peer ? braid_fi_av_address(ep->av, *peer) : NULL;
	if (unlikely(peer && !request->peer))
		err = -FI_EINVAL;
	else if (unlikely(ep->domain->dmabufs.count && descriptors))
		err = braid_fi_post_translated(ep, *request, descriptors, post);
	else
		err = post(ep->endpoint, request);
	/* Some callers retry without reading a completion queue. */
	if (unlikely(err == -FI_EAGAIN))
		msg_engine_progress(ep->domain->engine);
	braid_fi_unlock(ep->domain);
	return err;
}

#endif
