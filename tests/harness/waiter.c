// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/harness/waiter.h"

#include <sched.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <unistd.h>

#include "util/system.h"

#define SLEEP_MS 200
#define SAMPLE_TIME (20 * MSEC)
#define MAX_WAKEUPS 30

struct endpoint *waitable_endpoint_prepare(enum fi_wait_obj kind)
{
	struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_TAGGED,
				   .wait_obj = kind,
				   .wait_cond = FI_CQ_COND_THRESHOLD };
	struct fi_info *hints = rma_hints(0);

	hints->domain_attr->threading = FI_THREAD_SAFE;
	return endpoint_prepare_with_cq(hints, &attr);
}

struct endpoint *waitable_endpoint_open(enum fi_wait_obj kind)
{
	struct endpoint *endpoint = waitable_endpoint_prepare(kind);

	ASSERT_OK(fi_enable(endpoint->ep));
	return endpoint;
}

struct fid_cntr *waitable_counter_open(const struct endpoint *endpoint, enum fi_wait_obj kind)
{
	struct fi_cntr_attr attr = { .events = FI_CNTR_EVENTS_COMP, .wait_obj = kind };
	struct fid_cntr *counter;

	ASSERT_OK(fi_cntr_open(endpoint->domain, &attr, &counter, NULL));
	return counter;
}

int descriptor_of(struct fid *object)
{
	enum fi_wait_obj kind;
	int fd = -1;

	ASSERT_OK(fi_control(object, FI_GETWAITOBJ, &kind));
	ASSERT_EQUAL(fi_control(object, FI_GETWAIT, &fd), kind == FI_WAIT_FD ? 0 : -FI_ENODATA);
	return fd;
}

bool is_readable(int fd, int timeout)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, timeout) > 0;
}

/* Blocks until the object may have something to read. Returns false on a timeout. */
static bool block(const struct endpoint *endpoint, struct fid *object, int timeout)
{
	int err = fi_trywait(endpoint->fabric, &object, 1);

	if (err == -FI_EAGAIN)
		return true;
	ASSERT_OK(err);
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

int wait_for_count(const struct endpoint *endpoint, struct fid_cntr *counter, uint64_t count,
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

	ASSERT_EQUAL(sleep_for_entry(endpoint, &entry, FOR_EVER), -FI_EAVAIL);
	ASSERT_EQUAL(fi_cq_readerr(endpoint->cq, &failure, 0), 1);
	return failure.err;
}

static uint64_t cpu_time(clockid_t clock)
{
	struct timespec used;

	clock_gettime(clock, &used);
	return (uint64_t)used.tv_sec * SEC + (uint64_t)used.tv_nsec;
}

static long wakeups(int who)
{
	struct rusage usage;

	ASSERT(!getrusage(who, &usage));
	return usage.ru_nvcsw;
}

/* The CPU time and wake-ups of all other threads of the process, as a sampling thread sees them. */
struct sampler {
	pthread_barrier_t started;
	atomic_bool stop;
	uint64_t cpu_time;
	long wakeups;
};

static int64_t cpu_time_of_others(void)
{
	return cpu_time(CLOCK_PROCESS_CPUTIME_ID) - cpu_time(CLOCK_THREAD_CPUTIME_ID);
}

/*
 * A guest's kernel charges the running thread for time that the hypervisor stole. Stolen time
 * falls in one sample, however long it is, whereas spinning fills every sample. Capping each
 * sample therefore tells the two apart.
 */
static void *sample(void *argument)
{
	struct sampler *sampler = argument;
	long wakeups_before = wakeups(RUSAGE_SELF) - wakeups(RUSAGE_THREAD);
	int64_t before = cpu_time_of_others();

	pthread_barrier_wait(&sampler->started);
	do {
		int64_t after;

		usleep(SAMPLE_TIME / USEC);
		after = cpu_time_of_others();
		if (after > before)
			sampler->cpu_time += min_u64(after - before, SAMPLE_TIME);
		before = after;
	} while (!sampler->stop);
	sampler->wakeups = wakeups(RUSAGE_SELF) - wakeups(RUSAGE_THREAD) - wakeups_before;
	return NULL;
}

void assert_sleep(void (*call)(void *argument, int timeout), void *argument)
{
	struct sampler sampler = {};
	pthread_t thread;
	uint64_t start;

	call(argument, 5); /* warms up, since QEMU is slow on code it has not translated */
	ASSERT_OK(pthread_barrier_init(&sampler.started, NULL, 2));
	thread = thread_start(sample, &sampler);
	pthread_barrier_wait(&sampler.started);
	start = braid_now();
	call(argument, SLEEP_MS);
	ASSERT(braid_now() - start >= SLEEP_MS * MSEC);
	sampler.stop = true;
	thread_join(thread);
	pthread_barrier_destroy(&sampler.started);
	if (sampler.cpu_time >= SLEEP_MS * MSEC / 2)
		fail("it spun for %llu ms", sampler.cpu_time / MSEC);
	if (sampler.wakeups >= MAX_WAKEUPS)
		fail("it woke %ld times", sampler.wakeups);
}

pthread_t thread_start(void *(*run)(void *), void *argument)
{
	pthread_t thread;

	ASSERT(!pthread_create(&thread, NULL, run, argument));
	return thread;
}

void thread_join(pthread_t thread)
{
	ASSERT(!pthread_join(thread, NULL));
}

void random_delay(uint64_t *seed)
{
	uint64_t choice = seeded_random(seed);

	if (choice % 4 == 0)
		usleep(choice / 4 % 300);
	else if (choice % 4 == 1)
		sched_yield();
}
