// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Does for the soft NIC what the kernel driver does for the PCI one: owns rings, gives commands. */
#include "provider/device/soft.h"

#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "lib/system.h"
#include "nic/link/faults.h"
#include "provider/device/memory.h"
#include "provider/device/soft_host.h"

#define WRITES (BRAID_ACCESS_LOCAL_WRITE | BRAID_ACCESS_REMOTE_WRITE | BRAID_ACCESS_REMOTE_ATOMIC)

/* The NIC is this device's alone, so protection domain 0 and doorbell page 0 serve for all. */
struct soft_device {
	struct braid_device device;
	struct soft_host host;
	int memory_map;
};

static struct soft_device *soft_of(struct braid_device *device)
{
	return container_of(device, struct soft_device, device);
}

static struct soft_host *host_of(struct braid_device *device)
{
	return &soft_of(device)->host;
}

static int execute(struct braid_device *device, enum braid_admin_opcode opcode,
		   struct braid_command *command, struct braid_response *response)
{
	if (*device->gone)
		return -EIO;
	command->opcode = htole32(opcode);
	switch (soft_host_command(host_of(device), command, response)) {
	case BRAID_STATUS_OK:
		return 0;
	case BRAID_STATUS_NO_RESOURCES:
		return -ENOSPC;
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

/* Allocates rings of the given size, puts their address in the command, and executes it. */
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

static int queue_failure(struct braid_error *error, int err, const char *kind)
{
	const char *why = strerror(-err);

	if (err == -ENOSPC)
		why = "it has no room for more (close some endpoints)";
	else if (err == -EIO)
		why = "it belongs to the parent process (open a new domain)";
	return braid_fail(error, err, "cannot create a %s on the soft NIC: %s", kind, why);
}

/* Rings that the NIC refuses to give up stay mapped, since it may still write to them. */
static void destroy_queue(struct braid_device *device, enum braid_admin_opcode opcode,
			  struct braid_rings *rings)
{
	if (!destroy(device, opcode, rings->number) || *device->gone)
		munmap(rings->memory, rings->size);
}

static int soft_create_cq(struct braid_device *device, uint32_t depth, struct braid_rings *cq,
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
		return queue_failure(error, err, "completion queue");
	cq->number = le64toh(response.handle);
	return 0;
}

static void soft_destroy_cq(struct braid_device *device, struct braid_rings *cq)
{
	destroy_queue(device, BRAID_ADMIN_DESTROY_CQ, cq);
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
		.cq = htole32(params->cq->number),
		.timeout_ms = htole32(params->timeout_ms),
	};
	*qp = (struct braid_rings){
		.size = braid_qp_memory_size(params->send_depth, params->receive_depth),
	};
	err = create_queue(device, BRAID_ADMIN_CREATE_QP, &command, &command.create_qp.memory, qp,
			   &response);
	if (err)
		return queue_failure(error, err, "queue pair");
	*address = response.address;
	qp->number = le16toh(address->qp);
	return 0;
}

static void soft_destroy_qp(struct braid_device *device, struct braid_rings *qp)
{
	destroy_queue(device, BRAID_ADMIN_DESTROY_QP, qp);
}

static int soft_create_region(struct braid_device *device, const void *start, size_t length,
			      uint32_t access, struct braid_region *region)
{
	struct braid_command command = { .bytes = { 0 } };
	struct braid_response response;
	int err;

	/* This NIC copies with the processor, so a bad address would be a crash. */
	if (!memory_is_plain(soft_of(device)->memory_map, start, length, access & WRITES) &&
	    !memory_usable(start, length, access & WRITES))
		return -EFAULT;
	command.create_region = (struct braid_create_region){
		.start = htole64((uintptr_t)start),
		.length = htole64(length),
		.access = htole32(access),
	};
	err = execute(device, BRAID_ADMIN_CREATE_REGION, &command, &response);
	if (!err)
		*region = (struct braid_region){ .key = le64toh(response.handle) };
	return err;
}

static void soft_destroy_region(struct braid_device *device, struct braid_region *region)
{
	destroy(device, BRAID_ADMIN_DESTROY_REGION, region->key);
}

static int soft_read_counters(struct braid_device *device, uint64_t counters[BRAID_COUNTER_COUNT])
{
	struct braid_response response;

	if (*device->gone)
		return -EIO;
	soft_host_counters(host_of(device), &response);
	for (int i = 0; i < BRAID_COUNTER_COUNT; i++)
		counters[i] = le64toh(response.counters[i]);
	return 0;
}

static int soft_read_peers(struct braid_device *device, uint32_t first,
			   struct braid_peer peers[BRAID_PEER_ROOM])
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

static void soft_ring(struct braid_device *device, uint32_t qp, bool more_may_follow)
{
	if (likely(!*device->gone))
		soft_host_ring(host_of(device), qp, more_may_follow);
}

static bool soft_poll(struct braid_device *device)
{
	return likely(!*device->gone) && soft_host_poll(host_of(device));
}

static void soft_release(struct braid_device *device)
{
	soft_host_release(host_of(device));
}

static int soft_open(const struct braid_device_info *info, const char *faults,
		     struct braid_device **device, struct braid_error *error)
{
	const struct braid_link_config config = { .local = { info->ip, info->port },
						  .ports = info->ports,
						  .faults = faults,
						  .capture = info->capture };
	struct soft_device *soft = calloc(1, sizeof(*soft));
	int err;

	if (!soft)
		return braid_fail(error, -ENOMEM, "cannot open %s: out of memory", info->name);
	err = soft_host_start(&soft->host, &config, info->public_nonce, error);
	if (err) {
		free(soft);
		return err;
	}
	soft->device = (struct braid_device){
		.backend = &braid_soft_backend,
		.gone = &soft->host.forgotten,
		.interrupt_fd = soft->host.interrupt_fd,
		.pin_limit = UINT64_MAX,
	};
	soft->memory_map = memory_map_open();
	*device = &soft->device;
	return 0;
}

static void soft_close(struct braid_device *device)
{
	soft_host_stop(host_of(device));
	descriptor_close(&soft_of(device)->memory_map);
	free(soft_of(device));
}

static void soft_hold(struct braid_device *device, bool held)
{
	soft_host_hold(host_of(device), held);
}

static void soft_forget(struct braid_device *device)
{
	soft_host_forget(host_of(device));
	descriptor_close(&soft_of(device)->memory_map);
}

int braid_soft_check_faults(const char *faults, struct braid_error *error)
{
	struct braid_fault_spec spec;

	return faults ? braid_faults_parse(faults, &spec, error) : 0;
}

const struct braid_backend braid_soft_backend = {
	.open = soft_open,
	.close = soft_close,
	.hold = soft_hold,
	.forget = soft_forget,
	.create_cq = soft_create_cq,
	.destroy_cq = soft_destroy_cq,
	.create_qp = soft_create_qp,
	.destroy_qp = soft_destroy_qp,
	.create_region = soft_create_region,
	.destroy_region = soft_destroy_region,
	.read_counters = soft_read_counters,
	.read_peers = soft_read_peers,
	.ring = soft_ring,
	.poll = soft_poll,
	.release = soft_release,
};
