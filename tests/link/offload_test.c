// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Tests of the UDP link's offloaded sends: with a mock whose timing is seeded, and with the thread. */
#include "nic/host/send_thread.h"
#include "nic/host/spin.h"
#include "tests/link/fixture.h"

#define GSO_PACKET 1400
#define PACKETS_IN_BATCH (BRAID_MAX_PACKET / GSO_PACKET)

static struct mock {
	struct braid_udp_offload offload;
	void (*transmit)(void *argument);
	void *argument;
	unsigned int started;
	bool refuses;
} mock;

static bool mock_start(struct braid_udp_offload *offload, void (*transmit)(void *argument),
		       void *argument)
{
	assert_null(mock.transmit);
	if (mock.refuses)
		return false;
	mock.transmit = transmit;
	mock.argument = argument;
	mock.started++;
	return true;
}

static void mock_finish(struct braid_udp_offload *offload)
{
	if (mock.transmit)
		mock.transmit(mock.argument);
	mock.transmit = NULL;
}

static void open_with(struct braid_udp_offload *offload)
{
	a->offload = offload;
	open_pair("127.0.0.1");
}

static void open_with_mock(void)
{
	mock = (struct mock){ .offload = { mock_start, mock_finish } };
	open_with(&mock.offload);
}

static void receive_what_has_come(void)
{
	while (braid_udp_receive(b->udp, much_later(), check_packet, b))
		;
}

/* The receiver reads after each packet, because Linux's default buffer holds only a few batches. */
static void send_burst(unsigned int batches)
{
	for (unsigned int i = 0; i < batches * PACKETS_IN_BATCH; i++) {
		assert_true(post(a, b, GSO_PACKET));
		receive_what_has_come();
	}
	braid_udp_flush(a->udp, 0);
}

static void flush_and_drain(void)
{
	for (int flushes = 0; deadline_of(a) != NEVER; flushes++) {
		assert_in_range(flushes, 0, 10);
		receive_what_has_come();
		braid_udp_flush(a->udp, 0);
	}
	drain(b);
}

static void short_bursts_are_not_offloaded(void **state)
{
	open_with_mock();
	for (int i = 0; i < 10; i++) {
		send_burst(2);
		drain(b);
	}
	assert_int_equal(mock.started, 0);
}

static void long_burst_is_offloaded_and_so_is_all_of_the_next(void **state)
{
	open_with_mock();
	send_burst(5);
	assert_int_equal(mock.started, 3);
	assert_int_equal(deadline_of(a), 0);
	flush_and_drain();
	send_burst(5);
	assert_int_equal(mock.started, 8);
	flush_and_drain();
}

static void packets_keep_their_order_whenever_the_socket_is_full(void **state)
{
	static const uint32_t sizes[] = { 100, GSO_PACKET, 9000, 40000, BRAID_MAX_PACKET };
	unsigned int left_over = 0;
	uint64_t seed = 1;

	open_with_mock();
	for (int step = 0; step < 20000; step++) {
		uint64_t choice = seeded_random(&seed) % 100;

		receive_what_has_come();
		if (choice < 4) {
			shim.full = !choice;
			left_over += shim.full && mock.transmit;
		} else if (choice < 8) {
			mock.refuses = choice == 4;
		} else if (choice < 16) {
			mock_finish(&mock.offload);
		} else if (choice < 22) {
			braid_udp_flush(a->udp, 0);
		} else {
			post(a, b, sizes[seeded_random(&seed) % ARRAY_SIZE(sizes)]);
		}
	}
	shim.full = false;
	braid_udp_flush(a->udp, 0);
	flush_and_drain();
	assert_true(left_over > 20);
}

static void read_what_the_tap_has(void)
{
	struct pollfd socket = { .fd = tap.fd, .events = POLLIN };

	while (poll(&socket, 1, 0) == 1)
		read_tap();
}

static void each_path_keeps_its_order_while_another_is_full(void **state)
{
	enum {
		PATHS = 4
	};
	/* Linux doubles this, its default limit, and the tap then holds both of the link's stages. */
	const int rcvbuf = 208 * KIB;
	unsigned int left_over = 0;
	uint64_t seed = 1;

	mock = (struct mock){ .offload = { mock_start, mock_finish } };
	a->offload = &mock.offload;
	open_with_tap("127.0.0.1");
	assert_int_equal(setsockopt(tap.fd, SOL_SOCKET, SO_RCVBUF, &rcvbuf, sizeof(rcvbuf)), 0);
	for (int step = 0; step < 20000; step++) {
		uint64_t choice = seeded_random(&seed) % 100;
		unsigned int path = seeded_random(&seed) % PATHS;

		read_what_the_tap_has();
		left_over += shim.full_port && mock.transmit;
		if (choice < 4)
			shim.full_port = choice ? 0 : tap.ports[path];
		else if (choice < 12)
			mock_finish(&mock.offload);
		else if (choice < 14)
			braid_udp_flush(a->udp, 0);
		else
			post_on_path(path, choice % 2 ? 20000 : 30000);
	}
	shim.full_port = 0;
	for (int flushes = 0; flushes < 2; flushes++) {
		braid_udp_flush(a->udp, 0);
		braid_udp_finish_offload(a->udp);
		read_what_the_tap_has();
	}
	flush_to_tap(0);
	assert_true(left_over > 20);
	for (unsigned int path = 1; path < PATHS; path++)
		assert_int_not_equal(tap.ports[path], tap.ports[path - 1]);
}

