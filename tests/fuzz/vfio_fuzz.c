// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Fuzzes the vfio-user server. The input plays the client, at one end of a socket pair. Each
 * request must get one matching reply, the device may write only to memory that the client mapped
 * as writable, and no descriptor may leak.
 */
#include <endian.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "qemu-device/vfio_user.h"
#include "tests/fuzz/guest.h"
#include "tests/fuzz/input.h"

#define MAX_FDS (VFIO_USER_MAX_FDS + 2)
#define WATCHED_FDS 128
#define MAX_REGIONS 256
#define MAX_ITERATIONS 100
#define MAX_GARBAGE 64
#define FLOOD 100
#define MUTATED_BYTES 32 /* at the start of a payload, which covers every field but the data */

#define ACCESS_HEADER offsetof(struct vfio_user_access, data)

struct request {
	struct vfio_user_message message;
	size_t size; /* the bytes to send, which may differ from header.size */
	int fds[MAX_FDS];
	size_t fd_count;
};

static struct vfio_server server;
static int client, event;
/* True while the server is known to split the stream into the messages that the client meant. */
static bool in_sync;
static struct vfio_user_dma_map writable[MAX_REGIONS];
static size_t writable_count;

static void __attribute__((constructor)) create_event(void)
{
	event = eventfd(0, EFD_CLOEXEC);
	assert(event >= 0);
}

static int count_open_fds(void)
{
	struct pollfd fds[WATCHED_FDS];
	int count = 0;

	for (int fd = 0; fd < WATCHED_FDS; fd++)
		fds[fd] = (struct pollfd){ .fd = fd };
	poll(fds, WATCHED_FDS, 0);
	for (int fd = 0; fd < WATCHED_FDS; fd++)
		count += !(fds[fd].revents & POLLNVAL);
	return count;
}

static void check_writes(void)
{
	uint64_t pages = in_sync ? 0 : ALL_PAGES;

	for (size_t i = 0; i < writable_count; i++)
		pages |= guest_pages(writable[i].offset, writable[i].size);
	guest_check_writes(pages);
}

static void serve(void)
{
	for (int iterations = 0; vfio_server_has_client(&server); iterations++) {
		struct pollfd wanted = vfio_server_pollfd(&server);

		if (!poll(&wanted, 1, 0))
			break;
		assert(iterations < MAX_ITERATIONS);
		vfio_server_serve(&server);
	}
	guest_run_nic();
}

static void connect_client(void)
{
	int ends[2], smallest = 1;
	int err = socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends);

	assert(!err);
	/* Shrink the buffer, so that a few unread replies fill it. */
	setsockopt(ends[1], SOL_SOCKET, SO_SNDBUF, &smallest, sizeof(smallest));
	client = ends[0];
	vfio_server_attach(&server, ends[1]);
	in_sync = true;
	writable_count = 0;
}

static void disconnect(void)
{
	close(client);
	serve();
	check_writes();
	assert(!vfio_server_has_client(&server) && !function.dma.count);
	assert(function_read_register(&function, BRAID_REG_STATE) == BRAID_STATE_RESET);
}

/* Returns false if the socket is full, or the server has hung up. */
static bool transmit(const void *bytes, size_t length, const int *fds, size_t fd_count)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(MAX_FDS * sizeof(int))] = { 0 };
	struct msghdr header = {
		.msg_iov = &(struct iovec){ (void *)bytes, length },
		.msg_iovlen = 1,
		.msg_control = control,
		.msg_controllen = fd_count ? CMSG_SPACE(fd_count * sizeof(int)) : 0,
	};
	struct cmsghdr *cmsg = (void *)control;

	*cmsg = (struct cmsghdr){ .cmsg_len = CMSG_LEN(fd_count * sizeof(int)),
				  .cmsg_level = SOL_SOCKET,
				  .cmsg_type = SCM_RIGHTS };
	if (fd_count)
		memcpy(CMSG_DATA(cmsg), fds, fd_count * sizeof(int));
	return sendmsg(client, &header, MSG_NOSIGNAL) == (ssize_t)length;
}

/* Reads all replies, and returns their total size. Bytes beyond *reply wrap around to its start. */
static size_t drain(struct vfio_user_message *reply)
{
	for (size_t total = 0;;) {
		size_t at = total % sizeof(*reply);
		ssize_t length = read(client, (void *)reply + at, sizeof(*reply) - at);

		if (length <= 0)
			return total;
		total += length;
		serve();
	}
}

