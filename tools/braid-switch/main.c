// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * braid-switch serves in-network collectives. This file runs the switch protocol
 * (collective/switch/) over its NICs, and handles signals.
 */
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "collective/switch/switch.h"
#include "util/command.h"
#include "util/peer_name.h"
#include "util/system.h"
#include "nic/host/spin.h"
#include "tools/braid-switch/nics.h"
#include "tools/braid-switch/options.h"

#define RECEIVES 256

/* How often the switch checks for signals while it is busy. */
#define SIGNAL_INTERVAL (50 * MSEC)
#define VERSION_CHECK_INTERVAL (2 * SEC)
/* After a signal to stop, the switch has this long to finish its RDMA reads and notify members. */
#define SHUTDOWN_TIMEOUT (5 * SEC)

struct server {
	struct switch_nics nics;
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
	printf(" worker_bytes=%" PRIu64 "\n", server->nics.worker_bytes);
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
	struct braid_device *device = server->nics.all->device;
	uint64_t counters[BRAID_COUNTER_COUNT];

	if (!device->backend->read_counters(device, counters) &&
	    counters[BRAID_COUNTER_packets_wrong_version] && !server->warned_of_version_1) {
		fputs("braid-switch: ignoring a peer that speaks version 1 of the wire protocol "
		      "(upgrade Braid there)\n",
		      stderr);
		server->warned_of_version_1 = true;
	}
}

/* Sleeps until a completion or a signal. */
static void wait_for_work(struct server *server)
{
	uint64_t deadline = server->stop_deadline;

	/* A packet of version 1 causes no CQE, so only the counters show it. */
	if (!server->warned_of_version_1)
		deadline = min_u64(deadline, server->now + VERSION_CHECK_INTERVAL);
	switch_nics_wait(&server->nics, server->signals, deadline);
}

static bool is_idle(const struct server *server)
{
	return !switch_counters(server->core)->groups && switch_nics_idle(&server->nics);
}

static void serve(struct server *server)
{
	struct spin spin = { 0 };
	uint64_t signals_at = 0;

	while (server->stop_deadline == NEVER ||
	       (server->now < server->stop_deadline && !is_idle(server))) {
		bool busy = switch_nics_poll(&server->nics);

		server->now = braid_now();
		if (busy) {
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

static int resolve_addresses(const struct switch_options *options, struct braid_sockaddr *local,
			     struct braid_sockaddr *parent, struct braid_error *error)
{
	if (braid_resolve(&options->listen, true, local, error) ||
	    (options->parent.port &&
	     braid_resolve(&options->parent, braid_is_ipv4(&local->ip), parent, error)))
		return -EINVAL;
	if (parent->port && braid_sockaddr_equal(local, parent))
		return braid_fail(error, -EINVAL, "a switch cannot be its own parent");
	if (parent->port && braid_is_ipv4(&local->ip) != braid_is_ipv4(&parent->ip))
		return braid_fail(error, -EINVAL,
				  "--listen and --parent must both be IPv4, or IPv6");
	if (!allows_family(&options->allowed, braid_is_ipv4(&local->ip)))
		return braid_fail(error, -EINVAL,
				  "--listen is IPv%d, so --allow needs a subnet of that family",
				  braid_is_ipv4(&local->ip) ? 4 : 6);
	if (parent->port && !is_allowed(&options->allowed, &parent->ip))
		return braid_fail(error, -EINVAL, "--parent is in no subnet of --allow (add it)");
	return 0;
}

static int open_nics(struct server *server, const struct switch_options *options,
		     const struct braid_sockaddr *local, void *memory, struct braid_error *error)
{
	struct braid_device_info info = { .name = "the NIC",
					  .ip = local->ip,
					  .port = local->port,
					  .ports = options->ports,
					  .mtu = options->mtu,
					  .paths = options->paths,
					  .allowed = &options->allowed,
					  .key_file = options->key_file };
	struct coll_qp_config config = {
		.timeout_ms = options->timeout_ms,
		.nonce = COLL_SWITCH_NONCE,
		.receive_count = RECEIVES,
		.receive_size = COLL_MAX_LONG,
		.bounce_count = BRAID_MAX_OPERATIONS,
		.receive = receive,
		.silence = warn_of_silence,
		.owner = server,
	};
	int err = switch_nics_add(&server->nics, &info, options->faults, memory, config, error);

	/* A worker's NIC takes any port, and its QP only reads and writes. */
	info.port = 0;
	info.has_worker = true;
	config.nonce = 0;
	config.receive_count = config.bounce_count = 1;
	for (uint32_t i = 0; i < options->workers && !err; i++)
		err = switch_nics_add(&server->nics, &info, options->faults, memory, config, error);
	if (err != -EADDRINUSE || !server->nics.count)
		return err;
	fprintf(stderr,
		"braid-switch: has %u of %u workers, since --ports has no more free ports\n",
		server->nics.count - 1, options->workers);
	return 0;
}

/* The program exits if this fails, so there is no clean-up on the error paths. */
static int set_up(struct server *server, const struct switch_options *options,
		  struct braid_error *error)
{
	struct switch_config config = { .port = &server->nics.transport,
					.seed = braid_random(NULL) };
	struct braid_sockaddr local;
	int err;

	server->signals = braid_catch_signals(SIGUSR1, error);
	if (server->signals < 0)
		return server->signals;
	config.memory = mmap(NULL, SWITCH_MEMORY, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (config.memory == MAP_FAILED)
		return braid_fail(error, -ENOMEM, "out of memory");
	err = resolve_addresses(options, &local, &config.parent, error) ?:
		      open_nics(server, options, &local, config.memory, error);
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

	setvbuf(stdout, NULL, _IOLBF, 0);
	if (parse_switch_options(argc, argv, &options, &error))
		return braid_print_error(&error, EXIT_USAGE);
	if (options.help_text)
		return fputs(options.help_text, stdout) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
	if (set_up(&server, &options, &error))
		return braid_print_error(&error, EXIT_FAILURE);
	local = address_sockaddr(&server.nics.all->qp.client.ring.address);
	printf("braid-switch: listening on %s\n", braid_format_sockaddr(&local, text));
	sd_notify(0, "READY=1");

	assert(server.nics.all->device);
	serve(&server);

	switch_nics_stop(&server.nics);
	switch_destroy(server.core);
	switch_nics_close(&server.nics);
	return EXIT_SUCCESS;
}
