// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The process's endpoint, its communicators' groups, and waiting for a call. */
#include "tools/braid-mpi/offload.h"

#include <inttypes.h>
#include <pthread.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/list.h"
#include "lib/parse.h"
#include "lib/system.h"

/* A switch that refuses one rank tells only those who came before it. */
#define JOIN_PATIENCE (60 * SEC)
/* Others may be waiting for this rank's messages to move, or for its processor. */
#define UNLIKELY_TAG 32749
#define POLLS_FOR_EACH_PAUSE 16

struct introduction {
	uint8_t name[56];
	uint64_t key; /* random; the first rank's tells this group from any other */
};

/* The end of a call or a join, which any thread may come upon. */
struct outcome {
	atomic_bool known;
	int err;
};

struct record {
	struct group group;
	struct outcome join;
	struct list link;
};

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for the records, and the event queue */
static struct list records = { &records, &records };
static int keyval = MPI_KEYVAL_INVALID;
static bool finished;
static _Atomic uint64_t offloaded;

static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_eq *eq;
static struct fid_av *av;
static struct fid_cq *cq;
static struct fid_ep *ep;
static bool ready;
static atomic_bool switch_is_absent; /* so no later communicator waits for it */
static atomic_bool has_warned_of_buffers;

static int open_objects(struct fi_info *info)
{
	struct fi_eq_attr eq_attr = { .wait_obj = FI_WAIT_NONE };
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE };
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_CONTEXT };
	int err = fi_fabric(info->fabric_attr, &fabric, NULL);

	err = err ?: fi_domain(fabric, info, &domain, NULL);
	err = err ?: fi_eq_open(fabric, &eq_attr, &eq, NULL);
	err = err ?: fi_av_open(domain, &av_attr, &av, NULL);
	err = err ?: fi_cq_open(domain, &cq_attr, &cq, NULL);
	err = err ?: fi_endpoint(domain, info, &ep, NULL);
	err = err ?: fi_ep_bind(ep, &eq->fid, 0);
	err = err ?: fi_ep_bind(ep, &av->fid, 0);
	err = err ?: fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV);
	return err ?: fi_enable(ep);
}

static void open_endpoint(void)
{
	struct fi_info *hints = fi_allocinfo(), *info = NULL;
	int err = -FI_ENOMEM;

	if (hints) {
		hints->caps = FI_COLLECTIVE;
		hints->ep_attr->type = FI_EP_RDM;
		hints->domain_attr->threading = FI_THREAD_SAFE;
		hints->fabric_attr->prov_name = strdup("braid");
		err = fi_getinfo(FI_VERSION(1, 9), NULL, NULL, 0, hints, &info);
	}
	err = err ?: open_objects(info);
	if (err)
		fprintf(stderr,
			"braid: collectives are left to MPI: the braid provider cannot be opened: %s "
			"(are FI_PROVIDER_PATH and FI_PROVIDER right?)\n",
			fi_strerror(-err));
	ready = !err;
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

/* The caller has the lock. An event that is left would point to the record. */
static void read_events(void)
{
	for (;;) {
		struct fi_eq_err_entry entry = {};
		ssize_t size = fi_eq_read(eq, &(uint32_t){ 0 }, &entry, sizeof(struct fi_eq_entry),
					  0);
		struct outcome *join;

		if (size == -FI_EAVAIL)
			size = fi_eq_readerr(eq, &entry, 0);
		if (size < 0)
			return;
		join = entry.context;
		join->err = entry.err;
		join->known = true;
	}
}

static void leave(struct group *group)
{
	pthread_mutex_lock(&lock);
	if (group->mc) {
		fi_close(&group->mc->fid);
		read_events();
	}
	if (group->members)
		fi_av_remove(av, group->members, group->size, 0);
	pthread_mutex_unlock(&lock);
	free(group->members);
	group->mc = NULL;
	group->members = NULL;
}

static int forget(MPI_Comm comm, int key, void *value, void *unused)
{
	struct record *record = value;

	leave(&record->group);
	pthread_mutex_lock(&lock);
	list_remove(&record->link);
	pthread_mutex_unlock(&lock);
	free(record);
	return MPI_SUCCESS;
}

static void start(void)
{
	const char *its_switch = getenv("FI_BRAID_SWITCH");

	PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, forget, &keyval, NULL);
	if (its_switch && !braid_is_word(its_switch, ""))
		open_endpoint();
}

