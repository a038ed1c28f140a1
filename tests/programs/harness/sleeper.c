// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/programs/harness/sleeper.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include "lib/system.h"

#define SLEEP_MS 200
#define MAX_NAPS 30

struct endpoint *sleeper_prepare(enum fi_wait_obj kind)
{
	struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_TAGGED,
				   .wait_obj = kind,
				   .wait_cond = FI_CQ_COND_THRESHOLD };
	struct fi_info *hints = rma_hints(0);

	hints->domain_attr->threading = FI_THREAD_SAFE;
	return endpoint_prepare_with_cq(hints, &attr);
}

struct endpoint *sleeper_open(enum fi_wait_obj kind)
{
	struct endpoint *endpoint = sleeper_prepare(kind);

	must(fi_enable(endpoint->ep));
	return endpoint;
}

struct fid_cntr *sleeper_counter(const struct endpoint *endpoint, enum fi_wait_obj kind)
{
	struct fi_cntr_attr attr = { .events = FI_CNTR_EVENTS_COMP, .wait_obj = kind };
	struct fid_cntr *counter;

	must(fi_cntr_open(endpoint->domain, &attr, &counter, NULL));
	return counter;
}

int descriptor_of(struct fid *object)
{
	enum fi_wait_obj kind;
	int fd = -1;

	must(fi_control(object, FI_GETWAITOBJ, &kind));
	require_equal(fi_control(object, FI_GETWAIT, &fd), kind == FI_WAIT_FD ? 0 : -FI_ENODATA);
	return fd;
}

bool is_readable(int fd, int timeout)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, timeout) > 0;
}

/* Returns false if the time ran out. */
static bool block(const struct endpoint *endpoint, struct fid *object, int timeout)
{
	int err = fi_trywait(endpoint->fabric, &object, 1);

	if (err == -FI_EAGAIN)
		return true;
	must(err);
	return is_readable(descriptor_of(object), timeout);
}

ssize_t sleep_for_entry(const struct endpoint *endpoint, struct fi_cq_tagged_entry *entry,
			int timeout)
{
	ssize_t result;

	if (descriptor_of(&endpoint->cq->fid) < 0)
		return fi_cq_sread(endpoint->cq, entry, 1, NULL, timeout);
	do
		result = fi_cq_read(endpoint->cq, entry, 1);
	while (result == -FI_EAGAIN && block(endpoint, &endpoint->cq->fid, timeout));
	return result;
}

int sleep_for_count(const struct endpoint *endpoint, struct fid_cntr *counter, uint64_t count,
		    int timeout)
{
	int err;

	if (descriptor_of(&counter->fid) < 0)
		return fi_cntr_wait(counter, count, timeout);
	do
		err = fi_cntr_wait(counter, count, 0);
	while (err == -FI_ETIMEDOUT && block(endpoint, &counter->fid, timeout));
	return err;
}

int sleep_for_failure(const struct endpoint *endpoint)
{
	struct fi_cq_err_entry failure = { 0 };
	struct fi_cq_tagged_entry entry;

	require_equal(sleep_for_entry(endpoint, &entry, FOR_EVER), -FI_EAVAIL);
	require_equal(fi_cq_readerr(endpoint->cq, &failure, 0), 1);
	return failure.err;
}

static uint64_t processor_time(void)
{
	struct timespec used;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
	return (uint64_t)used.tv_sec * SEC + (uint64_t)used.tv_nsec;
}

static long naps(void)
{
	struct rusage usage;

	require(!getrusage(RUSAGE_SELF, &usage));
	return usage.ru_nvcsw;
}

void require_sleep(void (*call)(void *argument, int timeout), void *argument)
{
	uint64_t start, used;
	long napped;

	call(argument, 5); /* an emulator takes long over code that is new to it */
	napped = naps();
	used = processor_time();
	start = braid_now();
	call(argument, SLEEP_MS);
	require(braid_now() - start >= SLEEP_MS * MSEC);
	/* Spinning takes it all. A guest is also charged for the time that its host keeps from it. */
	require(processor_time() - used < SLEEP_MS * MSEC * 3 / 4);
	require(naps() - napped < MAX_NAPS);
}

pthread_t thread_start(void *(*run)(void *), void *argument)
{
	pthread_t thread;

	require(!pthread_create(&thread, NULL, run, argument));
	return thread;
}

void thread_join(pthread_t thread)
{
	require(!pthread_join(thread, NULL));
}

void dawdle(uint64_t *seed)
{
	uint64_t choice = seeded_random(seed);

	if (choice % 4 == 0)
		usleep(choice / 4 % 300);
	else if (choice % 4 == 1)
		sched_yield();
}
