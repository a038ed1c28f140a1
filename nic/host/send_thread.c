// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "nic/host/send_thread.h"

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

/* A send that takes as long as a slow yield was probably preempted, and has held up the NIC. */
static void run_posted(struct send_thread *self)
{
	uint64_t start = braid_now();

	self->transmit(self->argument);
	self->spin.busy_at = braid_now();
	if (self->spin.busy_at - start > SPIN_SLOW_YIELD)
		self->spin.oversubscribed_until = self->spin.busy_at + SPIN_BACKOFF;
}

/* The first yield shows whether another thread wants this CPU, before any packet depends on it. */
static void serve_burst(struct send_thread *self)
{
	spin_yield(&self->spin);
	self->spin.busy_at = braid_now();
	change_state(self, WAKING, READY);
	while (atomic_load(&self->state) != STOPPED) {
		if (change_state(self, POSTED, RUNNING)) {
			run_posted(self);
			atomic_store(&self->state, READY);
		} else if (!spin_should_sleep(&self->spin, braid_now())) {
			spin_yield(&self->spin);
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
		if (!sem_wait(&self->wake))
			serve_burst(self);
	}
	return NULL;
}

/* If the thread cannot be created, the link goes on sending by itself, and this is tried later. */
static void wake(struct send_thread *self, int state)
{
	uint64_t now = braid_now();

	if (now < self->spin.oversubscribed_until)
		return;
	atomic_store(&self->state, WAKING);
	if (state == ASLEEP || !braid_start_thread(&self->thread, run, self)) {
		sem_post(&self->wake);
		return;
	}
	self->spin.oversubscribed_until = now + SPIN_BACKOFF;
	atomic_store(&self->state, NOT_STARTED);
}

static bool start(struct braid_udp_offload *offload, void (*transmit)(void *argument),
		  void *argument)
{
	struct send_thread *self = container_of(offload, struct send_thread, offload);
	int state = atomic_load(&self->state);

	if (state == NOT_STARTED || state == ASLEEP)
		wake(self, state);
	self->transmit = transmit;
	self->argument = argument;
	return change_state(self, READY, POSTED);
}

/* The caller does the work itself if the thread has not begun it, and so never waits for a wake-up. */
static void finish(struct braid_udp_offload *offload)
{
	struct send_thread *self = container_of(offload, struct send_thread, offload);

	if (change_state(self, POSTED, READY))
		self->transmit(self->argument);
	while (atomic_load(&self->state) == RUNNING)
		sched_yield();
}

void send_thread_init(struct send_thread *self)
{
	*self = (struct send_thread){ .offload = { start, finish }, .state = NOT_STARTED };
	sem_init(&self->wake, 0, 0);
}

void send_thread_stop(struct send_thread *self)
{
	finish(&self->offload);
	if (atomic_exchange(&self->state, STOPPED) != NOT_STARTED) {
		sem_post(&self->wake);
		pthread_join(self->thread, NULL);
	}
	sem_destroy(&self->wake);
}