/* A probe that finds nothing has MPI move its messages. On MPI_COMM_SELF, MPICH would not. */
static void pause_between(const struct group *group, unsigned int polls)
{
	int found;

	if (polls % POLLS_FOR_EACH_PAUSE)
		return;
	PMPI_Iprobe(group->rank, UNLIKELY_TAG, group->comm, &found, MPI_STATUS_IGNORE);
	sched_yield();
}

static int start_join(struct record *record, const struct introduction *everyone)
{
	struct group *group = &record->group;
	struct fi_av_set_attr attr = {
		.start_addr = FI_ADDR_NOTAVAIL,
		.end_addr = FI_ADDR_NOTAVAIL,
		.comm_key = (uint8_t *)&everyone[0].key,
		.comm_key_size = sizeof(everyone[0].key),
	};
	struct fid_av_set *set;
	int err;

	group->members = malloc(group->size * sizeof(*group->members));
	if (!group->members)
		return -FI_ENOMEM;
	for (int rank = 0; rank < group->size; rank++)
		fi_av_insert(av, everyone[rank].name, 1, &group->members[rank], 0, NULL);
	err = fi_av_set(av, &attr, &set, NULL);
	if (err)
		return err;
	for (int rank = 0; !err && rank < group->size; rank++)
		err = fi_av_set_insert(set, group->members[rank]);
	err = err ?: fi_join_collective(ep, FI_ADDR_NOTAVAIL, set, 0, &group->mc, &record->join);
	fi_close(&set->fid);
	return err;
}

static bool join(struct record *record, const struct introduction *everyone)
{
	uint64_t deadline = braid_now() + JOIN_PATIENCE;

	if (start_join(record, everyone))
		return false;
	for (unsigned int polls = 0; !record->join.known && braid_now() < deadline; polls++) {
		fi_cq_read(cq, NULL, 0);
		pthread_mutex_lock(&lock);
		read_events();
		pthread_mutex_unlock(&lock);
		pause_between(&record->group, polls);
	}
	if (record->join.known && record->join.err == FI_EHOSTUNREACH)
		switch_is_absent = true;
	return record->join.known && !record->join.err;
}

static bool all_say(bool yes, MPI_Comm comm)
{
	int all = yes;

	PMPI_Allreduce(MPI_IN_PLACE, &all, 1, MPI_INT, MPI_LAND, comm);
	return all;
}

static void form(struct record *record)
{
	struct group *group = &record->group;
	struct introduction own = { .key = braid_random(NULL) };
	struct introduction *everyone = calloc(group->size, sizeof(own));
	size_t size = sizeof(own.name);
	bool able = everyone && ready && !switch_is_absent &&
		    !fi_getname(&ep->fid, own.name, &size);

	if (all_say(able, group->comm) && able) {
		PMPI_Allgather(&own, sizeof(own), MPI_BYTE, everyone, sizeof(own), MPI_BYTE,
			       group->comm);
		able = all_say(join(record, everyone), group->comm);
	} else {
		able = false;
	}
	if (!able && ready) {
		leave(group);
		if (!group->rank)
			fprintf(stderr,
				"braid: a communicator's collectives are left to MPI: not all "
				"of its ranks could join at a switch\n");
	}
	free(everyone);
}

static struct record *record_new(MPI_Comm comm)
{
	struct record *record = calloc(1, sizeof(*record));
	int joins_two;

	if (!record) {
		PMPI_Comm_call_errhandler(comm, MPI_ERR_NO_MEM);
		return NULL;
	}
	record->group.comm = comm;
	PMPI_Comm_rank(comm, &record->group.rank);
	PMPI_Comm_size(comm, &record->group.size);
	PMPI_Comm_test_inter(comm, &joins_two);
	if (!joins_two && record->group.size > 1)
		form(record);
	pthread_mutex_lock(&lock);
	list_append(&records, &record->link);
	pthread_mutex_unlock(&lock);
	PMPI_Comm_set_attr(comm, keyval, record);
	return record;
}

