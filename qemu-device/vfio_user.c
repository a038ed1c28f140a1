// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The handlers of vfio-user commands. Each overwrites the request's payload with the reply's, and
 * returns the length of the reply's payload or a negative errno.
 */
#include "qemu-device/vfio_user.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <json-c/json.h>
#include <stdio.h>

#include "util/json.h"
#include "qemu-device/report.h"

#define REQUEST_BUDGET 64

/*
 * QEMU rejects a server that advertises more maps than this, but sends more if its guest needs
 * them.
 */
#define ADVERTISED_MAX_MAPS 65535

#define VERSION_HEADER offsetof(struct vfio_user_version, json)
#define ACCESS_HEADER offsetof(struct vfio_user_access, data)

static size_t payload_length(const struct vfio_server *server)
{
	return server->channel.message.header.size - sizeof(struct vfio_user_header);
}

/*
 * Writes the reply's JSON, which may name only capabilities that the client proposed. Returns its
 * size, including the NUL, or a negative errno.
 */
static int write_capabilities(struct json_object *proposal, char text[VFIO_USER_MAX_DATA])
{
	static const struct {
		const char *name;
		unsigned int value;
	} ours[] = {
		{ "max_msg_fds", VFIO_USER_MAX_FDS },
		{ "max_data_xfer_size", VFIO_USER_MAX_DATA },
		{ "max_dma_maps", ADVERTISED_MAX_MAPS },
		{ "pgsizes", BRAID_PAGE_SIZE },
	};
	struct json json = { .file = fmemopen(text, VFIO_USER_MAX_DATA, "w") };
	struct json_object *proposed = NULL;

	if (!json.file)
		return -ENOMEM;
	json_object_object_get_ex(proposal, "capabilities", &proposed);
	json_open(&json, NULL, '{');
	json_open(&json, "capabilities", '{');
	for (size_t i = 0; i < ARRAY_SIZE(ours); i++) {
		if (json_object_object_get_ex(proposed, ours[i].name, NULL))
			json_number(&json, ours[i].name, ours[i].value);
	}
	json_close(&json, '}');
	json_close(&json, '}');
	return fclose(json.file) ? -ENOMEM : (int)strlen(text) + 1;
}

static int negotiate(struct vfio_server *server, union vfio_user_payload *payload)
{
	struct vfio_user_version *version = &payload->version;
	size_t length = payload_length(server) - VERSION_HEADER;
	struct json_object *proposal = NULL;
	int size;

	if (version->major) {
		report("the client speaks vfio-user %u.%u, and this server only 0.0",
		       version->major, version->minor);
		return -ENOTSUP;
	}
	if (length) {
		if (length > sizeof(version->json) || version->json[length - 1])
			return -EINVAL;
		proposal = json_tokener_parse(version->json);
		if (!proposal)
			return -EINVAL;
	}
	version->minor = 0;
	size = write_capabilities(proposal, version->json);
	json_object_put(proposal);
	if (size < 0)
		return size;
	server->negotiated = true;
	return (int)VERSION_HEADER + size;
}

static int map_dma(struct vfio_server *server, union vfio_user_payload *payload)
{
	const struct vfio_channel *channel = &server->channel;
	const struct vfio_user_dma_map *map = &payload->map;
	const struct dma_region region = {
		.address = map->address,
		.size = map->size,
		.readable = map->flags & VFIO_DMA_MAP_FLAG_READ,
		.writable = map->flags & VFIO_DMA_MAP_FLAG_WRITE,
	};
	int err;

	if (map->flags & ~(VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE) ||
	    channel->fd_count > 1)
		return -EINVAL;
	err = dma_add(&server->function->dma, &region, channel->fd_count ? channel->fds[0] : -1,
		      map->offset);
	if (err == -ENOSPC)
		report("cannot map more guest memory: the limits are %u maps and %u files",
		       DMA_MAX_MAPS, DMA_MAX_FILES);
	else if (err)
		report("cannot map %" PRIu64 " bytes of guest memory at 0x%" PRIx64 ": %s",
		       map->size, map->address, strerror(-err));
	return err;
}

/* The NIC keeps no pointer to guest memory between calls, so no DMA is in flight here. */
static int unmap_dma(struct vfio_server *server, union vfio_user_payload *payload)
{
	const struct vfio_user_dma_unmap *unmap = &payload->unmap;
	int err = 0;

	if (unmap->flags == VFIO_USER_UNMAP_ALL)
		dma_clear(&server->function->dma);
	else if (unmap->flags)
		err = -EINVAL;
	else
		err = dma_remove(&server->function->dma, unmap->address, unmap->size);
	return err ? err : (int)sizeof(*unmap);
}

