// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Checks an application's hints against the provider's attributes (prov). A hint of zero asks for
 * nothing. Each check returns true if the hint is supported, and otherwise logs the attribute's
 * name.
 */
#include <strings.h>

#include "provider/libfabric/name.h"

static bool check(bool condition, const char *what)
{
	if (!condition)
		braid_log(BRAID_LOG_INFO, "cannot offer the %s that was asked for", what);
	return condition;
}

#define AT_MOST(field) check(hint->field <= prov->field, #field)
#define SUBSET(field) check(!(hint->field & ~prov->field), #field)
#define SAME(field) check(!hint->field || hint->field == prov->field, #field)

/* A traffic class label is only advice, so any is accepted. A DSCP value cannot be honoured. */
static bool check_tclass(uint32_t tclass)
{
	return check(!tclass || (tclass >= FI_TC_LABEL && tclass <= FI_TC_NETWORK_CTRL), "tclass");
}

/* A modifier such as FI_SEND is valid only with a capability that it modifies. */
static bool check_cap_modifiers(uint64_t asked)
{
	static const struct {
		uint64_t any_of, needs_one_of;
		const char *what;
	} rules[] = {
		/* Sandia OpenSHMEM adds FI_RECV to endpoints that have only RMA and atomics. */
		{ FI_SEND, FI_MSG | FI_TAGGED | FI_COLLECTIVE, "FI_SEND without messages" },
		{ FI_SOURCE_ERR, FI_SOURCE, "FI_SOURCE_ERR without FI_SOURCE" },
		{ FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE, FI_RMA | FI_ATOMIC,
		  "reading or writing without FI_RMA or FI_ATOMIC" },
		{ FI_RMA_EVENT, FI_REMOTE_READ | FI_REMOTE_WRITE,
		  "FI_RMA_EVENT without remote access" },
		{ FI_MULTI_RECV, FI_MSG, "FI_MULTI_RECV without FI_MSG" },
	};
	uint64_t caps = braid_fi_implied_caps(asked);

	for (size_t i = 0; i < ARRAY_SIZE(rules); i++) {
		if (!check(!(caps & rules[i].any_of) || caps & rules[i].needs_one_of,
			   rules[i].what))
			return false;
	}
	return true;
}

/*
 * Applications often copy all of an endpoint's caps into tx_attr and rx_attr, so those are checked
 * against the endpoint's caps and not against one direction's.
 */
static bool check_tx_attr(const struct fi_tx_attr *hint, const struct fi_tx_attr *prov,
			  uint64_t caps)
{
	return check(!(hint->caps & ~caps), "transmit caps") &&
	       check(!(hint->op_flags & ~BRAID_TX_OP_FLAGS), "transmit op_flags") &&
	       check(hint->size <= MSG_MAX_OPERATIONS, "transmit size") && SUBSET(msg_order) &&
	       SUBSET(comp_order) && AT_MOST(inject_size) && AT_MOST(iov_limit) &&
	       AT_MOST(rma_iov_limit) && check_tclass(hint->tclass);
}

static bool check_rx_attr(const struct fi_rx_attr *hint, const struct fi_rx_attr *prov,
			  uint64_t caps)
{
	return check(!(hint->caps & ~caps), "receive caps") &&
	       check(!(hint->op_flags & ~BRAID_RX_OP_FLAGS), "receive op_flags") &&
	       SUBSET(msg_order) && SUBSET(comp_order) && AT_MOST(size) && AT_MOST(iov_limit);
}

static bool check_ep_attr(const struct fi_ep_attr *hint, const struct fi_info *info)
{
	const struct fi_ep_attr *prov = info->ep_attr;

	return SAME(type) && SAME(protocol) && AT_MOST(protocol_version) && AT_MOST(max_msg_size) &&
	       AT_MOST(max_order_raw_size) && AT_MOST(max_order_war_size) &&
	       AT_MOST(max_order_waw_size) &&
	       check(hint->tx_ctx_cnt == FI_SHARED_CONTEXT ||
			     hint->tx_ctx_cnt <= info->domain_attr->max_ep_tx_ctx,
		     "tx_ctx_cnt") &&
	       check(hint->rx_ctx_cnt == FI_SHARED_CONTEXT ||
			     hint->rx_ctx_cnt <= info->domain_attr->max_ep_rx_ctx,
		     "rx_ctx_cnt") &&
	       check(hint->auth_key_size <= BRAID_MAX_AUTH_KEY, "auth_key_size");
}

