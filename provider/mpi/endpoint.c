// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/mpi/endpoint.h"

#include <pthread.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "util/log.h"
#include "util/peer_name.h"

#define ITERATIONS_PER_YIELD 16

struct endpoint endpoint;
static pthread_mutex_t eq_lock = PTHREAD_MUTEX_INITIALIZER;

static int open_objects(struct fi_info *info)
{
	struct fi_eq_attr eq_attr = { .wait_obj = FI_WAIT_NONE };
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE };
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_CONTEXT };
	int err = fi_fabric(info->fabric_attr, &endpoint.fabric, NULL);

	err = err ?: fi_domain(endpoint.fabric, info, &endpoint.domain, NULL);
	err = err ?: fi_eq_open(endpoint.fabric, &eq_attr, &endpoint.eq, NULL);
	err = err ?: fi_av_open(endpoint.domain, &av_attr, &endpoint.av, NULL);
	err = err ?: fi_cq_open(endpoint.domain, &cq_attr, &endpoint.cq, NULL);
	err = err ?: fi_endpoint(endpoint.domain, info, &endpoint.ep, NULL);
	err = err ?: fi_ep_bind(endpoint.ep, &endpoint.eq->fid, 0);
	err = err ?: fi_ep_bind(endpoint.ep, &endpoint.av->fid, 0);
	err = err ?: fi_ep_bind(endpoint.ep, &endpoint.cq->fid, FI_TRANSMIT | FI_RECV);
	return err ?: fi_enable(endpoint.ep);
}

static int open_provider(struct braid_name *name)
{
	struct fi_info *hints = fi_allocinfo(), *info = NULL;
	int err = -FI_ENOMEM;

	if (hints) {
		hints->caps = FI_COLLECTIVE | FI_RMA;
		hints->ep_attr->type = FI_EP_RDM;
		hints->domain_attr->threading = FI_THREAD_SAFE;
		hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
		hints->fabric_attr->prov_name = strdup("braid");
		err = fi_getinfo(FI_VERSION(1, 9), NULL, NULL, 0, hints, &info);
	}
	err = err ?: open_objects(info);
	fi_freeinfo(info);
	fi_freeinfo(hints);
	return err ?: fi_getname(&endpoint.ep->fid, name, &(size_t){ sizeof(*name) });
}

void endpoint_close(void)
{
	void *objects[] = { endpoint.ep, endpoint.cq,	  endpoint.av,
			    endpoint.eq, endpoint.domain, endpoint.fabric };

	for (size_t i = 0; i < ARRAY_SIZE(objects); i++) {
		if (objects[i])
			fi_close(objects[i]);
	}
	REAL(Comm_free)(&endpoint.comm);
}

static bool all_succeeded(int err)
{
	int all = !err;

	if (err)
		braid_warn("collectives are left to MPI: the braid provider cannot be opened: %s "
			   "(are FI_PROVIDER_PATH and FI_PROVIDER right?)",
			   fi_strerror(-err));
	REAL(Allreduce)(MPI_IN_PLACE, &all, 1, MPI_INT, MPI_LAND, endpoint.comm);
	return all;
}

bool endpoint_open(void)
{
	struct braid_name own, *names;
	bool is_open;
	int ranks;

	PMPI_Comm_dup(MPI_COMM_WORLD, &endpoint.comm);
	PMPI_Comm_size(endpoint.comm, &ranks);
	names = calloc(ranks, sizeof(*names));
	is_open = all_succeeded(names ? open_provider(&own) : -FI_ENOMEM);
	if (is_open) {
		int inserted;

		REAL(Allgather)
		(&own, sizeof(own), MPI_BYTE, names, sizeof(own), MPI_BYTE, endpoint.comm);
		inserted = fi_av_insert(endpoint.av, names, ranks, NULL, 0, NULL);
		is_open = all_succeeded(inserted == ranks ? 0 : -FI_EADDRNOTAVAIL);
	}
	free(names);
	if (!is_open)
		endpoint_close();
	return is_open;
}

static void complete(struct completion *completion, int err)
{
	completion->err = err;
	completion->done = true;
}

static void read_cq(void)
{
	struct fi_cq_err_entry entry = {};
	ssize_t count = fi_cq_read(endpoint.cq, &entry, 1);

	if (count == -FI_EAVAIL)
		count = fi_cq_readerr(endpoint.cq, &entry, 0);
	if (count == 1)
		complete(entry.op_context, entry.err);
}

/* The caller holds eq_lock. */
static void read_eq(void)
{
	for (;;) {
		struct fi_eq_err_entry entry = {};
		ssize_t size = fi_eq_read(endpoint.eq, &(uint32_t){ 0 }, &entry,
					  sizeof(struct fi_eq_entry), 0);

		if (size == -FI_EAVAIL)
			size = fi_eq_readerr(endpoint.eq, &entry, 0);
		if (size < 0)
			return;
		complete(entry.context, entry.err);
	}
}

void endpoint_poll(void)
{
	read_cq();
	pthread_mutex_lock(&eq_lock);
	read_eq();
	pthread_mutex_unlock(&eq_lock);
}

/*
 * Other ranks may be waiting for this rank's MPI messages, or for its CPU. MPI_Iprobe progresses
 * MPI only if it finds no message, so it probes the private communicator, on which none is ever
 * sent.
 */
void endpoint_progress(unsigned int iteration)
{
	int found;

	read_cq();
	if (iteration % ITERATIONS_PER_YIELD)
		return;
	PMPI_Iprobe(MPI_ANY_SOURCE, 0, endpoint.comm, &found, MPI_STATUS_IGNORE);
	sched_yield();
}

int endpoint_wait(const struct completion *completion)
{
	for (unsigned int iteration = 1; !completion->done; iteration++)
		endpoint_progress(iteration);
	return completion->err;
}

void endpoint_leave(struct fid_mc *mc)
{
	pthread_mutex_lock(&eq_lock);
	fi_close(&mc->fid);
	read_eq();
	pthread_mutex_unlock(&eq_lock);
}
