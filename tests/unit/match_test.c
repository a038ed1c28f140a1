// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include <setjmp.h>
#include <stdarg.h>

#include "provider/protocol/match.h"

#include <cmocka.h>

#define RECEIVES 100000
#define PROTOCOL_BITS (3ULL << 60) /* as an MPI library ignores in every receive */

static struct match_receive receives[RECEIVES];

/* A match looks at one chain of the hash table, so its length bounds the cost. */
static void match_among_100000_receives_looks_at_a_handful(void **state)
{
	struct matcher matcher = { 0 };
	const struct hash_table *table = &matcher.exact_receives;
	size_t looks = 0;

	assert_true(matcher_init(&matcher, 1));
	for (size_t i = 0; i < RECEIVES; i++) {
		receives[i].pattern = (struct match_pattern){ .tag = i, .ignore = PROTOCOL_BITS };
		matcher_add_receive(&matcher, &receives[i]);
	}
	assert_true(list_empty(&matcher.wildcards));
	assert_int_equal(table->count, RECEIVES);
	for (size_t bucket = 0; bucket <= table->mask; bucket++) {
		size_t depth = 0;

		for (const struct hash_link *link = table->buckets[bucket]; link; link = link->next)
			looks += ++depth;
	}
	assert_in_range(looks, RECEIVES, 2 * RECEIVES);

	/* With the list of all receives hidden, only the table can find them. */
	list_init(&matcher.receives);
	for (size_t i = 0; i < RECEIVES; i++)
		assert_ptr_equal(matcher_find_receive(&matcher, &matcher, i | PROTOCOL_BITS),
				 &receives[i]);
	matcher_free(&matcher);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(match_among_100000_receives_looks_at_a_handful),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
