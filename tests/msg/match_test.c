// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Tests that the cost of tag matching does not grow with the number of posted receives. */
#include <setjmp.h>
#include <stdarg.h>

#include "libbraid/msg/match.h"

#include <cmocka.h>

#define RECEIVES 100000
#define PROTOCOL_BITS (3ULL << 60) /* as an MPI library ignores in every receive */

static struct match_receive receives[RECEIVES];

/* A match looks at one chain of the hash table, so its length bounds the cost. */
static void match_among_100000_receives_looks_at_a_handful(void **state)
{
	struct matcher matcher = { 0 };
	const struct hash_table *table = &matcher.exact_receives;
	size_t visits = 0;

	assert_true(matcher_init(&matcher, 1));
	for (size_t i = 0; i < RECEIVES; i++) {
		receives[i].pattern = (struct match_pattern){ .tag = i, .ignore = PROTOCOL_BITS };
		matcher_add_receive(&matcher, &receives[i]);
	}
	assert_ptr_equal(matcher_find_receive(&matcher, &matcher, 0), &receives[0]);
	assert_int_equal(table->count, 0);
	assert_ptr_equal(matcher_find_receive(&matcher, &matcher, 1), &receives[1]);
	assert_true(list_empty(&matcher.wildcards));
	assert_int_equal(table->count, RECEIVES);
	for (size_t bucket = 0; bucket <= table->mask; bucket++) {
		size_t depth = 0;

		for (const struct hash_node *node = table->buckets[bucket]; node; node = node->next)
			visits += ++depth;
	}
	assert_in_range(visits, RECEIVES, 2 * RECEIVES);

	/* With only the oldest left in the list of all receives, the table must find the others. */
	list_init(&matcher.receives);
	list_append(&matcher.receives, &receives[0].entry);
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
