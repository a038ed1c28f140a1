// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Endpoints: opening, binding, enabling and closing. */
#include <rdma/fi_cm.h>

#include "provider/libfabric/objects.h"

static struct braid_fi_ep *ep_of(struct fid *fid)
{
	return container_of(fid, struct braid_fi_ep, fid.fid);
}

static void log_event(const struct braid_fi_ep *ep, const char *event)
{
	const struct braid_address *address = msg_endpoint_address(ep->endpoint);
	struct braid_sockaddr host = address_sockaddr(address);
	char text[BRAID_SOCKADDR_TEXT];

	braid_log(BRAID_LOG_INFO, "%s endpoint %s/%u on %s, caps %#" PRIx64, event,
		  braid_format_sockaddr(&host, text), le16toh(address->qp),
		  ep->domain->base.device.name, ep->caps);
}

static int ep_close(struct fid *fid)
{
	struct braid_fi_ep *ep = ep_of(fid);
	struct braid_fi_domain *domain = ep->domain;

	if (braid_fi_groups_joined(ep->groups))
		return REFUSE(-FI_EBUSY, "the endpoint still has joined groups");
	log_event(ep, "closing");
	braid_fi_eq_detach(ep);
	braid_fi_lock(domain);
	braid_fi_groups_leave_implicit(ep->groups);
	braid_domain_close_endpoint(&domain->base, ep->endpoint);
	if (ep->av)
		ep->av->users--;
	if (ep->tx.cq)
		ep->tx.cq->users--;
	if (ep->rx.cq)
		ep->rx.cq->users--;
	for (size_t i = 0; i < BRAID_CNTR_KINDS; i++) {
		if (ep->counts[i])
			container_of(ep->counts[i], struct braid_fi_cntr, counts)->users--;
	}
	domain->base.users--;
	braid_fi_unlock(domain);
	braid_fi_groups_free(ep->groups);
	free(ep);
	return 0;
}

static int bind_av(struct braid_fi_ep *ep, struct braid_fi_av *av)
{
	if (av->domain != ep->domain)
		return -FI_EDOMAIN;
	if (ep->av)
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
	if (cq->domain != ep->domain)
		return -FI_EDOMAIN;
	if (!(flags & (FI_TRANSMIT | FI_RECV)) ||
	    (flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION)))
		return REFUSE_FLAGS(flags);
	if (((flags & FI_TRANSMIT) && ep->tx.cq) || ((flags & FI_RECV) && ep->rx.cq))
		return -FI_EINVAL;
	if (flags & FI_TRANSMIT)
		bind_direction(&ep->tx, cq, flags);
	if (flags & FI_RECV)
		bind_direction(&ep->rx, cq, flags);
	return 0;
}

static bool has_counter(const struct braid_fi_ep *ep, uint64_t kinds)
{
	for (size_t i = 0; i < BRAID_CNTR_KINDS; i++) {
		if (kinds & FI_READ << i && ep->counts[i])
			return true;
	}
	return false;
}

static int bind_cntr(struct braid_fi_ep *ep, struct braid_fi_cntr *cntr, uint64_t flags)
{
	if (cntr->domain != ep->domain)
		return -FI_EDOMAIN;
	if (flags & ~BRAID_CNTR_FLAGS)
		return REFUSE_FLAGS(flags);
	if (has_counter(ep, flags))
		return -FI_EINVAL;
	for (size_t i = 0; i < BRAID_CNTR_KINDS; i++) {
		if (flags & FI_READ << i) {
			ep->counts[i] = &cntr->counts;
			cntr->users++;
		}
	}
	return 0;
}

static int ep_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct braid_fi_ep *ep = ep_of(fid);
	int err;

	if (!other)
		return -FI_EINVAL;
	/*
	 * Only an endpoint with collectives has events. Others accept an EQ below, and ignore it.
	 */
	if (other->fclass == FI_CLASS_EQ && ep->groups && !ep->enabled)
		return braid_fi_eq_attach(other, ep);
	braid_fi_lock(ep->domain);
	if (ep->enabled)
		err = -FI_EOPBADSTATE;
	else if (other->fclass == FI_CLASS_AV)
		err = bind_av(ep, container_of(other, struct braid_fi_av, fid.fid));
	else if (other->fclass == FI_CLASS_CQ)
		err = bind_cq(ep, container_of(other, struct braid_fi_cq, fid.fid), flags);
	else if (other->fclass == FI_CLASS_CNTR)
		err = bind_cntr(ep, container_of(other, struct braid_fi_cntr, fid.fid), flags);
	else
		err = other->fclass == FI_CLASS_EQ ? 0 : -FI_EINVAL;
	braid_fi_unlock(ep->domain);
	return err;
}

