// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Endpoints: opening, naming, controlling and closing. */
#include "provider/libfabric/ep.h"

#include "provider/libfabric/cm.h"
#include "provider/libfabric/eq.h"
#include "provider/libfabric/name.h"
#include "provider/libfabric/trigger.h"

static struct braid_fi_ep *ep_of(struct fid *fid)
{
	return braid_fi_handle_of(fid)->ep;
}

static void log_event(const struct braid_fi_ep *ep, const char *event)
{
	const struct braid_address *address = msg_endpoint_address(ep->endpoint);
	struct braid_sockaddr host = address_sockaddr(address);
	char text[BRAID_SOCKADDR_TEXT];

	braid_log(BRAID_LOG_INFO, "%s endpoint %s/%u on %s, caps %#" PRIx64, event,
		  braid_format_sockaddr(&host, text), le16toh(address->qp),
		  ep->worker->base.device.name, ep->caps);
}

static int close_alias(struct braid_fi_handle *alias)
{
	braid_fi_lock(alias->ep->domain);
	alias->ep->users--;
	braid_fi_unlock(alias->ep->domain);
	free(alias);
	return 0;
}

static int ep_close(struct fid *fid)
{
	struct braid_fi_ep *ep = ep_of(fid);
	struct braid_fi_domain *domain = ep->domain;

	if (fid != &ep->handle.fid.fid)
		return close_alias(braid_fi_handle_of(fid));
	if (braid_fi_groups_joined(ep->groups))
		return REFUSE(-FI_EBUSY, "the endpoint still has joined groups");
	if (ep->users)
		return REFUSE(-FI_EBUSY, "an alias, a context or another endpoint still uses it");
	log_event(ep, "closing");
	if (ep->groups)
		braid_fi_eq_remove_joiner(ep);
	braid_fi_worker_lock(ep->worker);
	braid_fi_groups_leave_implicit(ep->groups);
	braid_fi_triggers_drop(ep);
	braid_fi_connection_stop(ep->connection);
	braid_fi_worker_close_qp(ep->worker, ep->endpoint);
	braid_fi_worker_unlock(ep->worker);

	braid_fi_lock(domain);
	braid_fi_ep_unbind(ep);
	braid_fi_context_release(ep);
	braid_fi_first_worker(domain)->base.users--;
	braid_fi_unlock(domain);
	braid_fi_eq_release(ep->eq, fid);
	braid_fi_connection_free(ep->connection);
	braid_fi_groups_free(ep->groups);
	free(ep);
	return 0;
}

/* Only an endpoint that stays on its worker can be in use meanwhile. */
static void replace_qp(struct braid_fi_ep *ep, struct braid_fi_worker *worker,
		       struct msg_endpoint *endpoint)
{
	struct braid_fi_worker *former = ep->worker ?: worker;
	struct msg_endpoint *replaced;

	braid_fi_worker_lock(former);
	replaced = ep->endpoint;
	ep->endpoint = endpoint;
	if (replaced)
		braid_fi_worker_close_qp(former, replaced);
	braid_fi_worker_unlock(former);
	if (ep->worker != worker)
		ep->worker = worker;
	log_event(ep, "opened");
}

int braid_fi_ep_move(struct braid_fi_ep *ep, struct braid_fi_worker *worker)
{
	struct msg_endpoint *endpoint;
	int err;

	braid_fi_worker_lock(worker);
	err = braid_fi_worker_open_qp(worker, &ep->config, &endpoint);
	braid_fi_worker_unlock(worker);
	if (!err)
		replace_qp(ep, worker, endpoint);
	return err;
}