struct group *group_of(MPI_Comm comm)
{
	struct record *record = NULL;
	int found = false;

	if (finished || comm == MPI_COMM_NULL)
		return NULL;
	pthread_once(&once, start);
	PMPI_Comm_get_attr(comm, keyval, &record, &found);
	if (!found)
		record = record_new(comm);
	return record && record->group.mc ? &record->group : NULL;
}

void offload_finish(void)
{
	struct fid *objects[] = { (void *)ep, (void *)cq,     (void *)av,
				  (void *)eq, (void *)domain, (void *)fabric };
	const char *stats = getenv("FI_BRAID_STATS");
	bool wanted = false;

	if (finished)
		return;
	finished = true;
	list_for_each(struct record, record, &records, link)
		leave(&record->group);
	for (size_t i = 0; i < ARRAY_SIZE(objects); i++) {
		if (objects[i])
			fi_close(objects[i]);
	}
	if (stats && braid_parse_switch(stats, &wanted) && wanted)
		fprintf(stderr, "braid: collectives_offloaded=%" PRIu64 "\n", offloaded);
}

static ssize_t post(const struct group *group, const struct call *call, struct outcome *outcome)
{
	fi_addr_t address = fi_mc_addr(group->mc), root = group->members[call->root];

#define BUFFERS ep, call->source, call->count, NULL, call->result, NULL, address
	switch (call->kind) {
	case FI_BROADCAST:
		return fi_broadcast(ep, call->result, call->count, NULL, address, root, call->type,
				    0, outcome);
	case FI_ALLTOALL:
		return fi_alltoall(BUFFERS, call->type, 0, outcome);
	case FI_ALLREDUCE:
		return fi_allreduce(BUFFERS, call->type, call->op, 0, outcome);
	case FI_ALLGATHER:
		return fi_allgather(BUFFERS, call->type, 0, outcome);
	case FI_REDUCE_SCATTER:
		return fi_reduce_scatter(BUFFERS, call->type, call->op, 0, outcome);
	case FI_REDUCE:
		return fi_reduce(BUFFERS, root, call->type, call->op, 0, outcome);
	case FI_SCATTER:
		return fi_scatter(BUFFERS, root, call->type, 0, outcome);
	case FI_GATHER:
		return fi_gather(BUFFERS, root, call->type, 0, outcome);
	default:
		return fi_barrier(ep, address, outcome);
	}
#undef BUFFERS
}

static void read_completion(void)
{
	struct fi_cq_err_entry entry = {};
	ssize_t count = fi_cq_read(cq, &entry, 1);
	struct outcome *outcome;

	if (count == -FI_EAVAIL)
		count = fi_cq_readerr(cq, &entry, 0);
	if (count != 1)
		return;
	outcome = entry.op_context;
	outcome->err = entry.err;
	outcome->known = true;
}

bool offload(const struct group *group, const struct call *call, int *status)
{
	/* No MPI call becomes this, so it agrees only with itself. */
	static const struct call spoiler = { .kind = FI_ALLGATHER, .type = FI_INT8 };
	struct outcome outcome = { .err = 0 };
	bool spoilt = !call || post(group, call, &outcome);

	if (spoilt) {
		outcome.err = (int)-post(group, &spoiler, &outcome);
		outcome.known = outcome.err;
	}
	for (unsigned int polls = 1; !outcome.known; polls++) {
		read_completion();
		pause_between(group, polls);
	}
	if (outcome.err == FI_EFAULT && !group->rank &&
	    !atomic_exchange(&has_warned_of_buffers, true))
		fprintf(stderr,
			"braid: a collective is left to MPI, as later ones may be: a rank's "
			"buffer cannot be pinned (check ulimit -l)\n");
	/* The switch gives these two to all ranks or to none, before any buffer is touched. */
	if (outcome.err == FI_EINVAL || outcome.err == FI_EFAULT || (spoilt && !outcome.err))
		return false;
	*status = outcome.err ? MPI_ERR_OTHER : MPI_SUCCESS;
	if (outcome.err)
		PMPI_Comm_call_errhandler(group->comm, *status);
	else
		offloaded++;
	return true;
}