/* Returns true if the endpoint has one of these caps, but no CQ or counter to report it on. */
static bool lacks_completions(const struct braid_fi_ep *ep,
			      const struct braid_fi_direction *direction, uint64_t kinds)
{
	return ep->caps & kinds && !direction->cq && !has_counter(ep, kinds);
}

static int enable(struct braid_fi_ep *ep)
{
	const struct msg_bindings bindings = {
		.sends = ep->tx.cq ? &ep->tx.cq->completions : NULL,
		.receives = ep->rx.cq ? &ep->rx.cq->completions : NULL,
		.write_cq_flags = FI_RMA | FI_REMOTE_WRITE,
		.atomic_cq_flags = FI_ATOMIC | FI_REMOTE_WRITE,
		.remote_reads = braid_fi_counts(ep, FI_REMOTE_READ),
		.remote_writes = braid_fi_counts(ep, FI_REMOTE_WRITE),
		.with_sources = ep->caps & FI_SOURCE,
		.selective = ep->tx.selective,
		.find_source = braid_fi_av_find,
		.av = ep->av,
	};

	braid_fi_assert_locked(ep->domain);
	if (lacks_completions(ep, &ep->tx, FI_SEND | FI_READ | FI_WRITE) ||
	    lacks_completions(ep, &ep->rx, FI_RECV))
		return REFUSE(-FI_ENOCQ,
			      "a direction in the endpoint's caps has no CQ or counter bound");
	if (!ep->av)
		return REFUSE(-FI_ENOAV, "the endpoint has no address vector bound");
	msg_endpoint_bind(ep->endpoint, &bindings);
	if (ep->options[BRAID_FI_OPT_SHARED_MEMORY_PERMITTED])
		msg_endpoint_use_shm(ep->endpoint);
	ep->enabled = true;
	return 0;
}

/* Handles FI_GETOPSFLAG and FI_SETOPSFLAG. *flags names the direction as well. */
static int access_op_flags(struct braid_fi_ep *ep, int command, uint64_t *flags)
{
	uint64_t which = *flags & (FI_TRANSMIT | FI_RECV);
	struct braid_fi_direction *direction = which == FI_TRANSMIT ? &ep->tx : &ep->rx;
	uint64_t allowed = which == FI_TRANSMIT ? BRAID_TX_OP_FLAGS : BRAID_RX_OP_FLAGS;

	if (which != FI_TRANSMIT && which != FI_RECV)
		return -FI_EINVAL;
	if (command == FI_GETOPSFLAG)
		*flags = direction->op_flags;
	else if (*flags & ~(which | allowed))
		return -FI_EBADFLAGS;
	else
		direction->op_flags = *flags & allowed;
	return 0;
}

static int ep_control(struct fid *fid, int command, void *argument)
{
	struct braid_fi_ep *ep = ep_of(fid);
	int err = -FI_ENOSYS;

	braid_fi_lock(ep->domain);
	if (command == FI_ENABLE)
		err = enable(ep);
	else if (command == FI_GETOPSFLAG || command == FI_SETOPSFLAG)
		err = argument ? access_op_flags(ep, command, argument) : -FI_EINVAL;
	braid_fi_unlock(ep->domain);
	return err;
}

static ssize_t ep_cancel(struct fid *fid, void *context)
{
	struct braid_fi_ep *ep = ep_of(fid);

	braid_fi_lock(ep->domain);
	/* Cancelling too late is not an error. The operation then completes as usual. */
	msg_cancel(ep->endpoint, context);
	braid_fi_unlock(ep->domain);
	return 0;
}

static int ep_getname(struct fid *fid, void *name, size_t *size)
{
	return braid_fi_copy_name(msg_endpoint_address(ep_of(fid)->endpoint), name, size);
}

static struct fi_ops ep_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = ep_close,
	.bind = ep_bind,
	.control = ep_control,
	.ops_open = UNSUPPORTED,
};

