/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * What the files that make endpoints share.
 *
 * An endpoint's name may be read as soon as it is open, so it gets a QP on the first worker then. Its
 * bindings show only later which worker suits it, and so fi_enable() may give it another QP.
 */
#ifndef BRAID_PROVIDER_LIBFABRIC_EP_H
#define BRAID_PROVIDER_LIBFABRIC_EP_H

#include "provider/libfabric/objects.h"

/* ep.c */
int braid_fi_ep_open(struct fid_domain *fid, struct fi_info *info, struct fid_ep **opened,
		     void *context);
/* Returns 0 if an endpoint with this info can be opened in the domain, and fills in its config. */
int braid_fi_ep_check_info(const struct braid_fi_domain *domain, const struct fi_info *info,
			   struct msg_endpoint_config *config);
/* Returns the enum msg_order that gives these FI_ORDER_* bits. */
uint32_t braid_fi_order_of(uint64_t orders);
/* Returns an endpoint of that class that has no QP yet, or NULL. attributes may be NULL. */
struct braid_fi_ep *braid_fi_ep_alloc(struct braid_fi_domain *domain, size_t fclass, uint64_t caps,
				      const struct fi_tx_attr *tx_attr,
				      const struct fi_rx_attr *rx_attr, void *context);
/*
 * Gives a new endpoint its QP, with the well-known address that the info asks for, if any. info may be
 * NULL. On failure the caller frees the endpoint.
 */
int braid_fi_ep_start(struct braid_fi_ep *ep, const struct fi_info *info);
/* Gives the endpoint a QP on that worker in place of its own. The caller holds placement_lock. */
int braid_fi_ep_move(struct braid_fi_ep *ep, struct braid_fi_worker *worker);
/* Returns the address that peers are to be told. */
struct braid_address braid_fi_ep_address(const struct braid_fi_ep *ep);

/* ep_bind.c. The caller of the first two holds no lock, and that of the last two the domain's. */
int braid_fi_ep_bind(struct fid *fid, struct fid *other, uint64_t flags);
int braid_fi_ep_enable(struct braid_fi_ep *ep);
/* Enables the endpoint on the worker that it is on. */
int braid_fi_ep_activate(struct braid_fi_ep *ep);
void braid_fi_ep_unbind(struct braid_fi_ep *ep);

/* context.c */
int braid_fi_sep_open(struct fid_domain *fid, struct fi_info *info, struct fid_ep **opened,
		      void *context);
int braid_fi_tx_context(struct fid_ep *fid, int index, struct fi_tx_attr *attr,
			struct fid_ep **opened, void *context);
int braid_fi_rx_context(struct fid_ep *fid, int index, struct fi_rx_attr *attr,
			struct fid_ep **opened, void *context);
/* Frees a context's index in its scalable endpoint. The caller holds the domain's lock. */
void braid_fi_context_release(struct braid_fi_ep *ep);
int braid_fi_stx_open(struct fid_domain *fid, struct fi_tx_attr *attr, struct fid_stx **opened,
		      void *context);
int braid_fi_srx_open(struct fid_domain *fid, struct fi_rx_attr *attr, struct fid_ep **opened,
		      void *context);

static inline size_t braid_fi_ep_class(const struct braid_fi_ep *ep)
{
	return ep->handle.fid.fid.fclass;
}

#endif
