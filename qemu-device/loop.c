// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "qemu-device/loop.h"

#include <unistd.h>

#include "nic/host/host_loop.h"
#include "qemu-device/close_helper.h"
#include "qemu-device/report.h"
#include "qemu-device/vfio_user.h"

/*
 * Indices of the polled descriptors. The listener comes before the client, so that a poll that
 * reports a new connection also reports that the previous client has hung up. host_loop_wait()
 * needs the link to be last.
 */
enum source {
	SOURCE_STOP,
	SOURCE_COMMANDS,
	SOURCE_LISTENER,
	SOURCE_CLIENT,
	SOURCE_LINK,
	SOURCES
};

struct loop {
	struct function *function;
	struct host_loop host;
	struct commands *commands;
	struct vfio_server server;
	int close_helper;
	bool helper_has_client;
	struct pollfd fds[SOURCES];
};

static void accept_client(struct loop *loop)
{
	int fd;

	/* Finish reading the requests of a client that has hung up before accepting the next. */
	if (vfio_server_has_client(&loop->server) && loop->fds[SOURCE_CLIENT].revents & POLLHUP)
		return;
	fd = accept4(loop->fds[SOURCE_LISTENER].fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	if (fd < 0)
		return;
	if (vfio_server_has_client(&loop->server)) {
		report("refusing a second client: each guest needs a braid-nic of its own");
		close(fd);
		return;
	}
	close_helper_set_client(loop->close_helper, fd);
	loop->helper_has_client = true;
	vfio_server_attach(&loop->server, fd);
}

static void release_former_client(struct loop *loop)
{
	if (loop->helper_has_client && !vfio_server_has_client(&loop->server)) {
		close_helper_set_client(loop->close_helper, -1);
		loop->helper_has_client = false;
	}
}

static void serve_sources(struct loop *loop)
{
	if (loop->fds[SOURCE_CLIENT].revents)
		vfio_server_serve(&loop->server);
	if (loop->fds[SOURCE_LISTENER].revents)
		accept_client(loop);
	if (loop->fds[SOURCE_COMMANDS].revents) {
		commands_serve(loop->commands);
		loop->fds[SOURCE_COMMANDS].fd = loop->commands->fd;
		loop->host.drop_rx = commands_link_is_down(loop->commands);
	}
}

static void iterate(struct loop *loop)
{
	bool client_active = loop->fds[SOURCE_CLIENT].revents;

	serve_sources(loop);
	host_loop_progress(&loop->host);
	if (client_active)
		loop->host.spin.busy_at = loop->host.now;

	if (loop->function->dma.lost) {
		report("hanging up: the file behind the guest's memory has shrunk, or its file system is full");
		vfio_server_detach(&loop->server);
	}
	release_former_client(loop);
	loop->fds[SOURCE_CLIENT] = vfio_server_pollfd(&loop->server);
	host_loop_wait(&loop->host, loop->fds, SOURCES);
}

void loop_run(struct function *function, struct braid_udp_link *link, struct commands *commands,
	      int listener, int close_helper, int stop_fd)
{
	struct loop loop = {
		.function = function,
		.host = { .nic = function->nic, .link = link },
		.commands = commands,
		.close_helper = close_helper,
		.fds[SOURCE_STOP] = { .fd = stop_fd, .events = POLLIN },
		.fds[SOURCE_COMMANDS] = { .fd = commands->fd, .events = POLLIN },
		.fds[SOURCE_LISTENER] = { .fd = listener, .events = POLLIN },
	};

	vfio_server_init(&loop.server, function);
	while (!loop.fds[SOURCE_STOP].revents)
		iterate(&loop);
	vfio_server_detach(&loop.server);
	release_former_client(&loop);
	host_loop_linger(&loop.host);
}
