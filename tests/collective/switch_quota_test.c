// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Tests the switch's quotas: one NIC takes all that it can, and another NIC is still served. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <cmocka.h>

#include "collective/switch/switch.h"

/* The switch identifies NICs by address and port. These are the two NICs' ports. */
#define GREEDY 1
#define MODEST 2
#define NO_REPLY (-1)

static struct braid_switch *core;
static struct list sends, keepalives;
static uint64_t last_id;

static void post(struct coll_transport *port, struct coll_xfer *xfer)
{
	list_append(xfer->opcode == BRAID_OP_KEEPALIVE ? &keepalives : &sends, &xfer->entry);
}

static struct coll_transport port = { .post = post };

static void acknowledge_all(void)
{
	while (!list_empty(&sends)) {
		struct coll_xfer *send = container_of(sends.next, struct coll_xfer, entry);

		list_remove(&send->entry);
		send->done(send, BRAID_STATUS_OK);
	}
}

/* Returns the status in the switch's reply, or NO_REPLY. The reply is left unacknowledged. */
static int send_to_switch(uint16_t nic, uint16_t qp, const void *message, size_t length)
{
	const struct braid_address from = { .port = htole16(nic), .qp = htole16(qp) };
	const struct list *last = sends.prev;
	struct coll_header reply;

	switch_receive(core, &from, message, length);
	if (sends.prev == last)
		return NO_REPLY;
	memcpy(&reply, container_of(sends.prev, struct coll_xfer, entry)->bytes, sizeof(reply));
	return reply.status;
}

static int join_with(uint8_t flags, uint16_t nic, uint64_t id, uint32_t rank, uint32_t members)
{
	struct coll_join_message message = {
		.header = coll_header(COLL_JOIN, &(struct coll_id){ { id } }, 0),
		.rank = htole32(rank),
		.members = htole32(members),
	};
	int status;

	message.header.flags = flags;
	status = send_to_switch(nic, rank, &message, sizeof(message));
	acknowledge_all();
	return status;
}

static int join(uint16_t nic, uint64_t id, uint32_t rank, uint32_t members)
{
	return join_with(0, nic, id, rank, members);
}

static void leave(uint16_t nic, uint64_t id)
{
	const struct coll_end_message end =
		coll_end_message(COLL_END, &(struct coll_id){ { id } }, 0,
				 (struct coll_failure){ .status = COLL_LEFT });

	send_to_switch(nic, 0, &end, sizeof(end));
	acknowledge_all();
}

static int set_up(void **state)
{
	list_init(&sends);
	list_init(&keepalives);
	core = switch_create(&(struct switch_config){ .port = &port });
	return !core;
}

static int tear_down(void **state)
{
	switch_stop(core);
	acknowledge_all();
	switch_destroy(core);
	return !list_empty(&keepalives);
}

/* Creates groups until the switch refuses one, and returns how many it accepted. */
static uint32_t groups_granted(uint8_t flags, uint16_t nic, uint32_t members)
{
	uint32_t count = 0;

	while (join_with(flags, nic, ++last_id, 0, members) != COLL_NO_RESOURCES)
		count++;
	return count;
}

static void one_nic_gets_a_quarter_of_the_groups(void **state)
{
	uint64_t first = last_id + 1;

	assert_int_equal(groups_granted(0, GREEDY, 1), 1024);
	leave(GREEDY, first);
	assert_int_equal(groups_granted(0, GREEDY, 1), 1);
	assert_int_equal(groups_granted(0, MODEST, 1), 768);
}

static void one_lower_switch_gets_half_of_the_groups(void **state)
{
	assert_int_equal(groups_granted(COLL_RELAYED, GREEDY, 1), 2048);
	assert_int_equal(groups_granted(0, MODEST, 1), 512);
}