/* The application's structure has only the fields of the API version that it asked for. */
static bool check_newer_domain_attr(uint32_t version, const struct braid_fi_domain_attr *hint)
{
	return check(version < FI_VERSION(1, 20) || hint->max_ep_auth_key <= 1,
		     "max_ep_auth_key") &&
	       check(version < FI_VERSION(2, 0) || !hint->max_group_id, "max_group_id");
}

/* Every valid value of these enums is supported, and alter_info() copies it into the result. */
static bool check_domain_enums(const struct fi_domain_attr *hint)
{
	return check(hint->threading <= FI_THREAD_ENDPOINT, "threading") &&
	       check(hint->control_progress <= BRAID_FI_PROGRESS_CONTROL_UNIFIED,
		     "control_progress") &&
	       check(hint->data_progress <= FI_PROGRESS_MANUAL, "data_progress") &&
	       check(hint->resource_mgmt <= FI_RM_ENABLED, "resource_mgmt") &&
	       check(hint->av_type <= FI_AV_TABLE, "av_type");
}

static bool check_domain_attr(const struct fi_domain_attr *hint, const struct fi_domain_attr *prov)
{
	return SUBSET(caps) && AT_MOST(mr_key_size) && AT_MOST(cq_data_size) && AT_MOST(cq_cnt) &&
	       AT_MOST(ep_cnt) && AT_MOST(tx_ctx_cnt) && AT_MOST(rx_ctx_cnt) &&
	       AT_MOST(max_ep_tx_ctx) && AT_MOST(max_ep_rx_ctx) && AT_MOST(max_ep_stx_ctx) &&
	       AT_MOST(max_ep_srx_ctx) && AT_MOST(cntr_cnt) && AT_MOST(mr_iov_limit) &&
	       AT_MOST(mr_cnt) && AT_MOST(max_err_data) && check_domain_enums(hint) &&
	       check_tclass(hint->tclass) &&
	       check(hint->auth_key_size <= BRAID_MAX_AUTH_KEY, "auth_key_size");
}

static bool check_addresses(const struct fi_info *hint, const struct fi_info *prov)
{
	struct braid_address address;

	return SAME(addr_format) &&
	       check(!hint->handle || prov->ep_attr->type == FI_EP_MSG, "handle") &&
	       check(!hint->src_addr || braid_fi_name_parse(prov->addr_format, hint->src_addr,
							    hint->src_addrlen, &address),
		     "src_addr") &&
	       check(!hint->dest_addr || braid_fi_name_parse(prov->addr_format, hint->dest_addr,
							     hint->dest_addrlen, &address),
		     "dest_addr");
}

static bool check_fabric_attr(const struct fi_fabric_attr *hint)
{
	return check(!hint->name || !strcasecmp(hint->name, BRAID_NAME), "fabric name");
}

bool braid_fi_hints_supported(uint32_t version, const struct fi_info *hints,
			      const struct fi_info *prov)
{
	return (!hints->ep_attr || check_ep_attr(hints->ep_attr, prov)) &&
	       check(!(hints->caps & ~prov->caps), "caps") && check_cap_modifiers(hints->caps) &&
	       check_addresses(hints, prov) &&
	       (!hints->tx_attr || check_tx_attr(hints->tx_attr, prov->tx_attr, prov->caps)) &&
	       (!hints->rx_attr || check_rx_attr(hints->rx_attr, prov->rx_attr, prov->caps)) &&
	       (!hints->domain_attr || check_domain_attr(hints->domain_attr, prov->domain_attr)) &&
	       (!hints->domain_attr ||
		check_newer_domain_attr(version, (void *)hints->domain_attr)) &&
	       (!hints->fabric_attr || check_fabric_attr(hints->fabric_attr));
}
