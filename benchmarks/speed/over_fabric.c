// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The libfabric back end: tagged messages on the first RDM endpoint that $FI_PROVIDER offers, used
 * as MPI libraries use them.
 */
#include <err.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

#include "benchmarks/speed/backend.h"

#define NAME_SIZE 64

#define CHECK(call) check(call, #call)

static struct fi_info *info;
static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_cq *cq;
static struct fid_av *av;
static struct fid_ep *ep;
static fi_addr_t peer;

static struct fi_context2 contexts[BACKEND_MAX_WINDOW];
static ssize_t outstanding;

static ssize_t check(ssize_t result, const char *call)
{
	if (result < 0)
		errx(1, "%s: %s", call, fi_strerror((int)-result));
	return result;
}

static void progress(void)
{
	struct fi_cq_entry entries[BACKEND_MAX_WINDOW];
	ssize_t count = fi_cq_read(cq, entries, BACKEND_MAX_WINDOW);

	if (count != -FI_EAGAIN)
		outstanding -= check(count, "fi_cq_read");
}

static void wait_for_all(void)
{
	while (outstanding)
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
	CHECK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	fi_freeinfo(hints);
}

int backend_open(void)
{
	char ours[NAME_SIZE] = "", theirs[NAME_SIZE];
	size_t length = sizeof(ours);

	find_provider();
	CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
	CHECK(fi_domain(fabric, info, &domain, NULL));
	CHECK(fi_cq_open(domain, &(struct fi_cq_attr){ .format = FI_CQ_FORMAT_CONTEXT }, &cq,
			 NULL));
	CHECK(fi_av_open(domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &av, NULL));
	CHECK(fi_endpoint(domain, info, &ep, NULL));
	CHECK(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK(fi_ep_bind(ep, &av->fid, 0));
	CHECK(fi_enable(ep));
	CHECK(fi_getname(&ep->fid, ours, &length));
	oob_exchange(ours, theirs, sizeof(theirs));
	CHECK(fi_av_insert(av, theirs, 1, &peer, 0, NULL));
	return oob_rank();
}

/*
 * Some providers lose an injected message when its endpoint closes, so the last one gets a reply.
 */
void backend_close(void)
{
	static char last_reply;

	if (oob_rank()) {
		CHECK(fi_tsend(ep, &last_reply, 1, NULL, peer, 0, contexts));
		outstanding++;
		wait_for_all();
	} else {
		backend_receive(&last_reply, 1, 1);
	}
	CHECK(fi_close(&ep->fid));
	CHECK(fi_close(&av->fid));
	CHECK(fi_close(&cq->fid));
	CHECK(fi_close(&domain->fid));
	CHECK(fi_close(&fabric->fid));
	fi_freeinfo(info);
}

void backend_send(const void *buffer, size_t length, int count)
{
	int injects = count == 1 && length <= info->tx_attr->inject_size;

	for (int i = 0; i < count; i++) {
		ssize_t result;

		while ((result = injects ? fi_tinject(ep, buffer, length, peer, 0) :
					   fi_tsend(ep, buffer, length, NULL, peer, 0,
						    &contexts[i])) == -FI_EAGAIN)
			progress();
		check(result, "fi_tsend");
		outstanding += !injects;
	}
	wait_for_all();
}

void backend_receive(void *buffer, size_t length, int count)
{
	for (int i = 0; i < count; i++, outstanding++)
		CHECK(fi_trecv(ep, buffer, length, NULL, FI_ADDR_UNSPEC, 0, 0, &contexts[i]));
	wait_for_all();
}
