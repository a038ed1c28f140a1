// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Tests of fault injection: how a list of faults is parsed, and what each fault does to packets. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>

#include "nic/link/faults.h"

#define PACKETS 10000
#define WORDS (BRAID_MIN_PACKET / sizeof(uint32_t))

/*
 * The inner link, which records what reaches it. Every word of a packet holds the packet's number,
 * so the number can be recovered after one bit is flipped.
 */
static struct recorder {
	struct braid_link link;
	uint32_t buffer[WORDS];
	bool full;
	size_t count;
	uint32_t numbers[2 * PACKETS];
	size_t flipped_bits;
	size_t damaged;
} wire;

static struct braid_faults *faults;

static void *wire_buffer(struct braid_link *link)
{
	return wire.full ? NULL : wire.buffer;
}

static void wire_send(struct braid_link *link, const struct braid_sockaddr *to, unsigned int path,
		      size_t length)
{
	uint32_t number = wire.buffer[0] == wire.buffer[1] ? wire.buffer[0] : wire.buffer[2];
	size_t flipped = 0;

	assert_int_equal(length, sizeof(wire.buffer));
	assert_int_equal(to->port, (uint16_t)number);
	assert_int_equal(path, number % BRAID_MAX_PATHS);
	for (size_t i = 0; i < WORDS; i++)
		flipped += __builtin_popcount(wire.buffer[i] ^ number);
	wire.flipped_bits += flipped;
	wire.damaged += flipped > 0;
	wire.numbers[wire.count++] = number;
}

static int unwrap(void **state)
{
	if (faults)
		braid_faults_destroy(faults);
	faults = NULL;
	return 0;
}

static void wrap(const char *text)
{
	struct braid_fault_spec spec;
	struct braid_error error;

	unwrap(NULL);
	memset(&wire, 0, sizeof(wire));
	wire.link.max_packet = sizeof(wire.buffer);
	wire.link.buffer = wire_buffer;
	wire.link.send = wire_send;
	assert_int_equal(braid_faults_parse(text, &spec, &error), 0);
	faults = braid_faults_create(&spec, &wire.link);
	assert_non_null(faults);
}

static bool try_send(uint32_t number)
{
	struct braid_link *link = braid_faults_as_link(faults);
	const struct braid_sockaddr to = { .port = number };
	uint8_t *buffer = link->buffer(link);

	if (!buffer)
		return false;
	for (size_t i = 0; i < WORDS; i++)
		memcpy(buffer + i * sizeof(number), &number, sizeof(number));
	link->send(link, &to, number % BRAID_MAX_PATHS, sizeof(wire.buffer));
	return true;
}

/* Sends a packet every microsecond, and then flushes at each deadline until none is left. */
static void send_all(const char *spec)
{
	wrap(spec);
	for (uint32_t number = 0; number < PACKETS; number++) {
		assert_true(try_send(number));
		braid_faults_flush(faults, number * USEC);
	}
	while (braid_faults_deadline(faults) != NEVER)
		braid_faults_flush(faults, braid_faults_deadline(faults));
}

static void assert_refused(const char *text, const char *culprit, const char *hint)
{
	struct braid_fault_spec spec;
	struct braid_error error;

	assert_int_equal(braid_faults_parse(text, &spec, &error), -EINVAL);
	assert_non_null(strstr(error.text, culprit));
	assert_non_null(strstr(error.text, hint));
}

static void spec_is_taken_as_people_type_it(void **state)
{
	struct braid_fault_spec spec;
	struct braid_error error;

	assert_int_equal(
		braid_faults_parse(
			" Drop = 50 %, DUP=0.25,,corrupt=12.5%,reorder=100%; delay=2 ms,seed=7,",
			&spec, &error),
		0);
	assert_true(spec.drop == 0.5 && spec.dup == 0.25 && spec.corrupt == 0.125 &&
		    spec.reorder == 1);
	assert_int_equal(spec.delay, 2 * MSEC);
	assert_int_equal(spec.seed, 7);
	assert_int_equal(braid_faults_parse("delay=0", &spec, &error), 0);
	assert_true(spec.drop == 0 && spec.delay == 0);
	spec.drop = 1;
	assert_int_equal(braid_faults_parse(" None", &spec, &error), 0);
	assert_true(spec.drop == 0);
}

static void mistyped_spec_is_named_with_a_hint(void **state)
{
	assert_refused("dup=1%,dorp=1%", "\"dorp\"", "drop, dup, corrupt, reorder, delay and seed");
	assert_refused("drop=5", "\"5\"", "1%");
	assert_refused("drop=1", " 1%", " 100%");
	assert_refused("reorder", "\"reorder\"", "1%");
	assert_refused("delay=200", "\"200\"", "unit");
	assert_refused("delay=11s", "\"11s\"", "up to 10s");
	assert_refused("seed=x", "\"x\"", "whole number");
}

