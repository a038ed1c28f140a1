// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* fi_getinfo(): the provider's attributes, narrowed to the application's hints. */
#include "provider/libfabric/name.h"
#include "uapi/braid_regs.h"

#define MESSAGES (FI_MSG | FI_TAGGED)
#define MESSAGE_DIRECTIONS (FI_SEND | FI_RECV)
#define ONE_SIDED (FI_RMA | FI_ATOMIC)
#define ONE_SIDED_DIRECTIONS (FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
/*
 * These caps are returned only if the hints ask for them. FI_RMA_EVENT adds a round trip to peers'
 * reads and atomics, FI_SOURCE adds a lookup to each receive, and FI_NAMED_RX_CTX would make MPICH
 * use scalable endpoints.
 */
#define ON_REQUEST                                                                         \
	(FI_RMA_EVENT | FI_SOURCE | FI_SOURCE_ERR | FI_HMEM | FI_COLLECTIVE | FI_TRIGGER | \
	 FI_NAMED_RX_CTX)
#define COMM_CAPS (FI_LOCAL_COMM | FI_REMOTE_COMM)

/* These are FI_MR_BASIC, and FI_MR_BASIC | FI_MR_SCALABLE, whose names newer headers deprecate. */
#define BASIC_MR_MODE 0x1
#define OLD_MR_MODES 0x3

/* libfabric's own OFI_CORE_PROV_ONLY, with which ofi_rxm looks for FI_EP_MSG to layer itself on. */
#define ASKED_BY_UTILITY_PROVIDER (1ULL << 59)

#define ORDERS                                                                            \
	(FI_ORDER_SAS | BRAID_ATOMIC_ORDERS | BRAID_RMA_ORDERS | BRAID_ONE_SIDED_ORDERS | \
	 BRAID_SEND_ORDERS)

static const struct fi_tx_attr prov_tx_attr = {
	.caps = MESSAGES | FI_SEND | ONE_SIDED | FI_READ | FI_WRITE | FI_FENCE | FI_HMEM |
		FI_COLLECTIVE | FI_TRIGGER | FI_NAMED_RX_CTX,
	.msg_order = ORDERS,
	.inject_size = MSG_MAX_INJECT,
	.size = MSG_MAX_BACKLOG,
	.iov_limit = MSG_IOV_LIMIT,
	.rma_iov_limit = MSG_MAX_TARGETS,
	.tclass = FI_TC_BEST_EFFORT,
};

static const struct fi_rx_attr prov_rx_attr = {
	.caps = MESSAGES | FI_RECV | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE | ONE_SIDED |
		FI_REMOTE_READ | FI_REMOTE_WRITE | FI_RMA_EVENT | FI_HMEM | FI_COLLECTIVE |
		FI_SOURCE_ERR | FI_TRIGGER,
	.msg_order = ORDERS,
	.size = MSG_MAX_OPERATIONS,
	.iov_limit = MSG_IOV_LIMIT,
};

static const struct fi_ep_attr prov_ep_attr = {
	.type = FI_EP_RDM,
	.protocol = 1U << 31 | BRAID_PCI_DEVICE, /* the top bit is FI_PROV_SPECIFIC */
	.protocol_version = BRAID_WIRE_VERSION,
	.max_msg_size = MSG_MAX_LENGTH,
	.max_order_raw_size = MSG_MAX_LENGTH,
	.max_order_war_size = MSG_MAX_LENGTH,
	.max_order_waw_size = MSG_MAX_LENGTH,
	.mem_tag_format = 0xaaaaaaaaaaaaaaaaULL,
	.tx_ctx_cnt = 1,
	.rx_ctx_cnt = 1,
};

static const struct fi_domain_attr prov_domain_attr = {
	.threading = FI_THREAD_SAFE,
	.control_progress = FI_PROGRESS_AUTO,
	.data_progress = FI_PROGRESS_MANUAL,
	.resource_mgmt = FI_RM_ENABLED,
	.av_type = FI_AV_TABLE,
	.mr_key_size = sizeof(uint64_t),
	.cq_data_size = sizeof(uint64_t),
	.cq_cnt = 2UL * (BRAID_MAX_QPS - 1),
	.ep_cnt = BRAID_MAX_QPS - 1,
	.tx_ctx_cnt = BRAID_MAX_QPS - 1,
	.rx_ctx_cnt = BRAID_MAX_QPS - 1,
	.max_ep_tx_ctx = 1,
	.max_ep_rx_ctx = 1,
	.cntr_cnt = BRAID_MAX_MRS,
	.mr_iov_limit = 1,
	.caps = COMM_CAPS,
	.max_err_data = BRAID_MAX_CM_DATA,
	.mr_cnt = BRAID_MAX_MRS - 1,
	.tclass = FI_TC_BEST_EFFORT,
};