static struct send_thread thread;
static void (*link_transmit)(void *argument);
static _Thread_local bool is_caller;
static atomic_uint sent_by_thread;

static void counted_transmit(void *argument)
{
	sent_by_thread += !is_caller;
	link_transmit(argument);
}

static bool counted_start(struct braid_udp_offload *offload, void (*transmit)(void *argument),
			  void *argument)
{
	link_transmit = transmit;
	return thread.offload.start(&thread.offload, counted_transmit, argument);
}

static void counted_finish(struct braid_udp_offload *offload)
{
	thread.offload.finish(&thread.offload);
}

static struct braid_udp_offload counted = { counted_start, counted_finish };

/* The test sleeps after each batch, and ends any back-off, so that a busy machine also passes. */
static void send_until_the_thread_has_sent(unsigned int batches)
{
	uint64_t deadline = braid_now() + WAIT_TIMEOUT;

	for (sent_by_thread = 0; sent_by_thread < batches;) {
		assert_true(braid_now() < deadline);
		thread.resume_at = 0;
		assert_true(post(a, b, BRAID_MAX_PACKET));
		braid_poll_until(NULL, 0, braid_now() + 20 * USEC);
		receive_what_has_come();
	}
	braid_udp_flush(a->udp, 0);
	flush_and_drain();
}

static void thread_sends_packets_whole_and_in_order_and_wakes_for_the_next_burst(void **state)
{
	is_caller = true;
	send_thread_init(&thread, 1);
	open_with(&counted);
	for (int burst = 0; burst < 3; burst++) {
		send_until_the_thread_has_sent(2);
		braid_poll_until(NULL, 0, braid_now() + 10 * SPIN_BEFORE_SLEEP);
	}
	send_thread_stop(&thread);
}

static atomic_bool is_held;

/* The thread stays here until the caller of finish() has found it slow. */
static void hold_thread(void *argument)
{
	uint64_t deadline = braid_now() + WAIT_TIMEOUT;

	thread.resume_at = 0;
	is_held = true;
	while (!thread.resume_at && braid_now() < deadline)
		braid_poll_until(NULL, 0, braid_now() + 20 * USEC);
	is_held = false;
}

static void start_and_hold_thread(void)
{
	uint64_t deadline = braid_now() + WAIT_TIMEOUT;

	send_thread_init(&thread, 1);
	for (bool is_started = false; !is_held;) {
		assert_true(braid_now() < deadline);
		if (!is_started) {
			thread.resume_at = 0;
			is_started = thread.offload.start(&thread.offload, hold_thread, NULL);
		}
		braid_poll_until(NULL, 0, braid_now() + 20 * USEC);
	}
}

static void thread_that_kept_the_nic_waiting_backs_off(void **state)
{
	uint64_t before;

	start_and_hold_thread();
	before = braid_now();
	thread.offload.finish(&thread.offload);
	assert_false(is_held);
	assert_true(thread.resume_at > before + SPIN_BACKOFF);
	thread.resume_at = NEVER;
	assert_false(thread.offload.start(&thread.offload, hold_thread, NULL));
	send_thread_stop(&thread);
}

static void no_second_thread_starts_while_the_limit_is_awake(void **state)
{
	struct send_thread second;

	start_and_hold_thread();
	send_thread_init(&second, 1);
	assert_false(second.offload.start(&second.offload, hold_thread, NULL));
	assert_false(second.thread);
	send_thread_stop(&second);
	thread.offload.finish(&thread.offload);
	send_thread_stop(&thread);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(short_bursts_are_not_offloaded, close_links),
		cmocka_unit_test_teardown(long_burst_is_offloaded_and_so_is_all_of_the_next,
					  close_links),
		cmocka_unit_test_teardown(packets_keep_their_order_whenever_the_socket_is_full,
					  close_links),
		cmocka_unit_test_teardown(each_path_keeps_its_order_while_another_is_full,
					  close_links),
		cmocka_unit_test(thread_that_kept_the_nic_waiting_backs_off),
		cmocka_unit_test(no_second_thread_starts_while_the_limit_is_awake),
		cmocka_unit_test_teardown(
			thread_sends_packets_whole_and_in_order_and_wakes_for_the_next_burst,
			close_links),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
