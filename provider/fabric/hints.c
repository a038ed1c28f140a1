// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Checks a caller's hints against the offer. A hint of zero asks for nothing. */
#include <strings.h>

#include "provider/fabric/objects.h"

static bool holds(bool condition, const char *what)
{
	if (!condition)
		FI_INFO(&braid_provider, FI_LOG_CORE, "cannot offer the %s that was asked for\n",
			what);
	return condition;
}

#define AT_MOST(field) holds(hint->field <= offer->field, #field)
#define SUBSET(field) holds(!(hint->field & ~offer->field), #field)
#define SAME(field) holds(!hint->field || hint->field == offer->field, #field)

/* Callers often repeat an endpoint's whole capabilities in each half, so that is allowed. */
static bool tx_fits(const struct fi_tx_attr *hint, const struct fi_tx_attr *offer, uint64_t caps)
{
	return holds(!(hint->caps & ~caps), "transmit caps") &&
	       holds(!(hint->op_flags & ~BRAID_TX_OP_FLAGS), "transmit op_flags") &&
	       holds(hint->size <= MSG_MAX_OPERATIONS, "transmit size") && SUBSET(msg_order) &&
	       SUBSET(comp_order) && AT_MOST(inject_size) && AT_MOST(iov_limit) &&
	       AT_MOST(rma_iov_limit);
}

static bool rx_fits(const struct fi_rx_attr *hint, const struct fi_rx_attr *offer, uint64_t caps)
{
	return holds(!(hint->caps & ~caps), "receive caps") &&
	       holds(!(hint->op_flags & ~BRAID_RX_OP_FLAGS), "receive op_flags") &&
	       SUBSET(msg_order) && SUBSET(comp_order) && AT_MOST(size) && AT_MOST(iov_limit);
}

static bool endpoint_fits(const struct fi_ep_attr *hint, const struct fi_ep_attr *offer)
{
	return SAME(type) && SAME(protocol) && AT_MOST(protocol_version) && AT_MOST(max_msg_size) &&
	       AT_MOST(max_order_raw_size) && AT_MOST(max_order_war_size) &&
	       AT_MOST(max_order_waw_size) && AT_MOST(tx_ctx_cnt) && AT_MOST(rx_ctx_cnt) &&
	       holds(hint->auth_key_size <= BRAID_MAX_AUTH_KEY, "auth_key_size");
}

static bool domain_fits(const struct fi_domain_attr *hint, const struct fi_domain_attr *offer)
{
	return SAME(data_progress) && SUBSET(caps) && AT_MOST(mr_key_size) &&
	       AT_MOST(cq_data_size) && AT_MOST(cq_cnt) && AT_MOST(ep_cnt) && AT_MOST(tx_ctx_cnt) &&
	       AT_MOST(rx_ctx_cnt) && AT_MOST(max_ep_tx_ctx) && AT_MOST(max_ep_rx_ctx) &&
	       AT_MOST(max_ep_stx_ctx) && AT_MOST(max_ep_srx_ctx) && AT_MOST(cntr_cnt) &&
	       AT_MOST(mr_iov_limit) && AT_MOST(mr_cnt) &&
	       holds(hint->auth_key_size <= BRAID_MAX_AUTH_KEY, "auth_key_size");
}

static bool addresses_fit(const struct fi_info *hint, const struct fi_info *offer)
{
	size_t size = sizeof(struct braid_address);

	return SAME(addr_format) &&
	       holds(!hint->src_addr || hint->src_addrlen == size, "src_addr") &&
	       holds(!hint->dest_addr || hint->dest_addrlen == size, "dest_addr");
}

static bool fabric_fits(const struct fi_fabric_attr *hint)
{
	return holds(!hint->name || !strcasecmp(hint->name, BRAID_NAME), "fabric name");
}

bool braid_fi_hints_fit(const struct fi_info *hints, const struct fi_info *offer)
{
	return (!hints->ep_attr || endpoint_fits(hints->ep_attr, offer->ep_attr)) &&
	       holds(!(hints->caps & ~offer->caps), "caps") && addresses_fit(hints, offer) &&
	       (!hints->tx_attr || tx_fits(hints->tx_attr, offer->tx_attr, offer->caps)) &&
	       (!hints->rx_attr || rx_fits(hints->rx_attr, offer->rx_attr, offer->caps)) &&
	       (!hints->domain_attr || domain_fits(hints->domain_attr, offer->domain_attr)) &&
	       (!hints->fabric_attr || fabric_fits(hints->fabric_attr));
}

bool braid_fi_names_device(const struct fi_info *info, const struct braid_device_info *device)
{
	const char *name = info->domain_attr ? info->domain_attr->name : NULL;

	if (name && strcasecmp(name, device->name) != 0)
		return false;
	return !info->src_addr || (info->src_addrlen == sizeof(struct braid_address) &&
				   !memcmp(info->src_addr, device->ip.bytes, sizeof(device->ip)));
}
