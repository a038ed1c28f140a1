// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Binding objects to an endpoint, and enabling it on the worker that those call for. */
#include "provider/libfabric/ep.h"
#include "provider/libfabric/eq.h"
#include "provider/libfabric/mr.h"
#include "provider/libfabric/name.h"

static struct list *completions_of(const struct braid_fi_ep *ep,
				   const struct braid_fi_direction *direction)
{
	return direction->cq ? &direction->cq->completions[ep->worker->index] : NULL;
}

static int attach_all(struct braid_fi_ep *ep)
{
	int err = ep->worker->endpoint_count ? 0 : braid_fi_mrs_attach(ep->domain, ep->worker);

	if (!err && ep->tx.cq)
		err = braid_fi_wait_attach(&ep->tx.cq->wait, ep->worker);
	if (!err && ep->rx.cq)
		err = braid_fi_wait_attach(&ep->rx.cq->wait, ep->worker);
	for (size_t i = 0; i < BRAID_CNTR_KINDS && !err; i++) {
		if (ep->cntrs[i])
			err = braid_fi_cntr_attach(ep->cntrs[i], ep->worker);
	}
	return err;
}

/* Tells the message layer what is bound. The worker must have been attached to all of it. */
static void apply_bindings(struct braid_fi_ep *ep)
{
	for (size_t i = 0; i < BRAID_CNTR_KINDS; i++)
		ep->counts[i] = ep->cntrs[i] ? &ep->cntrs[i]->parts[ep->worker->index] : NULL;
	msg_endpoint_bind(ep->endpoint,
			  &(const struct msg_bindings){
				  .sends = completions_of(ep, &ep->tx),
				  .receives = completions_of(ep, &ep->rx),
				  .write_cq_flags = FI_RMA | FI_REMOTE_WRITE,
				  .atomic_cq_flags = FI_ATOMIC | FI_REMOTE_WRITE,
				  .remote_reads = braid_fi_counts(ep, FI_REMOTE_READ),
				  .remote_writes = braid_fi_counts(ep, FI_REMOTE_WRITE),
				  .srx = ep->srx ? ep->srx->endpoint : NULL,
				  .srx_receives = braid_fi_counts(ep, FI_RECV),
				  .chosen_keys = !(ep->domain->mr_mode & FI_MR_PROV_KEY),
				  .is_connected = ep->connection,
				  .reports_unknown_sources = ep->caps & FI_SOURCE_ERR,
				  .with_sources = ep->av && ep->caps & FI_SOURCE,
				  .selective = ep->tx.selective,
				  .find_source = ep->av ? braid_fi_av_find : NULL,
				  .find_process = ep->av ? braid_fi_av_find_process : NULL,
				  .av = ep->av,
			  });
}

static int bind_av(struct braid_fi_ep *ep, struct braid_fi_av *av)
{
	if (av->domain != ep->domain)
		return -FI_EDOMAIN;
	if (ep->av || ep->connection || (ep->sep && av != ep->sep->av))
		return -FI_EINVAL;
	ep->av = av;
	av->users++;
	return 0;
}

static void bind_direction(struct braid_fi_direction *direction, struct braid_fi_cq *cq,
			   uint64_t flags)
{
	direction->cq = cq;
	direction->selective = flags & FI_SELECTIVE_COMPLETION;
	cq->users++;
}

static int bind_cq(struct braid_fi_ep *ep, struct braid_fi_cq *cq, uint64_t flags)
{
	int err;

	if (cq->domain != ep->domain)
		return -FI_EDOMAIN;
	if (!(flags & (FI_TRANSMIT | FI_RECV)) ||
	    (flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION)))
		return REFUSE_FLAGS(flags);
	if (((flags & FI_TRANSMIT) && ep->tx.cq) || ((flags & FI_RECV) && ep->rx.cq))
		return -FI_EINVAL;
	err = ep->enabled ? braid_fi_wait_attach(&cq->wait, ep->worker) : 0;
	if (!err && flags & FI_TRANSMIT)
		bind_direction(&ep->tx, cq, flags);
	if (!err && flags & FI_RECV)
		bind_direction(&ep->rx, cq, flags);
	return err;
}

static bool has_counter(const struct braid_fi_ep *ep, uint64_t kinds)
{
	for (size_t i = 0; i < BRAID_CNTR_KINDS; i++) {
		if (kinds & FI_READ << i && ep->cntrs[i])
			return true;
	}
	return false;
}

static int bind_cntr(struct braid_fi_ep *ep, struct braid_fi_cntr *cntr, uint64_t flags)
{
	int err;

	if (cntr->domain != ep->domain)
		return -FI_EDOMAIN;
	if (flags & ~BRAID_CNTR_FLAGS)
		return REFUSE_FLAGS(flags);
	if (has_counter(ep, flags))
		return -FI_EINVAL;
	err = ep->enabled ? braid_fi_cntr_attach(cntr, ep->worker) : 0;
	for (size_t i = 0; i < BRAID_CNTR_KINDS && !err; i++) {
		if (flags & FI_READ << i) {
			ep->cntrs[i] = cntr;
			cntr->users++;
		}
	}
	return err;
}

