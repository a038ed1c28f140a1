// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Endpoints: opening, binding, enabling and closing. */
#include <rdma/fi_cm.h>

#include "lib/system.h"
#include "provider/fabric/objects.h"

static struct braid_fi_ep *ep_of(struct fid *fid)
{
	return container_of(fid, struct braid_fi_ep, fid.fid);
}

static bool debts_paid(const struct braid_fi_condition *condition)
{
	return !msg_endpoint_indebted(condition->object);
}

/* Lets go of the lock as it waits, since the receiver may be another thread on this domain. */
static void pay_debts(struct braid_fi_ep *ep)
{
	const struct braid_fi_condition paid = { .met = debts_paid, .object = ep->endpoint };
	uint64_t deadline = braid_now() + ep->domain->timeout_ms * MSEC;

	if (braid_fi_await(ep->domain, FI_WAIT_UNSPEC, &paid, deadline))
		braid_warn("an endpoint closed with injected messages or replies undelivered: "
			   "its peers did not take them within FI_BRAID_TIMEOUT");
}

static int ep_close(struct fid *fid)
{
	struct braid_fi_ep *ep = ep_of(fid);
	struct braid_fi_domain *domain = ep->domain;

	if (braid_fi_groups_joined(ep->groups))
		return -FI_EBUSY;
	braid_fi_eq_detach(ep);
	braid_fi_lock(domain);
	msg_endpoint_report_to(ep->endpoint, &(struct msg_reports){});
	pay_debts(ep);
	msg_endpoint_close(ep->endpoint);
	if (ep->av)
		ep->av->users--;
	if (ep->tx.cq)
		ep->tx.cq->users--;
	if (ep->rx.cq)
		ep->rx.cq->users--;
	for (size_t i = 0; i < BRAID_COUNTED_KINDS; i++) {
		if (ep->counts[i])
			container_of(ep->counts[i], struct braid_fi_cntr, counts)->users--;
	}
	domain->users--;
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

static void bind_side(struct braid_fi_side *side, struct braid_fi_cq *cq, uint64_t flags)
{
	side->cq = cq;
	side->selective = flags & FI_SELECTIVE_COMPLETION;
	cq->users++;
}

static int bind_cq(struct braid_fi_ep *ep, struct braid_fi_cq *cq, uint64_t flags)
{
	if (cq->domain != ep->domain)
		return -FI_EDOMAIN;
	if (!(flags & (FI_TRANSMIT | FI_RECV)) ||
	    (flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION)))
		return -FI_EBADFLAGS;
	if (((flags & FI_TRANSMIT) && ep->tx.cq) || ((flags & FI_RECV) && ep->rx.cq))
		return -FI_EINVAL;
	if (flags & FI_TRANSMIT)
		bind_side(&ep->tx, cq, flags);
	if (flags & FI_RECV)
		bind_side(&ep->rx, cq, flags);
	return 0;
}

static bool is_counted(const struct braid_fi_ep *ep, uint64_t kinds)
{
	for (size_t i = 0; i < BRAID_COUNTED_KINDS; i++) {
		if (kinds & FI_READ << i && ep->counts[i])
			return true;
	}
	return false;
}

static int bind_cntr(struct braid_fi_ep *ep, struct braid_fi_cntr *cntr, uint64_t flags)
{
	if (cntr->domain != ep->domain)
		return -FI_EDOMAIN;
	if (flags & ~BRAID_COUNTED)
		return -FI_EBADFLAGS;
	if (is_counted(ep, flags))
		return -FI_EINVAL;
	for (size_t i = 0; i < BRAID_COUNTED_KINDS; i++) {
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

/* Whether the endpoint can do one of these kinds, yet has no queue or counter for any. */
static bool unheard(const struct braid_fi_ep *ep, const struct braid_fi_side *side, uint64_t kinds)
{
	return ep->caps & kinds && !side->cq && !is_counted(ep, kinds);
}

static int enable(struct braid_fi_ep *ep)
{
	const struct msg_reports reports = {
		.sends = ep->tx.cq ? &ep->tx.cq->completions : NULL,
		.receives = ep->rx.cq ? &ep->rx.cq->completions : NULL,
		.write_label = FI_RMA | FI_REMOTE_WRITE,
		.atomic_label = FI_ATOMIC | FI_REMOTE_WRITE,
		.remote_reads = braid_fi_counts(ep, FI_REMOTE_READ),
		.remote_writes = braid_fi_counts(ep, FI_REMOTE_WRITE),
		.find_source = ep->caps & FI_SOURCE ? braid_fi_av_find : NULL,
		.directory = ep->av,
	};

	if (unheard(ep, &ep->tx, FI_SEND | FI_READ | FI_WRITE) || unheard(ep, &ep->rx, FI_RECV))
		return -FI_ENOCQ;
	if (!ep->av)
		return -FI_ENOAV;
	msg_endpoint_report_to(ep->endpoint, &reports);
	ep->enabled = true;
	return 0;
}

static int access_op_flags(struct braid_fi_ep *ep, int command, uint64_t *flags)
{
	uint64_t which = *flags & (FI_TRANSMIT | FI_RECV);
	struct braid_fi_side *side = which == FI_TRANSMIT ? &ep->tx : &ep->rx;
	uint64_t allowed = which == FI_TRANSMIT ? BRAID_TX_OP_FLAGS : BRAID_RX_OP_FLAGS;

	if (which != FI_TRANSMIT && which != FI_RECV)
		return -FI_EINVAL;
	if (command == FI_GETOPSFLAG)
		*flags = side->op_flags;
	else if (*flags & ~(which | allowed))
		return -FI_EBADFLAGS;
	else
		side->op_flags = *flags & allowed;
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
	/* Too late is no error: the operation's own completion tells of it. */
	msg_cancel(ep->endpoint, context);
	braid_fi_unlock(ep->domain);
	return 0;
}

static int ep_getname(struct fid *fid, void *name, size_t *size)
{
	return braid_fi_give_name(msg_endpoint_address(ep_of(fid)->endpoint), name, size);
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
	err = msg_endpoint_open(domain->engine, ep->job_key, domain->timeout_ms, &ep->endpoint,
				&error);
	if (!err && ep->caps & FI_COLLECTIVE) {
		err = braid_fi_groups_open(ep, &error);
		if (err) {
			msg_endpoint_close(ep->endpoint);
			braid_fi_groups_free(ep->groups);
		}
	}
	if (err) {
		braid_warn("%s", error.text);
	} else {
		domain->wire_version = msg_endpoint_address(ep->endpoint)->wire_version;
		domain->users++;
	}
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
	if (domain_lacks(info->caps & FI_RMA_EVENT && !domain->counts_access, "FI_RMA_EVENT") ||
	    domain_lacks(info->caps & FI_COLLECTIVE && !domain->its_switch.port, "FI_COLLECTIVE"))
		return -FI_EINVAL;
	if (braid_fi_names_device(info, &domain->device))
		return braid_fi_check_info(&domain->fabric->fid, info, "an endpoint");
	braid_warn("cannot open an endpoint on %s: its fi_info describes another NIC",
		   domain->device.name);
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
		      braid_fi_job_key(info->ep_attr->auth_key, info->ep_attr->auth_key_size,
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
	*opened = &ep->fid;
	return 0;
}
