// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* What an engine tells braidctl of states that a running program passes through too quickly. */
#include "lib/json.h"
#include "tests/unit/protocol_nodes.h"

static bool tells(const struct node *node, const char *words)
{
	char text[4 * KIB] = "";
	struct json json = { .file = fmemopen(text, sizeof(text) - 1, "w") };

	assert_non_null(json.file);
	msg_engine_describe(node->engine, true, &json);
	assert_int_equal(fclose(json.file), 0);
	return strstr(text, words);
}

static void unfinished_receive_shows_its_tag_though_that_is_zero(void **state)
{
	struct node *from = add_node(MIB), *to = add_node(MIB);
	struct op receive;

	send_message(from, to, 0, 1, LONGEST, NULL);
	settle();
	receive_message(to, 0, 0, LONGEST, &receive);
	assert_true(tells(to, "unfinished receive"));
	assert_true(tells(to, "\"0x0\""));
	expect_message(&receive, 1, LONGEST);
	assert_false(tells(to, "unfinished receive"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(unfinished_receive_shows_its_tag_though_that_is_zero),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
