// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* A seeded property test of the timer heap. */
#include <setjmp.h>
#include <stdarg.h>

#include "util/timer.h"

#include <cmocka.h>

#define TIMERS 200

static struct timer timer[TIMERS];
static uint64_t model[TIMERS], now;

static uint64_t earliest(void)
{
	uint64_t due = NEVER;

	for (size_t i = 0; i < TIMERS; i++)
		due = min_u64(due, model[i]);
	return due;
}

static void fire(struct timer *fired)
{
	assert_int_equal(model[fired - timer], earliest());
	assert_true(model[fired - timer] <= now);
	model[fired - timer] = NEVER;
}

static void timers_fire_once_in_order_however_they_are_moved(void **state)
{
	struct timers timers = { 0 };
	uint64_t seed = 3;

	for (size_t i = 0; i < TIMERS; i++) {
		timer_init(&timer[i], fire);
		model[i] = NEVER;
	}
	for (int step = 0; step < 50000; step++) {
		size_t i = seeded_random(&seed) % TIMERS;

		model[i] = seeded_random(&seed) % 5 ? now + seeded_random(&seed) % 1000 : NEVER;
		timer_set(&timers, &timer[i], model[i]);
		now += seeded_random(&seed) % 8;
		timers_run(&timers, now);
		assert_true(earliest() > now);
		assert_int_equal(timers_next(&timers), earliest());
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(timers_fire_once_in_order_however_they_are_moved),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
