// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * braid-switch serves in-network collectives. This file runs the switch protocol
 * (collective/switch/) over one QP of a soft NIC, and handles signals.
 */
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "collective/switch/switch.h"
#include "util/command.h"
#include "util/peer_name.h"
#include "util/system.h"
#include "nic/host/spin.h"
#include "libbraid/device/coll_qp.h"
#include "libbraid/device/soft.h"
#include "tools/braid-switch/options.h"

#define CQ_DEPTH 4096

#define RECEIVES 256

/* How often the switch checks for signals while it is busy. */
#define SIGNAL_INTERVAL (50 * MSEC)
#define VERSION_CHECK_INTERVAL (2 * SEC)
/* After a signal to stop, the switch has this long to finish its RDMA reads and notify members. */
#define SHUTDOWN_TIMEOUT (5 * SEC)

struct server {
	struct braid_device *device;
	struct mr_cache mr_cache;
	struct cq_ring cq;
	struct coll_qp qp;
	struct braid_switch *core;
	int signals;
	bool warned_of_version_1;
	uint64_t now;
	uint64_t stop_deadline; /* NEVER until a signal to stop arrives */
};

static void receive(void *owner, const struct braid_address *from, const void *message,
		    size_t length)
{
	struct server *server = owner;

	switch_receive(server->core, from, message, length);
}

