// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Event queues: order, capacity, and blocking reads of events that fi_eq_write() adds. */
#include "tests/harness/waiter.h"

#define SIZE 4
#define EVENTS 500

static struct fid_eq *eq_open(struct endpoint *endpoint, uint64_t flags, enum fi_wait_obj kind)
{
	struct fi_eq_attr attr = { .size = SIZE, .flags = flags, .wait_obj = kind };
	struct fid_eq *eq;

	ASSERT_OK(fi_eq_open(endpoint->fabric, &attr, &eq, NULL));
	return eq;
}

static ssize_t write_number(struct fid_eq *eq, uint64_t number)
{
	const struct fi_eq_entry entry = { .data = number };

	return fi_eq_write(eq, (uint32_t)number + 1, &entry, sizeof(entry), 0);
}

static void expect_number(struct fid_eq *eq, uint64_t number, uint64_t flags)
{
	struct fi_eq_entry entry;
	uint32_t type;

	ASSERT_EQUAL(fi_eq_sread(eq, &type, &entry, sizeof(entry), FOR_EVER, flags), sizeof(entry));
	ASSERT_EQUAL(type, number + 1);
	ASSERT_EQUAL(entry.data, number);
}

static void expect_no_event(void *eq, int timeout)
{
	struct fi_eq_entry entry;
	uint32_t type;

	ASSERT_EQUAL(fi_eq_sread(eq, &type, &entry, sizeof(entry), timeout, 0), -FI_EAGAIN);
}

TEST(events_come_in_order_and_a_full_queue_refuses_more)
{
	struct fid_eq *eq = eq_open(endpoint_open(), FI_WRITE, FI_WAIT_UNSPEC);
	uint32_t type;
	char byte;

	for (int i = 0; i < SIZE; i++)
		ASSERT_EQUAL(write_number(eq, i), sizeof(struct fi_eq_entry));
	ASSERT_EQUAL(write_number(eq, SIZE), -FI_EAGAIN);
	ASSERT_EQUAL(fi_eq_read(eq, &type, &byte, 1, 0), -FI_ETOOSMALL);
	for (int i = 0; i < SIZE; i++) {
		expect_number(eq, i, FI_PEEK);
		expect_number(eq, i, 0);
	}
	assert_sleep(expect_no_event, eq);
	ASSERT(write_number(eq, 0) > 0);
	ASSERT_OK(fi_close(&eq->fid));
}

TEST(only_a_queue_opened_for_writing_takes_events)
{
	struct fid_eq *eq = eq_open(endpoint_open(), 0, FI_WAIT_UNSPEC);

	ASSERT_EQUAL(write_number(eq, 0), -FI_EOPNOTSUPP);
	expect_no_event(eq, 1);
	ASSERT_OK(fi_close(&eq->fid));
}

TEST(descriptor_is_readable_while_there_are_events)
{
	struct endpoint *endpoint = endpoint_open();
	struct fid_eq *eq = eq_open(endpoint, FI_WRITE, FI_WAIT_FD);
	struct fid *fid = &eq->fid;

	ASSERT(write_number(eq, 0) > 0 && write_number(eq, 1) > 0);
	for (int i = 0; i < 2; i++) {
		ASSERT_EQUAL(fi_trywait(endpoint->fabric, &fid, 1), -FI_EAGAIN);
		ASSERT(is_readable(descriptor_of(fid), 0));
		expect_number(eq, i, 0);
	}
	ASSERT_OK(fi_trywait(endpoint->fabric, &fid, 1));
	ASSERT(!is_readable(descriptor_of(fid), 0));
	ASSERT_OK(fi_close(fid));
}

static void *write_numbers(void *eq)
{
	uint64_t seed = 1;

	for (int written = 0; written < EVENTS;) {
		random_delay(&seed);
		if (write_number(eq, written) > 0)
			written++;
	}
	return NULL;
}

TEST(every_event_wakes_its_reader)
{
	struct fid_eq *eq = eq_open(endpoint_open(), FI_WRITE, FI_WAIT_UNSPEC);
	pthread_t writer = thread_start(write_numbers, eq);

	for (int i = 0; i < EVENTS; i++)
		expect_number(eq, i, 0);
	thread_join(writer);
	ASSERT_OK(fi_close(&eq->fid));
}