/* Gives the endpoint the well-known address of that port, or of any. */
static int listen_on(struct braid_fi_ep *ep, uint16_t port)
{
	pthread_mutex_t *placement_lock = &ep->domain->workers.placement_lock;
	struct msg_endpoint_config config = ep->config;
	struct braid_fi_worker *worker;
	struct msg_endpoint *endpoint;
	int err;

	if (ep->caps & FI_COLLECTIVE)
		return REFUSE(-FI_EINVAL, "an endpoint with FI_COLLECTIVE cannot be well known");
	if (nonce_is_well_known(config.nonce) &&
	    (!port || htole16(port) == msg_endpoint_address(ep->endpoint)->port))
		return 0;
	pthread_mutex_lock(placement_lock);
	err = braid_fi_worker_for_port(ep->domain, port, &worker);
	if (!err) {
		braid_fi_worker_lock(worker);
		err = braid_fi_worker_open_well_known(worker, port, &config, &endpoint);
		braid_fi_worker_unlock(worker);
	}
	if (!err) {
		replace_qp(ep, worker, endpoint);
		ep->config = config;
		ep->is_pinned = true;
	}
	pthread_mutex_unlock(placement_lock);
	return err;
}

/* *flags names the direction as well. */
static int access_op_flags(struct braid_fi_handle *handle, bool set, uint64_t *flags)
{
	uint64_t which = *flags & (FI_TRANSMIT | FI_RECV);
	uint64_t *op_flags = which == FI_TRANSMIT ? &handle->tx_flags : &handle->rx_flags;
	uint64_t allowed = which == FI_TRANSMIT ? BRAID_TX_OP_FLAGS : BRAID_RX_OP_FLAGS;

	if (which != FI_TRANSMIT && which != FI_RECV)
		return -FI_EINVAL;
	if (!set)
		*flags = *op_flags;
	else if (*flags & ~(which | allowed))
		return -FI_EBADFLAGS;
	else
		*op_flags = *flags & allowed;
	return 0;
}

static int open_alias(const struct braid_fi_handle *original, struct fi_alias *request)
{
	struct braid_fi_handle *alias = malloc(sizeof(*alias));
	uint64_t flags = request->flags;
	int err;

	if (!alias)
		return -FI_ENOMEM;
	*alias = *original;
	err = access_op_flags(alias, true, &flags);
	if (err) {
		free(alias);
		return err;
	}
	alias->ep->users++;
	*request->fid = &alias->fid.fid;
	return 0;
}

static int ep_control(struct fid *fid, int command, void *argument)
{
	struct braid_fi_handle *handle = braid_fi_handle_of(fid);
	int err;

	if (command == FI_ENABLE)
		return braid_fi_ep_enable(handle->ep);
	if (command != FI_ALIAS && command != FI_GETOPSFLAG && command != FI_SETOPSFLAG)
		return -FI_ENOSYS;
	if (!argument)
		return -FI_EINVAL;
	braid_fi_lock(handle->ep->domain);
	err = command == FI_ALIAS ? open_alias(handle, argument) :
				    access_op_flags(handle, command == FI_SETOPSFLAG, argument);
	braid_fi_unlock(handle->ep->domain);
	return err;
}

static ssize_t ep_cancel(struct fid *fid, void *context)
{
	struct braid_fi_ep *ep = ep_of(fid);

	braid_fi_worker_lock(ep->worker);
	/* Cancelling too late is not an error. The operation then completes as usual. */
	if (!braid_fi_triggers_cancel(ep, context))
		msg_cancel(ep->endpoint, context);
	braid_fi_worker_unlock(ep->worker);
	return 0;
}

struct braid_address braid_fi_ep_address(const struct braid_fi_ep *ep)
{
	struct braid_address address = *msg_endpoint_address(ep->endpoint);
	bool is_scalable = braid_fi_ep_class(ep) == FI_CLASS_SEP;

	if (is_scalable)
		address.nonce &= htole64(~BRAID_CONTEXT_NONCE_MASK);
	if (is_scalable || address_is_well_known(&address))
		address = unresolved_address(&address);
	if (ep->domain->has_rma_event && !(ep->domain->mr_mode & FI_MR_PROV_KEY))
		address.features |= MSG_ADDRESS_COUNTED;
	return address;
}

static int ep_getname(struct fid *fid, void *name, size_t *size)
{
	struct braid_fi_ep *ep = ep_of(fid)->sep ?: ep_of(fid);
	struct braid_process process = {};
	struct braid_address address;

	pthread_mutex_lock(&ep->domain->workers.placement_lock);
	ep->is_pinned = true;
	if (!braid_fi_connection_name(ep->connection, &address))
		address = braid_fi_ep_address(ep);
	pthread_mutex_unlock(&ep->domain->workers.placement_lock);
	/* A well-known name outlives its process, and a connection's must equal fi_getpeer()'s. */
	if (!address_is_well_known(&address) && !ep->connection)
		braid_identify_self(&process);
	return braid_fi_name_copy(ep->domain->addr_format, &address, &process, name, size);
}

