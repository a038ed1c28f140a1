// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "benchmarks/speed/fabric.h"

#define NAME_SIZE 64

void fabric_domain_open(struct fabric_domain *domain, uint64_t caps, enum fi_threading threading,
			enum fi_progress progress)
{
	struct fi_info *hints = fi_allocinfo();

	if (!hints)
		errx(1, "out of memory");
	hints->caps = caps;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->msg_order = FI_ORDER_SAS;
	hints->domain_attr->threading = threading;
	hints->domain_attr->data_progress = progress;
	hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	CHECK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &domain->info));
	fi_freeinfo(hints);
	CHECK(fi_fabric(domain->info->fabric_attr, &domain->fabric, NULL));
	CHECK(fi_domain(domain->fabric, domain->info, &domain->domain, NULL));
	CHECK(fi_av_open(domain->domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &domain->av,
			 NULL));
}

void fabric_domain_close(struct fabric_domain *domain)
{
	CHECK(fi_close(&domain->av->fid));
	CHECK(fi_close(&domain->domain->fid));
	CHECK(fi_close(&domain->fabric->fid));
	fi_freeinfo(domain->info);
}

void fabric_endpoint_open(const struct fabric_domain *domain, struct fabric_endpoint *endpoint,
			  int to_itself)
{
	char ours[NAME_SIZE] = "", theirs[NAME_SIZE];
	size_t length = sizeof(ours);

	CHECK(fi_cq_open(domain->domain, &(struct fi_cq_attr){ .format = FI_CQ_FORMAT_CONTEXT },
			 &endpoint->cq, NULL));
	CHECK(fi_endpoint(domain->domain, domain->info, &endpoint->ep, NULL));
	CHECK(fi_ep_bind(endpoint->ep, &endpoint->cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK(fi_ep_bind(endpoint->ep, &domain->av->fid, 0));
	CHECK(fi_enable(endpoint->ep));
	CHECK(fi_getname(&endpoint->ep->fid, ours, &length));
	if (!to_itself)
		oob_exchange(ours, theirs, sizeof(theirs));
	CHECK(fi_av_insert(domain->av, to_itself ? ours : theirs, 1, &endpoint->peer, 0, NULL));
}

void fabric_endpoint_close(struct fabric_endpoint *endpoint)
{
	CHECK(fi_close(&endpoint->ep->fid));
	CHECK(fi_close(&endpoint->cq->fid));
}
