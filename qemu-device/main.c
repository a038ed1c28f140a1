// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* braid-nic serves the Braid NIC to QEMU as a PCI device. This file starts and stops it. */
#include <errno.h>
#include <json-c/json.h>
#include <stdio.h>
#include <stdlib.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "util/command.h"
#include "util/system.h"
#include "nic/host/keyring.h"
#include "qemu-device/close_helper.h"
#include "qemu-device/listener.h"
#include "qemu-device/loop.h"
#include "qemu-device/options.h"
#include "qemu-device/report.h"
#include "qemu-device/seccomp.h"

static void print_banner(const char *path, struct braid_udp_link *link)
{
	static char buffer[BUFSIZ];
	char address[BRAID_SOCKADDR_TEXT];

	/* Without a buffer, stdio would ask whether stdout is a terminal, which seccomp forbids. */
	setvbuf(stdout, buffer, _IOLBF, sizeof(buffer));
	printf("braid-nic: listening on %s and UDP %s\n", path,
	       braid_format_sockaddr(&braid_udp_as_link(link)->local, address));
}

static int serve(struct function *function, struct braid_udp_link *link,
		 const struct options *options, int close_helper, struct braid_error *error)
{
	struct commands commands = {
		.fd = options->commands ? STDIN_FILENO : -1,
		.function = function,
		.link = link,
		.faults = options->faults,
	};
	const char *path = options->socket;
	int stop_fd = braid_catch_signals(0, error), listener, err;

	if (stop_fd < 0)
		return stop_fd;
	listener = listener_open(path, error);
	if (listener < 0) {
		close(stop_fd);
		return listener;
	}
	/*
	 * json-c seeds its hash at first use. Old versions open a file for that, so do it before
	 * seccomp.
	 */
	json_object_put(json_tokener_parse("{\"seed\":0}"));
	/*
	 * Both sockets are listening by now. sd_notify() opens a socket, so it must precede
	 * seccomp.
	 */
	sd_notify(0, "READY=1");
	err = options->no_seccomp ? 0 : install_seccomp_filter(error);
	if (!err) {
		print_banner(path, link);
		loop_run(function, link, &commands, listener, close_helper, stop_fd);
	}
	listener_close(listener, path);
	close(stop_fd);
	return err;
}

static int run(const struct options *options, int close_helper, struct braid_error *error)
{
	static struct function function;
	const struct braid_cipher *cipher;
	struct braid_udp_link *link;
	int err = keyring_get(options->key_file, &cipher, error) ?:
			  braid_udp_open(&options->link, &link, error);

	if (err)
		return err;
	if (function_init(&function, braid_udp_as_link(link), cipher)) {
		dma_catch_faults(&function.dma);
		err = serve(&function, link, options, close_helper, error);
		function_destroy(&function);
	} else {
		err = braid_fail(error, -ENOMEM, "cannot create the NIC: out of memory");
	}
	braid_udp_close(link);
	return err;
}

static int run_with_close_helper(const struct options *options, struct braid_error *error)
{
	int close_helper = close_helper_start(error), err;

	if (close_helper < 0)
		return close_helper;
	err = run(options, close_helper, error);
	close(close_helper);
	return err;
}

int main(int argc, char **argv)
{
	struct braid_error error;
	struct options options;

	if (parse_options(argc, argv, &options, &error)) {
		report("%s", error.text);
		return EXIT_USAGE;
	}
	if (options.help_text) {
		fputs(options.help_text, stdout);
	} else if (run_with_close_helper(&options, &error)) {
		report("%s", error.text);
		return EXIT_FAILURE;
	}
	return EXIT_SUCCESS;
}
