// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The net interface, between two ranks. */
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/harness/nccl.h"
#include "tests/harness/oob.h"
#include "tests/harness/pages.h"
#include "tests/harness/pattern.h"

#define GROUP 8
#define SLOT (MIB + PAGE)
#define SIZE (GROUP * SLOT)

static const size_t sizes[GROUP] = { 8, 0, 100000, 1, 64 * KIB, MIB + 1, 64 * KIB + 1, 300 * KIB };

struct end {
	void *comm, *mr;
	uint8_t *buffer;
};

/* A connection each way. */
struct duplex {
	struct end out, in;
};

static void register_buffer(struct end *end)
{
	end->buffer = pages_private(SIZE);
	ASSERT_OK(net.reg_mr(end->comm, end->buffer, SIZE, NCCL_PTR_HOST, &end->mr));
}

/* Neither rank accepts until its connect() has ended, so that must not wait for the peer's calls. */
static struct duplex connect_ranks(const char *key)
{
	uint8_t handle[1 + NCCL_HANDLE_SIZE];
	struct duplex duplex = {};
	void *listener;

	ASSERT_OK(net.listen(NULL, 0, handle + 1, &listener));
	publish(key, handle, sizeof(handle));
	look_up(!my_rank(), key, handle, sizeof(handle));
	while (!duplex.out.comm)
		ASSERT_OK(net.connect(NULL, 0, handle + 1, &duplex.out.comm, NULL));
	while (!duplex.in.comm)
		ASSERT_OK(net.accept(listener, &duplex.in.comm, NULL));
	ASSERT_OK(net.close_listen(listener));
	register_buffer(&duplex.out);
	register_buffer(&duplex.in);
	return duplex;
}

static struct duplex start(void)
{
	ASSERT_OK(nccl_load());
	return connect_ranks("handle");
}

/* The memory goes at once, so a NIC that still used it would crash the process. */
static void close_duplex(const struct duplex *duplex)
{
	ASSERT_OK(net.dereg_mr(duplex->out.comm, duplex->out.mr));
	ASSERT_OK(net.dereg_mr(duplex->in.comm, duplex->in.mr));
	ASSERT_OK(munmap(duplex->out.buffer, SIZE));
	ASSERT_OK(munmap(duplex->in.buffer, SIZE));
	ASSERT_OK(net.close_send(duplex->out.comm));
	ASSERT_OK(net.close_recv(duplex->in.comm));
}

/* Buffer i has the tag i. */
static void *post_receives(const struct end *in, int count, size_t size)
{
	void *data[GROUP], *mrs[GROUP], *request;
	size_t capacities[GROUP];
	int tags[GROUP];

	for (int i = 0; i < count; i++) {
		data[i] = in->buffer + i * SLOT;
		capacities[i] = size;
		tags[i] = i;
		mrs[i] = in->mr;
	}
	ASSERT_OK(net.irecv(in->comm, count, data, capacities, tags, mrs, NULL, &request));
	return request;
}

static enum nccl_result try_send(const struct end *out, int tag, size_t size, void **request)
{
	enum nccl_result result;

	while (!(result = net.isend(out->comm, out->buffer + tag * SLOT, size, tag, out->mr, NULL,
				    request)) &&
	       !*request)
		sched_yield();
	return result;
}

static void exchange(const struct duplex *duplex, int round)
{
	void *receive = post_receives(&duplex->in, GROUP, SLOT), *sends[GROUP], *flush;
	int received[GROUP];

	for (int tag = GROUP; tag--;) {
		size_t size = sizes[(tag + round) % GROUP];

		pattern_fill(duplex->out.buffer + tag * SLOT, size,
			     round * 100 + tag * 2 + my_rank());
		ASSERT_OK(try_send(&duplex->out, tag, size, &sends[tag]));
	}
	ASSERT_OK(nccl_wait(net.test, receive, received));
	ASSERT_OK(net.iflush(duplex->in.comm, 0, NULL, NULL, NULL, &flush));
	ASSERT(!flush);
	for (int tag = 0; tag < GROUP; tag++) {
		ASSERT_EQUAL(received[tag], sizes[(tag + round) % GROUP]);
		pattern_require(duplex->in.buffer + tag * SLOT, received[tag],
				round * 100 + tag * 2 + !my_rank());
		ASSERT_OK(nccl_wait(net.test, sends[tag], NULL));
	}
}

