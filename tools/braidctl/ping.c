// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* ping: one NIC probes another, and writes to a scratch buffer that the other lends it. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "lib/address.h"
#include "lib/command.h"
#include "lib/parse.h"
#include "lib/system.h"
#include "provider/device/describe.h"
#include "provider/device/ring.h"
#include "provider/device/select.h"
#include "tools/braidctl/braidctl.h"
#include "tools/braidctl/meeting.h"

#define PING_VERSION 1
#define TIMEOUT_MS 3000
#define DEPTH 16
#define SCRATCH (256 * KIB)
#define PROBES 101
#define WRITING_TIME (SEC / 2)
/* How long a listener serves its one caller at most. */
#define LONGEST_VISIT (120 * SEC)

struct card {
	char greeting[7];
	__u8 version;
	struct braid_address address;
	__le64 scratch, key;
};

struct pinger {
	struct braid_device_info info;
	struct braid_device *device;
	struct cq_ring cq;
	struct qp_ring qp;
	struct braid_region region;
	struct card own, theirs;
};

static _Alignas(BRAID_PAGE_SIZE) uint8_t scratch[SCRATCH];

static int open_nic(struct pinger *self, struct braid_error *error)
{
	const char *ports = getenv("FI_BRAID_PORTS") ?: "";
	struct device_request request = { .soft_welcome = true };
	struct braid_device_info infos[BRAID_MAX_DEVICES];
	char name[128];
	int count;

	if (braid_trim(getenv("FI_BRAID_DEVICE") ?: "", strlen(getenv("FI_BRAID_DEVICE") ?: ""),
		       name, sizeof(name)) &&
	    *name)
		request.name = name;
	count = device_select(&request, infos, error);
	if (count < 0 ||
	    (!braid_is_word(ports, "") && braid_parse_ports(ports, &infos->ports, error)))
		return -EINVAL;
	self->info = infos[0];
	return self->info.backend->open(&self->info, NULL, &self->device, error);
}

/* The program ends if this fails, so nothing is undone. */
static int set_up(struct pinger *self, struct braid_error *error)
{
	const struct braid_qp_params params = { &self->cq.rings, DEPTH, DEPTH,
						.timeout_ms = TIMEOUT_MS };
	int err = open_nic(self, error);

	err = err ?: cq_ring_create(&self->cq, self->device, DEPTH, error);
	err = err ?: qp_ring_create(&self->qp, self->device, &params, error);
	if (err)
		return err;
	err = self->device->backend->create_region(
		self->device, scratch, sizeof(scratch),
		BRAID_ACCESS_LOCAL_WRITE | BRAID_ACCESS_REMOTE_WRITE, &self->region);
	self->own = (struct card){ "braid", PING_VERSION, self->qp.address,
				   htole64((uintptr_t)scratch), htole64(self->region.key) };
	return err ? braid_fail(error, err, "cannot pin %llu KiB: %s (check ulimit -l)",
				SCRATCH / KIB, strerror(-err)) :
		     0;
}

static void tear_down(struct pinger *self)
{
	qp_ring_destroy(&self->qp);
	self->device->backend->destroy_region(self->device, &self->region);
	cq_ring_destroy(&self->cq, self->device);
	self->device->backend->close(self->device);
}

static int introduce(struct pinger *self, int fd, struct braid_error *error)
{
	if (!meeting_swap(fd, &self->own, &self->theirs, sizeof(self->own)) ||
	    memcmp(&self->own, &self->theirs, offsetof(struct card, address)) != 0)
		return braid_fail(error, -EPROTO,
				  "the other end is not braidctl ping, or is another release's");
	return 0;
}

static void post(struct pinger *self, size_t length)
{
	struct braid_sqe *sqe = qp_ring_prepare(&self->qp, length ? BRAID_OP_WRITE : BRAID_OP_PROBE,
						&self->theirs.address, 0);

	sqe->length = htole64(length);
	sqe->local_address = self->own.scratch;
	sqe->local_key = self->own.key;
	sqe->remote_address = self->theirs.scratch;
	sqe->remote_key = self->theirs.key;
	qp_ring_post(&self->qp, sqe, 0);
	qp_ring_flush(&self->qp);
}

/* Waits for a completion. Returns NULL for a success. */
static const char *complete(struct pinger *self)
{
	const struct braid_backend *backend = self->device->backend;
	const struct braid_cqe *cqe;
	uint8_t status;

	while (!(cqe = cq_ring_peek(&self->cq))) {
		if (qp_ring_stopped(&self->qp))
			return "this machine's NIC has stopped";
		if (backend->poll && backend->poll(self->device))
			backend->ring(self->device, 0, false);
	}
	status = cqe->status;
	cq_ring_consume(&self->cq);
	return status ? device_status_text(status) : NULL;
}

static int compare_times(const void *left, const void *right)
{
	uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;

	return (a > b) - (a < b);
}

static const char *measure_round_trip(struct pinger *self, json_object *result)
{
	uint64_t times[PROBES];

	for (size_t i = 0; i < PROBES; i++) {
		uint64_t start = braid_now();
		const char *failure;

		post(self, 0);
		failure = complete(self);
		if (failure)
			return failure;
		times[i] = braid_now() - start;
	}
	qsort(times, PROBES, sizeof(times[0]), compare_times);
	put_number(result, "round_trip_ns", times[PROBES / 2]);
	return NULL;
}