/* Sets the fields that 1.17 lacks, if the running libfabric's structure has them. */
static void set_newer_attrs(struct braid_fi_domain_attr *attr)
{
	if (fi_version() >= FI_VERSION(1, 20))
		attr->max_ep_auth_key = 1;
	if (fi_version() >= FI_VERSION(2, 5)) {
		attr->max_cntr_value = UINT64_MAX;
		attr->max_err_cntr_value = UINT64_MAX;
	}
}

/* The running libfabric allocates the info, because its structures may be longer than 1.17's. */
static struct fi_info *alloc_prov_info(void)
{
	struct fi_info *info = fi_allocinfo();

	if (!info)
		return NULL;
	info->caps = prov_tx_attr.caps | prov_rx_attr.caps | prov_domain_attr.caps;
	*info->tx_attr = prov_tx_attr;
	*info->rx_attr = prov_rx_attr;
	*info->ep_attr = prov_ep_attr;
	*info->domain_attr = prov_domain_attr;
	set_newer_attrs((void *)info->domain_attr);
	return info;
}

uint64_t braid_fi_implied_caps(uint64_t caps)
{
	if (!(caps & (MESSAGES | ONE_SIDED | FI_COLLECTIVE)))
		caps |= MESSAGES;
	if (caps & (MESSAGES | FI_COLLECTIVE) && !(caps & MESSAGE_DIRECTIONS))
		caps |= MESSAGE_DIRECTIONS;
	if (caps & ONE_SIDED && !(caps & ONE_SIDED_DIRECTIONS))
		caps |= ONE_SIDED_DIRECTIONS;
	return caps;
}

/* Returns the MR modes that the application supports. Before API 1.5, zero meant any mode. */
static int hinted_mr_mode(uint32_t version, const struct fi_info *hints)
{
	if (!hints || !hints->domain_attr)
		return BRAID_BASIC_MR_MODE;
	return hints->domain_attr->mr_mode		     ?:
		       version && version < FI_VERSION(1, 5) ? BASIC_MR_MODE :
							       0;
}

static int basic_bits(int mr_mode)
{
	return mr_mode == BASIC_MR_MODE ? BRAID_BASIC_MR_MODE : mr_mode & BRAID_BASIC_MR_MODE;
}

int braid_fi_mr_mode(uint32_t version, const struct fi_info *info)
{
	return basic_bits(hinted_mr_mode(version, info));
}

/* Narrows the info's caps to the wanted ones, and sets its mr_mode. Returns whether they go together. */
static bool narrow_caps(struct fi_info *info, uint64_t wanted, int mr_mode)
{
	bool is_basic = basic_bits(mr_mode) == BRAID_BASIC_MR_MODE;

	/* Remote access in another mode would leave out the PCI NICs, so it has to be asked for. */
	if (!wanted)
		wanted = info->caps & ~ON_REQUEST &
			 (is_basic ? ~0ULL : ~(ONE_SIDED | ONE_SIDED_DIRECTIONS));
	wanted = braid_fi_implied_caps(wanted) & info->caps;
	info->caps = wanted | COMM_CAPS;
	info->tx_attr->caps &= wanted;
	info->rx_attr->caps &= wanted;
	info->domain_attr->mr_mode = wanted & ONE_SIDED ? basic_bits(mr_mode) : 0;
	if (mr_mode && !(mr_mode & ~OLD_MR_MODES) && mr_mode != OLD_MR_MODES)
		info->domain_attr->mr_mode = mr_mode;
	if (!(wanted & FI_HMEM))
		return true;
	info->domain_attr->mr_mode |= FI_MR_HMEM;
	if (mr_mode & FI_MR_HMEM && !(wanted & (FI_ATOMIC | FI_COLLECTIVE)) &&
	    (is_basic || !(wanted & ONE_SIDED)))
		return true;
	braid_log(BRAID_LOG_INFO,
		  "FI_HMEM needs FI_MR_HMEM, and for RMA FI_MR_VIRT_ADDR, FI_MR_ALLOCATED and "
		  "FI_MR_PROV_KEY. It does not go with FI_ATOMIC or FI_COLLECTIVE");
	return false;
}

