// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Drives the plugin that NCCL_PLUGIN names as NCCL would, between two ranks, with host buffers. */
#include <dlfcn.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/programs/harness/nccl_net.h"
#include "tests/programs/harness/pages.h"
#include "tests/programs/harness/pattern.h"
#include "tests/programs/harness/ranks.h"

#define CONNECTIONS 16 /* each way */
#define WINDOW 4
#define ROOM (512 * KIB)
#define MESSAGES 27

static const int sizes[] = { 8, 0, 100000, 1, 8192, ROOM, 8193, 300, 65537 };

/* One end of a connection, which carries the same sizes as the others, in another order. */
struct end {
	void *comm;
	bool sends;
	uint8_t *buffers;
	void *region;
	void *requests[WINDOW];
	uint32_t posted, done;
};

static const struct nccl_net *net;
static struct end ends[2 * CONNECTIONS]; /* the senders, then the receivers */
static int devices;

static __attribute__((format(printf, 5, 6))) void log_line(int level, unsigned long subsystems,
							   const char *file, int line,
							   const char *format, ...)
{
	va_list arguments;

	if (level > NCCL_LEVEL_INFO)
		return;
	va_start(arguments, format);
	vprintf(format, arguments);
	va_end(arguments);
	puts("");
	fflush(stdout);
}

static void load(void)
{
	void *library = dlopen(getenv("NCCL_PLUGIN"), RTLD_NOW);

	if (!library)
		fail("%s", dlerror());
	net = dlsym(library, "ncclNetPlugin_v6");
	require(net);
	require_equal(net->init(log_line), 0);
	require_equal(net->count_devices(&devices), 0);
}

static void connect_all(const char *round)
{
	static char own[CONNECTIONS][NCCL_HANDLE_SIZE], theirs[CONNECTIONS][NCCL_HANDLE_SIZE];
	void *listeners[CONNECTIONS];

	for (int i = 0; i < CONNECTIONS; i++) {
		ends[i] = (struct end){ .sends = true };
		ends[CONNECTIONS + i] = (struct end){};
		require_equal(net->listen(i % devices, own[i], &listeners[i]), 0);
	}
	publish(round, own, sizeof(own));
	look_up(!my_rank(), round, theirs, sizeof(theirs));
	for (bool waiting = true; waiting; sched_yield()) {
		waiting = false;
		for (int i = 0; i < CONNECTIONS; i++) {
			void **sender = &ends[i].comm, **receiver = &ends[CONNECTIONS + i].comm;

			require(*sender || !net->connect(i % devices, theirs[i], sender));
			require(*receiver || !net->accept(listeners[i], receiver));
			waiting |= !*sender || !*receiver;
		}
	}
	for (int i = 0; i < CONNECTIONS; i++)
		require_equal(net->close_listener(listeners[i]), 0);
	for (struct end *end = ends; end < ends + ARRAY_SIZE(ends); end++) {
		end->buffers = pages_private(WINDOW * ROOM);
		require_equal(net->register_memory(end->comm, end->buffers, WINDOW * ROOM,
						   NCCL_HOST_MEMORY, &end->region),
			      0);
	}
}

static uint64_t seed_of(const struct end *end, uint32_t message)
{
	return (uint64_t)(end - ends) % CONNECTIONS + (uint64_t)message * (CONNECTIONS + 1);
}

static int size_of(const struct end *end, uint32_t message)
{
	return sizes[seed_of(end, message) % ARRAY_SIZE(sizes)];
}

static int post_next(struct end *end)
{
	void *buffer = end->buffers + end->posted % WINDOW * ROOM;
	void **request = &end->requests[end->posted % WINDOW];
	int err, size = size_of(end, end->posted);

	if (end->sends) {
		pattern_fill(buffer, size, seed_of(end, end->posted));
		err = net->send(end->comm, buffer, size, 0, end->region, request);
	} else {
		err = net->receive(end->comm, 1, &buffer, &(int){ ROOM }, &(int){ 0 }, &end->region,
				   request);
	}
	end->posted += !err && *request;
	return err;
}

static int test_oldest(struct end *end)
{
	int done, size, err = net->test(end->requests[end->done % WINDOW], &done, &size);

	if (err || !done)
		return err;
	if (!end->sends) {
		require_equal(size, size_of(end, end->done));
		pattern_require(end->buffers + end->done % WINDOW * ROOM, size,
				seed_of(end, end->done));
	}
	end->done++;
	return 0;
}

/* Posts up to one count on each end, and returns once each has done the other, or at an error. */
static int stream(uint32_t to_post, uint32_t to_finish)
{
	for (bool waiting = true; waiting; sched_yield()) {
		waiting = false;
		for (struct end *end = ends; end < ends + ARRAY_SIZE(ends); end++) {
			int err = 0;

			if (end->posted < min_u64(to_post, end->done + WINDOW))
				err = post_next(end);
			if (!err && end->done < end->posted)
				err = test_oldest(end);
			if (err)
				return err;
			waiting |= end->done < to_finish;
		}
	}
	return 0;
}

/* Returns whether every call succeeded. The buffers go too, so a late access would crash. */
static bool close_all(void)
{
	bool clean = true;

	for (struct end *end = ends; end < ends + ARRAY_SIZE(ends); end++) {
		clean &= !net->deregister(end->comm, end->region);
		clean &= !(end->sends ? net->close_sender : net->close_receiver)(end->comm);
	}
	for (struct end *end = ends; end < ends + ARRAY_SIZE(ends); end++)
		require_equal(munmap(end->buffers, WINDOW * ROOM), 0);
	return clean;
}

static void stream_everything(void)
{
	connect_all("handles");
	require_equal(stream(MESSAGES, MESSAGES), 0);
	meet("streamed");
	require(close_all());
	meet("closed");
}

PROMISE(many_connections_carry_checked_data_both_ways)
{
	load();
	stream_everything();
}

PROMISE(abort_in_mid_transfer_fails_the_other_side_and_both_start_again)
{
	load();
	connect_all("first-handles");
	if (my_rank() == 0)
		require_equal(stream(UINT32_MAX, WINDOW), 0);
	else
		require(stream(UINT32_MAX, UINT32_MAX));
	close_all();
	meet("aborted");
	stream_everything();
}