/* Its packets are of the greatest length that both NICs take. A narrower route fragments them. */
static const char *measure_bandwidth(struct pinger *self, json_object *result)
{
	uint64_t packet = min_u64(le16toh(self->own.address.max_packet),
				  le16toh(self->theirs.address.max_packet));
	uint64_t start = braid_now(), posted = 0, done = 0;

	do {
		const char *failure;

		for (; posted - done < DEPTH / 2 && (!posted || braid_now() < start + WRITING_TIME);
		     posted++)
			post(self, SCRATCH);
		failure = complete(self);
		if (failure)
			return failure;
	} while (++done < posted);
	put_number(result, "bytes_per_second",
		   done * SCRATCH * (SEC / USEC) / ((braid_now() - start) / USEC));
	put_number(result, "mtu", packet + (braid_is_ipv4(&self->info.ip) ? 28 : 48));
	return NULL;
}

static void describe_own_nic(void *device, struct json *json)
{
	device_describe(device, json);
}

static void add_paths(struct pinger *self, json_object *result)
{
	static const char *const names[] = { "paths", "paths_working", "paths_failing",
					     "packets_sent", "packets_resent" };
	json_object *nic = object_written_by(describe_own_nic, self->device);

	if (nic && device_is_pci(&self->info))
		add_pci_peers(nic, self->info.pci.slot);
	for_each_item(peer, nic, "peers") {
		if (strcmp(get_text(peer, "address"), get_text(result, "peer")) != 0)
			continue;
		for (size_t i = 0; i < ARRAY_SIZE(names); i++)
			put_number(result, names[i], get_number(peer, names[i]));
	}
	json_object_put(nic);
}

static void show(json_object *result)
{
	printf("%s to %s: %s\n", get_text(result, "nic"), get_text(result, "peer"),
	       *get_text(result, "error") ? get_text(result, "error") : "reachable");
	if (get_number(result, "round_trip_ns"))
		printf("  round trip  %.1f us\n",
		       (double)get_number(result, "round_trip_ns") / USEC);
	if (!get_number(result, "mtu"))
		return;
	printf("  bandwidth   %.1f MB/s\n  MTU         %" PRIu64 "\n",
	       (double)get_number(result, "bytes_per_second") / 1e6, get_number(result, "mtu"));
	if (!get_number(result, "paths")) {
		puts("  paths       shown only to root, and only between two NICs");
		return;
	}
	printf("  paths       %" PRIu64 " working and %" PRIu64 " failing, of %" PRIu64 "\n"
	       "  resent      %" PRIu64 " of %" PRIu64 " packets\n",
	       get_number(result, "paths_working"), get_number(result, "paths_failing"),
	       get_number(result, "paths"), get_number(result, "packets_resent"),
	       get_number(result, "packets_sent"));
}

static int measure(struct pinger *self, const struct request *request)
{
	struct braid_host peer = address_host(&self->theirs.address);
	json_object *result = json_object_new_object();
	char text[BRAID_HOST_TEXT];
	const char *failure;

	put_text(result, "nic", self->info.name);
	put_text(result, "peer", braid_format_host(&peer, text));
	failure = measure_round_trip(self, result);
	json_object_object_add(result, "reachable", json_object_new_boolean(!failure));
	failure = failure ?: measure_bandwidth(self, result);
	if (failure)
		put_text(result, "error", failure);
	add_paths(self, result);
	present(request, result, show);
	return failure ? EXIT_FAILURE : EXIT_SUCCESS;
}

static void show_port(json_object *result)
{
	printf("%s waits for one ping on TCP port %" PRIu64 "\n", get_text(result, "nic"),
	       get_number(result, "port"));
}

static int await_caller(struct pinger *self, const struct request *request,
			struct braid_service *where, struct braid_error *error)
{
	int listener = meeting_listen(where, error), fd;
	json_object *result;

	if (listener < 0)
		return listener;
	result = json_object_new_object();
	put_text(result, "nic", self->info.name);
	put_number(result, "port", where->port);
	present(request, result, show_port);
	fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
	if (fd < 0)
		fd = braid_fail(error, -errno, "cannot take a caller: %s", strerror(errno));
	close(listener);
	return fd;
}

/* HOST, HOST:PORT, or for a listener also PORT or nothing. */
static int parse_place(const struct request *request, struct braid_service *where,
		       struct braid_error *error)
{
	const char *text = request->operand ?: "";
	uint64_t port = MEETING_PORT;

	if (!braid_parse_service(text, request->listens, where, error))
		return 0;
	*where = (struct braid_service){ .port = MEETING_PORT };
	if (request->listens &&
	    (!*text || (braid_parse_number(text, &port) && port <= UINT16_MAX))) {
		where->port = port;
		return 0;
	}
	if (!*text || !braid_trim(text, strlen(text), where->name, sizeof(where->name)))
		return braid_fail(error, -EINVAL, "ping needs the other node's name (see --help)");
	return 0;
}

int run_ping(const struct request *request)
{
	static struct pinger self;
	struct braid_service where;
	struct braid_error error;
	int fd, status = EXIT_SUCCESS;

	if (parse_place(request, &where, &error))
		return braid_complain(&error, EXIT_USAGE);
	if (set_up(&self, &error))
		return braid_complain(&error, EXIT_FAILURE);
	fd = request->listens ? await_caller(&self, request, &where, &error) :
				meeting_call(&where, &error);
	if (fd < 0 || introduce(&self, fd, &error))
		status = braid_complain(&error, EXIT_FAILURE);
	else if (request->listens) /* The NIC does all the work, until the caller hangs up. */
		braid_poll_until(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1,
				 braid_now() + LONGEST_VISIT);
	else
		status = measure(&self, request);
	if (fd >= 0)
		close(fd);
	tear_down(&self);
	return status;
}
