// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* braid-switch: a switch's core, on a soft NIC of its own. */
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "collective/switch/switch.h"
#include "lib/command.h"
#include "lib/system.h"
#include "provider/device/port.h"
#include "provider/device/soft.h"
#include "tools/braid-switch/options.h"

#define RECEIVES 256

/* It polls for this long after the last completion, since the next call is often close behind. */
#define SPIN_TIME (200 * USEC)
/* How often it looks for signals while it is busy, and how long it takes to say goodbye. */
#define SIGNAL_INTERVAL (50 * MSEC)
#define FAREWELL SEC

struct server {
	struct braid_device *device;
	struct pinner pinner;
	struct cq_ring cq;
	struct ring_port port;
	struct braid_switch *core;
	int signals;
	uint64_t now;
	uint64_t ends_at;
};

static void receive(void *owner, const struct braid_address *from, const void *message,
		    size_t length)
{
	struct server *server = owner;

	switch_receive(server->core, from, message, length, server->now);
}

static void print_counters(const struct server *server)
{
	const struct switch_counters *counters = switch_counters(server->core);

#define PRINT(name) printf(" " #name "=%" PRIu64, counters->name);
	printf("braid-switch:");
	SWITCH_COUNTERS(PRINT)
	printf("\n");
#undef PRINT
}

static void take_signals(struct server *server)
{
	struct signalfd_siginfo signal;

	while (read(server->signals, &signal, sizeof(signal)) == sizeof(signal)) {
		if (signal.ssi_signo == SIGUSR1) {
			print_counters(server);
		} else {
			server->ends_at = min_u64(server->ends_at, server->now + FAREWELL);
			switch_stop(server->core);
		}
	}
}

/* Returns whether there was news. */
static bool take_turn(struct server *server, uint64_t *due)
{
	struct braid_device *device = server->device;
	bool must_ring = device->backend->poll(device);
	const struct braid_cqe *cqe;
	uint32_t taken = 0;

	server->now = braid_now();
	for (; taken < server->cq.depth && (cqe = cq_ring_peek(&server->cq)); taken++) {
		ring_port_take(&server->port, cqe);
		cq_ring_consume(&server->cq);
	}
	*due = switch_run(server->core, server->now);
	ring_port_flush(&server->port);
	if (must_ring)
		device->backend->ring(device, 0, false);
	return taken || must_ring;
}

/* The NIC's own thread takes over meanwhile. */
static void sleep_until(struct server *server, uint64_t due)
{
	struct pollfd fds[] = { { .fd = server->device->interrupt_fd, .events = POLLIN },
				{ .fd = server->signals, .events = POLLIN } };
	eventfd_t count;

	eventfd_read(server->device->interrupt_fd, &count);
	cq_ring_arm(&server->cq, server->device);
	due = min_u64(due, ring_port_deadline(&server->port));
	if (!cq_ring_peek(&server->cq))
		braid_poll_until(fds, ARRAY_SIZE(fds), min_u64(due, server->ends_at));
}

static void serve(struct server *server)
{
	uint64_t busy_at = 0, signals_at = 0, due;

	while (server->ends_at == NEVER ||
	       (server->now < server->ends_at && !ring_port_idle(&server->port))) {
		if (take_turn(server, &due)) {
			busy_at = server->now;
		} else if (server->now > busy_at + SPIN_TIME) {
			sleep_until(server, due);
			server->now = braid_now();
			signals_at = 0;
		}
		if (server->now > signals_at + SIGNAL_INTERVAL) {
			signals_at = server->now;
			take_signals(server);
		}
	}
}

static int open_nic(struct server *server, const struct switch_options *options,
		    struct braid_host *parent, struct braid_error *error)
{
	struct braid_device_info info = { .name = "the NIC",
					  .ports = options->ports,
					  .public_nonce = COLL_SWITCH_NONCE };
	struct braid_host local;

	if (braid_resolve(&options->listen, true, &local, error) ||
	    (options->parent.port &&
	     braid_resolve(&options->parent, braid_is_ipv4(&local.ip), parent, error)))
		return -EINVAL;
	if (parent->port && braid_same_host(&local, parent))
		return braid_fail(error, -EINVAL, "a switch cannot be its own parent");
	if (parent->port && braid_is_ipv4(&local.ip) != braid_is_ipv4(&parent->ip))
		return braid_fail(error, -EINVAL,
				  "--listen and --parent must both be IPv4, or IPv6");
	info.ip = local.ip;
	info.port = local.port;
	return braid_soft_backend.open(&info, options->faults, &server->device, error) ?:
		       cq_ring_create(&server->cq, server->device, BRAID_MAX_CQ_DEPTH, error);
}

/* The program ends if this fails, so nothing is undone. */
static int set_up(struct server *server, const struct switch_options *options, struct pin *pin,
		  struct braid_error *error)
{
	struct switch_config config = { .port = &server->port.port, .seed = braid_random(NULL) };
	struct ring_port_config port = {
		.pinner = &server->pinner,
		.cq = &server->cq,
		.timeout_ms = options->timeout_ms,
		.receive_count = RECEIVES,
		.receive_size = COLL_MAX_LONG,
		.copy_count = BRAID_MAX_OPERATIONS,
		.receive = receive,
		.owner = server,
	};
	int err;

	server->signals = braid_catch_signals(SIGUSR1, error);
	if (server->signals < 0)
		return server->signals;
	err = open_nic(server, options, &config.parent, error);
	if (err)
		return err;
	config.memory = mmap(NULL, SWITCH_MEMORY, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (config.memory == MAP_FAILED || !pinner_init(&server->pinner, server->device) ||
	    pin_acquire_private(&server->pinner, config.memory, SWITCH_MEMORY,
				BRAID_ACCESS_LOCAL_WRITE, pin))
		return braid_fail(error, -ENOMEM, "out of memory");
	port.long_key = pin->region.key;
	err = ring_port_open(&server->port, &port, error);
	if (err)
		return err;
	server->core = switch_create(&config);
	return server->core ? 0 : braid_fail(error, -ENOMEM, "out of memory");
}

int main(int argc, char **argv)
{
	static struct server server = { .ends_at = NEVER };
	struct switch_options options;
	char text[BRAID_HOST_TEXT];
	struct braid_error error;
	struct braid_host local;
	struct pin pin;

	setvbuf(stdout, NULL, _IOLBF, 0);
	if (parse_switch_options(argc, argv, &options, &error))
		return braid_complain(&error, EXIT_USAGE);
	if (options.answer)
		return fputs(options.answer, stdout) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
	if (set_up(&server, &options, &pin, &error))
		return braid_complain(&error, EXIT_FAILURE);
	local = address_host(&server.port.qp.address);
	printf("braid-switch: listening on %s\n", braid_format_host(&local, text));

	assert(server.device);
	serve(&server);

	ring_port_close(&server.port);
	switch_destroy(server.core);
	pin_release(&server.pinner, &pin);
	pinner_destroy(&server.pinner);
	cq_ring_destroy(&server.cq, server.device);
	braid_soft_backend.close(server.device);
	return EXIT_SUCCESS;
}