/* Returns whether the request is known to have succeeded. */
static bool check_reply(const struct vfio_user_header *request)
{
	struct vfio_user_message reply;
	const struct vfio_user_header *header = &reply.header;
	size_t size = drain(&reply);

	if (!in_sync || !vfio_server_has_client(&server))
		return false;
	if (request->flags & VFIO_USER_NO_REPLY) {
		assert(!size);
		return false;
	}
	assert(size >= sizeof(*header) && size == header->size);
	assert(header->id == request->id && header->command == request->command);
	assert(header->flags == (VFIO_USER_TYPE_REPLY | (header->error ? VFIO_USER_ERROR : 0)));
	assert(!header->error || size == sizeof(*header));
	return !header->error;
}

static void remove_regions(const struct vfio_user_dma_unmap *unmap)
{
	for (size_t i = writable_count; i--;) {
		if (unmap->flags || writable[i].address - unmap->address < unmap->size)
			writable[i] = writable[--writable_count];
	}
}

static void exchange(const struct request *request)
{
	const struct vfio_user_header *header = &request->message.header;
	const union vfio_user_payload *payload = &request->message.payload;
	size_t first = input_rarely() ? 1 + input_below(request->size) : request->size;
	bool succeeded;

	in_sync &= header->size == request->size && writable_count < MAX_REGIONS;
	in_sync &= transmit(header, first, request->fds, request->fd_count);
	serve();
	if (first < request->size) {
		in_sync &= transmit((void *)header + first, request->size - first, NULL, 0);
		serve();
	}
	succeeded = check_reply(header);
	check_writes();

	if (in_sync && header->command == VFIO_USER_DMA_MAP &&
	    payload->map.flags & VFIO_DMA_MAP_FLAG_WRITE &&
	    (succeeded || header->flags & VFIO_USER_NO_REPLY))
		writable[writable_count++] = payload->map;
	else if (succeeded && header->command == VFIO_USER_DMA_UNMAP)
		remove_regions(&payload->unmap);
}

/* Sends a request with count copies of fd attached, and occasionally mutates it. */
static void send_request(enum vfio_user_command command, const void *payload, size_t length, int fd,
			 size_t count)
{
	struct request request = { 0 };
	struct vfio_user_header *header = &request.message.header;

	memcpy(&request.message.payload, payload, length);
	if (input_rarely()) {
		input_spoil(&request.message.payload, min_u64(length, MUTATED_BYTES));
		length = input_rarely() ? input_length(sizeof(request.message.payload)) : length;
		count = input_rarely() ? input_below(MAX_FDS + 1) : count;
		fd = input_rarely() ? event : fd;
	}
	request.size = sizeof(*header) + length;
	*header = (struct vfio_user_header){ .id = input_below(UINT8_MAX),
					     .command = command,
					     .size = request.size };
	if (input_rarely()) {
		header->flags = VFIO_USER_NO_REPLY;
		input_rarely_spoil(header, sizeof(*header));
	}
	for (request.fd_count = 0; request.fd_count < count; request.fd_count++)
		request.fds[request.fd_count] = fd;
	exchange(&request);
}

static void negotiate(void)
{
	static const char *const proposals[] = {
		"{\"capabilities\":{\"max_msg_fds\":8,\"pgsizes\":4096,\"migration\":{}}}",
		"{\"capabilities\":[]}",
		"7",
	};
	struct vfio_user_version version = { 0 };
	int length = sprintf(version.json, "%s", input_pick(proposals)) + 1;

	input_rarely_spoil(version.json, length);
	send_request(VFIO_USER_VERSION, &version, offsetof(struct vfio_user_version, json) + length,
		     event, 0);
}

static void map(void)
{
	uint64_t offset = input_length(GUEST_PAGES - 1) * BRAID_PAGE_SIZE;
	const struct vfio_user_dma_map map = {
		.flags = (VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE) ^
			 (input_rarely() ? input_below(4) : 0),
		.offset = offset,
		.address = input_rarely() ? input_word() * BRAID_PAGE_SIZE : offset,
		.size = GUEST_SIZE - offset - input_length(GUEST_PAGES) * BRAID_PAGE_SIZE,
	};

	send_request(VFIO_USER_DMA_MAP, &map, sizeof(map), guest_file, !input_rarely());
}

static void unmap(void)
{
	struct vfio_user_dma_unmap unmap = { .flags = input_rarely() ? VFIO_USER_UNMAP_ALL : 0,
					     .size = GUEST_SIZE };

	if (writable_count && input_below(2)) {
		const struct vfio_user_dma_map *region = &writable[input_below(writable_count)];

		unmap.address = region->address;
		unmap.size = region->size;
	}
	send_request(VFIO_USER_DMA_UNMAP, &unmap, sizeof(unmap), event, 0);
}