static int describe_device(struct vfio_server *server, union vfio_user_payload *payload)
{
	if (payload->device.argsz < sizeof(payload->device))
		return -EINVAL;
	payload->device = (struct vfio_user_device_info){
		.argsz = sizeof(payload->device),
		.flags = VFIO_DEVICE_FLAGS_PCI | VFIO_DEVICE_FLAGS_RESET,
		.regions = VFIO_PCI_NUM_REGIONS,
		.irqs = VFIO_PCI_NUM_IRQS,
	};
	return sizeof(payload->device);
}

static uint64_t region_size(uint32_t index)
{
	switch (index) {
	case BRAID_BAR_REGS:
		return BRAID_REGS_SIZE;
	case BRAID_BAR_DOORBELLS:
		return DOORBELLS_SIZE;
	case VFIO_PCI_CONFIG_REGION_INDEX:
		return PCI_CFG_SPACE_EXP_SIZE;
	default:
		return 0;
	}
}

/* No region is mappable. If the doorbell BAR were, QEMU would wait for a reply to each doorbell. */
static int describe_region(struct vfio_server *server, union vfio_user_payload *payload)
{
	uint32_t index = payload->region.index;
	uint64_t size = region_size(index);

	if (payload->region.argsz < sizeof(payload->region) || index >= VFIO_PCI_NUM_REGIONS)
		return -EINVAL;
	payload->region = (struct vfio_region_info){
		.argsz = sizeof(payload->region),
		.flags = size ? VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE : 0,
		.index = index,
		.size = size,
	};
	return sizeof(payload->region);
}

/* QEMU warns if there is no error interrupt. Raising it would stop the guest, so we never do. */
static uint32_t irq_count(uint32_t index)
{
	return index == VFIO_PCI_MSIX_IRQ_INDEX ? BRAID_VECTORS : index == VFIO_PCI_ERR_IRQ_INDEX;
}

static int describe_irq(struct vfio_server *server, union vfio_user_payload *payload)
{
	struct vfio_irq_info *irq = &payload->irq;

	if (irq->argsz < sizeof(*irq) || irq->index >= VFIO_PCI_NUM_IRQS)
		return -EINVAL;
	irq->argsz = sizeof(*irq);
	irq->count = irq_count(irq->index);
	irq->flags = irq->count ? VFIO_IRQ_INFO_EVENTFD : 0;
	return sizeof(*irq);
}

/* Assigns the request's eventfds to the vectors in order, or clears the vectors if it has none. */
static void set_vectors(struct vfio_server *server, uint32_t start, uint32_t count)
{
	struct vfio_channel *channel = &server->channel;

	for (uint32_t i = 0; i < count; i++) {
		int fd = -1;

		if (i < channel->fd_count) {
			fd = channel->fds[i];
			channel->fds[i] = -1;
			/* Writing must not block, even if this is not really an eventfd. */
			fcntl(fd, F_SETFL, O_NONBLOCK);
		}
		function_set_vector(server->function, start + i, fd);
	}
}

static int set_irqs(struct vfio_server *server, union vfio_user_payload *payload)
{
	const struct vfio_user_irq_set *set = &payload->irq_set;
	size_t fds = server->channel.fd_count;
	bool assigns = set->flags == (VFIO_IRQ_SET_ACTION_TRIGGER | VFIO_IRQ_SET_DATA_EVENTFD);
	bool disables = set->flags == (VFIO_IRQ_SET_ACTION_TRIGGER | VFIO_IRQ_SET_DATA_NONE) &&
			!set->start && !set->count;

	if (set->index >= VFIO_PCI_NUM_IRQS || (fds && fds != set->count) ||
	    !range_fits(set->start, set->count, irq_count(set->index)))
		return -EINVAL;
	if (!assigns && !disables)
		return -ENOTSUP;
	if (set->index == VFIO_PCI_MSIX_IRQ_INDEX)
		set_vectors(server, set->start, disables ? BRAID_VECTORS : set->count);
	return 0;
}

static bool is_in_range(const struct vfio_user_access *access)
{
	return access->count && access->count <= sizeof(access->data) &&
	       range_fits(access->offset, access->count, region_size(access->region));
}

/*
 * BARs take only aligned 32-bit accesses. Any other is the guest's mistake and not the client's, so
 * it gets no error: a read returns zero, and a write is ignored.
 */
static bool is_register_sized(const struct vfio_user_access *access)
{
	return access->count == sizeof(uint32_t) && access->offset % sizeof(uint32_t) == 0;
}

