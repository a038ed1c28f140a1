// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/harness/pauses.h"

#include <semaphore.h>
#include <unistd.h>

#include "util/system.h"
#include "tests/harness/test.h"

#define TICK (100 * MSEC)
/* A longer gap between two ticks is a pause. */
#define MAX_GAP (2 * TICK)
#define MAX_PAUSES 1024

struct pause {
	uint64_t start, end;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct pause pauses[MAX_PAUSES]; /* a ring of the most recent */
static size_t pause_count;
static uint64_t last_tick;
static pid_t ticking_process;
static sem_t started;

/* running_time_since() calls this too, since after a pause it may run before the thread does. */
static uint64_t tick(void)
{
	uint64_t now = braid_now();

	if (now - last_tick > MAX_GAP)
		pauses[pause_count++ % MAX_PAUSES] = (struct pause){ last_tick + TICK, now };
	last_tick = now;
	return now;
}

static void *tick_thread(void *unused)
{
	sem_post(&started);
	for (;;) {
		usleep(TICK / USEC);
		pthread_mutex_lock(&lock);
		tick();
		pthread_mutex_unlock(&lock);
	}
	return NULL;
}

/*
 * Pauses are only noticed while the thread runs, so it starts before main(). A starting thread takes
 * ASan's allocator lock, which a fork() at that moment would leave locked in the child.
 */
static __attribute__((constructor)) void start_ticking(void)
{
	pthread_t thread;

	last_tick = braid_now();
	ticking_process = getpid();
	sem_init(&started, 0, 0);
	ASSERT_OK(braid_start_thread(&thread, tick_thread, NULL));
	sem_wait(&started);
}

uint64_t running_time_since(uint64_t since)
{
	uint64_t time;

	/* A forked child does not inherit the thread, so all its time counts. */
	if (getpid() != ticking_process)
		return braid_now() - since;
	pthread_mutex_lock(&lock);
	time = tick() - since;
	for (size_t i = 0; i < min_u64(pause_count, MAX_PAUSES); i++) {
		if (pauses[i].end > since)
			time -= pauses[i].end - max_u64(pauses[i].start, since);
	}
	pthread_mutex_unlock(&lock);
	return time;
}
