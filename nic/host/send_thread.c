// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "nic/host/send_thread.h"

#include "util/log.h"
#include "nic/host/spin.h"

/* The CPU is shared if other threads have taken this much of it, and a quarter of the burst's time. */
#define MIN_TIME_YIELDED (100 * USEC)
#define YIELDED_DIVISOR 4

static atomic_uint awake_threads;

enum state {
	NOT_STARTED,
	ASLEEP,
	WAKING,
	READY, /* the thread polls for work */
	POSTED, /* there is work, which either thread may take */
	RUNNING,
	STOPPED,
};

static bool change_state(struct send_thread *self, int from, int to)
{
	return atomic_load(&self->state) == from &&
	       atomic_compare_exchange_strong(&self->state, &from, to);
}

/* Returns the time that other threads have had. A rank that polls yields too, so it may be short. */
static uint64_t yield(uint64_t now)
{
	uint64_t taken = spin_timed_yield(now);

	return taken > SPIN_SWITCHING_YIELD ? taken : 0;
}

/* The first yield shows whether another thread wants this CPU, before any packet depends on it. */
static void serve_burst(struct send_thread *self)
{
	uint64_t woke_at = braid_now(), busy_at = woke_at, yielded = yield(woke_at);

	change_state(self, WAKING, READY);
	while (atomic_load(&self->state) != STOPPED) {
		uint64_t now = braid_now();

		if (yielded > max_u64(MIN_TIME_YIELDED, (now - woke_at) / YIELDED_DIVISOR))
			self->resume_at = now + SPIN_BACKOFF;
		if (change_state(self, POSTED, RUNNING)) {
			self->transmit(self->argument);
			atomic_store(&self->state, READY);
			busy_at = braid_now();
		} else if (now < busy_at + SPIN_BEFORE_SLEEP && now >= self->resume_at) {
			yielded += yield(now);
		} else if (change_state(self, READY, ASLEEP)) {
			return;
		}
	}
}

static void *run(void *argument)
{
	struct send_thread *self = argument;

	pthread_setname_np(pthread_self(), "braid-send");
	while (atomic_load(&self->state) != STOPPED) {
		if (sem_wait(&self->wake))
			continue;
		/* Several NICs may have seen the last free place at once. */
		if (awake_threads++ < self->max_awake)
			serve_burst(self);
		else
			change_state(self, WAKING, ASLEEP);
		awake_threads--;
	}
	return NULL;
}

/* If the thread cannot be created, the link goes on sending by itself, and this is tried later. */
static void wake(struct send_thread *self, int state)
{
	if (state == NOT_STARTED) {
		if (braid_start_thread(&self->thread, run, self)) {
			self->resume_at = braid_now() + SPIN_BACKOFF;
			return;
		}
		braid_log(BRAID_LOG_INFO, "started a thread to send long bursts");
	}
	atomic_store(&self->state, WAKING);
	sem_post(&self->wake);
}

static bool start(struct braid_udp_offload *offload, void (*transmit)(void *argument),
		  void *argument)
{
	struct send_thread *self = container_of(offload, struct send_thread, offload);
	int state = atomic_load(&self->state);

	if (braid_now() < self->resume_at)
		return false;
	if ((state == NOT_STARTED || state == ASLEEP) && awake_threads < self->max_awake)
		wake(self, state);
	self->transmit = transmit;
	self->argument = argument;
	return change_state(self, READY, POSTED);
}

/*
 * The caller does the work itself if the thread has not begun it, and so never waits for a wake-up.
 * It yields only to a thread that seems to be preempted, since a yield can cost it a time slice.
 */
static void finish(struct braid_udp_offload *offload)
{
	struct send_thread *self = container_of(offload, struct send_thread, offload);
	uint64_t since = braid_now();

	if (change_state(self, POSTED, READY))
		self->transmit(self->argument);
	while (atomic_load(&self->state) == RUNNING) {
		uint64_t now = braid_now();

		if (now > since + SPIN_SLOW_YIELD) {
			self->resume_at = now + SPIN_BACKOFF;
			sched_yield();
		}
	}
}

void send_thread_init(struct send_thread *self, uint32_t max_awake)
{
	*self = (struct send_thread){ .offload = { start, finish },
				      .state = NOT_STARTED,
				      .max_awake = max_awake };
	sem_init(&self->wake, 0, 0);
}

void send_thread_stop(struct send_thread *self)
{
	if (atomic_exchange(&self->state, STOPPED) != NOT_STARTED) {
		sem_post(&self->wake);
		pthread_join(self->thread, NULL);
	}
	sem_destroy(&self->wake);
}
