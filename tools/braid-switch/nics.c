// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/braid-switch/nics.h"

#include <errno.h>
#include <sys/eventfd.h>

#include "collective/switch/switch.h"
#include "util/system.h"
#include "libbraid/device/soft.h"

#define CQ_DEPTH 4096

static void post(struct coll_transport *transport, struct coll_xfer *xfer)
{
	struct switch_nics *nics = container_of(transport, struct switch_nics, transport);
	uint32_t workers = nics->count - 1;
	size_t index = xfer->peer_number && workers ? 1 + xfer->peer_number % workers : 0;

	nics->worker_bytes += index ? xfer->length : 0;
	transport = &nics->all[index].qp.transport;
	transport->post(transport, xfer);
}

int switch_nics_add(struct switch_nics *nics, const struct braid_device_info *info,
		    const char *faults, void *memory, struct coll_qp_config config,
		    struct braid_error *error)
{
	struct switch_nic *nic = &nics->all[nics->count];
	int err = braid_soft_backend.open(info, faults, &nic->device, error) ?:
			  cq_ring_create(&nic->cq, nic->device, CQ_DEPTH, NULL, error);

	if (err)
		return err;
	nics->count++;
	if (!mr_cache_init(&nic->mr_cache, nic->device) ||
	    mr_get_private(&nic->mr_cache, memory, SWITCH_MEMORY, BRAID_ACCESS_LOCAL_WRITE, NULL,
			   &nic->memory))
		return braid_fail(error, -ENOMEM, "out of memory");
	nics->transport.post = post;
	config.mr_cache = &nic->mr_cache;
	config.cq = &nic->cq;
	config.long_key = nic->memory.handle.key;
	return coll_qp_open(&nic->qp, &config, error);
}

/* The first NIC goes last, since the failures on the others post messages to it. */
void switch_nics_stop(struct switch_nics *nics)
{
	for (uint32_t i = nics->count; i--;)
		coll_qp_close(&nics->all[i].qp);
}

void switch_nics_close(struct switch_nics *nics)
{
	for (struct switch_nic *nic = nics->all; nic < nics->all + nics->count; nic++) {
		mr_put(&nic->mr_cache, &nic->memory);
		mr_cache_destroy(&nic->mr_cache);
		cq_ring_destroy(&nic->cq, nic->device);
		braid_soft_backend.close(nic->device);
	}
}

static void flush_all(struct switch_nics *nics)
{
	for (uint32_t i = 0; i < nics->count; i++)
		coll_qp_flush(&nics->all[i].qp);
}

static bool handle_cqes(void *context)
{
	struct switch_nics *nics = context;
	bool found = false;

	for (struct switch_nic *nic = nics->all; nic < nics->all + nics->count; nic++) {
		const struct braid_cqe *cqe;
		uint32_t taken = 0;

		for (; taken < nic->cq.depth && (cqe = cq_ring_peek(&nic->cq)); taken++) {
			coll_qp_handle_cqe(&nic->qp, cqe);
			cq_ring_consume(&nic->cq);
		}
		/* The workers start on what has just been reduced, while the next is. */
		if (taken || nic == nics->all)
			flush_all(nics);
		found |= taken != 0;
	}
	return found;
}

bool switch_nics_poll(struct switch_nics *nics)
{
	return device_progress(nics->all->device, handle_cqes, nics);
}

void switch_nics_wait(struct switch_nics *nics, int fd, uint64_t deadline)
{
	struct pollfd fds[1 + SWITCH_MAX_NICS] = { { .fd = fd, .events = POLLIN } };
	eventfd_t count;

	for (uint32_t i = 0; i < nics->count; i++) {
		struct switch_nic *nic = &nics->all[i];

		fds[1 + i] = (struct pollfd){ .fd = nic->device->interrupt_fd, .events = POLLIN };
		deadline = min_u64(deadline, coll_qp_deadline(&nic->qp));
		eventfd_read(nic->device->interrupt_fd, &count);
		cq_ring_arm(&nic->cq, nic->device);
		if (cq_ring_peek(&nic->cq))
			return;
	}
	braid_poll_until(fds, 1 + nics->count, deadline);
}

bool switch_nics_idle(const struct switch_nics *nics)
{
	for (uint32_t i = 0; i < nics->count; i++) {
		if (!coll_qp_idle(&nics->all[i].qp))
			return false;
	}
	return true;
}
