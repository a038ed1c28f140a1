// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Test cases for fi_getinfo(): which hints the provider accepts, and what it returns. */
#include <string.h>

#include "provider/libfabric/compat.h"
#include "tests/harness/region.h"

static void assert_fit_for_open_mpi(const struct fi_info *info, const struct fi_info *hints)
{
	ASSERT(!strcmp(info->fabric_attr->prov_name, "braid"));
	ASSERT_EQUAL(info->ep_attr->type, FI_EP_RDM);
	ASSERT_EQUAL(info->caps & hints->caps, hints->caps);
	ASSERT((info->caps & FI_SEND) && (info->caps & FI_RECV));
	ASSERT_EQUAL(info->mode, 0);
	ASSERT_EQUAL(info->domain_attr->mr_mode, 0);
	ASSERT_EQUAL(info->domain_attr->threading, hints->domain_attr->threading);
	ASSERT_EQUAL(info->domain_attr->av_type, FI_AV_MAP);
	ASSERT_EQUAL(info->domain_attr->resource_mgmt, FI_RM_ENABLED);
	ASSERT(info->tx_attr->msg_order & info->rx_attr->msg_order & FI_ORDER_SAS);
	ASSERT(info->tx_attr->op_flags & info->rx_attr->op_flags & FI_COMPLETION);
	ASSERT(info->domain_attr->cq_data_size >= 4);
	ASSERT(info->ep_attr->mem_tag_format >> 63);
	ASSERT(info->ep_attr->max_msg_size > 2 * GIB);
	ASSERT_EQUAL(info->domain_attr->max_ep_tx_ctx, 1);
	ASSERT_EQUAL(info->domain_attr->max_ep_stx_ctx, 0);
	ASSERT_EQUAL(info->domain_attr->data_progress, FI_PROGRESS_MANUAL);
	ASSERT_EQUAL(info->tx_attr->msg_order, FI_ORDER_SAS);
	ASSERT_EQUAL(info->addr_format, FI_FORMAT_UNSPEC);
}

static void expect_info(uint32_t version, struct fi_info *hints)
{
	struct fi_info *infos;

	hints->domain_attr->threading = FI_THREAD_DOMAIN; /* as Open MPI asks by default */
	ASSERT_OK(fi_getinfo(version, NULL, NULL, 0, hints, &infos));
	for (const struct fi_info *info = infos; info; info = info->next) {
		struct fi_info *copy = fi_dupinfo(info);

		ASSERT(copy);
		assert_fit_for_open_mpi(copy, hints);
		fi_freeinfo(copy);
	}
	fi_freeinfo(infos);
	fi_freeinfo(hints);
}

static void expect_no_data(struct fi_info *hints)
{
	struct fi_info *infos;

	ASSERT_EQUAL(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &infos), -FI_ENODATA);
	fi_freeinfo(hints);
}

TEST(open_mpi_4_gets_what_it_needs)
{
	struct fi_info *hints = open_mpi_hints();

	hints->caps &= ~FI_MSG;
	expect_info(FI_VERSION(1, 5), hints);
}

TEST(open_mpi_5_gets_what_it_needs)
{
	struct fi_info *hints = open_mpi_hints();

	hints->domain_attr->mr_mode = FI_MR_ALLOCATED;
	expect_info(fi_version() < FI_VERSION(1, 18) ? API_VERSION : FI_VERSION(1, 18), hints);
}

/* libfabric would layer ofi_rxm on connected endpoints and ofi_rxd on datagrams, and list those first. */
TEST(no_utility_provider_is_layered_on_top)
{
	const enum fi_ep_type types[] = { FI_EP_UNSPEC, FI_EP_RDM, FI_EP_MSG };
	struct fi_info *hints = fi_allocinfo(), *infos;

	ASSERT(hints);
	for (size_t n = 0; n < ARRAY_SIZE(types); n++) {
		hints->ep_attr->type = types[n];
		ASSERT_OK(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &infos));
		for (const struct fi_info *info = infos; info; info = info->next) {
			ASSERT(!strcmp(info->fabric_attr->prov_name, "braid"));
			ASSERT_EQUAL(info->ep_attr->type, types[n] ?: FI_EP_RDM);
		}
		fi_freeinfo(infos);
	}
	hints->ep_attr->type = FI_EP_DGRAM;
	expect_no_data(hints);
}

