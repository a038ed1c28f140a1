// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Checks a caller's hints against the offer. A hint of zero asks for nothing. */
#include <strings.h>

#include "provider/fabric/objects.h"
#include "provider/fabric/settings.h"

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

/* A label is advice, which one class for all satisfies. A DSCP is a demand. */
static bool tclass_fits(uint32_t tclass)
{
	return holds(!tclass || (tclass >= FI_TC_LABEL && tclass <= FI_TC_NETWORK_CTRL), "tclass");
}

/* Each capability that modifies another needs that one. */
static bool caps_agree(uint64_t asked)
{
	static const struct {
		uint64_t any_of, needs_one_of;
		const char *what;
	} rules[] = {
		{ FI_SEND | FI_RECV, FI_MSG | FI_TAGGED | FI_COLLECTIVE,
		  "FI_SEND or FI_RECV without messages" },
		{ FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE, FI_RMA | FI_ATOMIC,
		  "reading or writing without FI_RMA or FI_ATOMIC" },
		{ FI_RMA_EVENT, FI_REMOTE_READ | FI_REMOTE_WRITE,
		  "FI_RMA_EVENT without remote access" },
		{ FI_MULTI_RECV, FI_MSG, "FI_MULTI_RECV without FI_MSG" },
	};
	uint64_t caps = braid_fi_implied_caps(asked);

	for (size_t i = 0; i < ARRAY_SIZE(rules); i++) {
		if (!holds(!(caps & rules[i].any_of) || caps & rules[i].needs_one_of,
			   rules[i].what))
			return false;
	}
	return true;
}

/* Callers often repeat an endpoint's whole capabilities in each half, so that is allowed. */
static bool tx_fits(const struct fi_tx_attr *hint, const struct fi_tx_attr *offer, uint64_t caps)
{
	return holds(!(hint->caps & ~caps), "transmit caps") &&
	       holds(!(hint->op_flags & ~BRAID_TX_OP_FLAGS), "transmit op_flags") &&
	       holds(hint->size <= MSG_MAX_OPERATIONS, "transmit size") && SUBSET(msg_order) &&
	       SUBSET(comp_order) && AT_MOST(inject_size) && AT_MOST(iov_limit) &&
	       AT_MOST(rma_iov_limit) && tclass_fits(hint->tclass);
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

/* The caller's structure may end where its version's did. */
static bool newer_domain_fits(uint32_t version, const struct braid_fi_domain_attr *hint)
{
	return holds(version < FI_VERSION(1, 20) || hint->max_ep_auth_key <= 1,
		     "max_ep_auth_key") &&
	       holds(version < FI_VERSION(2, 0) || !hint->max_group_id, "max_group_id");
}

/* Any of these is met, and taken over, if it exists. */
static bool choices_exist(const struct fi_domain_attr *hint)
{
	return holds(hint->threading <= FI_THREAD_ENDPOINT, "threading") &&
	       holds(hint->control_progress <= BRAID_FI_PROGRESS_CONTROL_UNIFIED,
		     "control_progress") &&
	       holds(hint->resource_mgmt <= FI_RM_ENABLED, "resource_mgmt") &&
	       holds(hint->av_type <= FI_AV_TABLE, "av_type");
}

static bool domain_fits(const struct fi_domain_attr *hint, const struct fi_domain_attr *offer)
{
	return SAME(data_progress) && SUBSET(caps) && AT_MOST(mr_key_size) &&
	       AT_MOST(cq_data_size) && AT_MOST(cq_cnt) && AT_MOST(ep_cnt) && AT_MOST(tx_ctx_cnt) &&
	       AT_MOST(rx_ctx_cnt) && AT_MOST(max_ep_tx_ctx) && AT_MOST(max_ep_rx_ctx) &&
	       AT_MOST(max_ep_stx_ctx) && AT_MOST(max_ep_srx_ctx) && AT_MOST(cntr_cnt) &&
	       AT_MOST(mr_iov_limit) && AT_MOST(mr_cnt) && AT_MOST(max_err_data) &&
	       choices_exist(hint) && tclass_fits(hint->tclass) &&
	       holds(hint->auth_key_size <= BRAID_MAX_AUTH_KEY, "auth_key_size");
}

static bool addresses_fit(const struct fi_info *hint, const struct fi_info *offer)
{
	size_t size = sizeof(struct braid_address);

	return SAME(addr_format) && holds(!hint->handle, "handle") &&
	       holds(!hint->src_addr || hint->src_addrlen == size, "src_addr") &&
	       holds(!hint->dest_addr || hint->dest_addrlen == size, "dest_addr");
}

static bool fabric_fits(const struct fi_fabric_attr *hint)
{
	return holds(!hint->name || !strcasecmp(hint->name, BRAID_NAME), "fabric name");
}

bool braid_fi_hints_fit(uint32_t version, const struct fi_info *hints, const struct fi_info *offer)
{
	return (!hints->ep_attr || endpoint_fits(hints->ep_attr, offer->ep_attr)) &&
	       holds(!(hints->caps & ~offer->caps), "caps") && caps_agree(hints->caps) &&
	       addresses_fit(hints, offer) &&
	       (!hints->tx_attr || tx_fits(hints->tx_attr, offer->tx_attr, offer->caps)) &&
	       (!hints->rx_attr || rx_fits(hints->rx_attr, offer->rx_attr, offer->caps)) &&
	       (!hints->domain_attr || domain_fits(hints->domain_attr, offer->domain_attr)) &&
	       (!hints->domain_attr || newer_domain_fits(version, (void *)hints->domain_attr)) &&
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

bool braid_fi_device_fits(const struct fi_info *info, const struct settings *settings,
			  const struct braid_device_info *device)
{
	return braid_fi_names_device(info, device) &&
	       holds(!(info->caps & FI_HMEM) || (settings->hmem && device_is_pci(device)),
		     "FI_HMEM");
}