static bool is_several(size_t count)
{
	return count > 1 && count != FI_SHARED_CONTEXT;
}

/*
 * Makes prov describe the kind of endpoint that the hints ask for. Other callers are not told of
 * those kinds, since MPI libraries would change their ways.
 */
static void choose_kind(struct fi_info *prov, const struct fi_info *hints)
{
	const struct fi_ep_attr *ep = hints->ep_attr ?: &(const struct fi_ep_attr){};
	const struct fi_domain_attr *domain = hints->domain_attr ?:
								   &(const struct fi_domain_attr){};

	if (braid_fi_is_sockaddr(hints->addr_format)) {
		prov->addr_format = hints->addr_format;
		prov->caps &= ~FI_COLLECTIVE;
	}
	if (ep->type == FI_EP_MSG) {
		prov->ep_attr->type = FI_EP_MSG;
		prov->caps &= ~(FI_TAGGED | FI_DIRECTED_RECV | FI_SOURCE | FI_SOURCE_ERR |
				FI_COLLECTIVE | FI_NAMED_RX_CTX);
	}
	if (ep->tx_ctx_cnt == FI_SHARED_CONTEXT || domain->max_ep_stx_ctx)
		prov->domain_attr->max_ep_stx_ctx = prov->domain_attr->ep_cnt;
	if (ep->rx_ctx_cnt == FI_SHARED_CONTEXT || domain->max_ep_srx_ctx)
		prov->domain_attr->max_ep_srx_ctx = prov->domain_attr->ep_cnt;
	if (ep->rx_ctx_cnt == FI_SHARED_CONTEXT)
		prov->caps &= ~(FI_TAGGED | FI_DIRECTED_RECV);
	if (prov->caps & FI_NAMED_RX_CTX &&
	    (hints->caps & FI_NAMED_RX_CTX || is_several(ep->tx_ctx_cnt) ||
	     is_several(ep->rx_ctx_cnt) || domain->max_ep_tx_ctx > 1 ||
	     domain->max_ep_rx_ctx > 1)) {
		prov->domain_attr->max_ep_tx_ctx = BRAID_MAX_CONTEXTS;
		prov->domain_attr->max_ep_rx_ctx = BRAID_MAX_CONTEXTS;
		prov->caps &= ~(FI_DIRECTED_RECV | FI_COLLECTIVE);
	}
}

/* Order has a cost, so an info has only what was asked for. */
static void narrow_orders(struct fi_info *info, const struct fi_info *hints)
{
	struct fi_ep_attr *ep = info->ep_attr;
	uint64_t orders = FI_ORDER_SAS | (hints && hints->tx_attr ? hints->tx_attr->msg_order : 0) |
			  (hints && hints->rx_attr ? hints->rx_attr->msg_order : 0);
	bool asks_for_size = hints && hints->ep_attr &&
			     (hints->ep_attr->max_order_raw_size ||
			      hints->ep_attr->max_order_war_size ||
			      hints->ep_attr->max_order_waw_size);

	if (orders == FI_ORDER_SAS && !asks_for_size)
		ep->max_order_raw_size = ep->max_order_war_size = ep->max_order_waw_size = 0;
	info->tx_attr->msg_order = info->rx_attr->msg_order = orders;
}

/* Returns whether the hinted transmit and receive caps are among the endpoint's caps. */
static bool tx_rx_caps_match(const struct fi_info *hints, uint64_t caps)
{
	uint64_t tx_rx_caps = (hints->tx_attr ? hints->tx_attr->caps : 0) |
			      (hints->rx_attr ? hints->rx_attr->caps : 0);

	if (tx_rx_caps & ~caps)
		braid_log(BRAID_LOG_INFO,
			  "the transmit and receive caps must be among the endpoint's");
	return !(tx_rx_caps & ~caps);
}