static void no_faults_leave_packets_alone(void **state)
{
	send_all("");
	assert_int_equal(wire.count, PACKETS);
	assert_int_equal(wire.damaged, 0);
	for (size_t i = 0; i < PACKETS; i++)
		assert_int_equal(wire.numbers[i], i);
}

static void packets_are_dropped_and_duplicated_at_their_rates(void **state)
{
	send_all("drop=10%");
	assert_in_range(wire.count, 8850, 9150);
	send_all("dup=10%");
	assert_in_range(wire.count, 10850, 11150);
	send_all("drop=100%");
	assert_int_equal(wire.count, 0);
}

static void corruption_flips_one_bit_of_one_copy(void **state)
{
	send_all("corrupt=10%,dup=100%");
	assert_in_range(wire.damaged, 1800, 2200);
	assert_int_equal(wire.flipped_bits, wire.damaged);
}

static void reordered_packets_are_overtaken_but_only_briefly(void **state)
{
	bool seen[PACKETS] = { false };
	uint32_t newest = 0;
	size_t late = 0;

	send_all("reorder=20%");
	assert_int_equal(wire.count, PACKETS);
	for (size_t i = 0; i < PACKETS; i++) {
		uint32_t number = wire.numbers[i];

		assert_false(seen[number]);
		seen[number] = true;
		newest = max_u64(newest, number);
		late += number < newest;
		assert_in_range(newest - number, 0, BRAID_FAULTS_MAX_REORDER_DELAY / USEC);
	}
	assert_in_range(late, 1800, 2200);
}

static void delay_is_exact_and_keeps_the_order(void **state)
{
	wrap("delay=3ms");
	assert_true(try_send(5) && try_send(6));
	braid_faults_flush(faults, SEC);
	assert_int_equal(braid_faults_deadline(faults), SEC + 3 * MSEC);
	braid_faults_flush(faults, SEC + 3 * MSEC - 1);
	assert_int_equal(wire.count, 0);
	braid_faults_flush(faults, SEC + 3 * MSEC);
	assert_int_equal(wire.count, 2);
	assert_true(wire.numbers[0] == 5 && wire.numbers[1] == 6);
	assert_int_equal(braid_faults_deadline(faults), NEVER);
}

static void seed_alone_decides_what_happens(void **state)
{
	static uint32_t first[2 * PACKETS];

	send_all("drop=5%,dup=5%,reorder=5%,seed=7");
	memcpy(first, wire.numbers, sizeof(first));
	send_all("drop=5%,dup=5%,reorder=5%,seed=7");
	assert_memory_equal(first, wire.numbers, sizeof(first));
	send_all("drop=5%,dup=5%,reorder=5%,seed=8");
	assert_memory_not_equal(first, wire.numbers, sizeof(first));
}

static void long_delay_blocks_the_sender_and_then_wakes_it(void **state)
{
	uint32_t taken = 0;

	wrap("delay=1s");
	while (try_send(taken))
		assert_in_range(taken++ * sizeof(wire.buffer), 0, BRAID_FAULTS_MAX_QUEUED_BYTES);
	braid_faults_flush(faults, 0);
	assert_int_equal(braid_faults_deadline(faults), SEC);

	assert_false(try_send(taken));
	braid_faults_flush(faults, SEC);
	assert_int_equal(wire.count, taken);
	assert_int_equal(braid_faults_deadline(faults), 0);
	braid_faults_flush(faults, SEC);
	assert_int_equal(braid_faults_deadline(faults), NEVER);
}

static void full_inner_link_loses_no_delayed_packet(void **state)
{
	wrap("delay=1us");
	assert_true(try_send(1));
	braid_faults_flush(faults, 0);
	wire.full = true;
	assert_false(try_send(2));
	braid_faults_flush(faults, SEC);
	assert_int_equal(wire.count, 0);
	wire.full = false;
	braid_faults_flush(faults, SEC);
	assert_int_equal(wire.count, 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(spec_is_taken_as_people_type_it, unwrap),
		cmocka_unit_test_teardown(mistyped_spec_is_named_with_a_hint, unwrap),
		cmocka_unit_test_teardown(no_faults_leave_packets_alone, unwrap),
		cmocka_unit_test_teardown(packets_are_dropped_and_duplicated_at_their_rates,
					  unwrap),
		cmocka_unit_test_teardown(corruption_flips_one_bit_of_one_copy, unwrap),
		cmocka_unit_test_teardown(reordered_packets_are_overtaken_but_only_briefly, unwrap),
		cmocka_unit_test_teardown(delay_is_exact_and_keeps_the_order, unwrap),
		cmocka_unit_test_teardown(seed_alone_decides_what_happens, unwrap),
		cmocka_unit_test_teardown(long_delay_blocks_the_sender_and_then_wakes_it, unwrap),
		cmocka_unit_test_teardown(full_inner_link_loses_no_delayed_packet, unwrap),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
