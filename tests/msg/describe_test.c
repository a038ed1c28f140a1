// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Tests what users are told of the message layer: the texts of statuses, and what braidctl shows of
 * states that a running program passes through too quickly.
 */
#include "util/json.h"
#include "tests/msg/protocol_nodes.h"

static bool description_has(const struct node *node, const char *words)
{
	char text[4 * KIB] = "";
	struct json json = { .file = fmemopen(text, sizeof(text) - 1, "w") };

	assert_non_null(json.file);
	msg_worker_describe(node->worker, true, &json);
	assert_int_equal(fclose(json.file), 0);
	return strstr(text, words);
}

static void unfinished_receive_shows_its_tag_though_that_is_zero(void **state)
{
	struct node *from = add_node(MIB), *to = add_node(MIB);
	struct op receive;

	send_message(from, to, 0, 1, MAX_LENGTH, NULL);
	run_until_idle();
	receive_message(to, 0, 0, MAX_LENGTH, &receive);
	assert_true(description_has(to, "unfinished receive"));
	assert_true(description_has(to, "\"0x0\""));
	expect_message(&receive, 1, MAX_LENGTH);
	assert_false(description_has(to, "unfinished receive"));
}

static void unknown_status_of_the_nic_or_switch_is_not_taken_for_another(void **state)
{
	assert_int_equal(msg_status_from_nic(BRAID_STATUS_REMOTE_GONE), MSG_STATUS_REMOTE_GONE);
	assert_int_equal(msg_status_from_nic(BRAID_STATUS_COUNT), MSG_STATUS_UNKNOWN);
	assert_int_equal(msg_status_from_coll(COLL_OK), MSG_STATUS_OK);
	assert_int_equal(msg_status_from_coll(COLL_LEFT), MSG_STATUS_COLL_LEFT);
	assert_int_equal(msg_status_from_coll(COLL_STATUS_COUNT), MSG_STATUS_UNKNOWN);
	assert_string_equal(msg_status_text(MSG_STATUS_COLL_LEFT), "a member has left the group");
	assert_non_null(strstr(msg_status_text(MSG_STATUS_UNKNOWN), "does not know"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(unfinished_receive_shows_its_tag_though_that_is_zero),
		TEST(unknown_status_of_the_nic_or_switch_is_not_taken_for_another),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