static int read_region(struct vfio_server *server, union vfio_user_payload *payload)
{
	struct vfio_user_access *access = &payload->access;

	if (!is_in_range(access))
		return -EINVAL;
	if (access->region == VFIO_PCI_CONFIG_REGION_INDEX) {
		memcpy(access->data, server->function->config.bytes + access->offset,
		       access->count);
	} else if (access->region == BRAID_BAR_REGS && is_register_sized(access)) {
		__le32 value = htole32(function_read_register(server->function, access->offset));

		memcpy(access->data, &value, sizeof(value));
	} else {
		memset(access->data, 0, access->count);
	}
	return (int)(ACCESS_HEADER + access->count);
}

static int write_region(struct vfio_server *server, union vfio_user_payload *payload)
{
	const struct vfio_user_access *access = &payload->access;
	__le32 value;

	if (!is_in_range(access) || payload_length(server) != ACCESS_HEADER + access->count)
		return -EINVAL;
	if (access->region == VFIO_PCI_CONFIG_REGION_INDEX) {
		function_write_config(server->function, access->offset, access->data,
				      access->count);
	} else if (is_register_sized(access)) {
		memcpy(&value, access->data, sizeof(value));
		if (access->region == BRAID_BAR_DOORBELLS)
			function_write_doorbell(server->function, access->offset, le32toh(value));
		else
			function_write_register(server->function, access->offset, le32toh(value));
	}
	return ACCESS_HEADER;
}

static int reset_device(struct vfio_server *server, union vfio_user_payload *payload)
{
	function_reset(server->function);
	return 0;
}

static const struct handler {
	int (*handle)(struct vfio_server *server, union vfio_user_payload *payload);
	size_t min_payload;
} handlers[] = {
	[VFIO_USER_VERSION] = { negotiate, VERSION_HEADER },
	[VFIO_USER_DMA_MAP] = { map_dma, sizeof(struct vfio_user_dma_map) },
	[VFIO_USER_DMA_UNMAP] = { unmap_dma, sizeof(struct vfio_user_dma_unmap) },
	[VFIO_USER_DEVICE_GET_INFO] = { describe_device, sizeof(struct vfio_user_device_info) },
	[VFIO_USER_DEVICE_GET_REGION_INFO] = { describe_region, sizeof(struct vfio_region_info) },
	[VFIO_USER_DEVICE_GET_IRQ_INFO] = { describe_irq, sizeof(struct vfio_irq_info) },
	[VFIO_USER_DEVICE_SET_IRQS] = { set_irqs, sizeof(struct vfio_user_irq_set) },
	[VFIO_USER_REGION_READ] = { read_region, ACCESS_HEADER },
	[VFIO_USER_REGION_WRITE] = { write_region, ACCESS_HEADER },
	[VFIO_USER_DEVICE_RESET] = { reset_device, 0 },
};

static int dispatch(struct vfio_server *server)
{
	struct vfio_user_message *message = &server->channel.message;
	uint16_t command = message->header.command;

	if (command >= ARRAY_SIZE(handlers) || !handlers[command].handle)
		return -ENOTSUP;
	/* VFIO_USER_VERSION must be the first command, and must not be repeated. */
	if (server->negotiated == (command == VFIO_USER_VERSION) ||
	    payload_length(server) < handlers[command].min_payload)
		return -EINVAL;
	return handlers[command].handle(server, &message->payload);
}

void vfio_server_serve(struct vfio_server *server)
{
	int err = 0;

	for (int i = 0; i < REQUEST_BUDGET && !err; i++) {
		err = vfio_channel_receive(&server->channel);
		if (!err)
			vfio_channel_reply(&server->channel, dispatch(server));
	}
	if (err == -EPROTO)
		report("hanging up on a client that sent a malformed vfio-user message");
	if (err && err != -EAGAIN)
		vfio_server_detach(server);
}

struct pollfd vfio_server_pollfd(const struct vfio_server *server)
{
	return (struct pollfd){
		.fd = server->channel.fd,
		.events = vfio_channel_events(&server->channel),
	};
}

bool vfio_server_has_client(const struct vfio_server *server)
{
	return server->channel.fd >= 0;
}

void vfio_server_attach(struct vfio_server *server, int fd)
{
	vfio_channel_open(&server->channel, fd);
	server->negotiated = false;
}

/* The next client may be another guest, so no state of this one may remain. */
void vfio_server_detach(struct vfio_server *server)
{
	function_detach(server->function);
	if (vfio_server_has_client(server))
		vfio_channel_close(&server->channel);
}

void vfio_server_init(struct vfio_server *server, struct function *function)
{
	*server = (struct vfio_server){ .function = function, .channel.fd = -1 };
}
