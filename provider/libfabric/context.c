// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Scalable endpoints and shared contexts. Each context of a scalable endpoint is an endpoint of its
 * own, with a nonce that name.h describes. The scalable endpoint's QP only supplies the name.
 */
#include "provider/libfabric/ep.h"
#include "provider/libfabric/name.h"
#include "util/system.h"

#define TX_CAPS (FI_SEND | FI_READ | FI_WRITE)
#define RX_CAPS (FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE)

/* The receive contexts come first among the nonces, then the transmit ones, and the owner last. */
#define TX_NONCE_BASE BRAID_MAX_CONTEXTS
static_assert(2 * BRAID_MAX_CONTEXTS <= BRAID_CONTEXT_NONCE_MASK, "each has a nonce");

/* No well-known nonce has this bit. */
#define SCALABLE_NONCE_BIT (1ULL << 63)

static int start(struct braid_fi_ep *ep, const struct fi_info *info, struct fid_ep **opened)
{
	int err = braid_fi_ep_start(ep, info);

	if (err)
		free(ep);
	else
		*opened = &ep->handle.fid;
	return err;
}

int braid_fi_sep_open(struct fid_domain *fid, struct fi_info *info, struct fid_ep **opened,
		      void *context)
{
	struct braid_fi_domain *domain = container_of(fid, struct braid_fi_domain, fid);
	struct msg_endpoint_config config;
	struct braid_fi_ep *sep;
	int err = braid_fi_ep_check_info(domain, info, &config);

	if (err)
		return err;
	if (info->ep_attr->type != FI_EP_RDM || info->caps & (FI_DIRECTED_RECV | FI_COLLECTIVE) ||
	    info->ep_attr->tx_ctx_cnt == FI_SHARED_CONTEXT ||
	    info->ep_attr->rx_ctx_cnt == FI_SHARED_CONTEXT) {
		braid_warn(
			"cannot open a scalable endpoint: it must be FI_EP_RDM, with no directed "
			"receives, collectives or shared contexts");
		return -FI_EINVAL;
	}
	sep = braid_fi_ep_alloc(domain, FI_CLASS_SEP,
				braid_fi_implied_caps(info->caps) | FI_MSG | FI_TAGGED,
				info->tx_attr, info->rx_attr, context);
	if (!sep)
		return -FI_ENOMEM;
	sep->config = config;
	sep->config.nonce = braid_random(NULL) | SCALABLE_NONCE_BIT | BRAID_CONTEXT_NONCE_MASK;
	sep->contexts[false].count = info->ep_attr->rx_ctx_cnt ?: 1;
	sep->contexts[true].count = info->ep_attr->tx_ctx_cnt ?: 1;
	return start(sep, info, opened);
}

static int claim_index(struct braid_fi_ep *sep, bool transmits, int index)
{
	struct braid_fi_contexts *contexts = &sep->contexts[transmits];
	bool is_free;

	if (index < 0 || (uint32_t)index >= contexts->count)
		return REFUSE(-FI_EINVAL, "the endpoint has no context %d", index);
	braid_fi_lock(sep->domain);
	is_free = !(contexts->open & 1ULL << index);
	contexts->open |= 1ULL << index;
	sep->users += is_free;
	braid_fi_unlock(sep->domain);
	return is_free ? 0 : REFUSE(-FI_EBUSY, "context %d is open already", index);
}

void braid_fi_context_release(struct braid_fi_ep *ep)
{
	uint64_t number = ep->config.nonce & BRAID_CONTEXT_NONCE_MASK;

	if (!ep->sep)
		return;
	ep->sep->contexts[number >= TX_NONCE_BASE].open &= ~(1ULL << number % TX_NONCE_BASE);
	ep->sep->users--;
}

