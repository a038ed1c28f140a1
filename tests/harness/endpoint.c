// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/harness/endpoint.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

#define GUARD_SIZE 256
#define UNTOUCHED 0xa5
#define OPEN_MPI_CQ_SIZE 100

static struct endpoint *endpoints; /* all that are open */
static bool yields = true;
static size_t cq_size = OPEN_MPI_CQ_SIZE;

struct fi_info *open_mpi_hints(void)
{
	struct fi_info *hints = fi_allocinfo();

	ASSERT(hints);
	hints->caps = FI_MSG | FI_TAGGED | FI_DIRECTED_RECV | FI_LOCAL_COMM | FI_REMOTE_COMM;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->msg_order = FI_ORDER_SAS;
	hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->tx_attr->op_flags = FI_COMPLETION;
	hints->rx_attr->op_flags = FI_COMPLETION;
	hints->domain_attr->cq_data_size = 4;
	hints->domain_attr->av_type = FI_AV_MAP;
	hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
	if (getenv("BRAID_TEST_THREAD_DOMAIN"))
		hints->domain_attr->threading = FI_THREAD_DOMAIN;
	return hints;
}

static size_t count_endpoints_on(const struct fi_info *nic)
{
	size_t count = 0;

	for (const struct endpoint *endpoint = endpoints; endpoint; endpoint = endpoint->next)
		count += !strcmp(endpoint->info->domain_attr->name, nic->domain_attr->name);
	return count;
}

static bool is_pci(const struct fi_info *info)
{
	return info->nic && info->nic->bus_attr && info->nic->bus_attr->bus_type == FI_BUS_PCI;
}

/*
 * Removes from the list the PCI NIC with the fewest open endpoints, returns it, and frees the
 * rest. Two endpoints on one PCI NIC would loop their packets inside it and never test the
 * link. Every domain gets a soft NIC of its own, so among soft NICs the first will do.
 */
static struct fi_info *choose_nic(struct fi_info *list)
{
	struct fi_info **best = &list, *chosen;

	for (struct fi_info **each = &list; *each; each = &(*each)->next) {
		if (is_pci(*each) && count_endpoints_on(*each) < count_endpoints_on(*best))
			best = each;
	}
	chosen = *best;
	*best = chosen->next;
	chosen->next = NULL;
	fi_freeinfo(list);
	return chosen;
}

struct endpoint *endpoint_prepare_with_cq(struct fi_info *hints, struct fi_cq_attr *cq_attr)
{
	struct fi_av_attr av_attr = { .type = hints->domain_attr->av_type };
	struct endpoint *new = calloc(1, sizeof(*new));
	size_t name_size = sizeof(new->name);
	struct fi_info *nics;

	ASSERT(new);
	ASSERT_OK(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &nics));
	ASSERT(nics);
	new->info = choose_nic(nics);
	fi_freeinfo(hints);
	ASSERT_OK(fi_fabric(new->info->fabric_attr, &new->fabric, NULL));
	ASSERT_OK(fi_domain(new->fabric, new->info, &new->domain, NULL));
	ASSERT_OK(fi_av_open(new->domain, &av_attr, &new->av, NULL));
	ASSERT_OK(fi_cq_open(new->domain, cq_attr, &new->cq, NULL));
	ASSERT_OK(fi_endpoint(new->domain, new->info, &new->ep, NULL));
	ASSERT_OK(fi_ep_bind(new->ep, &new->av->fid, 0));
	ASSERT_OK(fi_ep_bind(new->ep, &new->cq->fid,
			     FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION));
	ASSERT_OK(fi_getname(&new->ep->fid, &new->name, &name_size));
	new->next = endpoints;
	endpoints = new;
	return new;
}

struct endpoint *endpoint_prepare(struct fi_info *hints)
{
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_TAGGED, .size = cq_size };

	return endpoint_prepare_with_cq(hints, &cq_attr);
}

struct endpoint *endpoint_open_with(struct fi_info *hints)
{
	struct endpoint *new = endpoint_prepare(hints);

	ASSERT_OK(fi_enable(new->ep));
	return new;
}

struct endpoint *endpoint_open(void)
{
	return endpoint_open_with(open_mpi_hints());
}

void endpoint_use_cq_size(size_t size)
{
	cq_size = size;
}

