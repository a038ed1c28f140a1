// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Tests the soft back end on loopback: its choice of interface, its progress thread, and fork(). */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <endian.h>
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "util/system.h"
#include "libbraid/device/soft.h"

#define DEPTH 256
#define BURST 16
#define TIMEOUT (30 * SEC)

struct node {
	struct braid_device *device;
	struct braid_rings cq, qp;
	struct braid_address address;
	struct braid_mr mr;
	uint32_t posted, completed;
	uint64_t slots[DEPTH];
};

static const struct braid_backend *const soft = &braid_soft_backend;
static struct node nodes[2];
static struct node *const a = &nodes[0], *const b = &nodes[1];

static void open_node(struct node *node, const char *faults)
{
	const struct braid_qp_params params = {
		.cq = &node->cq,
		.send_depth = DEPTH,
		.receive_depth = DEPTH,
		.timeout_ms = TIMEOUT / MSEC,
	};
	struct braid_device_info info;
	struct braid_error error;

	assert_int_equal(braid_soft_list("lo", &info, 1, &error), 1);
	assert_int_equal(soft->open(&info, faults, &node->device, &error), 0);
	assert_int_equal(soft->create_cq(node->device, DEPTH, NULL, &node->cq, &error), 0);
	assert_int_equal(soft->create_qp(node->device, &params, &node->qp, &node->address, &error),
			 0);
	assert_int_equal(soft->reg_mr(node->device, node->slots, sizeof(node->slots),
				      BRAID_ACCESS_ALL, NULL, &node->mr),
			 0);
}

static void close_node(struct node *node)
{
	if (!node->device)
		return;
	soft->dereg_mr(node->device, &node->mr);
	soft->destroy_qp(node->device, &node->qp);
	soft->destroy_cq(node->device, &node->cq);
	soft->close(node->device);
	node->device = NULL;
}

static int close_nodes(void **state)
{
	close_node(a);
	close_node(b);
	memset(nodes, 0, sizeof(nodes));
	return 0;
}

/* RDMA write number n stores n + 1 in the peer's slots[n % DEPTH]. */
static void post_write_with(struct node *from, const struct node *to, bool more_may_follow)
{
	struct braid_sqe *ring = (void *)((char *)from->qp.memory + BRAID_RING_OFFSET);
	struct braid_sqe *sqe = &ring[from->posted % DEPTH];
	uint8_t phase = braid_phase(from->posted, DEPTH) ? BRAID_SQE_PHASE : 0;
	uint64_t value = from->posted + 1;

	sqe->opcode = BRAID_OP_WRITE;
	sqe->destination = to->address;
	sqe->length = htole64(sizeof(value));
	sqe->remote_address = htole64((uintptr_t)&to->slots[from->posted++ % DEPTH]);
	sqe->remote_key = htole64(to->mr.key);
	memcpy(sqe->data, &value, sizeof(value));
	__atomic_store_n(&sqe->flags, phase | BRAID_SQE_INLINE, __ATOMIC_RELEASE);
	soft->doorbell(from->device, from->qp.number, more_may_follow);
}

static void post_write(struct node *from, const struct node *to)
{
	post_write_with(from, to, false);
}

static void await_completions(struct node *node, bool drive)
{
	const struct braid_cqe *ring = (void *)((char *)node->cq.memory + BRAID_RING_OFFSET);
	struct braid_cq_control *control = node->cq.memory;
	uint64_t deadline = braid_now() + TIMEOUT;

	for (; node->completed < node->posted; node->completed++) {
		const struct braid_cqe *cqe = &ring[node->completed % DEPTH];

		while (!!(__atomic_load_n(&cqe->flags, __ATOMIC_ACQUIRE) & BRAID_CQE_PHASE) !=
		       braid_phase(node->completed, DEPTH)) {
			assert_true(braid_now() < deadline);
			if (drive && soft->poll(node->device))
				soft->doorbell(node->device, 0, false);
			sched_yield();
		}
		assert_int_equal(cqe->status, BRAID_STATUS_OK);
	}
	__atomic_store_n(&control->consumed, htole32(node->completed), __ATOMIC_RELEASE);
}