TEST(grouped_receives_get_checked_data_by_tag)
{
	struct duplex duplex = start();
	struct properties properties = nccl_properties();
	int devices;

	ASSERT_OK(net.devices(&devices));
	ASSERT(devices == 4 && !strcmp(net.name, "Braid") && *properties.name);
	ASSERT_EQUAL(properties.pointer_kinds, NCCL_PTR_HOST);
	ASSERT(properties.link.max_grouped_receives == GROUP && properties.link.speed_mbps > 0);
	ASSERT_OK(collnet.devices(&devices));
	ASSERT_EQUAL(devices, 0);
	for (int round = 0; round < 3; round++)
		exchange(&duplex, round);
	close_duplex(&duplex);
}

TEST(receives_of_one_tag_fill_in_order_and_are_bounded)
{
	struct duplex duplex = start();
	void *receives[NCCL_MAX_REQUESTS], *send;
	int size;

	for (int i = 0; i < NCCL_MAX_REQUESTS; i++)
		receives[i] = post_receives(&duplex.in, 1, SLOT);
	ASSERT(!post_receives(&duplex.in, 1, SLOT));
	for (int i = 0; i < NCCL_MAX_REQUESTS; i++) {
		ASSERT_OK(try_send(&duplex.out, 0, i * 10000UL, &send));
		ASSERT_OK(nccl_wait(net.test, send, NULL));
	}
	for (int i = NCCL_MAX_REQUESTS; i--;) {
		ASSERT_OK(nccl_wait(net.test, receives[i], &size));
		ASSERT_EQUAL(size, i * 10000);
	}
	close_duplex(&duplex);
}

static void *exchange_and_close(void *duplex)
{
	for (int round = 0; round < 3; round++)
		exchange(duplex, round);
	close_duplex(duplex);
	return NULL;
}

TEST(threads_use_their_communicators_at_once_and_across_a_fork)
{
	struct duplex first = start(), second = connect_ranks("second");
	pthread_t thread;
	pid_t child;

	ASSERT_OK(pthread_create(&thread, NULL, exchange_and_close, &second));
	child = fork();
	if (!child)
		_exit(0);
	reap(child);
	exchange_and_close(&first);
	ASSERT_OK(pthread_join(thread, NULL));
}

TEST(send_longer_than_its_receive_is_an_error)
{
	struct duplex duplex = start();
	void *send;

	post_receives(&duplex.in, 1, 100);
	ASSERT_EQUAL(try_send(&duplex.out, 0, 101, &send), NCCL_INVALID_USAGE);
	ASSERT(strstr(last_warning, "101 bytes does not fit its receive of 100"));
	meet("refused");
	close_duplex(&duplex);
}

static void expect_peer_to_fail(const struct duplex *duplex, void *receive, const char *cause)
{
	char name[64];
	void *send;
	pid_t pid;

	look_up(1, "pid", &pid, sizeof(pid));
	snprintf(name, sizeof(name), "receive from rank 1 (process %d) on ", pid);
	ASSERT_EQUAL(nccl_wait(net.test, receive, NULL), NCCL_REMOTE_ERROR);
	ASSERT(strstr(last_warning, name) && strstr(last_warning, cause));
	ASSERT_EQUAL(try_send(&duplex->out, GROUP - 1, 8, &send), NCCL_REMOTE_ERROR);
	ASSERT(strstr(last_warning, "send to rank 1"));
}

/* Rank 1 aborts its communicators with transfers under way in both directions, and lives on. */
TEST(abort_frees_the_memory_at_once_and_fails_the_peer)
{
	struct duplex duplex = start();
	void *receive = post_receives(&duplex.in, GROUP - 1, SLOT), *send;

	publish("pid", &(pid_t){ getpid() }, sizeof(pid_t));
	for (int tag = 0; tag < GROUP - 2 && my_rank(); tag++)
		ASSERT_OK(try_send(&duplex.out, tag, SLOT, &send));
	if (my_rank()) {
		await(0, "sending");
	} else {
		ASSERT_OK(try_send(&duplex.out, 0, SLOT, &send));
		announce("sending");
		expect_peer_to_fail(&duplex, receive, "closed");
	}
	close_duplex(&duplex);
	duplex = connect_ranks("again");
	exchange_and_close(&duplex);
}

