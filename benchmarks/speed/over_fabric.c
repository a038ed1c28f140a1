// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Tagged messages on the first RDM endpoint that $FI_PROVIDER offers, used as MPI libraries do. */
#include <err.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

#include "benchmarks/speed/carrier.h"

#define NAME_SIZE 64

#define must(call) check(call, #call)

static struct fi_info *info;
static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_cq *cq;
static struct fid_av *av;
static struct fid_ep *ep;
static fi_addr_t peer;

static struct fi_context2 contexts[CARRIER_MAX_WINDOW];
static ssize_t unfinished;

static ssize_t check(ssize_t result, const char *call)
{
	if (result < 0)
		errx(1, "%s: %s", call, fi_strerror((int)-result));
	return result;
}

static void progress(void)
{
	struct fi_cq_entry entries[CARRIER_MAX_WINDOW];
	ssize_t count = fi_cq_read(cq, entries, CARRIER_MAX_WINDOW);

	if (count != -FI_EAGAIN)
		unfinished -= check(count, "fi_cq_read");
}

static void finish(void)
{
	while (unfinished)
		progress();
}

static void find_provider(void)
{
	struct fi_info *hints = fi_allocinfo();

	if (!hints)
		errx(1, "out of memory");
	hints->caps = FI_TAGGED;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->msg_order = FI_ORDER_SAS;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	must(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	fi_freeinfo(hints);
}

int carrier_open(void)
{
	char ours[NAME_SIZE] = "", theirs[NAME_SIZE];
	size_t length = sizeof(ours);

	find_provider();
	must(fi_fabric(info->fabric_attr, &fabric, NULL));
	must(fi_domain(fabric, info, &domain, NULL));
	must(fi_cq_open(domain, &(struct fi_cq_attr){ .format = FI_CQ_FORMAT_CONTEXT }, &cq, NULL));
	must(fi_av_open(domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &av, NULL));
	must(fi_endpoint(domain, info, &ep, NULL));
	must(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	must(fi_ep_bind(ep, &av->fid, 0));
	must(fi_enable(ep));
	must(fi_getname(&ep->fid, ours, &length));
	meeting_swap(ours, theirs, sizeof(theirs));
	must(fi_av_insert(av, theirs, 1, &peer, 0, NULL));
	return meeting_rank();
}

/* Some providers lose an injected message if its endpoint closes, so the last one is answered. */
void carrier_close(void)
{
	static char farewell;

	if (meeting_rank()) {
		must(fi_tsend(ep, &farewell, 1, NULL, peer, 0, contexts));
		unfinished++;
		finish();
	} else {
		carrier_receive(&farewell, 1, 1);
	}
	must(fi_close(&ep->fid));
	must(fi_close(&av->fid));
	must(fi_close(&cq->fid));
	must(fi_close(&domain->fid));
	must(fi_close(&fabric->fid));
	fi_freeinfo(info);
}

void carrier_send(const void *buffer, size_t length, int count)
{
	int injects = count == 1 && length <= info->tx_attr->inject_size;

	for (int i = 0; i < count; i++) {
		ssize_t result;

		while ((result = injects ? fi_tinject(ep, buffer, length, peer, 0) :
					   fi_tsend(ep, buffer, length, NULL, peer, 0,
						    &contexts[i])) == -FI_EAGAIN)
			progress();
		check(result, "fi_tsend");
		unfinished += !injects;
	}
	finish();
}

void carrier_receive(void *buffer, size_t length, int count)
{
	for (int i = 0; i < count; i++, unfinished++)
		must(fi_trecv(ep, buffer, length, NULL, FI_ADDR_UNSPEC, 0, 0, &contexts[i]));
	finish();
}