static int bind_stx(struct braid_fi_ep *ep, struct braid_fi_stx *stx)
{
	if (stx->domain != ep->domain)
		return -FI_EDOMAIN;
	if (ep->stx || !ep->tx.is_shared)
		return REFUSE(-FI_EINVAL, "tx_ctx_cnt is not FI_SHARED_CONTEXT, or one is bound");
	ep->stx = stx;
	stx->users++;
	return 0;
}

static int bind_srx(struct braid_fi_ep *ep, struct braid_fi_ep *srx)
{
	if (srx->domain != ep->domain)
		return -FI_EDOMAIN;
	if (ep->srx || !ep->rx.is_shared)
		return REFUSE(-FI_EINVAL, "rx_ctx_cnt is not FI_SHARED_CONTEXT, or one is bound");
	ep->srx = srx;
	srx->users++;
	return 0;
}

/*
 * A shared receive context is enabled from the start, and takes a CQ for its cancelled receives.
 * Sandia OpenSHMEM binds counters to an endpoint that it has enabled.
 */
static int check_binding(const struct braid_fi_ep *ep, size_t fclass)
{
	if (braid_fi_ep_class(ep) == FI_CLASS_SRX_CTX)
		return fclass == FI_CLASS_CQ ? 0 : -FI_EINVAL;
	if (braid_fi_ep_class(ep) == FI_CLASS_SEP && fclass != FI_CLASS_AV && fclass != FI_CLASS_EQ)
		return REFUSE(-FI_EINVAL, "CQs and counters are bound to the contexts");
	return ep->enabled && fclass != FI_CLASS_CNTR ? -FI_EOPBADSTATE : 0;
}

static int bind_object(struct braid_fi_ep *ep, struct fid *other, uint64_t flags)
{
	switch (other->fclass) {
	case FI_CLASS_AV:
		return bind_av(ep, container_of(other, struct braid_fi_av, fid.fid));
	case FI_CLASS_CQ:
		return bind_cq(ep, container_of(other, struct braid_fi_cq, fid.fid), flags);
	case FI_CLASS_CNTR:
		return bind_cntr(ep, container_of(other, struct braid_fi_cntr, fid.fid), flags);
	case FI_CLASS_STX_CTX:
		return bind_stx(ep, container_of(other, struct braid_fi_stx, fid.fid));
	case FI_CLASS_SRX_CTX:
		return bind_srx(ep, braid_fi_handle_of(other)->ep);
	case FI_CLASS_EQ:
		/* Other endpoints have no events, so they accept an EQ and ignore it. */
		return ep->groups || ep->connection ?
			       braid_fi_eq_bind(braid_fi_eq_of(other), &ep->eq) :
			       0;
	default:
		return -FI_EINVAL;
	}
}

int braid_fi_ep_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct braid_fi_ep *ep = braid_fi_handle_of(fid)->ep;
	int err;

	if (!other)
		return -FI_EINVAL;
	braid_fi_lock(ep->domain);
	err = check_binding(ep, other->fclass) ?: bind_object(ep, other, flags);
	if (!err && ep->enabled)
		apply_bindings(ep);
	braid_fi_unlock(ep->domain);
	if (!err && other->fclass == FI_CLASS_EQ && ep->groups)
		braid_fi_eq_add_joiner(ep);
	return err;
}

void braid_fi_ep_unbind(struct braid_fi_ep *ep)
{
	braid_fi_assert_locked(ep->domain);
	if (ep->av)
		ep->av->users--;
	if (ep->tx.cq)
		ep->tx.cq->users--;
	if (ep->rx.cq)
		ep->rx.cq->users--;
	if (ep->stx)
		ep->stx->users--;
	if (ep->srx)
		ep->srx->users--;
	for (size_t i = 0; i < BRAID_CNTR_KINDS; i++) {
		if (ep->cntrs[i])
			ep->cntrs[i]->users--;
	}
	ep->worker->endpoint_count -= ep->enabled;
}

/* Returns true if the endpoint has one of these caps, but no CQ or counter to report it on. */
static bool lacks_completions(const struct braid_fi_ep *ep,
			      const struct braid_fi_direction *direction, uint64_t kinds)
{
	return ep->caps & kinds && !direction->cq && !has_counter(ep, kinds);
}

