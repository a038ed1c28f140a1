// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Event queues hold what their callers write. */
#include "tests/programs/harness/sleeper.h"

#define SIZE 4
#define EVENTS 500

static struct fid_eq *eq_open(struct endpoint *endpoint, uint64_t flags, enum fi_wait_obj kind)
{
	struct fi_eq_attr attr = { .size = SIZE, .flags = flags, .wait_obj = kind };
	struct fid_eq *eq;

	must(fi_eq_open(endpoint->fabric, &attr, &eq, NULL));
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

	require_equal(fi_eq_sread(eq, &type, &entry, sizeof(entry), FOR_EVER, flags),
		      sizeof(entry));
	require_equal(type, number + 1);
	require_equal(entry.data, number);
}

static void miss_event(void *eq, int timeout)
{
	struct fi_eq_entry entry;
	uint32_t type;

	require_equal(fi_eq_sread(eq, &type, &entry, sizeof(entry), timeout, 0), -FI_EAGAIN);
}

PROMISE(events_come_in_order_and_a_full_queue_refuses_more)
{
	struct fid_eq *eq = eq_open(endpoint_open(), FI_WRITE, FI_WAIT_UNSPEC);
	uint32_t type;
	char byte;

	for (int i = 0; i < SIZE; i++)
		require_equal(write_number(eq, i), sizeof(struct fi_eq_entry));
	require_equal(write_number(eq, SIZE), -FI_EAGAIN);
	require_equal(fi_eq_read(eq, &type, &byte, 1, 0), -FI_ETOOSMALL);
	for (int i = 0; i < SIZE; i++) {
		expect_number(eq, i, FI_PEEK);
		expect_number(eq, i, 0);
	}
	require_sleep(miss_event, eq);
	require(write_number(eq, 0) > 0);
	must(fi_close(&eq->fid));
}

PROMISE(only_a_queue_opened_for_writing_takes_events)
{
	struct fid_eq *eq = eq_open(endpoint_open(), 0, FI_WAIT_UNSPEC);

	require_equal(write_number(eq, 0), -FI_EOPNOTSUPP);
	miss_event(eq, 1);
	must(fi_close(&eq->fid));
}

PROMISE(descriptor_is_readable_while_there_are_events)
{
	struct endpoint *endpoint = endpoint_open();
	struct fid_eq *eq = eq_open(endpoint, FI_WRITE, FI_WAIT_FD);
	struct fid *fid = &eq->fid;

	require(write_number(eq, 0) > 0 && write_number(eq, 1) > 0);
	for (int i = 0; i < 2; i++) {
		require_equal(fi_trywait(endpoint->fabric, &fid, 1), -FI_EAGAIN);
		require(is_readable(descriptor_of(fid), 0));
		expect_number(eq, i, 0);
	}
	must(fi_trywait(endpoint->fabric, &fid, 1));
	require(!is_readable(descriptor_of(fid), 0));
	must(fi_close(fid));
}

static void *write_numbers(void *eq)
{
	uint64_t seed = 1;

	for (int written = 0; written<EVENTS; written += write_number(eq, written)> 0)
		dawdle(&seed);
	return NULL;
}

PROMISE(every_event_wakes_its_reader)
{
	struct fid_eq *eq = eq_open(endpoint_open(), FI_WRITE, FI_WAIT_UNSPEC);
	pthread_t writer = thread_start(write_numbers, eq);

	for (int i = 0; i < EVENTS; i++)
		expect_number(eq, i, 0);
	thread_join(writer);
	must(fi_close(&eq->fid));
}