#define EXPECT_NO_DATA(change)                            \
	do {                                              \
		struct fi_info *hints = open_mpi_hints(); \
		hints->change;                            \
		expect_no_data(hints);                    \
	} while (0)

TEST(unsupported_hints_are_refused)
{
	EXPECT_NO_DATA(caps |= FI_MULTICAST);
	EXPECT_NO_DATA(addr_format = FI_ADDR_STR);
	EXPECT_NO_DATA(tx_attr->inject_size = GIB);
	EXPECT_NO_DATA(tx_attr->msg_order |= FI_ORDER_WAS);
	EXPECT_NO_DATA(tx_attr->tclass = fi_tc_dscp_set(46));
	EXPECT_NO_DATA(rx_attr->iov_limit = 100);
	EXPECT_NO_DATA(ep_attr->max_order_waw_size = SIZE_MAX);
	EXPECT_NO_DATA(domain_attr->cq_data_size = 64);
	EXPECT_NO_DATA(domain_attr->max_err_data = MIB);
	EXPECT_NO_DATA(domain_attr->tclass = FI_TC_NETWORK_CTRL + 1);
	EXPECT_NO_DATA(domain_attr->threading = 77);
	EXPECT_NO_DATA(domain_attr->av_type = 77);
	EXPECT_NO_DATA(domain_attr->name = strdup("no-such-domain"));
}

TEST(inconsistent_caps_are_refused)
{
	EXPECT_NO_DATA(caps |= FI_READ);
	EXPECT_NO_DATA(caps |= FI_RMA_EVENT);
	EXPECT_NO_DATA(caps |= FI_SOURCE_ERR);
	EXPECT_NO_DATA(caps |= FI_NAMED_RX_CTX);
	EXPECT_NO_DATA(ep_attr->type = FI_EP_MSG);
	EXPECT_NO_DATA(ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT);
	EXPECT_NO_DATA(caps = FI_TAGGED | FI_MULTI_RECV);
	EXPECT_NO_DATA(tx_attr->caps = FI_RMA);
	EXPECT_NO_DATA(rx_attr->caps = FI_SOURCE);
}

#define BASIC (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)

TEST(shmem_pgas_and_rpc_libraries_get_what_they_need)
{
	static const struct {
		uint64_t caps;
		int mr_mode;
		enum fi_progress progress;
		uint64_t order;
		uint32_t addr_format;
	} rows[] = {
		/* Sandia OpenSHMEM */
		{ FI_RMA | FI_ATOMIC | FI_RMA_EVENT, 0, .progress = FI_PROGRESS_AUTO },
		{ FI_RMA | FI_ATOMIC | FI_RECV, .mr_mode = BASIC },
		/* Mercury */
		{ FI_MSG | FI_TAGGED | FI_RMA | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE |
			  FI_SOURCE_ERR,
		  BASIC | FI_MR_LOCAL, .addr_format = FI_SOCKADDR_IN },
		/* GASNet-EX, with all memory as its segment */
		{ FI_MSG | FI_RMA | FI_MULTI_RECV, .mr_mode = FI_MR_VIRT_ADDR | FI_MR_PROV_KEY },
		/* Chapel */
		{ FI_MSG | FI_RMA | FI_ATOMIC | FI_FENCE, BASIC, .order = FI_ORDER_ATOMIC_WAW },
		{ FI_MSG | FI_RMA, BASIC, .order = FI_ORDER_RAW | FI_ORDER_WAW | FI_ORDER_SAW },
	};
	struct fi_info *any, *info;

	ASSERT_OK(fi_getinfo(API_VERSION, NULL, NULL, 0, NULL, &any));
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		struct fi_info *hints = fi_allocinfo();

		hints->caps = rows[i].caps;
		hints->addr_format = rows[i].addr_format;
		hints->domain_attr->mr_mode = rows[i].mr_mode;
		hints->domain_attr->data_progress = rows[i].progress;
		hints->tx_attr->msg_order = rows[i].order;
		if (any->nic->bus_attr->bus_type == FI_BUS_PCI &&
		    !(rows[i].mr_mode & FI_MR_ALLOCATED)) {
			expect_no_data(hints);
			continue;
		}
		ASSERT_OK(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info));
		ASSERT_EQUAL(info->caps & rows[i].caps, rows[i].caps);
		ASSERT_EQUAL(info->domain_attr->mr_mode, rows[i].mr_mode & BASIC);
		ASSERT_EQUAL(info->tx_attr->msg_order, rows[i].order | FI_ORDER_SAS);
		ASSERT_EQUAL(info->addr_format, rows[i].addr_format);
		fi_freeinfo(info);
		fi_freeinfo(hints);
	}
	fi_freeinfo(any);
}