static int check_bindings(struct braid_fi_ep *ep)
{
	if (lacks_completions(ep, &ep->tx, FI_SEND | FI_READ | FI_WRITE) ||
	    lacks_completions(ep, &ep->rx, FI_RECV))
		return REFUSE(-FI_ENOCQ,
			      "a direction in the endpoint's caps has no CQ or counter bound");
	if ((ep->tx.is_shared && !ep->stx) || (ep->rx.is_shared && !ep->srx))
		return REFUSE(-FI_EOPBADSTATE, "the endpoint's shared context is not bound");
	if (ep->connection && !ep->eq && ep->domain->eq)
		return braid_fi_eq_bind(ep->domain->eq, &ep->eq);
	if (ep->connection)
		return ep->eq ? 0 : REFUSE(-FI_ENOEQ, "the endpoint has no event queue bound");
	if (!ep->av && ep->sep && ep->sep->av)
		bind_av(ep, ep->sep->av);
	return ep->av ? 0 : REFUSE(-FI_ENOAV, "the endpoint has no address vector bound");
}

/* Returns a mask of the workers that the endpoint must or should have, or zero if any will do. */
static uint32_t bound_workers(const struct braid_fi_ep *ep)
{
	uint32_t mask = (ep->tx.cq ? ep->tx.cq->wait.mask : 0) |
			(ep->rx.cq ? ep->rx.cq->wait.mask : 0);
	const struct braid_fi_workers *workers = &ep->domain->workers;

	/* Peers find a receive context at the UDP port in the name, and may have done so already. */
	if (ep->is_pinned || (braid_fi_ep_class(ep) == FI_CLASS_RX_CTX &&
			      (ep->sep->is_pinned || !device_is_pci(workers->device))))
		return 1U << ep->worker->index;
	if (ep->srx)
		return 1U << ep->srx->worker->index;
	if (ep->stx && ep->stx->worker)
		return 1U << ep->stx->worker->index;
	for (size_t i = 0; i < BRAID_CNTR_KINDS; i++)
		mask |= ep->cntrs[i] ? ep->cntrs[i]->wait.mask : 0;
	return mask || workers->limit > 1 ? mask : 1U << ep->worker->index;
}

int braid_fi_ep_activate(struct braid_fi_ep *ep)
{
	int err = attach_all(ep);

	braid_fi_assert_locked(ep->domain);
	if (!err && ep->connection)
		err = braid_fi_worker_enable_follow_up(ep->worker);
	if (err)
		return err;
	apply_bindings(ep);
	if (ep->options[BRAID_FI_OPT_SHARED_MEMORY_PERMITTED])
		msg_endpoint_use_shm(ep->endpoint);
	if (ep->srx)
		ep->srx->is_pinned = true;
	if (ep->stx)
		ep->stx->worker = ep->stx->worker ?: ep->worker;
	braid_fi_worker_add_endpoint(&ep->domain->workers, ep->worker);
	ep->enabled = true;
	braid_fi_log_listening(ep->endpoint);
	return 0;
}

static int activate_on(struct braid_fi_ep *ep, struct braid_fi_worker *worker)
{
	uint32_t former = ep->worker->index;
	int err = worker == ep->worker ? 0 : braid_fi_ep_move(ep, worker);

	if (err)
		return err;
	braid_fi_lock(ep->domain);
	ep->domain->workers.all[former]->endpoint_count -= ep->enabled;
	ep->enabled = false;
	err = braid_fi_ep_activate(ep);
	braid_fi_unlock(ep->domain);
	return err;
}

/* A shared receive context follows its first endpoint, if that cannot come to it. */
static int bring_srx(struct braid_fi_ep *srx, struct braid_fi_worker *worker)
{
	bool is_in_use;

	if (srx->worker == worker)
		return 0;
	braid_fi_lock(srx->domain);
	is_in_use = srx->is_pinned || msg_has_posted(srx->endpoint);
	braid_fi_unlock(srx->domain);
	if (!is_in_use)
		return activate_on(srx, worker);
	braid_warn(
		"cannot enable an endpoint: it has a UDP port of its own, and its shared receive "
		"context is in use on another (enable it first, before any receive is posted)");
	return -FI_EINVAL;
}

static int place_and_activate(struct braid_fi_ep *ep)
{
	struct braid_fi_worker *worker;
	uint32_t mask;
	int err;

	braid_fi_lock(ep->domain);
	err = check_bindings(ep);
	mask = bound_workers(ep);
	braid_fi_unlock(ep->domain);
	if (err)
		return err;
	worker = mask ? ep->domain->workers.all[__builtin_ctz(mask)] :
			braid_fi_worker_for_thread(ep->domain);
	return (ep->srx ? bring_srx(ep->srx, worker) : 0) ?: activate_on(ep, worker);
}

int braid_fi_ep_enable(struct braid_fi_ep *ep)
{
	int err = 0;

	/* Only the contexts of a scalable endpoint transfer anything. */
	if (braid_fi_ep_class(ep) == FI_CLASS_SEP)
		return ep->av ? 0 : REFUSE(-FI_ENOAV, "the endpoint has no address vector bound");
	pthread_mutex_lock(&ep->domain->workers.placement_lock);
	if (!ep->enabled)
		err = place_and_activate(ep);
	pthread_mutex_unlock(&ep->domain->workers.placement_lock);
	return err;
}
