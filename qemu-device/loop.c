// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "qemu-device/loop.h"

#include <sched.h>
#include <unistd.h>

#include "lib/system.h"
#include "qemu-device/keeper.h"
#include "qemu-device/report.h"
#include "qemu-device/vfio_user.h"

/* Polling for this long after any activity spares the guest its doorbells, and us a wake-up. */
#define POLL_FOR (200 * USEC)

/*
 * A guest that spins on our core keeps it for a whole time slice when we yield,
 * but loses it at once when we wake from sleep. So a slow yield ends polling
 * for a while.
 */
#define SLOW_YIELD (500 * USEC)
#define CROWDED_FOR (500 * MSEC)

/* The listener is polled before the client, so an old client's leaving shows with a new arrival. */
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
	struct braid_link *link;
	struct commands *commands;
	struct vfio_server server;
	int keeper;
	bool client_kept;
	struct pollfd fds[SOURCES];
	uint64_t now;
	uint64_t poll_until;
	uint64_t crowded_until;
};

static void admit_client(struct loop *loop)
{
	int fd;

	/* One that has left may still have requests to be read: then it is not in the way for long. */
	if (vfio_server_has_client(&loop->server) && loop->fds[SOURCE_CLIENT].revents & POLLHUP)
		return;
	fd = accept4(loop->fds[SOURCE_LISTENER].fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	if (fd < 0)
		return;
	if (vfio_server_has_client(&loop->server)) {
		report("turning away a second client: each guest needs a braid-nic of its own");
		close(fd);
		return;
	}
	keeper_keep(loop->keeper, fd);
	loop->client_kept = true;
	vfio_server_attach(&loop->server, fd);
}

static void release_former_client(struct loop *loop)
{
	if (loop->client_kept && !vfio_server_has_client(&loop->server)) {
		keeper_keep(loop->keeper, -1);
		loop->client_kept = false;
	}
}

static void deliver(void *context, const struct braid_delivery *delivery, const void *packet,
		    size_t length)
{
	struct loop *loop = context;

	if (!commands_cut_link(loop->commands))
		braid_nic_receive(loop->function->nic, delivery, packet, length, loop->now);
}

/* Returns whether anything happened. */
static bool take_turn(struct loop *loop)
{
	bool active = loop->fds[SOURCE_CLIENT].revents;

	if (loop->fds[SOURCE_CLIENT].revents)
		vfio_server_serve(&loop->server);
	if (loop->fds[SOURCE_LISTENER].revents)
		admit_client(loop);
	if (loop->fds[SOURCE_COMMANDS].revents) {
		commands_serve(loop->commands);
		loop->fds[SOURCE_COMMANDS].fd = loop->commands->fd;
	}

	loop->now = braid_now();
	if (loop->fds[SOURCE_LINK].revents &&
	    braid_link_receive(loop->link, loop->now, deliver, loop))
		active = true;
	if (braid_nic_run(loop->function->nic, loop->now))
		active = true;
	braid_link_flush(loop->link, loop->now);

	if (loop->function->dma.lost) {
		report("hanging up: the file behind the guest's memory has shrunk, or its file system is full");
		vfio_server_detach(&loop->server);
	}
	release_former_client(loop);
	return active;
}

static void yield(struct loop *loop)
{
	uint64_t before = braid_now(), after;

	sched_yield();
	after = braid_now();
	if (after - before > SLOW_YIELD)
		loop->crowded_until = after + CROWDED_FOR;
}

static void wait_for_work(struct loop *loop, bool active)
{
	struct braid_nic *nic = loop->function->nic;
	uint64_t deadline = min_u64(braid_link_wait(loop->link, &loop->fds[SOURCE_LINK]),
				    braid_nic_deadline(nic));

	if (active && loop->now >= loop->crowded_until)
		loop->poll_until = loop->now + POLL_FOR;
	if (deadline > loop->now) {
		if (loop->now < loop->poll_until) {
			yield(loop);
			deadline = 0;
		} else if (!braid_nic_rest(nic)) {
			deadline = 0;
		}
	}
	loop->fds[SOURCE_CLIENT] = vfio_server_pollfd(&loop->server);
	braid_poll_until(loop->fds, SOURCES, deadline);
}

void loop_run(struct function *function, struct braid_link *link, struct commands *commands,
	      int listener, int keeper, int stop_fd)
{
	struct loop loop = {
		.function = function,
		.link = link,
		.commands = commands,
		.keeper = keeper,
		.fds[SOURCE_STOP] = { .fd = stop_fd, .events = POLLIN },
		.fds[SOURCE_COMMANDS] = { .fd = commands->fd, .events = POLLIN },
		.fds[SOURCE_LISTENER] = { .fd = listener, .events = POLLIN },
	};

	vfio_server_init(&loop.server, function);
	while (!loop.fds[SOURCE_STOP].revents)
		wait_for_work(&loop, take_turn(&loop));
	vfio_server_detach(&loop.server);

	/* From here only the link is served, for peers that missed our last acknowledgements. */
	for (int source = 0; source < SOURCE_LINK; source++)
		loop.fds[source] = (struct pollfd){ .fd = -1 };
	braid_nic_close(function->nic, braid_now());
	for (take_turn(&loop); braid_nic_lingers(function->nic); take_turn(&loop))
		wait_for_work(&loop, false);
}
