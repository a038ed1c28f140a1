// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * braidctl ping. The two ends exchange a QP address and an MR key over TCP. The client then
 * measures the RTT with zero-length RDMA writes, and the bandwidth with large writes to the
 * listener's MR.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "util/address.h"
#include "util/command.h"
#include "util/parse.h"
#include "util/peer_name.h"
#include "util/system.h"
#include "nic/link/link.h"
#include "libbraid/device/describe.h"
#include "libbraid/device/ring.h"
#include "libbraid/device/select.h"
#include "tools/braidctl/braidctl.h"
#include "tools/braidctl/oob.h"

#define PING_VERSION 1
#define TIMEOUT_MS 3000
#define DEPTH 16
#define SCRATCH_SIZE (256 * KIB)
#define RTT_SAMPLES 101
#define BANDWIDTH_TIME (SEC / 2)
/* The longest time for which a listener serves its one client. */
#define LISTENER_TIMEOUT (120 * SEC)

/* What each end sends over the out-of-band connection. */
struct ping_hello {
	char magic[7];
	__u8 version;
	struct braid_address address;
	__le64 scratch, key;
};

struct pinger {
	struct braid_device_info info;
	struct braid_subnets allowed;
	struct braid_device *device;
	struct cq_ring cq;
	struct qp_ring qp;
	struct braid_mr mr;
	struct ping_hello local, remote;
};

static _Alignas(BRAID_PAGE_SIZE) uint8_t scratch[SCRATCH_SIZE];

/* Returns NULL for a variable that is not set, or that asks for the default. */
static const char *setting(const char *name)
{
	const char *value = getenv(name);

	return value && !braid_is_word(value, "") && !braid_is_default(value) ? value : NULL;
}

static int open_nic(struct pinger *self, struct braid_error *error)
{
	const char *device = setting("FI_BRAID_DEVICE"), *ports = setting("FI_BRAID_PORTS");
	const char *mtu = setting("FI_BRAID_MTU"), *allow = setting("FI_BRAID_ALLOW");
	const char *paths = setting("FI_BRAID_PATHS");
	struct device_request args = { .allow_soft = true };
	struct braid_device_info infos[BRAID_MAX_DEVICES];
	char name[256];

	if (device && braid_trim(device, strlen(device), name, sizeof(name)))
		args.name = name;
	if (device_select(&args, infos, error) < 0 ||
	    (ports && braid_parse_ports(ports, &infos->ports, error)) ||
	    (mtu && braid_parse_mtu(mtu, &infos->mtu, error)) ||
	    (paths && braid_parse_paths(paths, &infos->paths, error)) ||
	    (allow && braid_parse_subnets(allow, &self->allowed, error)))
		return -EINVAL;
	self->info = infos[0];
	self->info.allowed = &self->allowed;
	return self->info.backend->open(&self->info, NULL, &self->device, error);
}

/* The program exits if this fails, so there is no clean-up on the error paths. */
static int set_up(struct pinger *self, struct braid_error *error)
{
	const struct braid_qp_params params = { &self->cq.rings, DEPTH, DEPTH,
						.timeout_ms = TIMEOUT_MS };
	int err = open_nic(self, error);

	err = err ?: cq_ring_create(&self->cq, self->device, DEPTH, NULL, error);
	err = err ?: qp_ring_create(&self->qp, self->device, &params, error);
	if (err)
		return err;
	err = self->device->backend->reg_mr(self->device, scratch, sizeof(scratch),
					    BRAID_ACCESS_LOCAL_WRITE | BRAID_ACCESS_REMOTE_WRITE,
					    NULL, &self->mr);
	self->local = (struct ping_hello){ "braid", PING_VERSION, self->qp.address,
					   htole64((uintptr_t)scratch), htole64(self->mr.key) };
	return err ? braid_fail(error, err, "cannot pin %llu KiB: %s (check ulimit -l)",
				SCRATCH_SIZE / KIB, strerror(-err)) :
		     0;
}

static void tear_down(struct pinger *self)
{
	qp_ring_destroy(&self->qp);
	self->device->backend->dereg_mr(self->device, &self->mr);
	cq_ring_destroy(&self->cq, self->device);
	self->device->backend->close(self->device);
}

static int exchange_hello(struct pinger *self, int fd, struct braid_error *error)
{
	if (!oob_exchange(fd, &self->local, &self->remote, sizeof(self->local)) ||
	    memcmp(&self->local, &self->remote, offsetof(struct ping_hello, address)) != 0)
		return braid_fail(error, -EPROTO,
				  "the other end is not braidctl ping, or is another release's");
	return 0;
}

static void post_write(struct pinger *self, size_t length)
{
	struct braid_sqe *sqe = qp_ring_prepare(&self->qp, BRAID_OP_WRITE, &self->remote.address,
						0);

	sqe->length = htole64(length);
	sqe->local_address = self->local.scratch;
	sqe->local_key = self->local.key;
	sqe->remote_address = self->remote.scratch;
	sqe->remote_key = self->remote.key;
	qp_ring_post(&self->qp, sqe, 0);
	qp_ring_flush(&self->qp);
}

static bool has_cqe(void *cq)
{
	return cq_ring_peek(cq);
}