TEST(newest_api_version_is_served)
{
	expect_info(fi_version(), open_mpi_hints());
}

TEST(max_ep_auth_key_is_checked)
{
	struct braid_fi_domain_attr *attr;
	struct fi_info *hints, *infos;

	if (fi_version() < FI_VERSION(1, 20))
		SKIP("libfabric has max_ep_auth_key only from 1.20 on");
	hints = open_mpi_hints();
	attr = (void *)hints->domain_attr;
	attr->max_ep_auth_key = 2;
	ASSERT_EQUAL(fi_getinfo(fi_version(), NULL, NULL, 0, hints, &infos), -FI_ENODATA);
	attr->max_ep_auth_key = 1;
	expect_info(fi_version(), hints);
}

TEST(tx_and_rx_caps_add_up_to_the_caps_and_no_mode_is_needed)
{
	const uint64_t requested[] = { 0,
				       FI_MSG | FI_SEND,
				       FI_TAGGED | FI_RECV | FI_SOURCE,
				       FI_MSG | FI_MULTI_RECV,
				       FI_RMA | FI_READ,
				       FI_ATOMIC };

	for (size_t i = 0; i < ARRAY_SIZE(requested); i++) {
		struct fi_info *hints = rma_hints(0), *info;

		hints->caps = requested[i];
		hints->mode = UINT64_MAX;
		hints->tx_attr->tclass = FI_TC_LOW_LATENCY;
		ASSERT_OK(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info));
		ASSERT_EQUAL(info->caps & requested[i], requested[i]);
		ASSERT_EQUAL(info->tx_attr->caps | info->rx_attr->caps | info->domain_attr->caps,
			     info->caps);
		ASSERT(!(info->tx_attr->caps & FI_RECV) && !(info->rx_attr->caps & FI_SEND));
		ASSERT_EQUAL(info->mode | info->tx_attr->mode | info->rx_attr->mode, 0);
		ASSERT_EQUAL(info->tx_attr->tclass, FI_TC_BEST_EFFORT);
		fi_freeinfo(info);
		fi_freeinfo(hints);
	}
}

TEST(mpich_finds_multi_receive_and_nic_attributes_with_no_hints)
{
	struct fi_info *infos, *info;
	const struct fi_device_attr *device;
	const struct fi_link_attr *link;

	ASSERT_OK(fi_getinfo(0, NULL, NULL, 0, NULL, &infos));
	info = fi_dupinfo(infos);
	fi_freeinfo(infos);
	ASSERT(info && info->caps & FI_MSG && info->caps & FI_MULTI_RECV);
	device = info->nic->device_attr;
	link = info->nic->link_attr;
	ASSERT(!strcmp(device->name, info->domain_attr->name));
	ASSERT(*device->device_id && *device->device_version && *device->vendor_id &&
	       *device->driver && *device->firmware);
	ASSERT(*link->address && link->mtu && link->speed && link->state == FI_LINK_UP);
	ASSERT_EQUAL(info->nic->bus_attr->bus_type == FI_BUS_PCI, !strstr(device->name, "soft"));
	fi_freeinfo(info);
}