static struct fi_ops_ep ep_ops = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = ep_cancel,
	.getopt = braid_fi_getopt,
	.setopt = braid_fi_setopt,
	.tx_ctx = UNSUPPORTED,
	.rx_ctx = UNSUPPORTED,
	.rx_size_left = UNSUPPORTED,
	.tx_size_left = UNSUPPORTED,
};

static struct fi_ops_cm cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = UNSUPPORTED,
	.getname = ep_getname,
	.getpeer = UNSUPPORTED,
	.connect = UNSUPPORTED,
	.listen = UNSUPPORTED,
	.accept = UNSUPPORTED,
	.reject = UNSUPPORTED,
	.shutdown = UNSUPPORTED,
	.join = braid_fi_join,
};

static void ep_init(struct braid_fi_ep *ep, const struct fi_info *info, void *context)
{
	ep->fid = (struct fid_ep){
		.fid = { FI_CLASS_EP, context, &ep_fid_ops },
		.ops = &ep_ops,
		.cm = &cm_ops,
		.msg = &braid_fi_msg_ops,
		.tagged = &braid_fi_tagged_ops,
		.rma = &braid_fi_rma_ops,
		.atomic = &braid_fi_atomic_ops,
		.collective = &braid_fi_collective_ops,
	};
	braid_fi_options_init(ep);
	ep->caps = braid_fi_implied_caps(info->caps);
	ep->tx.op_flags = info->tx_attr ? info->tx_attr->op_flags & BRAID_TX_OP_FLAGS : 0;
	ep->rx.op_flags = info->rx_attr ? info->rx_attr->op_flags & BRAID_RX_OP_FLAGS : 0;
}

static int open_endpoint(struct braid_fi_ep *ep)
{
	struct braid_fi_domain *domain = ep->domain;
	struct braid_error error;
	int err;

	braid_fi_lock(domain);
	err = msg_endpoint_open(domain->worker, ep->job_key, domain->base.timeout_ms, &ep->endpoint,
				&error);
	if (!err && ep->caps & FI_COLLECTIVE) {
		err = braid_fi_groups_open(ep, &error);
		if (err) {
			msg_endpoint_close(ep->endpoint);
			braid_fi_groups_free(ep->groups);
		}
	}
	if (err)
		braid_warn("%s", error.text);
	else
		domain->base.users++;
	braid_fi_unlock(domain);
	return err;
}

static bool domain_lacks(bool lacks, const char *capability)
{
	if (lacks)
		braid_warn("cannot open an endpoint with %s: its domain was opened without "
			   "(ask for it in the domain's info too)",
			   capability);
	return lacks;
}

static int check_info(const struct braid_fi_domain *domain, const struct fi_info *info)
{
	if (!info || !info->ep_attr || !info->ep_attr->type)
		return -FI_EINVAL;
	if (domain_lacks(info->caps & FI_RMA_EVENT && !domain->has_rma_event, "FI_RMA_EVENT") ||
	    domain_lacks(info->caps & FI_COLLECTIVE && !domain->switch_address.port,
			 "FI_COLLECTIVE"))
		return -FI_EINVAL;
	if (braid_fi_names_device(info, &domain->base.device))
		return braid_fi_check_info(&domain->fabric->fid, info, "an endpoint");
	braid_warn("cannot open an endpoint on %s: its fi_info describes another NIC",
		   domain->base.device.name);
	return -FI_EINVAL;
}

int braid_fi_ep_open(struct fid_domain *fid, struct fi_info *info, struct fid_ep **opened,
		     void *context)
{
	struct braid_fi_domain *domain = container_of(fid, struct braid_fi_domain, fid);
	uint64_t job_key = domain->job_key;
	struct braid_fi_ep *ep;
	int err;

	err = check_info(domain, info) ?:
		      job_key_digest(info->ep_attr->auth_key, info->ep_attr->auth_key_size,
				     &job_key);
	if (err)
		return err;
	ep = calloc(1, sizeof(*ep));
	if (!ep)
		return -FI_ENOMEM;
	ep->domain = domain;
	ep->job_key = job_key;
	ep_init(ep, info, context);
	err = open_endpoint(ep);
	if (err) {
		free(ep);
		return err;
	}
	log_event(ep, "opened");
	*opened = &ep->fid;
	return 0;
}
