// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* What fi_getinfo() answers. */
#include <string.h>

#include "tests/programs/harness/endpoint.h"

static void require_fit_for_open_mpi(const struct fi_info *info, const struct fi_info *hints)
{
	require(!strcmp(info->fabric_attr->prov_name, "braid"));
	require_equal(info->ep_attr->type, FI_EP_RDM);
	require_equal(info->caps & hints->caps, hints->caps);
	require((info->caps & FI_SEND) && (info->caps & FI_RECV));
	require_equal(info->mode, 0);
	require_equal(info->domain_attr->mr_mode, 0);
	require_equal(info->domain_attr->threading, hints->domain_attr->threading);
	require_equal(info->domain_attr->av_type, FI_AV_MAP);
	require_equal(info->domain_attr->resource_mgmt, FI_RM_ENABLED);
	require(info->tx_attr->msg_order & info->rx_attr->msg_order & FI_ORDER_SAS);
	require(info->tx_attr->op_flags & info->rx_attr->op_flags & FI_COMPLETION);
	require(info->domain_attr->cq_data_size >= 4);
	require(info->ep_attr->mem_tag_format >> 63);
	require(info->ep_attr->max_msg_size > 2 * GIB);
	require_equal(info->domain_attr->max_ep_tx_ctx, 1);
}

static void expect_offer(uint32_t version, struct fi_info *hints)
{
	struct fi_info *infos;

	must(fi_getinfo(version, NULL, NULL, 0, hints, &infos));
	for (const struct fi_info *info = infos; info; info = info->next) {
		struct fi_info *copy = fi_dupinfo(info);

		require(copy);
		require_fit_for_open_mpi(copy, hints);
		fi_freeinfo(copy);
	}
	fi_freeinfo(infos);
	fi_freeinfo(hints);
}

static void expect_refusal(struct fi_info *hints)
{
	struct fi_info *infos;

	require_equal(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &infos), -FI_ENODATA);
	fi_freeinfo(hints);
}

PROMISE(open_mpi_4_gets_what_it_needs)
{
	struct fi_info *hints = open_mpi_hints();

	hints->caps &= ~FI_MSG;
	expect_offer(FI_VERSION(1, 5), hints);
}

PROMISE(open_mpi_5_gets_what_it_needs)
{
	struct fi_info *hints = open_mpi_hints();

	hints->domain_attr->mr_mode = FI_MR_ALLOCATED;
	expect_offer(fi_version() < FI_VERSION(1, 18) ? API_VERSION : FI_VERSION(1, 18), hints);
}

/* With an answer to either, libfabric would offer ofi_rxm or ofi_rxd on top, and list it first. */
PROMISE(connected_and_unreliable_endpoints_are_refused)
{
	const enum fi_ep_type types[] = { FI_EP_MSG, FI_EP_DGRAM };

	for (size_t n = 0; n < ARRAY_SIZE(types); n++) {
		struct fi_info *hints = fi_allocinfo();

		require(hints);
		hints->ep_attr->type = types[n];
		expect_refusal(hints);
	}
}

PROMISE(what_cannot_be_done_is_refused)
{
	struct fi_info *hints = open_mpi_hints();

	hints->caps |= FI_MULTICAST;
	expect_refusal(hints);

	hints = open_mpi_hints();
	hints->domain_attr->cq_data_size = 64;
	expect_refusal(hints);

	hints = open_mpi_hints();
	hints->tx_attr->inject_size = GIB;
	expect_refusal(hints);

	hints = open_mpi_hints();
	hints->domain_attr->name = strdup("no-such-domain");
	expect_refusal(hints);
}
