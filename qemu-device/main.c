// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* braid-nic: the Braid NIC as a PCI device for QEMU. */
#include <errno.h>
#include <json-c/json.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "lib/command.h"
#include "lib/system.h"
#include "qemu-device/keeper.h"
#include "qemu-device/listener.h"
#include "qemu-device/loop.h"
#include "qemu-device/options.h"
#include "qemu-device/report.h"
#include "qemu-device/seccomp.h"

static void greet(const char *path, struct braid_link *link)
{
	static char buffer[BUFSIZ];
	char address[BRAID_HOST_TEXT];

	/* Or the C library would ask whether this is a terminal, which the filter forbids. */
	setvbuf(stdout, buffer, _IOLBF, sizeof(buffer));
	printf("braid-nic: listening on %s and UDP %s\n", path,
	       braid_format_host(&braid_link_network(link)->local, address));
}

static int serve(struct function *function, struct braid_link *link, const struct options *options,
		 int keeper, struct braid_error *error)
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
	/* json-c seeds its hash at first use, and old versions open a file to do so. */
	json_object_put(json_tokener_parse("{\"seed\":0}"));
	err = options->unconfined ? 0 : seccomp_confine(error);
	if (!err) {
		greet(path, link);
		loop_run(function, link, &commands, listener, keeper, stop_fd);
	}
	listener_close(listener, path);
	close(stop_fd);
	return err;
}

static int run(const struct options *options, int keeper, struct braid_error *error)
{
	static struct function function;
	struct braid_link *link;
	int err = braid_link_open(&options->link, &link, error);

	if (err)
		return err;
	if (function_init(&function, braid_link_network(link))) {
		dma_catch_faults(&function.dma);
		err = serve(&function, link, options, keeper, error);
		function_destroy(&function);
	} else {
		err = braid_fail(error, -ENOMEM, "cannot create the NIC: out of memory");
	}
	braid_link_close(link);
	return err;
}

static int run_with_keeper(const struct options *options, struct braid_error *error)
{
	int keeper = keeper_start(error), err;

	if (keeper < 0)
		return keeper;
	err = run(options, keeper, error);
	close(keeper);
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
	if (options.answer) {
		fputs(options.answer, stdout);
	} else if (run_with_keeper(&options, &error)) {
		report("%s", error.text);
		return EXIT_FAILURE;
	}
	return EXIT_SUCCESS;
}