/* The three GET_INFO requests begin with the same fields, so one payload serves for all. */
static void query(void)
{
	const struct vfio_region_info info = { .argsz = sizeof(info),
					       .index = input_below(VFIO_PCI_NUM_REGIONS + 1) };

	send_request(input_below(VFIO_USER_DEVICE_RESET + 2), &info, sizeof(info), event, 0);
}

static void set_irqs(void)
{
	struct vfio_user_irq_set set = { .index = VFIO_PCI_MSIX_IRQ_INDEX };

	set.count = BRAID_VECTORS - input_below(BRAID_VECTORS + 1);
	set.flags = VFIO_IRQ_SET_ACTION_TRIGGER |
		    (set.count ? VFIO_IRQ_SET_DATA_EVENTFD : VFIO_IRQ_SET_DATA_NONE);
	send_request(VFIO_USER_DEVICE_SET_IRQS, &set, sizeof(set), event, set.count);
}

static void write_word(uint32_t region, uint64_t offset, uint32_t value)
{
	struct vfio_user_access access = { offset, region, sizeof(value), { 0 } };

	memcpy(access.data, &value, sizeof(value));
	send_request(VFIO_USER_REGION_WRITE, &access, ACCESS_HEADER + sizeof(value), event, 0);
}

static void access_region(void)
{
	static const uint32_t regions[] = { BRAID_BAR_REGS, BRAID_BAR_DOORBELLS,
					    VFIO_PCI_CONFIG_REGION_INDEX };
	struct vfio_user_access access = { .region = input_pick(regions) };
	bool writes = input_below(2);

	access.offset = input_length(BRAID_PAGE_SIZE) * sizeof(uint32_t);
	access.count = input_rarely() ? input_length(VFIO_USER_MAX_DATA) : sizeof(uint32_t);
	memcpy(access.data, &(uint64_t){ input_word() }, sizeof(uint64_t));
	send_request(writes ? VFIO_USER_REGION_WRITE : VFIO_USER_REGION_READ, &access,
		     ACCESS_HEADER + (writes ? access.count : 0), event, 0);
}

/* Runs admin commands, so that the device writes to the admin area at DMA address zero. */
static void run_commands(void)
{
	const __le32 opcode = htole32(BRAID_ADMIN_IDENTIFY);

	guest_write(0, &opcode, sizeof(opcode));
	if (input_below(2)) {
		write_word(VFIO_PCI_CONFIG_REGION_INDEX, PCI_COMMAND, PCI_COMMAND_MASTER);
		write_word(BRAID_BAR_REGS, BRAID_REG_CONTROL, BRAID_CONTROL_START);
	}
	write_word(BRAID_BAR_REGS, BRAID_REG_ADMIN_DOORBELL, input_length(2 * BRAID_ADMIN_DEPTH));
}

static void send_garbage(void)
{
	uint8_t bytes[MAX_GARBAGE];
	size_t length = 1 + input_below(MAX_GARBAGE);

	input_bytes(bytes, length);
	transmit(bytes, length, &guest_file, input_below(2));
	in_sync = false;
}

/* Sends many requests without reading the replies. */
static void flood(void)
{
	struct vfio_user_message read = {
		.header = { .command = VFIO_USER_REGION_READ,
			    .size = sizeof(read.header) + ACCESS_HEADER },
		.payload.access = { .region = VFIO_PCI_CONFIG_REGION_INDEX,
				    .count = input_length(VFIO_USER_MAX_DATA) },
	};

	for (uint32_t count = input_length(FLOOD); count; count--)
		transmit(&read, read.header.size, NULL, 0);
	in_sync = false;
}

static void reconnect(void)
{
	disconnect();
	connect_client();
	if (!input_rarely())
		negotiate();
}

static void disrupt(void)
{
	static void (*const actions[])(void) = { send_garbage, flood, reconnect, negotiate };

	input_pick(actions)();
}

static void serve_and_check(void)
{
	serve();
	check_writes();
	if (!vfio_server_has_client(&server))
		reconnect();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static void (*const actions[])(void) = {
		map, unmap, query, set_irqs, access_region, run_commands, disrupt,
	};
	int open_fds = count_open_fds();

	input_open(data, size);
	guest_start();
	vfio_server_init(&server, &function);
	connect_client();
	negotiate();
	input_play(actions, ARRAY_SIZE(actions), serve_and_check);
	disconnect();
	guest_stop();
	assert(count_open_fds() == open_fds);
	return 0;
}