static void one_nic_gets_a_quarter_of_the_ranks(void **state)
{
	assert_int_equal(groups_granted(0, GREEDY, COLL_MAX_MEMBERS), 64);
	assert_int_equal(groups_granted(0, MODEST, COLL_MAX_MEMBERS), 48);
}

static void one_nic_gets_a_quarter_of_the_children(void **state)
{
	uint32_t links = 0;

	while (join(GREEDY, last_id + 1 + links / 512, links % 512, 512) != COLL_NO_RESOURCES)
		links++;
	last_id += links;
	assert_int_equal(links, 8192);
	assert_int_equal(join(MODEST, ++last_id, 0, 1), COLL_OK);
}

static void one_nic_cannot_push_out_the_tombstones_of_another(void **state)
{
	uint64_t failed = ++last_id;

	join(MODEST, failed, 0, 2);
	leave(MODEST, failed);
	for (uint32_t i = 0; i < 2 * SWITCH_MAX_TOMBSTONES; i++) {
		join(GREEDY, ++last_id, 0, 2);
		leave(GREEDY, last_id);
	}
	assert_int_equal(join(MODEST, failed, 1, 2), COLL_LEFT);
	assert_int_equal(join(GREEDY, last_id - 1023, 1, 2), COLL_LEFT);
	assert_int_equal(join(GREEDY, last_id - 1024, 1, 2), NO_REPLY);
}

static void tombstones_of_many_nics_are_bounded(void **state)
{
	for (uint32_t nic = 1; nic <= SWITCH_MAX_TOMBSTONES + 1; nic++) {
		join(nic, ++last_id, 0, 2);
		leave(nic, last_id);
	}
	assert_int_equal(join(MODEST, last_id - SWITCH_MAX_TOMBSTONES + 1, 1, 2), COLL_LEFT);
	assert_int_equal(join(MODEST, last_id - SWITCH_MAX_TOMBSTONES, 1, 2), NO_REPLY);
}

static void nic_that_acknowledges_no_refusal_does_not_keep_others_from_theirs(void **state)
{
	const struct coll_header ping = coll_header(COLL_PING, &(struct coll_id){}, 0);
	uint32_t refusals = 0;

	for (uint32_t qp = 0; qp < 2 * SWITCH_MAX_REFUSALS; qp++)
		refusals += send_to_switch(GREEDY, qp, &ping, sizeof(ping)) == COLL_UNKNOWN;
	assert_int_equal(refusals, 512);
	assert_int_equal(send_to_switch(MODEST, 0, &ping, sizeof(ping)), COLL_UNKNOWN);
}

/* Rank 0 always joins first, so its NIC is charged for every group. */
static void job_of_1024_ranks_and_24_groups_fits(void **state)
{
	for (uint32_t group = 0; group < 24; group++) {
		last_id++;
		for (uint32_t rank = 0; rank < 1024; rank++)
			assert_int_equal(join(rank + 1, last_id, rank, 1024),
					 rank < 1023 ? NO_REPLY : COLL_OK);
	}
}

static void job_of_8_ranks_on_one_nic_and_1024_groups_fits(void **state)
{
	for (uint32_t group = 0; group < 1024; group++) {
		last_id++;
		for (uint32_t rank = 0; rank < 8; rank++)
			assert_int_equal(join(MODEST, last_id, rank, 8),
					 rank < 7 ? NO_REPLY : COLL_OK);
	}
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(one_nic_gets_a_quarter_of_the_groups),
		TEST(one_lower_switch_gets_half_of_the_groups),
		TEST(one_nic_gets_a_quarter_of_the_ranks),
		TEST(one_nic_gets_a_quarter_of_the_children),
		TEST(one_nic_cannot_push_out_the_tombstones_of_another),
		TEST(tombstones_of_many_nics_are_bounded),
		TEST(nic_that_acknowledges_no_refusal_does_not_keep_others_from_theirs),
		TEST(job_of_1024_ranks_and_24_groups_fits),
		TEST(job_of_8_ranks_on_one_nic_and_1024_groups_fits),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
