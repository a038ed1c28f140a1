// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Calls the network plugin at the path NCCL_PLUGIN as NCCL would, between two ranks and with host
 * buffers. This tests aws-ofi-nccl over Braid without a GPU.
 */
#include <dlfcn.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/nccl/nccl_net.h"
#include "tests/harness/pages.h"
#include "tests/harness/pattern.h"
#include "tests/harness/oob.h"

#define CONNECTIONS 16 /* each way */
#define MAX_OUTSTANDING 4
#define BUFFER_SIZE (512 * KIB)
#define MESSAGES 27

static const int sizes[] = { 8, 0, 100000, 1, 8192, BUFFER_SIZE, 8193, 300, 65537 };

/* One end of a connection. All connections carry the same sizes, each in a different order. */
struct end {
	void *comm;
	bool sends;
	uint8_t *buffers;
	void *mr;
	void *requests[MAX_OUTSTANDING];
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
	ASSERT(net);
	ASSERT_EQUAL(net->init(log_line), 0);
	ASSERT_EQUAL(net->devices(&devices), 0);
}

/* The key names the handles that the ranks publish, and must differ from call to call. */
static void connect_all(const char *key)
{
	static char own[CONNECTIONS][NCCL_HANDLE_SIZE], theirs[CONNECTIONS][NCCL_HANDLE_SIZE];
	void *listeners[CONNECTIONS];

	for (int i = 0; i < CONNECTIONS; i++) {
		ends[i] = (struct end){ .sends = true };
		ends[CONNECTIONS + i] = (struct end){};
		ASSERT_EQUAL(net->listen(i % devices, own[i], &listeners[i]), 0);
	}
	publish(key, own, sizeof(own));
	look_up(!my_rank(), key, theirs, sizeof(theirs));
	for (bool waiting = true; waiting; sched_yield()) {
		waiting = false;
		for (int i = 0; i < CONNECTIONS; i++) {
			void **sender = &ends[i].comm, **receiver = &ends[CONNECTIONS + i].comm;

			ASSERT(*sender || !net->connect(i % devices, theirs[i], sender));
			ASSERT(*receiver || !net->accept(listeners[i], receiver));
			waiting |= !*sender || !*receiver;
		}
	}
	for (int i = 0; i < CONNECTIONS; i++)
		ASSERT_EQUAL(net->closeListen(listeners[i]), 0);
	for (struct end *end = ends; end < ends + ARRAY_SIZE(ends); end++) {
		end->buffers = pages_private(MAX_OUTSTANDING * BUFFER_SIZE);
		ASSERT_EQUAL(net->regMr(end->comm, end->buffers, MAX_OUTSTANDING * BUFFER_SIZE,
					NCCL_HOST_MEMORY, &end->mr),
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
	void *buffer = end->buffers + end->posted % MAX_OUTSTANDING * BUFFER_SIZE;
	void **request = &end->requests[end->posted % MAX_OUTSTANDING];
	int err, size = size_of(end, end->posted);

	if (end->sends) {
		pattern_fill(buffer, size, seed_of(end, end->posted));
		err = net->isend(end->comm, buffer, size, 0, end->mr, request);
	} else {
		err = net->irecv(end->comm, 1, &buffer, &(int){ BUFFER_SIZE }, &(int){ 0 },
				 &end->mr, request);
	}
	end->posted += !err && *request;
	return err;
}

static int test_oldest(struct end *end)
{
	int done, size, err = net->test(end->requests[end->done % MAX_OUTSTANDING], &done, &size);

	if (err || !done)
		return err;
	if (!end->sends) {
		ASSERT_EQUAL(size, size_of(end, end->done));
		pattern_require(end->buffers + end->done % MAX_OUTSTANDING * BUFFER_SIZE, size,
				seed_of(end, end->done));
	}
	end->done++;
	return 0;
}

/*
 * Posts up to to_post messages on each end. Returns zero once every end has completed to_finish
 * messages, or else the first error.
 */
static int stream(uint32_t to_post, uint32_t to_finish)
{
	for (bool waiting = true; waiting; sched_yield()) {
		waiting = false;
		for (struct end *end = ends; end < ends + ARRAY_SIZE(ends); end++) {
			int err = 0;

			if (end->posted < min_u64(to_post, end->done + MAX_OUTSTANDING))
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

/* Returns whether every call succeeded. The buffers are unmapped, so a late access would crash. */
static bool close_all(void)
{
	bool clean = true;

	for (struct end *end = ends; end < ends + ARRAY_SIZE(ends); end++) {
		clean &= !net->deregMr(end->comm, end->mr);
		clean &= !(end->sends ? net->closeSend : net->closeRecv)(end->comm);
	}
	for (struct end *end = ends; end < ends + ARRAY_SIZE(ends); end++)
		ASSERT_EQUAL(munmap(end->buffers, MAX_OUTSTANDING * BUFFER_SIZE), 0);
	return clean;
}

static void stream_everything(void)
{
	connect_all("handles");
	ASSERT_EQUAL(stream(MESSAGES, MESSAGES), 0);
	meet("streamed");
	ASSERT(close_all());
	meet("closed");
}

TEST(many_connections_carry_checked_data_both_ways)
{
	load();
	stream_everything();
}

TEST(abort_in_mid_transfer_fails_the_other_side_and_both_start_again)
{
	load();
	connect_all("first-handles");
	if (my_rank() == 0)
		ASSERT_EQUAL(stream(UINT32_MAX, MAX_OUTSTANDING), 0);
	else
		ASSERT(stream(UINT32_MAX, UINT32_MAX));
	close_all();
	meet("aborted");
	stream_everything();
}