/* Narrows prov to the hints, which may be NULL. Returns whether prov satisfies them. */
static bool match_hints(struct fi_info *prov, uint32_t version, const struct fi_info *hints)
{
	if (hints) {
		choose_kind(prov, hints);
		if (!braid_fi_hints_supported(version, hints, prov))
			return false;
	}
	narrow_orders(prov, hints);
	return narrow_caps(prov, hints ? hints->caps : 0, hinted_mr_mode(version, hints));
}

/*
 * Applications narrow info->caps without narrowing tx_attr and rx_attr. So unlike fi_getinfo(),
 * this does not call tx_rx_caps_match().
 */
int braid_fi_check_info(const struct fid_fabric *fabric, const struct fi_info *info,
			const char *kind)
{
	struct fi_info *prov = alloc_prov_info();
	bool met;

	if (!prov)
		return -FI_ENOMEM;
	met = match_hints(prov, fabric->api_version, info);
	fi_freeinfo(prov);
	if (met)
		return 0;
	braid_warn("cannot open %s: its fi_info asks for something that is not offered "
		   "(FI_LOG_LEVEL=info names it)",
		   kind);
	return -FI_EINVAL;
}

static void *duplicate(const void *bytes, size_t size)
{
	void *copy = malloc(size);

	return copy ? memcpy(copy, bytes, size) : NULL;
}

static bool copy_auth_key(uint8_t **key, size_t *size, const uint8_t *hint, size_t hint_size)
{
	if (!hint || !hint_size)
		return true;
	*key = duplicate(hint, hint_size);
	*size = hint_size;
	return *key;
}

static bool alter_domain_attr(struct fi_domain_attr *attr, const struct fi_domain_attr *hint)
{
	attr->threading = hint->threading ?: attr->threading;
	attr->control_progress = hint->control_progress ?: attr->control_progress;
	attr->data_progress = hint->data_progress ?: attr->data_progress;
	attr->resource_mgmt = hint->resource_mgmt ?: attr->resource_mgmt;
	attr->av_type = hint->av_type ?: attr->av_type;
	attr->name = hint->name ? strdup(hint->name) : NULL;
	return (attr->name || !hint->name) && copy_auth_key(&attr->auth_key, &attr->auth_key_size,
							    hint->auth_key, hint->auth_key_size);
}

static bool alter_ep_attr(struct fi_ep_attr *attr, const struct fi_ep_attr *hint)
{
	attr->mem_tag_format = hint->mem_tag_format ?: attr->mem_tag_format;
	attr->tx_ctx_cnt = hint->tx_ctx_cnt ?: attr->tx_ctx_cnt;
	attr->rx_ctx_cnt = hint->rx_ctx_cnt ?: attr->rx_ctx_cnt;
	return copy_auth_key(&attr->auth_key, &attr->auth_key_size, hint->auth_key,
			     hint->auth_key_size);
}

/* Copies the values that the application may choose. Returns false if memory is short. */
static bool alter_info(struct fi_info *info, const struct fi_info *hints)
{
	if (hints->tx_attr) {
		info->tx_attr->op_flags = hints->tx_attr->op_flags;
		info->tx_attr->size = max_u64(info->tx_attr->size, hints->tx_attr->size);
	}
	if (hints->rx_attr)
		info->rx_attr->op_flags = hints->rx_attr->op_flags;
	info->handle = hints->handle;
	return (!hints->ep_attr || alter_ep_attr(info->ep_attr, hints->ep_attr)) &&
	       (!hints->domain_attr || alter_domain_attr(info->domain_attr, hints->domain_attr));
}

int braid_fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		     const struct fi_info *hints, struct fi_info **infos)
{
	struct fi_info *prov;
	int err;

	/* RDM endpoints made of this provider's connections would only be slower than its own. */
	if (flags & ASKED_BY_UTILITY_PROVIDER && hints && hints->ep_attr &&
	    hints->ep_attr->type == FI_EP_MSG)
		return -FI_ENODATA;
	prov = alloc_prov_info();
	if (!prov)
		return -FI_ENOMEM;
	if (!match_hints(prov, version, hints) || (hints && !tx_rx_caps_match(hints, prov->caps)))
		err = -FI_ENODATA;
	else if (hints && !alter_info(prov, hints))
		err = -FI_ENOMEM;
	else
		err = braid_fi_set_addresses(prov, node, service, flags, hints) ?:
			      braid_fi_list_devices(version, prov, hints, infos);
	fi_freeinfo(prov);
	return err;
}
