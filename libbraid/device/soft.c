// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The soft NIC's driver. Like braid.ko for the PCI NIC, it allocates the rings and issues admin
 * commands. soft_progress.c runs the NIC.
 */
#include "libbraid/device/soft.h"

#include <endian.h>
#include <errno.h>
#include <rdma/ib_user_verbs.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "util/log.h"
#include "util/system.h"
#include "nic/host/keyring.h"
#include "nic/link/faults.h"
#include "libbraid/device/soft_progress.h"

#define WRITE_ACCESS \
	(BRAID_ACCESS_LOCAL_WRITE | BRAID_ACCESS_REMOTE_WRITE | BRAID_ACCESS_REMOTE_ATOMIC)

/* The NIC has no other user, so every QP uses doorbell page 0. The default PD is number 0. */
struct soft_device {
	struct braid_device device;
	struct soft_progress progress;
	uint32_t last_pd;
};

static struct soft_device *soft_of(struct braid_device *device)
{
	return container_of(device, struct soft_device, device);
}

static struct soft_progress *progress_of(struct braid_device *device)
{
	return &soft_of(device)->progress;
}

static void soft_pause(struct braid_device *device, bool paused)
{
	if (paused)
		soft_progress_lock(progress_of(device));
	else
		pthread_mutex_unlock(&progress_of(device)->lock);
}

static int execute(struct braid_device *device, enum braid_admin_opcode opcode,
		   struct braid_command *command, struct braid_response *response)
{
	if (*device->gone)
		return -EIO;
	command->opcode = htole32(opcode);
	switch (soft_progress_command(progress_of(device), command, response)) {
	case BRAID_STATUS_OK:
		return 0;
	case BRAID_STATUS_NO_RESOURCES:
		return -ENOSPC;
	case BRAID_STATUS_KEY_IN_USE:
		return -EEXIST;
	default:
		return -EINVAL;
	}
}

static int destroy(struct braid_device *device, enum braid_admin_opcode opcode, uint64_t handle)
{
	struct braid_command command = { .bytes = { 0 } };
	struct braid_response response;

	command.handle = htole64(handle);
	return execute(device, opcode, &command, &response);
}

/* Allocates rings->size bytes, stores their address in the command, and executes the command. */
static int create_queue(struct braid_device *device, enum braid_admin_opcode opcode,
			struct braid_command *command, __le64 *address, struct braid_rings *rings,
			struct braid_response *response)
{
	int err;

	rings->memory = mmap(NULL, rings->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			     -1, 0);
	if (rings->memory == MAP_FAILED)
		return -ENOMEM;
	*address = htole64((uintptr_t)rings->memory);
	err = execute(device, opcode, command, response);
	if (err)
		munmap(rings->memory, rings->size);
	return err;
}

static int queue_error(struct braid_error *error, int err, const char *kind)
{
	const char *why = strerror(-err);

	if (err == -ENOSPC)
		why = "it has no room for more (close some endpoints)";
	else if (err == -EIO)
		why = "it belongs to the parent process (open a new domain)";
	return braid_fail(error, err, "cannot create a %s on the soft NIC: %s", kind, why);
}

static void set_event_target(struct braid_device *device, struct event_source *source,
			     const struct braid_event_target *target)
{
	soft_pause(device, true);
	*source = (struct event_source){ .target = target ? *target :
							    (struct braid_event_target){ 0 } };
	soft_pause(device, false);
}

/* If the NIC refuses to destroy the queue, it may still write to the rings, so they stay mapped. */
static void destroy_queue(struct braid_device *device, enum braid_admin_opcode opcode,
			  struct braid_rings *rings, struct event_source *events)
{
	int err = destroy(device, opcode, rings->number);

	if (!err || *device->gone)
		munmap(rings->memory, rings->size);
	if (err)
		return;
	soft_pause(device, true);
	rings->events_read =
		event_source_withdraw(events, opcode == BRAID_ADMIN_DESTROY_CQ ?
						      sizeof(struct ib_uverbs_comp_event_desc) :
						      sizeof(struct ib_uverbs_async_event_desc));
	soft_pause(device, false);
}

/* A number is reused only after 2^32 others, and a PD with no objects left has no state. */
static int soft_alloc_pd(struct braid_device *device, struct braid_pd *pd)
{
	pd->handle = ++soft_of(device)->last_pd;
	return 0;
}

static void soft_dealloc_pd(struct braid_device *device, struct braid_pd *pd)
{
}

static __le32 pd_number(const struct braid_pd *pd)
{
	return htole32(pd ? pd->handle : 0);
}

static int soft_create_cq(struct braid_device *device, uint32_t depth,
			  const struct braid_event_target *events, struct braid_rings *cq,
			  struct braid_error *error)
{
	struct braid_command command = { .bytes = { 0 } };
	struct braid_response response;
	int err;

