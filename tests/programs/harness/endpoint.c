// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/programs/harness/endpoint.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

#define GUARD_SIZE 256
#define UNTOUCHED 0xa5
#define OPEN_MPI_CQ_SIZE 100

static struct endpoint *endpoints;
static bool yields = true;
static size_t cq_size = OPEN_MPI_CQ_SIZE;

struct fi_info *open_mpi_hints(void)
{
	struct fi_info *hints = fi_allocinfo();

	require(hints);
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
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	return hints;
}

struct endpoint *endpoint_prepare_with_cq(struct fi_info *hints, struct fi_cq_attr *cq_attr)
{
	struct fi_av_attr av_attr = { .type = hints->domain_attr->av_type };
	struct endpoint *new = calloc(1, sizeof(*new));
	size_t name_size = sizeof(new->name);

	require(new);
	must(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &new->info));
	fi_freeinfo(hints);
	must(fi_fabric(new->info->fabric_attr, &new->fabric, NULL));
	must(fi_domain(new->fabric, new->info, &new->domain, NULL));
	must(fi_av_open(new->domain, &av_attr, &new->av, NULL));
	must(fi_cq_open(new->domain, cq_attr, &new->cq, NULL));
	must(fi_endpoint(new->domain, new->info, &new->ep, NULL));
	must(fi_ep_bind(new->ep, &new->av->fid, 0));
	must(fi_ep_bind(new->ep, &new->cq->fid, FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION));
	must(fi_getname(&new->ep->fid, &new->name, &name_size));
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

	must(fi_enable(new->ep));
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
		must(fi_close(&endpoint->ep->fid));
	must(fi_close(&endpoint->cq->fid));
	must(fi_close(&endpoint->av->fid));
	must(fi_close(&endpoint->domain->fid));
	must(fi_close(&endpoint->fabric->fid));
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
	struct endpoint **link = &endpoints;

	while (*link != endpoint)
		link = &(*link)->next;
	*link = endpoint->next;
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
	require(endpoint->peer_count++ < MAX_PEERS);
	endpoint->peers[i].name = *name;
	require_equal(fi_av_insert(endpoint->av, name, 1, &endpoint->peers[i].address, 0, NULL), 1);
	return endpoint->peers[i].address;
}

static bool read_entry(struct fid_cq *cq, struct fi_cq_err_entry *result)
{
	/* An error entry begins with the fields of a tagged one. */
	ssize_t count = fi_cq_read(cq, result, 1);

	if (count == -FI_EAGAIN)
		return false;
	if (count == -FI_EAVAIL) {
		count = fi_cq_readerr(cq, result, 0);
		require(result->err > 0);
	}
	require_equal(count, 1);
	return true;
}

struct fi_cq_err_entry next_entry(struct fid_cq *cq)
{
	struct fi_cq_err_entry result = { 0 };

	while (!read_entry(cq, &result))
		progress();
	return result;
}

static bool take_completion(struct endpoint *endpoint)
{
	struct fi_cq_err_entry result = { 0 };
	struct op *op;

	if (endpoint->polling == POLL_ONLY)
		fi_cq_read(endpoint->cq, NULL, 0);
	if (endpoint->polling != POLL_AND_READ || !read_entry(endpoint->cq, &result))
		return false;
	op = result.op_context;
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

	require(op);
	op->size = size;
	if (size) {
		op->buffer = malloc(size + GUARD_SIZE);
		require(op->buffer);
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
			fail("byte %zu was written, though only %zu were due", i, written);
	free(op->buffer);
	op->buffer = NULL;
}