static uint64_t counter(struct node *node, enum braid_counter which)
{
	uint64_t counters[BRAID_COUNTER_COUNT];

	assert_int_equal(soft->read_counters(node->device, counters), 0);
	return counters[which];
}

static void assert_written(const struct node *from, struct node *to)
{
	assert_int_equal(counter(to, BRAID_COUNTER_bytes_received),
			 from->posted * sizeof(uint64_t));
	for (uint32_t i = 0; i < from->posted; i++)
		assert_int_equal(to->slots[i], i + 1);
}

static uint64_t cpu_time(const struct rusage *usage)
{
	return (usage->ru_utime.tv_sec + usage->ru_stime.tv_sec) * SEC +
	       (usage->ru_utime.tv_usec + usage->ru_stime.tv_usec) * USEC;
}

static void loopback_is_chosen_by_name_or_subnet_and_else_comes_last(void **state)
{
	static const char *const selectors[] = { "lo", " LO ", "127.0.0.0/8", "127.0.0.1", NULL };
	struct braid_device_info infos[256];
	struct braid_error error;

	for (size_t i = 0; i < ARRAY_SIZE(selectors); i++) {
		int count = braid_soft_list(selectors[i], infos, ARRAY_SIZE(infos), &error);

		assert_in_range(count, 1, selectors[i] ? 1 : ARRAY_SIZE(infos));
		assert_string_equal(infos[count - 1].name, "soft:lo");
		assert_memory_equal(&infos[count - 1].ip.bytes[12], "\x7f\0\0\1", 4);
	}
}

static void bad_settings_are_named_with_the_choices(void **state)
{
	struct braid_device_info info;
	struct braid_error error;

	assert_int_equal(braid_soft_list("nosuch0", &info, 1, &error), -ENODEV);
	assert_true(strstr(error.text, "nosuch0") && strstr(error.text, "choose from soft:"));
	assert_int_equal(braid_soft_list("127.0.0.0/33", &info, 1, &error), -EINVAL);
	assert_int_equal(braid_soft_check_faults("dorp=1%", &error), -EINVAL);
	assert_int_equal(braid_soft_check_faults(NULL, &error), 0);
}

static void progress_thread_retransmits_and_acks_without_polling(void **state)
{
	open_node(a, "drop=30%,seed=1");
	open_node(b, "drop=30%,seed=2");
	while (a->posted < 20) {
		post_write(a, b);
		await_completions(a, false);
	}
	assert_written(a, b);
	assert_true(counter(a, BRAID_COUNTER_packets_resent) > 0);
}

static void progress_moves_between_threads_during_traffic(void **state)
{
	uint64_t seed = 3;

	open_node(a, "drop=5%,reorder=20%");
	open_node(b, "dup=5%,delay=100us");
	while (a->posted < DEPTH) {
		post_write(a, b);
		post_write(b, a);
		await_completions(a, seeded_random(&seed) % 4);
		await_completions(b, seeded_random(&seed) % 4);
	}
	assert_written(a, b);
	assert_written(b, a);
}

static void close_lingers_until_the_last_ack_is_sent(void **state)
{
	uint64_t deadline = braid_now() + TIMEOUT;

	open_node(a, NULL);
	open_node(b, "delay=200ms");
	post_write(a, b);
	while (!counter(b, BRAID_COUNTER_bytes_received))
		assert_true(braid_now() < deadline);
	close_node(b);
	await_completions(a, true);
}

static void deferred_doorbells_are_sent_without_another_poll(void **state)
{
	uint64_t deadline = braid_now() + TIMEOUT, before;
	bool deferred = false;

	open_node(a, NULL);
	open_node(b, NULL);
	/* Doorbells are deferred only after the progress thread has noticed the bursts. */
	while (!deferred) {
		assert_true(braid_now() < deadline);
		await_completions(a, true);
		soft->poll(a->device);
		post_write_with(a, b, true);
		before = counter(a, BRAID_COUNTER_packets_sent);
		for (int i = 0; i < BURST; i++)
			post_write_with(a, b, true);
		deferred = counter(a, BRAID_COUNTER_packets_sent) == before;
	}
	await_completions(a, false);
	assert_int_equal(counter(b, BRAID_COUNTER_bytes_received), a->posted * sizeof(uint64_t));
}