static int ep_setname(struct fid *fid, void *name, size_t size)
{
	struct braid_fi_ep *ep = ep_of(fid);
	struct braid_address address;

	if (braid_fi_ep_class(ep) != FI_CLASS_EP || ep->connection)
		return -FI_ENOSYS;
	if (ep->enabled)
		return -FI_EOPBADSTATE;
	if (!name || !braid_fi_name_parse(ep->domain->addr_format, name, size, &address) ||
	    !address_is_well_known(&address))
		return REFUSE(-FI_EINVAL, "only a well-known address can be set as a name");
	if (!braid_fi_is_address_of(&address, ep->domain->workers.device))
		return REFUSE(-FI_EADDRNOTAVAIL, "the name's IP address is not the domain's");
	return listen_on(ep, le16toh(address.port));
}

static struct fi_ops ep_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = ep_close,
	.bind = braid_fi_ep_bind,
	.control = ep_control,
	.ops_open = UNSUPPORTED,
};

static struct fi_ops_ep ep_ops = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = ep_cancel,
	.getopt = braid_fi_getopt,
	.setopt = braid_fi_setopt,
	.tx_ctx = braid_fi_tx_context,
	.rx_ctx = braid_fi_rx_context,
	.rx_size_left = UNSUPPORTED,
	.tx_size_left = UNSUPPORTED,
};

static struct fi_ops_cm cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = ep_setname,
	.getname = ep_getname,
	.getpeer = braid_fi_getpeer,
	.connect = braid_fi_connect,
	.listen = UNSUPPORTED,
	.accept = braid_fi_accept,
	.reject = UNSUPPORTED,
	.shutdown = braid_fi_shutdown,
	.join = braid_fi_join,
};

struct braid_fi_ep *braid_fi_ep_alloc(struct braid_fi_domain *domain, size_t fclass, uint64_t caps,
				      const struct fi_tx_attr *tx_attr,
				      const struct fi_rx_attr *rx_attr, void *context)
{
	struct braid_fi_ep *ep = calloc(1, sizeof(*ep));

	if (!ep)
		return NULL;
	ep->handle = (struct braid_fi_handle){
		.fid = {
			.fid = { fclass, context, &ep_fid_ops },
			.ops = &ep_ops,
			.cm = &cm_ops,
			.msg = &braid_fi_msg_ops,
			.tagged = &braid_fi_tagged_ops,
			.rma = &braid_fi_rma_ops,
			.atomic = &braid_fi_atomic_ops,
			.collective = &braid_fi_collective_ops,
		},
		.ep = ep,
		.tx_flags = tx_attr ? tx_attr->op_flags & BRAID_TX_OP_FLAGS : 0,
		.rx_flags = rx_attr ? rx_attr->op_flags & BRAID_RX_OP_FLAGS : 0,
	};
	ep->domain = domain;
	ep->caps = caps;
	ep->config.job_key = domain->job_key;
	ep->config.timeout_ms = domain->workers.settings.timeout_ms;
	list_init(&ep->eq_entry);
	braid_fi_options_init(ep);
	return ep;
}

static int open_groups(struct braid_fi_ep *ep)
{
	struct braid_error error;
	int err;

	ep->is_pinned = true;
	braid_fi_lock(ep->domain);
	err = braid_fi_groups_open(ep, &error);
	if (err) {
		msg_endpoint_close(ep->endpoint);
		braid_fi_groups_free(ep->groups);
		braid_warn("%s", error.text);
	}
	braid_fi_unlock(ep->domain);
	return err;
}