	command.create_cq.depth = htole32(depth);
	*cq = (struct braid_rings){ .size = braid_cq_memory_size(depth) };
	err = create_queue(device, BRAID_ADMIN_CREATE_CQ, &command, &command.create_cq.memory, cq,
			   &response);
	if (err)
		return queue_error(error, err, "completion queue");
	cq->number = le64toh(response.handle);
	set_event_target(device, &progress_of(device)->cq_events[cq->number], events);
	return 0;
}

static void soft_destroy_cq(struct braid_device *device, struct braid_rings *cq)
{
	destroy_queue(device, BRAID_ADMIN_DESTROY_CQ, cq,
		      &progress_of(device)->cq_events[cq->number]);
}

static int soft_create_qp(struct braid_device *device, const struct braid_qp_params *params,
			  struct braid_rings *qp, struct braid_address *address,
			  struct braid_error *error)
{
	struct braid_command command = { .bytes = { 0 } };
	struct braid_response response;
	int err;

	command.create_qp = (struct braid_create_qp){
		.job_key = htole64(params->job_key),
		.send_depth = htole32(params->send_depth),
		.receive_depth = htole32(params->receive_depth),
		.send_cq = htole32(params->cq->number),
		.receive_cq = htole32((params->receive_cq ?: params->cq)->number),
		.flags = htole32(params->flags),
		.nonce = htole64(params->nonce),
		.timeout_ms = htole32(params->timeout_ms),
		.pd = pd_number(params->pd),
		.type = htole32(params->type),
		.srq = htole32(params->srq ? params->srq->number : 0),
	};
	*qp = (struct braid_rings){
		.size = params->type ?
				braid_verbs_qp_memory_size(params->send_depth,
							   params->receive_depth) :
				braid_qp_memory_size(params->send_depth, params->receive_depth),
	};
	err = create_queue(device, BRAID_ADMIN_CREATE_QP, &command, &command.create_qp.memory, qp,
			   &response);
	if (err)
		return queue_error(error, err, "queue pair");
	*address = response.address;
	qp->number = le16toh(address->qp);
	set_event_target(device, &progress_of(device)->qp_events[qp->number], &params->events);
	return 0;
}

static void soft_destroy_qp(struct braid_device *device, struct braid_rings *qp)
{
	destroy_queue(device, BRAID_ADMIN_DESTROY_QP, qp,
		      &progress_of(device)->qp_events[qp->number]);
}

static int soft_modify_qp(struct braid_device *device, struct braid_rings *qp,
			  const struct braid_qp_attr *attr)
{
	struct braid_command command = { .bytes = { 0 } };
	struct braid_response response;

	command.modify_qp = (struct braid_modify_qp){ .qp = htole32(qp->number), .attr = *attr };
	return execute(device, BRAID_ADMIN_MODIFY_QP, &command, &response);
}

static int soft_create_srq(struct braid_device *device, const struct braid_srq_params *params,
			   struct braid_rings *srq, struct braid_error *error)
{
	struct braid_command command = { .bytes = { 0 } };
	struct braid_response response;
	int err;

	command.create_srq.depth = htole32(params->depth);
	command.create_srq.pd = pd_number(params->pd);
	*srq = (struct braid_rings){ .size = braid_srq_memory_size(params->depth) };
	err = create_queue(device, BRAID_ADMIN_CREATE_SRQ, &command, &command.create_srq.memory,
			   srq, &response);
	if (err)
		return queue_error(error, err, "shared receive queue");
	srq->number = le64toh(response.handle);
	set_event_target(device, &progress_of(device)->srq_events[srq->number], &params->events);
	return 0;
}

static void soft_destroy_srq(struct braid_device *device, struct braid_rings *srq)
{
	destroy_queue(device, BRAID_ADMIN_DESTROY_SRQ, srq,
		      &progress_of(device)->srq_events[srq->number]);
}

static int soft_reg_mr(struct braid_device *device, const void *start, size_t length,
		       uint32_t access, const struct braid_mr_options *options, struct braid_mr *mr)
{
	struct braid_command command = { .bytes = { 0 } };
	struct braid_response response;
	int err;

	/* The soft NIC copies with the CPU, so a bad address would crash the process. */
	if (!(options && options->on_demand) &&
	    !soft_progress_is_mapped(progress_of(device), (uintptr_t)start, length,
				     access & WRITE_ACCESS))
		return -EFAULT;
	command.reg_mr = (struct braid_reg_mr){
		.start = htole64((uintptr_t)start),
		.length = htole64(length),
		.access = htole32(access),
		.pd = pd_number(options ? options->pd : NULL),
	};
	if (options && options->on_demand)
		command.reg_mr.flags |= htole32(BRAID_MR_ON_DEMAND);
	if (options && options->has_iova) {
		command.reg_mr.flags |= htole32(BRAID_MR_IOVA);
		command.reg_mr.iova = htole64(options->iova);
	}
	if (options && options->has_chosen_key) {
		command.reg_mr.flags |= htole32(BRAID_MR_CHOSEN_KEY);
		command.reg_mr.chosen_key = htole64(options->chosen_key);
	}
	err = execute(device, BRAID_ADMIN_REG_MR, &command, &response);
	if (!err)
		*mr = (struct braid_mr){ .key = le64toh(response.mr.key),
					 .verbs_key = le32toh(response.mr.verbs_key) };
	return err;
}