static void close_and_free(struct endpoint *endpoint)
{
	if (endpoint->ep)
		ASSERT_OK(fi_close(&endpoint->ep->fid));
	ASSERT_OK(fi_close(&endpoint->cq->fid));
	ASSERT_OK(fi_close(&endpoint->av->fid));
	ASSERT_OK(fi_close(&endpoint->domain->fid));
	ASSERT_OK(fi_close(&endpoint->fabric->fid));
	fi_freeinfo(endpoint->info);
	for (struct op *op = endpoint->ops, *next; op; op = next) {
		next = op->next;
		free(op->buffer);
		free(op);
	}
	free(endpoint);
}

void endpoint_close(struct endpoint *endpoint)
{
	struct endpoint **entry = &endpoints;

	while (*entry != endpoint)
		entry = &(*entry)->next;
	*entry = endpoint->next;
	close_and_free(endpoint);
}

void endpoint_close_all(void)
{
	while (endpoints)
		endpoint_close(endpoints);
}

void endpoint_forget_all(void)
{
	endpoints = NULL;
}

fi_addr_t address_of(struct endpoint *endpoint, const struct name *name)
{
	size_t i;

	for (i = 0; i < endpoint->peer_count; i++)
		if (!memcmp(&endpoint->peers[i].name, name, sizeof(*name)))
			return endpoint->peers[i].address;
	ASSERT(endpoint->peer_count++ < MAX_PEERS);
	endpoint->peers[i].name = *name;
	ASSERT_EQUAL(fi_av_insert(endpoint->av, name, 1, &endpoint->peers[i].address, 0, NULL), 1);
	return endpoint->peers[i].address;
}

static bool read_entry(struct fid_cq *cq, bool injects_may_fail, struct fi_cq_err_entry *result)
{
	/* One struct serves for both, since an error entry starts like a tagged entry. */
	ssize_t count = fi_cq_read(cq, result, 1);

	/* A failed inject first shows as the number of its error, and then as an entry. */
	if (count == -FI_EAGAIN || (injects_may_fail && count < 0 && count != -FI_EAVAIL))
		return false;
	if (count == -FI_EAVAIL) {
		count = fi_cq_readerr(cq, result, 0);
		ASSERT(result->err > 0);
	}
	ASSERT_EQUAL(count, 1);
	return true;
}

struct fi_cq_err_entry next_entry(struct fid_cq *cq)
{
	struct fi_cq_err_entry result = { 0 };

	while (!read_entry(cq, false, &result))
		progress();
	return result;
}

static bool take_completion(struct endpoint *endpoint)
{
	struct fi_cq_err_entry result = { 0 };
	struct op *op;

	if (endpoint->polling == POLL_ONLY)
		fi_cq_read(endpoint->cq, NULL, 0);
	if (endpoint->polling != POLL_AND_READ ||
	    !read_entry(endpoint->cq, endpoint->injects_may_fail, &result))
		return false;
	op = result.op_context;
	if (!op && result.err && endpoint->injects_may_fail)
		return true;
	if (!op)
		fail("a completion with no context, and error %d", result.err);
	if (op->done)
		fail("a second completion for one operation, with error %d", result.err);
	op->result = result;
	if (result.err)
		fi_cq_strerror(endpoint->cq, result.prov_errno, result.err_data, op->why,
			       sizeof(op->why));
	op->done = true;
	return true;
}

void progress(void)
{
	bool found = false;

	for (struct endpoint *endpoint = endpoints; endpoint; endpoint = endpoint->next)
		found |= take_completion(endpoint);
	if (!found && yields)
		sched_yield();
}

void progress_never_yields(void)
{
	yields = false;
}

struct op *op_new(struct endpoint *endpoint, size_t size)
{
	struct op *op = calloc(1, sizeof(*op));

	ASSERT(op);
	op->size = size;
	if (size) {
		op->buffer = malloc(size + GUARD_SIZE);
		ASSERT(op->buffer);
		memset(op->buffer, UNTOUCHED, size + GUARD_SIZE);
	}
	op->next = endpoint->ops;
	endpoint->ops = op;
	return op;
}

int op_wait(struct op *op)
{
	while (!op->done)
		progress();
	return op->result.err;
}

void op_release(struct op *op, size_t written)
{
	for (size_t i = written; op->buffer && i < op->size + GUARD_SIZE; i++)
		if (op->buffer[i] != UNTOUCHED)
			fail("byte %zu was written, though only %zu were expected", i, written);
	free(op->buffer);
	op->buffer = NULL;
}