/* The test kills rank 1. */
TEST(dead_peer_is_named)
{
	struct duplex duplex = start();
	void *receive;

	exchange(&duplex, 0);
	receive = post_receives(&duplex.in, 1, SLOT);
	publish("pid", &(pid_t){ getpid() }, sizeof(pid_t));
	if (my_rank())
		await(DRIVER_RANK, "never");
	announce("waiting");
	expect_peer_to_fail(&duplex, receive, "");
	close_duplex(&duplex);
}

/* Deregistration would take every rail's lock, and so hide a race from ThreadSanitizer. */
TEST(communicators_close_after_an_inspection)
{
	struct duplex duplex = start();

	exchange(&duplex, 0);
	ASSERT_OK(net.dereg_mr(duplex.out.comm, duplex.out.mr));
	ASSERT_OK(net.dereg_mr(duplex.in.comm, duplex.in.mr));
	announce("idle");
	await(DRIVER_RANK, "inspected");
	ASSERT_OK(net.close_send(duplex.out.comm));
	ASSERT_OK(net.close_recv(duplex.in.comm));
}

static long voluntary_switches_and_ticks(void)
{
	struct rusage usage;

	ASSERT_OK(getrusage(RUSAGE_SELF, &usage));
	return usage.ru_nvcsw + (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000 +
	       (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1000;
}

/* A worker that spun or woke on a timer would keep this from ever ending. */
TEST(idle_workers_sleep)
{
	struct duplex duplex = start();
	long before;

	exchange(&duplex, 0);
	do {
		before = voluntary_switches_and_ticks();
		usleep(200000);
	} while (voluntary_switches_and_ticks() > before + 5);
	meet("idle");
	exchange_and_close(&duplex);
}

static struct end dmabuf_end(const struct end *host, int file, size_t offset)
{
	int dmabuf = pages_dmabuf(file, 2 * SIZE);
	/* As with a GPU's memory, the CPU cannot use the address by which NCCL names the buffer. */
	struct end end = { host->comm, .buffer = pages_map(NULL, SIZE, PROT_NONE, ANONYMOUS, -1) };

	ASSERT_OK(net.reg_dmabuf(end.comm, end.buffer, SIZE, 2, offset, dmabuf, &end.mr));
	close(dmabuf);
	return end;
}

TEST(dmabuf_carries_data)
{
	int file = pages_file(2 * SIZE, MFD_ALLOW_SEALING), size;
	uint8_t *memory = pages_map(NULL, 2 * SIZE, READ_WRITE, MAP_SHARED, file);
	struct duplex host = start(),
		      duplex = { dmabuf_end(&host.out, file, 0), dmabuf_end(&host.in, file, SIZE) };

	ASSERT_EQUAL(nccl_properties().pointer_kinds, NCCL_PTR_HOST | NCCL_PTR_DMABUF);
	for (int i = 0; i < GROUP; i++) {
		void *receive = post_receives(&duplex.in, 1, SLOT), *send;

		pattern_fill(memory, sizes[i], 2 * i + my_rank());
		ASSERT_OK(try_send(&duplex.out, 0, sizes[i], &send));
		ASSERT_OK(nccl_wait(net.test, receive, &size));
		pattern_require(memory + SIZE, sizes[i], 2 * i + !my_rank());
		ASSERT_OK(nccl_wait(net.test, send, NULL));
	}
	ASSERT_OK(net.dereg_mr(host.out.comm, host.out.mr));
	ASSERT_OK(net.dereg_mr(host.in.comm, host.in.mr));
	close_duplex(&duplex);
}

TEST(bad_arguments_are_named)
{
	uint8_t handle[NCCL_HANDLE_SIZE] = {};
	void *comm, *mr;

	ASSERT_OK(nccl_load());
	ASSERT_EQUAL(net.connect(NULL, 0, handle, &comm, NULL), NCCL_INVALID_USAGE);
	ASSERT(strstr(last_warning, "does not use Braid's plugin"));
	ASSERT_OK(net.listen(NULL, 0, handle, &comm));
	ASSERT_EQUAL(net.reg_mr(comm, pages_map(NULL, PAGE, PROT_NONE, ANONYMOUS, -1), PAGE,
				NCCL_PTR_HOST, &mr),
		     NCCL_SYSTEM_ERROR);
	ASSERT(strstr(last_warning, "cannot register 4096 bytes"));
	ASSERT_OK(net.close_listen(comm));
}

TEST(bad_setting_fails_the_start)
{
	ASSERT_EQUAL(nccl_load(), NCCL_SYSTEM_ERROR);
}
