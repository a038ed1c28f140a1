// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Tests that the message layer logs the events that help debugging, and not ordinary traffic. */
#include "libbraid/msg/credit.h"
#include "tests/msg/protocol_nodes.h"
#include "util/log.h"

static const char *wanted;
static size_t wanted_lines, all_lines;

static bool always(enum braid_log_level level)
{
	return true;
}

static void count_line(enum braid_log_level level, const char *function, int line, const char *text)
{
	wanted_lines += strstr(text, wanted) != NULL;
	all_lines++;
}

static void start_counting(const char *text)
{
	wanted = text;
	wanted_lines = 0;
	all_lines = 0;
}

static void transfer(struct node *from, struct node *to, size_t length)
{
	struct op receive;

	receive_message(to, 0, 0, length, &receive);
	send_message(from, to, 0, 0, length, NULL);
	expect_message(&receive, 0, length);
	run_until_idle();
}

static void ordinary_traffic_logs_nothing(void **state)
{
	struct node *sender = add_node(UINT64_MAX), *receiver = add_node(UINT64_MAX);

	start_counting("");
	transfer(sender, receiver, 8);
	transfer(sender, receiver, MAX_LENGTH);
	assert_int_equal(all_lines, 0);
}

static void running_out_of_credit_is_logged_once(void **state)
{
	struct node *sender = add_node(MIB), *receiver = add_node(MIB);

	start_counting("out of eager credit");
	for (size_t i = 0; i < 2 * MSG_MAX_CREDIT / msg_eager_cost(KIB); i++)
		send_message(sender, receiver, 0, 0, KIB, NULL);
	assert_int_equal(wanted_lines, 1);
}

static void falling_back_to_copying_is_logged(void **state)
{
	struct node *sender = add_node(UINT64_MAX), *receiver = add_node(UINT64_MAX);

	start_counting("cannot register a send");
	fake_fabric.cannot_pin = true;
	transfer(sender, receiver, MAX_LENGTH);
	assert_int_equal(wanted_lines, 1);
}

static void death_of_a_peer_is_logged(void **state)
{
	struct node *sender = add_node(MIB), *receiver = add_node(MIB);

	start_counting("the peer has died");
	kill_node(receiver);
	send_message(sender, receiver, 0, 0, 8, NULL);
	run_until_idle();
	assert_int_equal(wanted_lines, 1);
}

int main(void)
{
	static const struct braid_log_sink sink = { .enabled = always, .write = count_line };
	const struct CMUnitTest tests[] = {
		TEST(ordinary_traffic_logs_nothing),
		TEST(running_out_of_credit_is_logged_once),
		TEST(falling_back_to_copying_is_logged),
		TEST(death_of_a_peer_is_logged),
	};

	start_counting("");
	braid_log_set_sink(&sink);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
