// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/verbs/context.h"

#include <stdio.h>
#include <unistd.h>

#include "util/log.h"
#include "util/system.h"
#include "libbraid/device/event_pipe.h"
#include "libbraid/device/lock.h"
#include "libbraid/device/soft.h"
#include "libbraid/runtime/settings.h"
#include "provider/verbs/objects.h"
#include "uapi/braid_gid.h"

int braid_report(int err, const struct braid_error *error)
{
	braid_warn("%s", error->text);
	return err == -ENOSPC ? ENOMEM : -err;
}

void braid_wait_for_acks(pthread_mutex_t *mutex, pthread_cond_t *cond, const uint32_t *acked,
			 const struct braid_rings *destroyed)
{
	pthread_mutex_lock(mutex);
	while (serial_before(*acked, destroyed->events_read) && destroyed->events_read)
		pthread_cond_wait(cond, mutex);
	pthread_mutex_unlock(mutex);
}

static const char *lookup_setting(const char *name)
{
	char variable[64];

	snprintf(variable, sizeof(variable), "FI_BRAID_%s", name);
	return getenv(variable);
}

__attribute__((constructor)) static void init_settings(void)
{
	static const struct settings_source environment = { .lookup = lookup_setting };

	settings_init(&environment);
}

static bool selects_soft_nic(const struct settings *settings)
{
	return settings->device_count && !device_is_pci(settings->devices);
}

/* The GUID is that of a PCI NIC with this IP address and a port of zero. */
bool braid_find_soft_nic(__be64 *guid)
{
	struct settings settings;
	uint64_t tail;

	if (!settings_read(&settings, true) || !selects_soft_nic(&settings))
		return false;
	memcpy(&tail, &settings.devices->ip.bytes[sizeof(struct braid_ip) - sizeof(tail)],
	       sizeof(tail));
	*guid = htobe64(be64toh(tail) << 16);
	return true;
}

void braid_query_soft_gid(struct ibv_context *context, union ibv_gid *gid)
{
	struct braid_sockaddr local = braid_soft_address(to_context(context)->device);

	braid_make_gid(local.ip.bytes, local.port, gid->raw);
}

static int open_soft(struct ibv_context *ibv, const struct settings *settings,
		     struct braid_error *error)
{
	const char *faults = *settings->faults ? settings->faults : NULL;
	struct braid_context *context = to_context(ibv);
	int err;

	if (!selects_soft_nic(settings))
		return braid_fail(error, -ENODEV, "FI_BRAID_DEVICE selects no soft NIC");
	err = braid_soft_backend.open(settings->devices, faults, &context->device, error);
	if (err)
		return err;
	err = event_pipe_open(&ibv->async_fd, &context->event_fd);
	if (!err)
		return 0;
	braid_soft_backend.close(context->device);
	return braid_fail(error, err, "cannot open a pipe for events through /proc/self/fd: %s",
			  strerror(-err));
}

static int open_pci(struct ibv_context *ibv, struct braid_error *error)
{
	struct braid_context *context = to_context(ibv);
	int err = braid_uverbs_attach(ibv->cmd_fd, ibv->device->name, &context->device,
				      &ibv->async_fd, error);

	context->event_fd = ibv->async_fd;
	return err;
}

static void free_context(struct ibv_context *ibv)
{
	struct braid_context *context = to_context(ibv);
	int writer = is_soft(context) ? context->event_fd : -1;

	braid_process_remove(context);
	context->device->backend->close(context->device);
	close_fd(&writer);
	rdma_core_free_context(ibv);
}

static const struct rdma_core_ops ops = {
	.free_context = free_context,
	.query_device_ex = braid_query_device_ex,
	.query_port = braid_query_port,
	.alloc_pd = braid_alloc_pd,
	.dealloc_pd = braid_dealloc_pd,
	.reg_mr = braid_reg_mr,
	.reg_dmabuf_mr = braid_reg_dmabuf_mr,
	.dereg_mr = braid_dereg_mr,
	.create_ah = braid_create_ah,
	.destroy_ah = braid_destroy_ah,
	.create_cq = braid_create_cq,
	.create_cq_ex = braid_create_cq_ex,
	.destroy_cq = braid_destroy_cq,
	.poll_cq = braid_poll_cq,
	.req_notify_cq = braid_req_notify_cq,
	.cq_event = braid_cq_event,
	.create_srq = braid_create_srq,
	.create_srq_ex = braid_create_srq_ex,
	.modify_srq = braid_modify_srq,
	.query_srq = braid_query_srq,
	.destroy_srq = braid_destroy_srq,
	.post_srq_recv = braid_post_srq_recv,
	.create_qp = braid_create_qp,
	.create_qp_ex = braid_create_qp_ex,
	.modify_qp = braid_modify_qp,
	.query_qp = braid_query_qp,
	.destroy_qp = braid_destroy_qp,
	.post_send = braid_post_send,
	.post_recv = braid_post_recv,
};

struct ibv_context *braid_open_context(struct ibv_device *device, int cmd_fd)
{
	struct ibv_context *ibv = rdma_core_alloc_context(device, cmd_fd, &ops,
							  sizeof(struct braid_context));
	struct braid_context *context;
	struct braid_error error;
	struct settings settings;
	int err = EINVAL;

	if (!ibv)
		return NULL;
	if (settings_read(&settings, cmd_fd < 0)) {
		err = cmd_fd < 0 ? open_soft(ibv, &settings, &error) : open_pci(ibv, &error);
		err = err ? braid_report(err, &error) : 0;
	}
	if (err) {
		rdma_core_free_context(ibv);
		return fail_with(err);
	}
	ibv->num_comp_vectors = 1;
	context = to_context(ibv);
	context->lock = (pthread_mutex_t)OWNED_LOCK;
	context->timeout_ms = settings.timeout_ms;
	context->timeout_is_set = settings.timeout_is_set;
	context->print_stats = settings.stats;
	braid_process_add(context);
	return ibv;
}

bool braid_is_context(struct ibv_context *context)
{
	return context->ops.poll_cq == braid_poll_cq;
}

struct ibv_comp_channel *braid_create_soft_channel(struct ibv_context *context)
{
	struct braid_soft_channel *channel = calloc(1, sizeof(*channel));
	int err = channel ? event_pipe_open(&channel->ibv.fd, &channel->writer) : -ENOMEM;

	if (err) {
		free(channel);
		return fail_with(-err);
	}
	channel->ibv.context = context;
	return &channel->ibv;
}

int braid_destroy_soft_channel(struct ibv_comp_channel *ibv)
{
	struct braid_soft_channel *channel = container_of(ibv, struct braid_soft_channel, ibv);
	bool is_in_use;

	pthread_mutex_lock(&ibv->context->mutex);
	is_in_use = ibv->refcnt;
	pthread_mutex_unlock(&ibv->context->mutex);
	if (is_in_use)
		return EBUSY;
	close(ibv->fd);
	close(channel->writer);
	free(channel);
	return 0;
}