static void soft_dereg_mr(struct braid_device *device, struct braid_mr *mr)
{
	destroy(device, BRAID_ADMIN_DEREG_MR, mr->key);
}

static int soft_read_counters(struct braid_device *device, uint64_t counters[BRAID_COUNTER_COUNT])
{
	struct braid_response response;

	if (*device->gone)
		return -EIO;
	soft_progress_counters(progress_of(device), &response);
	for (int i = 0; i < BRAID_COUNTER_COUNT; i++)
		counters[i] = le64toh(response.counters[i]);
	return 0;
}

static int soft_read_peers(struct braid_device *device, uint32_t first,
			   struct braid_peer peers[BRAID_PEERS_PER_RESPONSE])
{
	struct braid_command command = { .bytes = { 0 } };
	struct braid_response response;
	int err;

	command.first_peer = htole64(first);
	err = execute(device, BRAID_ADMIN_READ_PEERS, &command, &response);
	if (!err)
		memcpy(peers, response.peers, sizeof(response.peers));
	return err;
}

static void soft_doorbell(struct braid_device *device, uint32_t qp, bool more_may_follow)
{
	if (likely(!*device->gone))
		soft_progress_doorbell(progress_of(device), qp, more_may_follow);
}

static bool soft_poll(struct braid_device *device)
{
	return likely(!*device->gone) && soft_progress_poll(progress_of(device));
}

static void soft_start_async_progress(struct braid_device *device)
{
	soft_progress_start_async(progress_of(device));
}

static enum braid_status soft_local_rma(struct braid_device *device, uint32_t qp,
					const struct braid_local_rma *request, void *data,
					uint32_t *mr_index)
{
	struct soft_progress *progress = progress_of(device);
	enum braid_status status;

	pthread_mutex_lock(&progress->lock);
	status = braid_nic_local_rma(progress->loop.nic, qp, request, data, mr_index);
	pthread_mutex_unlock(&progress->lock);
	return status;
}

static int soft_open(const struct braid_device_info *info, const char *faults,
		     struct braid_device **device, struct braid_error *error)
{
	const struct braid_cipher *cipher;
	struct soft_device *soft;
	int err = keyring_get(info->key_file, &cipher, error);

	if (err)
		return err;
	soft = calloc(1, sizeof(*soft));
	if (!soft)
		return braid_fail(error, -ENOMEM, "cannot open %s: out of memory", info->name);
	err = soft_progress_start(&soft->progress, info, faults, cipher, error);
	if (err) {
		free(soft);
		return err;
	}
	soft->device = (struct braid_device){
		.backend = &braid_soft_backend,
		.gone = &soft->progress.gone,
		.interrupt_fd = soft->progress.interrupt_fd,
		.pin_limit = UINT64_MAX,
	};
	*device = &soft->device;
	braid_log(BRAID_LOG_INFO, "opened %s on UDP port %u, %s", info->name,
		  braid_soft_address(*device).port, cipher ? "encrypted" : "not encrypted");
	return 0;
}

static void soft_close(struct braid_device *device)
{
	soft_progress_stop(progress_of(device));
	free(soft_of(device));
}

static void soft_linger(struct braid_device *device)
{
	soft_progress_linger(progress_of(device));
}

static void soft_fork_lock(struct braid_device *device, bool lock)
{
	soft_progress_fork_lock(progress_of(device), lock);
}

static void soft_fork_child(struct braid_device *device)
{
	soft_progress_fork_child(progress_of(device));
}

struct braid_sockaddr braid_soft_address(struct braid_device *device)
{
	return braid_udp_as_link(progress_of(device)->loop.link)->local;
}

bool braid_soft_is_async(struct braid_device *device)
{
	return atomic_load_explicit(&progress_of(device)->is_async, memory_order_relaxed);
}

int braid_soft_check_faults(const char *faults, struct braid_error *error)
{
	struct braid_fault_spec spec;

	return faults ? braid_faults_parse(faults, &spec, error) : 0;
}

const struct braid_backend braid_soft_backend = {
	.open = soft_open,
	.close = soft_close,
	.linger = soft_linger,
	.fork_lock = soft_fork_lock,
	.fork_child = soft_fork_child,
	.alloc_pd = soft_alloc_pd,
	.dealloc_pd = soft_dealloc_pd,
	.create_cq = soft_create_cq,
	.destroy_cq = soft_destroy_cq,
	.create_qp = soft_create_qp,
	.destroy_qp = soft_destroy_qp,
	.modify_qp = soft_modify_qp,
	.create_srq = soft_create_srq,
	.destroy_srq = soft_destroy_srq,
	.reg_mr = soft_reg_mr,
	.dereg_mr = soft_dereg_mr,
	.read_counters = soft_read_counters,
	.read_peers = soft_read_peers,
	.doorbell = soft_doorbell,
	.poll = soft_poll,
	.pause = soft_pause,
	.start_async_progress = soft_start_async_progress,
	.local_rma = soft_local_rma,
};