int braid_fi_ep_start(struct braid_fi_ep *ep, const struct fi_info *info)
{
	struct braid_address source = {};
	int err;

	if (info && !ep->connection &&
	    (braid_fi_source_of(info, &source) || braid_fi_is_sockaddr(ep->domain->addr_format)))
		err = listen_on(ep, le16toh(source.port));
	else
		err = braid_fi_ep_move(ep, ep->sep ? ep->sep->worker :
						     braid_fi_first_worker(ep->domain));
	if (!err && ep->caps & FI_COLLECTIVE)
		err = open_groups(ep);
	if (!err)
		braid_fi_domain_get(ep->domain);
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

/* The NIC orders whole kinds of operation, so one order of a kind brings the others. */
uint32_t braid_fi_order_of(uint64_t orders)
{
	if (orders & BRAID_SEND_ORDERS)
		return MSG_ORDER_ATOMICS | MSG_ORDER_RMA | MSG_ORDER_SENDS;
	if (orders & BRAID_ONE_SIDED_ORDERS)
		return MSG_ORDER_ATOMICS | MSG_ORDER_RMA;
	return (orders & BRAID_ATOMIC_ORDERS ? MSG_ORDER_ATOMICS : 0) |
	       (orders & BRAID_RMA_ORDERS ? MSG_ORDER_RMA : 0);
}

int braid_fi_ep_check_info(const struct braid_fi_domain *domain, const struct fi_info *info,
			   struct msg_endpoint_config *config)
{
	if (!info || !info->ep_attr || !info->ep_attr->type)
		return -FI_EINVAL;
	if (domain_lacks(info->caps & FI_RMA_EVENT && !domain->has_rma_event, "FI_RMA_EVENT") ||
	    domain_lacks(info->caps & FI_TRIGGER && !domain->has_trigger, "FI_TRIGGER") ||
	    domain_lacks(info->caps & FI_COLLECTIVE && !domain->switch_address.port,
			 "FI_COLLECTIVE"))
		return -FI_EINVAL;
	if (domain_lacks(info->caps & (FI_RMA | FI_ATOMIC) &&
				 braid_fi_mr_mode(domain->fabric->fid.api_version, info) !=
					 domain->mr_mode,
			 "that mr_mode"))
		return -FI_EINVAL;
	if (!braid_fi_names_device(info, domain->workers.device)) {
		braid_warn("cannot open an endpoint on %s: its fi_info describes another NIC",
			   domain->workers.device->name);
		return -FI_EINVAL;
	}
	*config = (struct msg_endpoint_config){
		.job_key = domain->job_key,
		.timeout_ms = domain->workers.settings.timeout_ms,
		.order = braid_fi_order_of(info->tx_attr ? info->tx_attr->msg_order : 0),
	};
	return braid_fi_check_info(&domain->fabric->fid, info, "an endpoint") ?:
		       job_key_digest(info->ep_attr->auth_key, info->ep_attr->auth_key_size,
				      &config->job_key);
}

static int set_up(struct braid_fi_ep *ep, const struct fi_info *info)
{
	ep->tx.is_shared = info->ep_attr->tx_ctx_cnt == FI_SHARED_CONTEXT;
	ep->rx.is_shared = info->ep_attr->rx_ctx_cnt == FI_SHARED_CONTEXT;
	/* The connection manager keeps the tags to itself. Other endpoints may use both kinds. */
	if (info->ep_attr->type == FI_EP_MSG) {
		ep->caps = (ep->caps & ~FI_TAGGED) | FI_MSG;
		return braid_fi_connection_open(ep, info->handle);
	}
	ep->caps |= FI_MSG | FI_TAGGED;
	return 0;
}

int braid_fi_ep_open(struct fid_domain *fid, struct fi_info *info, struct fid_ep **opened,
		     void *context)
{
	struct braid_fi_domain *domain = container_of(fid, struct braid_fi_domain, fid);
	struct msg_endpoint_config config;
	struct braid_fi_ep *ep;
	int err = braid_fi_ep_check_info(domain, info, &config);

	if (err)
		return err;
	ep = braid_fi_ep_alloc(domain, FI_CLASS_EP, braid_fi_implied_caps(info->caps),
			       info->tx_attr, info->rx_attr, context);
	if (!ep)
		return -FI_ENOMEM;
	ep->config = config;
	err = set_up(ep, info) ?: braid_fi_ep_start(ep, info);
	if (err) {
		braid_fi_connection_abandon(ep->connection);
		free(ep);
		return err;
	}
	*opened = &ep->handle.fid;
	return 0;
}