/* op_flags is NULL if the context has the scalable endpoint's. */
static int open_context(struct braid_fi_ep *sep, bool transmits, int index, uint64_t caps,
			const uint64_t *op_flags, struct fid_ep **opened, void *context)
{
	uint64_t allowed = transmits ? BRAID_TX_OP_FLAGS : BRAID_RX_OP_FLAGS;
	uint64_t directions = (transmits ? TX_CAPS : RX_CAPS) &
			      (caps & (TX_CAPS | RX_CAPS) ? caps : sep->caps);
	struct braid_fi_ep *ep;
	int err;

	if (braid_fi_ep_class(sep) != FI_CLASS_SEP)
		return -FI_ENOSYS;
	if (op_flags && *op_flags & ~allowed)
		return REFUSE_FLAGS(*op_flags);
	ep = braid_fi_ep_alloc(sep->domain, transmits ? FI_CLASS_TX_CTX : FI_CLASS_RX_CTX,
			       sep->caps & (directions | ~(TX_CAPS | RX_CAPS)), NULL, NULL,
			       context);
	if (!ep)
		return -FI_ENOMEM;
	ep->handle.tx_flags = op_flags && transmits ? *op_flags : sep->handle.tx_flags;
	ep->handle.rx_flags = op_flags && !transmits ? *op_flags : sep->handle.rx_flags;
	memcpy(ep->options, sep->options, sizeof(ep->options));
	ep->config = sep->config;
	ep->config.nonce &= ~BRAID_CONTEXT_NONCE_MASK;
	ep->config.nonce += (transmits ? TX_NONCE_BASE : 0) + index;
	ep->is_pinned = nonce_is_well_known(ep->config.nonce);
	err = claim_index(sep, transmits, index);
	ep->sep = err ? NULL : sep;
	err = err ?: braid_fi_ep_start(ep, NULL);
	if (!err) {
		*opened = &ep->handle.fid;
		return 0;
	}
	braid_fi_lock(sep->domain);
	braid_fi_context_release(ep);
	braid_fi_unlock(sep->domain);
	free(ep);
	return err;
}

int braid_fi_tx_context(struct fid_ep *fid, int index, struct fi_tx_attr *attr,
			struct fid_ep **opened, void *context)
{
	struct braid_fi_ep *sep = braid_fi_ep_of(fid);

	if (attr && braid_fi_order_of(attr->msg_order) & ~sep->config.order)
		return REFUSE(-FI_EINVAL, "a context's msg_order must be within its endpoint's");
	return open_context(sep, true, index, attr ? attr->caps : 0, attr ? &attr->op_flags : NULL,
			    opened, context);
}

int braid_fi_rx_context(struct fid_ep *fid, int index, struct fi_rx_attr *attr,
			struct fid_ep **opened, void *context)
{
	return open_context(braid_fi_ep_of(fid), false, index, attr ? attr->caps : 0,
			    attr ? &attr->op_flags : NULL, opened, context);
}

static int stx_close(struct fid *fid)
{
	struct braid_fi_stx *stx = container_of(fid, struct braid_fi_stx, fid.fid);
	int err = braid_fi_domain_put(stx->domain, &stx->users);

	if (!err)
		free(stx);
	return err;
}

static struct fi_ops stx_fid_ops = CLOSE_ONLY(stx_close);

/* Each endpoint keeps its own transmit attributes, so attr has nothing to say. */
int braid_fi_stx_open(struct fid_domain *fid, struct fi_tx_attr *attr, struct fid_stx **opened,
		      void *context)
{
	struct braid_fi_stx *stx = calloc(1, sizeof(*stx));

	if (!stx)
		return -FI_ENOMEM;
	stx->fid.fid = (struct fid){ FI_CLASS_STX_CTX, context, &stx_fid_ops };
	stx->domain = container_of(fid, struct braid_fi_domain, fid);
	braid_fi_domain_get(stx->domain);
	*opened = &stx->fid;
	return 0;
}

int braid_fi_srx_open(struct fid_domain *fid, struct fi_rx_attr *attr, struct fid_ep **opened,
		      void *context)
{
	struct braid_fi_domain *domain = container_of(fid, struct braid_fi_domain, fid);
	struct braid_fi_ep *srx;
	int err;

	if (attr && attr->caps & (FI_TAGGED | FI_DIRECTED_RECV))
		return REFUSE(-FI_EOPNOTSUPP, "shared receives can be neither tagged nor directed");
	srx = braid_fi_ep_alloc(domain, FI_CLASS_SRX_CTX, FI_MSG | FI_RECV, NULL, attr, context);
	if (!srx)
		return -FI_ENOMEM;
	/* Nobody is told this QP's address. */
	srx->options[BRAID_FI_OPT_SHARED_MEMORY_PERMITTED] = false;
	err = start(srx, NULL, opened);
	if (err)
		return err;
	braid_fi_lock(domain);
	err = braid_fi_ep_activate(srx);
	braid_fi_unlock(domain);
	if (err)
		fi_close(&srx->handle.fid.fid);
	return err;
}
