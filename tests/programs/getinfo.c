// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* What fi_getinfo() answers. */
#include <string.h>

#include "provider/fabric/newer.h"
#include "tests/programs/harness/region.h"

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

#define EXPECT_REFUSAL(change)                            \
	do {                                              \
		struct fi_info *hints = open_mpi_hints(); \
		hints->change;                            \
		expect_refusal(hints);                    \
	} while (0)

PROMISE(what_cannot_be_done_is_refused)
{
	EXPECT_REFUSAL(caps |= FI_MULTICAST);
	EXPECT_REFUSAL(addr_format = FI_SOCKADDR_IN);
	EXPECT_REFUSAL(tx_attr->inject_size = GIB);
	EXPECT_REFUSAL(tx_attr->msg_order |= FI_ORDER_RAW);
	EXPECT_REFUSAL(tx_attr->tclass = fi_tc_dscp_set(46));
	EXPECT_REFUSAL(rx_attr->iov_limit = 100);
	EXPECT_REFUSAL(ep_attr->max_order_waw_size = 1);
	EXPECT_REFUSAL(domain_attr->cq_data_size = 64);
	EXPECT_REFUSAL(domain_attr->max_err_data = MIB);
	EXPECT_REFUSAL(domain_attr->tclass = FI_TC_NETWORK_CTRL + 1);
	EXPECT_REFUSAL(domain_attr->threading = 77);
	EXPECT_REFUSAL(domain_attr->av_type = 77);
	EXPECT_REFUSAL(domain_attr->name = strdup("no-such-domain"));
}

PROMISE(inconsistent_caps_are_refused)
{
	EXPECT_REFUSAL(caps |= FI_READ);
	EXPECT_REFUSAL(caps |= FI_RMA_EVENT);
	EXPECT_REFUSAL(caps = FI_TAGGED | FI_MULTI_RECV);
	EXPECT_REFUSAL(tx_attr->caps = FI_RMA);
	EXPECT_REFUSAL(rx_attr->caps = FI_SOURCE);
}

/* Only a library that has the field can be asked. */
PROMISE(newest_version_is_served_and_its_fields_are_checked)
{
	struct fi_info *hints = open_mpi_hints(), *infos;

	if (fi_version() >= FI_VERSION(1, 20)) {
		struct braid_fi_domain_attr *newer = (void *)hints->domain_attr;

		newer->max_ep_auth_key = 2;
		require_equal(fi_getinfo(fi_version(), NULL, NULL, 0, hints, &infos), -FI_ENODATA);
		newer->max_ep_auth_key = 1;
	}
	expect_offer(fi_version(), hints);
}

PROMISE(halves_stay_within_the_caps_and_no_mode_is_needed)
{
	const uint64_t asked[] = { 0,
				   FI_MSG | FI_SEND,
				   FI_TAGGED | FI_RECV | FI_SOURCE,
				   FI_MSG | FI_MULTI_RECV,
				   FI_RMA | FI_READ,
				   FI_ATOMIC };

	for (size_t i = 0; i < ARRAY_SIZE(asked); i++) {
		struct fi_info *hints = rma_hints(0), *info;

		hints->caps = asked[i];
		hints->mode = UINT64_MAX;
		hints->tx_attr->tclass = FI_TC_LOW_LATENCY;
		must(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info));
		require_equal(info->caps & asked[i], asked[i]);
		require_equal(info->tx_attr->caps | info->rx_attr->caps | info->domain_attr->caps,
			      info->caps);
		require(!(info->tx_attr->caps & FI_RECV) && !(info->rx_attr->caps & FI_SEND));
		require_equal(info->mode | info->tx_attr->mode | info->rx_attr->mode, 0);
		require_equal(info->tx_attr->tclass, FI_TC_BEST_EFFORT);
		fi_freeinfo(info);
		fi_freeinfo(hints);
	}
}

PROMISE(mpich_finds_multi_receive_and_a_whole_nic_with_no_hints)
{
	struct fi_info *infos, *info;
	const struct fi_device_attr *device;
	const struct fi_link_attr *link;

	must(fi_getinfo(0, NULL, NULL, 0, NULL, &infos));
	info = fi_dupinfo(infos);
	fi_freeinfo(infos);
	require(info && info->caps & FI_MSG && info->caps & FI_MULTI_RECV);
	device = info->nic->device_attr;
	link = info->nic->link_attr;
	require(!strcmp(device->name, info->domain_attr->name));
	require(*device->device_id && *device->device_version && *device->vendor_id &&
		*device->driver && *device->firmware);
	require(*link->address && link->mtu && link->speed && link->state == FI_LINK_UP);
	require_equal(info->nic->bus_attr->bus_type == FI_BUS_PCI, !strstr(device->name, "soft"));
	fi_freeinfo(info);
}