/* Polls for one completion. Returns NULL on success, or the text of the error. */
static const char *wait_for_cqe(struct pinger *self)
{
	const struct braid_cqe *cqe;
	uint8_t status;

	while (!(cqe = cq_ring_peek(&self->cq))) {
		if (qp_ring_stopped(&self->qp))
			return "this machine's NIC has stopped";
		device_progress(self->device, has_cqe, &self->cq);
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

static const char *measure_rtt(struct pinger *self, json_object *result)
{
	uint64_t times[RTT_SAMPLES];

	for (size_t i = 0; i < RTT_SAMPLES; i++) {
		uint64_t start = braid_now();
		const char *failure;

		post_write(self, 0);
		failure = wait_for_cqe(self);
		if (failure)
			return failure;
		times[i] = braid_now() - start;
	}
	qsort(times, RTT_SAMPLES, sizeof(times[0]), compare_times);
	put_number(result, "round_trip_ns", times[RTT_SAMPLES / 2]);
	return NULL;
}

/* Also reports the smaller of the two NICs' MTUs. The path MTU may be smaller still. */
static const char *measure_bandwidth(struct pinger *self, json_object *result)
{
	uint64_t packet = min_u64(le16toh(self->local.address.max_packet),
				  le16toh(self->remote.address.max_packet));
	uint64_t start = braid_now(), posted = 0, done = 0;

	do {
		const char *failure;

		for (;
		     posted - done < DEPTH / 2 && (!posted || braid_now() < start + BANDWIDTH_TIME);
		     posted++)
			post_write(self, SCRATCH_SIZE);
		failure = wait_for_cqe(self);
		if (failure)
			return failure;
	} while (++done < posted);
	put_number(result, "bytes_per_second",
		   done * SCRATCH_SIZE * (SEC / USEC) / ((braid_now() - start) / USEC));
	/* Add the IP and UDP headers. */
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
	json_object *nic = object_from_writer(describe_own_nic, self->device);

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
	printf("%s to %s: %s\n", get_text(result, "nic"), get_text(result, "peer_name"),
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

static int measure(struct pinger *self, const struct args *args)
{
	struct braid_sockaddr peer = address_sockaddr(&self->remote.address);
	json_object *result = json_object_new_object();
	char text[BRAID_SOCKADDR_TEXT];
	const char *failure;

	put_text(result, "nic", self->info.name);
	put_text(result, "peer", braid_format_sockaddr(&peer, text));
	put_text(result, "peer_name", braid_nic_text(&self->remote.address));
	failure = measure_rtt(self, result);
	json_object_object_add(result, "reachable", json_object_new_boolean(!failure));
	failure = failure ?: measure_bandwidth(self, result);
	if (failure)
		put_text(result, "error", failure);
	add_paths(self, result);
	print_result(args, result, show);
	return failure ? EXIT_FAILURE : EXIT_SUCCESS;
}

static void show_port(json_object *result)
{
	printf("%s waits for one ping on TCP port %" PRIu64 "\n", get_text(result, "nic"),
	       get_number(result, "port"));
}

static int accept_client(struct pinger *self, const struct args *args,
			 struct braid_service *service, struct braid_error *error)
{
	int listener = oob_listen(service, error), fd;
	json_object *result;

	if (listener < 0)
		return listener;
	result = json_object_new_object();
	put_text(result, "nic", self->info.name);
	put_number(result, "port", service->port);
	print_result(args, result, show_port);
	fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
	if (fd < 0)
		fd = braid_fail(error, -errno, "cannot accept a connection: %s", strerror(errno));
	close(listener);
	return fd;
}

/* Accepts HOST or HOST:PORT. A listener may also give only PORT, or nothing. */
static int parse_operand(const struct args *args, struct braid_service *service,
			 struct braid_error *error)
{
	const char *text = args->operand ?: "";
	uint64_t port = OOB_DEFAULT_PORT;

	if (!braid_parse_service(text, args->listens, service, error) && *service->name)
		return 0;
	*service = (struct braid_service){ .port = OOB_DEFAULT_PORT };
	if (args->listens && (!*text || (braid_parse_number(text, &port) && port <= UINT16_MAX))) {
		service->port = port;
		return 0;
	}
	if (!*text || !braid_trim(text, strlen(text), service->name, sizeof(service->name)))
		return braid_fail(error, -EINVAL, "ping needs the other node's name (see --help)");
	return 0;
}

int run_ping(const struct args *args)
{
	static struct pinger self;
	struct braid_service service;
	struct braid_error error;
	int fd, status = EXIT_SUCCESS;

	if (parse_operand(args, &service, &error))
		return braid_print_error(&error, EXIT_USAGE);
	if (set_up(&self, &error))
		return braid_print_error(&error, EXIT_FAILURE);
	fd = args->listens ? accept_client(&self, args, &service, &error) :
			     oob_connect(&service, &error);
	if (fd < 0 || exchange_hello(&self, fd, &error))
		status = braid_print_error(&error, EXIT_FAILURE);
	else if (args->listens) /* The NIC serves the writes until the client hangs up. */
		braid_poll_until(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1,
				 braid_now() + LISTENER_TIMEOUT);
	else
		status = measure(&self, args);
	if (fd >= 0)
		close(fd);
	tear_down(&self);
	return status;
}