static void idle_nic_sleeps(void **state)
{
	struct rusage before, after;

	open_node(a, NULL);
	soft->poll(a->device);
	getrusage(RUSAGE_SELF, &before);
	braid_poll_until(NULL, 0, braid_now() + 300 * MSEC);
	getrusage(RUSAGE_SELF, &after);
	assert_in_range(after.ru_nvcsw - before.ru_nvcsw, 1, 20);
	assert_in_range(cpu_time(&after) - cpu_time(&before), 0, 100 * MSEC);
}

static void progress_thread_blocks_signals(void **state)
{
	const struct timespec timeout = { .tv_sec = TIMEOUT / SEC };
	sigset_t signals;

	/*
	 * This thread blocks the signal only after the progress threads have started, so they have
	 * not inherited the mask. If one of them accepted SIGUSR1, the process would die.
	 */
	open_node(a, NULL);
	open_node(b, NULL);
	sigemptyset(&signals);
	sigaddset(&signals, SIGUSR1);
	pthread_sigmask(SIG_BLOCK, &signals, NULL);
	kill(getpid(), SIGUSR1);
	post_write(a, b);
	await_completions(a, false);
	assert_int_equal(sigtimedwait(&signals, NULL, &timeout), SIGUSR1);
}

static void forked_child_closes_without_harming_its_parent(void **state)
{
	int status;
	pid_t child;

	open_node(a, NULL);
	open_node(b, NULL);
	soft->fork_lock(b->device, true);
	child = fork();
	if (!child) {
		bool gone;

		soft->fork_child(b->device);
		soft->poll(b->device);
		gone = *b->device->gone;
		close_node(b);
		_exit(!gone);
	}
	soft->fork_lock(b->device, false);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	post_write(a, b);
	await_completions(a, true);
}

/* This happens when a signal handler calls exit() while its thread is running the NIC. */
static void counters_can_be_read_by_the_lock_holder(void **state)
{
	uint64_t counters[BRAID_COUNTER_COUNT] = { 0 };

	open_node(a, NULL);
	soft->fork_lock(a->device, true);
	assert_int_equal(soft->read_counters(a->device, counters), 0);
	soft->fork_lock(a->device, false);
	assert_int_equal(counters[BRAID_COUNTER_live_regions], 1);
}

static void *read_counters(void *counters)
{
	soft->read_counters(a->device, counters);
	return NULL;
}

/* If a signal interrupts pthread_mutex_lock(), the handler sees the lock as another thread's. */
static void reading_counters_times_out_on_a_stuck_lock(void **state)
{
	uint64_t counters[BRAID_COUNTER_COUNT] = { 0 };
	uint64_t deadline = braid_now() + TIMEOUT;
	pthread_t reader;

	open_node(a, NULL);
	soft->fork_lock(a->device, true);
	assert_int_equal(pthread_create(&reader, NULL, read_counters, counters), 0);
	assert_int_equal(pthread_join(reader, NULL), 0);
	soft->fork_lock(a->device, false);
	assert_true(braid_now() < deadline);
	assert_int_equal(counters[BRAID_COUNTER_live_regions], 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(loopback_is_chosen_by_name_or_subnet_and_else_comes_last,
					  close_nodes),
		cmocka_unit_test_teardown(bad_settings_are_named_with_the_choices, close_nodes),
		cmocka_unit_test_teardown(progress_thread_retransmits_and_acks_without_polling,
					  close_nodes),
		cmocka_unit_test_teardown(progress_moves_between_threads_during_traffic,
					  close_nodes),
		cmocka_unit_test_teardown(close_lingers_until_the_last_ack_is_sent, close_nodes),
		cmocka_unit_test_teardown(deferred_doorbells_are_sent_without_another_poll,
					  close_nodes),
		cmocka_unit_test_teardown(idle_nic_sleeps, close_nodes),
		cmocka_unit_test_teardown(counters_can_be_read_by_the_lock_holder, close_nodes),
		cmocka_unit_test_teardown(reading_counters_times_out_on_a_stuck_lock, close_nodes),
		cmocka_unit_test_teardown(progress_thread_blocks_signals, close_nodes),
		cmocka_unit_test_teardown(forked_child_closes_without_harming_its_parent,
					  close_nodes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