static void warn_of_silence(void *owner, const struct braid_address *peer)
{
	fprintf(stderr,
		"braid-switch: %s has been silent for %d s (is it stopped, or cut off by a link or "
		"a firewall?); its groups fail after --timeout\n",
		braid_nic_text(peer), BRAID_SILENCE_WARNING_MS / 1000);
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

static void handle_signals(struct server *server)
{
	struct signalfd_siginfo signal;

	while (read(server->signals, &signal, sizeof(signal)) == sizeof(signal)) {
		if (signal.ssi_signo == SIGUSR1) {
			print_counters(server);
		} else {
			server->stop_deadline = min_u64(server->stop_deadline,
							server->now + SHUTDOWN_TIMEOUT);
			switch_stop(server->core);
		}
	}
}

/* A member of version 1 cannot be told why it gets no answer, so the switch's log must say. */
static void warn_of_version_1(struct server *server)
{
	uint64_t counters[BRAID_COUNTER_COUNT];

	if (!server->device->backend->read_counters(server->device, counters) &&
	    counters[BRAID_COUNTER_packets_wrong_version] && !server->warned_of_version_1) {
		fputs("braid-switch: ignoring a peer that speaks version 1 of the wire protocol "
		      "(upgrade Braid there)\n",
		      stderr);
		server->warned_of_version_1 = true;
	}
}

static bool poll_cq(void *context)
{
	struct server *server = context;
	const struct braid_cqe *cqe;
	uint32_t taken = 0;

	server->now = braid_now();
	for (; taken < server->cq.depth && (cqe = cq_ring_peek(&server->cq)); taken++) {
		coll_qp_handle_cqe(&server->qp, cqe);
		cq_ring_consume(&server->cq);
	}
	coll_qp_flush(&server->qp);
	return taken;
}

/* Sleeps until a completion or a signal. The soft NIC's progress thread runs the NIC meanwhile. */
static void wait_for_work(struct server *server)
{
	struct pollfd fds[] = { { .fd = server->device->interrupt_fd, .events = POLLIN },
				{ .fd = server->signals, .events = POLLIN } };
	uint64_t deadline = min_u64(coll_qp_deadline(&server->qp), server->stop_deadline);
	eventfd_t count;

	/* A packet of version 1 causes no CQE, so only the counters show it. */
	if (!server->warned_of_version_1)
		deadline = min_u64(deadline, server->now + VERSION_CHECK_INTERVAL);
	eventfd_read(server->device->interrupt_fd, &count);
	cq_ring_arm(&server->cq, server->device);
	if (!cq_ring_peek(&server->cq))
		braid_poll_until(fds, ARRAY_SIZE(fds), deadline);
}

static bool is_idle(const struct server *server)
{
	return !switch_counters(server->core)->groups && coll_qp_idle(&server->qp);
}

static void serve(struct server *server)
{
	struct spin spin = { 0 };
	uint64_t signals_at = 0;

	while (server->stop_deadline == NEVER ||
	       (server->now < server->stop_deadline && !is_idle(server))) {
		if (device_progress(server->device, poll_cq, server)) {
			spin.busy_at = server->now;
		} else if (spin_should_sleep(&spin, server->now)) {
			wait_for_work(server);
			server->now = braid_now();
			signals_at = 0;
		}
		if (server->now > signals_at + SIGNAL_INTERVAL) {
			signals_at = server->now;
			handle_signals(server);
			warn_of_version_1(server);
		}
	}
}

static bool is_allowed(const struct braid_subnets *allowed, const struct braid_ip *ip)
{
	for (size_t i = 0; i < allowed->count; i++) {
		if (braid_subnet_holds(&allowed->items[i], ip))
			return true;
	}
	return !allowed->count;
}

static bool allows_family(const struct braid_subnets *allowed, bool ipv4)
{
	for (size_t i = 0; i < allowed->count; i++) {
		if (braid_is_ipv4(&allowed->items[i].ip) == ipv4)
			return true;
	}
	return !allowed->count;
}

static int open_nic(struct server *server, const struct switch_options *options,
		    struct braid_sockaddr *parent, struct braid_error *error)
{
	struct braid_device_info info = { .name = "the NIC",
					  .ports = options->ports,
					  .mtu = options->mtu,
					  .paths = options->paths,
					  .allowed = &options->allowed,
					  .key_file = options->key_file };
	struct braid_sockaddr local;

	if (braid_resolve(&options->listen, true, &local, error) ||
	    (options->parent.port &&
	     braid_resolve(&options->parent, braid_is_ipv4(&local.ip), parent, error)))
		return -EINVAL;
	if (parent->port && braid_sockaddr_equal(&local, parent))
		return braid_fail(error, -EINVAL, "a switch cannot be its own parent");
	if (parent->port && braid_is_ipv4(&local.ip) != braid_is_ipv4(&parent->ip))
		return braid_fail(error, -EINVAL,
				  "--listen and --parent must both be IPv4, or IPv6");
	if (!allows_family(&options->allowed, braid_is_ipv4(&local.ip)))
		return braid_fail(error, -EINVAL,
				  "--listen is IPv%d, so --allow needs a subnet of that family",
				  braid_is_ipv4(&local.ip) ? 4 : 6);
	if (parent->port && !is_allowed(&options->allowed, &parent->ip))
		return braid_fail(error, -EINVAL, "--parent is in no subnet of --allow (add it)");
	info.ip = local.ip;
	info.port = local.port;
	return braid_soft_backend.open(&info, options->faults, &server->device, error) ?:
		       cq_ring_create(&server->cq, server->device, CQ_DEPTH, NULL, error);
}

/* The program exits if this fails, so there is no clean-up on the error paths. */
static int set_up(struct server *server, const struct switch_options *options, struct mr_ref *ref,
		  struct braid_error *error)
{
	struct switch_config config = { .port = &server->qp.transport, .seed = braid_random(NULL) };
	struct coll_qp_config qp_config = {
		.mr_cache = &server->mr_cache,
		.cq = &server->cq,
		.timeout_ms = options->timeout_ms,
		.nonce = COLL_SWITCH_NONCE,
		.receive_count = RECEIVES,
		.receive_size = COLL_MAX_LONG,
		.bounce_count = BRAID_MAX_OPERATIONS,
		.receive = receive,
		.silence = warn_of_silence,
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
	if (config.memory == MAP_FAILED || !mr_cache_init(&server->mr_cache, server->device) ||
	    mr_get_private(&server->mr_cache, config.memory, SWITCH_MEMORY,
			   BRAID_ACCESS_LOCAL_WRITE, NULL, ref))
		return braid_fail(error, -ENOMEM, "out of memory");
	qp_config.long_key = ref->handle.key;
	err = coll_qp_open(&server->qp, &qp_config, error);
	if (err)
		return err;
	server->core = switch_create(&config);
	return server->core ? 0 : braid_fail(error, -ENOMEM, "out of memory");
}

int main(int argc, char **argv)
{
	static struct server server = { .stop_deadline = NEVER };
	struct switch_options options;
	char text[BRAID_SOCKADDR_TEXT];
	struct braid_error error;
	struct braid_sockaddr local;
	struct mr_ref ref;

	setvbuf(stdout, NULL, _IOLBF, 0);
	if (parse_switch_options(argc, argv, &options, &error))
		return braid_print_error(&error, EXIT_USAGE);
	if (options.help_text)
		return fputs(options.help_text, stdout) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
	if (set_up(&server, &options, &ref, &error))
		return braid_print_error(&error, EXIT_FAILURE);
	local = address_sockaddr(&server.qp.client.ring.address);
	printf("braid-switch: listening on %s\n", braid_format_sockaddr(&local, text));
	sd_notify(0, "READY=1");

	assert(server.device);
	serve(&server);

	coll_qp_close(&server.qp);
	switch_destroy(server.core);
	mr_put(&server.mr_cache, &ref);
	mr_cache_destroy(&server.mr_cache);
	cq_ring_destroy(&server.cq, server.device);
	braid_soft_backend.close(server.device);
	return EXIT_SUCCESS;
}
