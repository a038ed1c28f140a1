// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* What fork() and exit() do with the contexts that are open. */
#include <unistd.h>

#include "libbraid/device/describe.h"
#include "libbraid/device/lock.h"
#include "provider/verbs/objects.h"

/* This is taken before any context's lock. */
static pthread_mutex_t list_lock = OWNED_LOCK;
static bool list_locked_for_fork;
static struct list contexts = { &contexts, &contexts };

static void fork_lock_device(struct braid_device *device, bool lock)
{
	if (device->backend->fork_lock)
		device->backend->fork_lock(device, lock);
}

static void fork_prepare(void)
{
	list_locked_for_fork = lock_unless_stuck(&list_lock, FORK_LOCK_TIMEOUT_SECONDS);
	list_for_each(struct braid_context, context, &contexts, entry) {
		context->locked_for_fork = lock_unless_stuck(&context->lock,
							     FORK_LOCK_TIMEOUT_SECONDS);
		fork_lock_device(context->device, true);
	}
}

static void fork_parent(void)
{
	list_for_each(struct braid_context, context, &contexts, entry) {
		fork_lock_device(context->device, false);
		if (context->locked_for_fork)
			pthread_mutex_unlock(&context->lock);
	}
	if (list_locked_for_fork)
		pthread_mutex_unlock(&list_lock);
}

/* A child that kept the NIC's sockets would hide its parent's death from the peers. */
static void fork_child(void)
{
	list_for_each(struct braid_context, context, &contexts, entry) {
		context->lock = (pthread_mutex_t)OWNED_LOCK;
		context->device->backend->fork_child(context->device);
		list_remove(&context->entry);
	}
	list_lock = (pthread_mutex_t)OWNED_LOCK;
}

__attribute__((constructor)) static void install_fork_handlers(void)
{
	pthread_atfork(fork_prepare, fork_parent, fork_child);
}

static void print_stats_once(struct braid_context *context)
{
	uint64_t counters[BRAID_COUNTER_COUNT];

	if (context->print_stats && context->was_used && context->owner == getpid() &&
	    !context->device->backend->read_counters(context->device, counters))
		device_print_counters(counters, NULL, NULL, 0);
	context->print_stats = false;
}

void braid_process_add(struct braid_context *context)
{
	context->owner = getpid();
	pthread_mutex_lock(&list_lock);
	list_append(&contexts, &context->entry);
	pthread_mutex_unlock(&list_lock);
}

void braid_process_remove(struct braid_context *context)
{
	pthread_mutex_lock(&list_lock);
	list_remove(&context->entry);
	pthread_mutex_unlock(&list_lock);
	print_stats_once(context);
}

/* A peer whose last ACK was lost would otherwise see a delivered message fail. */
__attribute__((destructor)) static void linger_at_exit(void)
{
	if (!lock_unless_stuck(&list_lock, 1))
		return;
	list_for_each(struct braid_context, context, &contexts, entry) {
		if (is_soft(context) && context->owner == getpid() &&
		    lock_unless_stuck(&context->lock, 1)) {
			context->device->backend->linger(context->device);
			pthread_mutex_unlock(&context->lock);
		}
		print_stats_once(context);
	}
	pthread_mutex_unlock(&list_lock);
}
