// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "libbraid/device/soft_progress.h"

#include <endian.h>
#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "util/system.h"
#include "libbraid/device/lock.h"
#include "libbraid/device/memory.h"

/* The progress thread takes over when a whole period of this length passes without a poll. */
#define IDLE_CHECK_PERIOD (2 * MSEC)
/*
 * The shorter period while the application sends in bursts. A deferred doorbell waits for two of
 * these at most, even if the application never polls again.
 */
#define BATCHING_PERIOD (200 * USEC)
/* The shorter period is costly, so only this many doorbells with no poll between them start it. */
#define MIN_BURST 8

/* A burst is sent in batches of this size, so that the peer works while we gather the next. */
#define MAX_DEFERRED_DOORBELLS 64

/*
 * MPI libraries poll once more before they handle the completions that a poll returned. A poll this
 * soon after one that received packets is skipped, because its system call would only add latency.
 */
#define REPOLL_INTERVAL (10 * USEC)

/* A busy worker pauses for this long, so that a thread that waits for its lock can wake and take it. */
#define HANDOVER_TIME (20 * USEC)

/* The application has sent a burst, or an answer, since the progress thread last checked. */
#define BATCH_WANTED 0x1
/* The progress thread checks every BATCHING_PERIOD, so doorbells may be deferred. */
#define BATCH_ALLOWED 0x2

static void transmit(struct soft_progress *progress)
{
	assert_locked(&progress->lock);
	progress->deferred = 0;
	host_loop_transmit(&progress->loop);
}

/* Sleeps until the deadline, a wake-up, or an event on the socket, which may be NULL. */
static void wait_until(struct soft_progress *progress, const struct pollfd *socket,
		       uint64_t deadline)
{
	struct pollfd fds[2] = { { .fd = progress->wake_fd, .events = POLLIN }, { .fd = -1 } };
	eventfd_t count;

	if (socket)
		fds[1] = *socket;
	braid_poll_until(fds, ARRAY_SIZE(fds), deadline);
	if (fds[0].revents)
		eventfd_read(progress->wake_fd, &count);
}

/* Runs the NIC on the progress thread, while the application is not polling. */
static void run_and_wait(struct soft_progress *progress)
{
	struct pollfd socket;
	uint64_t deadline;

	atomic_fetch_and(&progress->batch_flags, ~BATCH_ALLOWED);
	pthread_mutex_lock(&progress->lock);
	progress->deferred = 0;
	host_loop_progress(&progress->loop);
	deadline = host_loop_deadline(&progress->loop, &socket);
	progress->thread_waiting = true;
	progress->wake_at = deadline;
	pthread_mutex_unlock(&progress->lock);
	wait_until(progress, &socket, deadline);
}

/*
 * Sleeps for one period while the application is polling. This touches neither the lock nor the
 * socket, so that it costs the application little.
 */
static void wait_while_polled(struct soft_progress *progress)
{
	unsigned int batch_flags = atomic_load(&progress->batch_flags);

	while (!atomic_compare_exchange_weak(&progress->batch_flags, &batch_flags,
					     batch_flags & BATCH_WANTED ? BATCH_ALLOWED : 0))
		;
	/* A doorbell may have been deferred in the last period, so one more short period follows. */
	wait_until(progress, NULL,
		   braid_now() + (batch_flags ? BATCHING_PERIOD : IDLE_CHECK_PERIOD));
}

static void *progress_thread(void *argument)
{
	struct soft_progress *progress = argument;

	pthread_setname_np(pthread_self(), "braid-soft-nic");
	while (!atomic_load(&progress->stopping)) {
		bool polled = atomic_exchange_explicit(&progress->polled, false,
						       memory_order_relaxed);

		atomic_store_explicit(&progress->is_async, !polled, memory_order_relaxed);
		if (polled)
			wait_while_polled(progress);
		else
			run_and_wait(progress);
	}
	return NULL;
}

static bool ring_doorbells(struct soft_progress *progress)
{
	bool any = false;

	for (uint32_t word = 0; word < ARRAY_SIZE(progress->doorbells); word++) {
		uint64_t qps = atomic_load(&progress->doorbells[word]) ?
				       atomic_exchange(&progress->doorbells[word], 0) :
				       0;

		any |= qps != 0;
		for (; qps; qps &= qps - 1)
			braid_nic_doorbell(progress->loop.nic, 0, word * 64 + __builtin_ctzll(qps));
	}
	return any;
}

/* worker_sleeps is set before the last look at the doorbells, so that a later one wakes it. */
static void run_worker_once(struct soft_progress *progress)
{
	struct host_loop *loop = &progress->loop;
	struct pollfd socket;
	bool sleeps;

	pthread_mutex_lock(&progress->lock);
	ring_doorbells(progress);
	host_loop_progress(loop);
	sleeps = loop->spin.busy_at < loop->now && spin_should_sleep(&loop->spin, loop->now);
	if (sleeps) {
		atomic_store(&progress->worker_sleeps, true);
		sleeps = !ring_doorbells(progress);
	}
	if (sleeps) {
		uint64_t deadline = host_loop_deadline(loop, &socket);

		progress->thread_waiting = true;
		progress->wake_at = deadline;
		pthread_mutex_unlock(&progress->lock);
		wait_until(progress, &socket, deadline);
		atomic_store(&progress->worker_sleeps, false);
		return;
	}
	progress->thread_waiting = false;
	if (loop->spin.busy_at < loop->now)
		spin_yield(&loop->spin);
	pthread_mutex_unlock(&progress->lock);
}

static void *worker_thread(void *argument)
{
	struct soft_progress *progress = argument;

	pthread_setname_np(pthread_self(), "braid-worker");
	while (!atomic_load(&progress->stopping)) {
		run_worker_once(progress);
		if (atomic_load_explicit(&progress->lock_waiters, memory_order_relaxed))
			braid_poll_until(NULL, 0, braid_now() + HANDOVER_TIME);
	}
	return NULL;
}

static void ring_worker(struct soft_progress *progress, uint32_t qp)
{
	atomic_fetch_or(&progress->doorbells[qp / 64], 1ULL << qp % 64);
	if (atomic_load(&progress->worker_sleeps) &&
	    atomic_exchange(&progress->worker_sleeps, false))
		eventfd_write(progress->wake_fd, 1);
}

void soft_progress_lock(struct soft_progress *progress)
{
	atomic_fetch_add(&progress->lock_waiters, 1);
	pthread_mutex_lock(&progress->lock);
	atomic_fetch_sub(&progress->lock_waiters, 1);
}

/* As lock_unless_stuck(), ahead of a busy worker. */
static bool lock_within(struct soft_progress *progress, int seconds)
{
	bool locked;

	atomic_fetch_add(&progress->lock_waiters, 1);
	locked = lock_unless_stuck(&progress->lock, seconds);
	atomic_fetch_sub(&progress->lock_waiters, 1);
	return locked;
}

static void wake(struct soft_progress *progress)
{
	assert_locked(&progress->lock);
	progress->thread_waiting = false;
	eventfd_write(progress->wake_fd, 1);
}

/*
 * Unlocks after the application has given the NIC work. The application may never call again, so
 * the progress thread is woken if that work is due before the thread would wake by itself.
 */
static void unlock_and_wake(struct soft_progress *progress)
{
	struct pollfd socket;

	assert_locked(&progress->lock);
	if (progress->thread_waiting &&
	    host_loop_deadline(&progress->loop, &socket) < progress->wake_at)
		wake(progress);
	pthread_mutex_unlock(&progress->lock);
}

/*
 * Yields if the application only spins, and returns the time. After a longer pause between two polls
 * the application has done other work, or has yielded by itself.
 */
static uint64_t yield_if_spinning(struct soft_progress *progress, uint64_t now)
{
	uint64_t pause = progress->spin.shares_cpu ? SPIN_SWITCHING_YIELD : REPOLL_INTERVAL;

	if (now < progress->idle_at + pause)
		return spin_yield_if_idle(&progress->spin, now);
	progress->spin.busy_at = now;
	return now;
}

/* Returns true if packets were received and transmission was deferred. */
static bool poll_locked(struct soft_progress *progress, uint64_t now)
{
	assert_locked(&progress->lock);
	if (progress->just_received && !progress->deferred &&
	    now < progress->loop.now + REPOLL_INTERVAL) {
		progress->just_received = false;
		return false;
	}
	/* The progress thread may have run the NIC since the clock was read. */
	progress->loop.now = max_u64(progress->loop.now, now);
	if (progress->deferred)
		transmit(progress);
	progress->just_received = host_loop_receive(&progress->loop);
	if (!progress->just_received)
		transmit(progress);
	progress->idle_at = progress->loop.spin.busy_at < now ? now : 0;
	return progress->just_received;
}

bool soft_progress_poll(struct soft_progress *progress)
{
	uint64_t now;
	bool received;

	if (progress->has_worker)
		return false;
	now = yield_if_spinning(progress, braid_now());
	progress->burst = 0;
	progress->may_answer = false;
	/* Set the flag before locking, or a busy progress thread would keep retaking the lock. */
	atomic_store_explicit(&progress->polled, true, memory_order_relaxed);
	pthread_mutex_lock(&progress->lock);
	received = poll_locked(progress, now);
	/* If the progress thread stayed on the socket, every packet would wake it. */
	if (progress->thread_waiting)
		wake(progress);
	pthread_mutex_unlock(&progress->lock);
	return received;
}

void soft_progress_start_async(struct soft_progress *progress)
{
	bool polled = atomic_exchange_explicit(&progress->polled, false, memory_order_relaxed);

	if (progress->has_worker)
		return;
	pthread_mutex_lock(&progress->lock);
	if (polled || !progress->thread_waiting)
		wake(progress);
	pthread_mutex_unlock(&progress->lock);
}

/*
 * A doorbell that follows a poll begins no burst yet, and so is never deferred. The ACKs that a poll
 * leaves behind are deferred for as long as the application answers what its polls receive.
 */
static bool may_defer(struct soft_progress *progress, uint32_t qp)
{
	unsigned int batch_flags = atomic_load(&progress->batch_flags);

	assert_locked(&progress->lock);
	if (qp && (progress->burst >= MIN_BURST || progress->may_answer) &&
	    !(batch_flags & BATCH_WANTED))
		batch_flags = atomic_fetch_or(&progress->batch_flags, BATCH_WANTED);
	progress->may_answer = !qp;
	return (!qp || progress->burst > 1) && batch_flags & BATCH_ALLOWED &&
	       ++progress->deferred < MAX_DEFERRED_DOORBELLS;
}

void soft_progress_doorbell(struct soft_progress *progress, uint32_t qp, bool more_may_follow)
{
	if (progress->has_worker) {
		ring_worker(progress, qp);
		return;
	}
	pthread_mutex_lock(&progress->lock);
	if (qp)
		braid_nic_doorbell(progress->loop.nic, 0, qp);
	progress->idle_at = 0;
	progress->burst += qp && progress->burst < MIN_BURST;
	if (!more_may_follow || !may_defer(progress, qp)) {
		progress->loop.now = braid_now();
		transmit(progress);
	}
	unlock_and_wake(progress);
}

enum braid_status soft_progress_command(struct soft_progress *progress,
					const struct braid_command *command,
					struct braid_response *response)
{
	soft_progress_lock(progress);
	braid_nic_admin(progress->loop.nic, command, response);
	unlock_and_wake(progress);
	return response->status;
}

/*
 * A signal handler may call this, through exit(), while its thread is running the NIC. Reading the
 * counters follows no pointers, so it is safe even if the lock cannot be taken.
 */
void soft_progress_counters(struct soft_progress *progress, struct braid_response *response)
{
	struct braid_command command = { .bytes = { 0 } };
	bool locked = lock_within(progress, 1);

	command.opcode = htole32(BRAID_ADMIN_READ_COUNTERS);
	braid_nic_admin(progress->loop.nic, &command, response);
	if (locked)
		pthread_mutex_unlock(&progress->lock);
}

void soft_progress_fork_lock(struct soft_progress *progress, bool lock)
{
	if (lock)
		progress->locked_for_fork = lock_within(progress, FORK_LOCK_TIMEOUT_SECONDS);
	else if (progress->locked_for_fork)
		pthread_mutex_unlock(&progress->lock);
}

static void close_fds(struct soft_progress *progress)
{
	close_fd(&progress->wake_fd);
	close_fd(&progress->interrupt_fd);
	close_fd(&progress->maps_fd);
}

static int open_fds(struct soft_progress *progress)
{
	progress->wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	progress->interrupt_fd = progress->wake_fd < 0 ? -1 :
							 eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	progress->maps_fd = progress->interrupt_fd < 0 ? -1 : memory_maps_open();
	return progress->interrupt_fd < 0 ? -errno : 0;
}

void soft_progress_fork_child(struct soft_progress *progress)
{
	progress->gone = htole32(1);
	progress->owner = 0;
	braid_udp_close_fds(progress->loop.link);
	close_fds(progress);
}

static int start_thread(struct soft_progress *progress)
{
	progress->lock = (pthread_mutex_t)OWNED_LOCK;
	progress->owner = getpid();
	return braid_start_thread(&progress->thread,
				  progress->has_worker ? worker_thread : progress_thread, progress);
}

bool soft_progress_is_mapped(void *context, uint64_t address, uint64_t length, bool write)
{
	const struct soft_progress *progress = context;
	const void *start = (const void *)(uintptr_t)address;

	return memory_is_anonymous(progress->maps_fd, start, length, write) ||
	       memory_usable(start, length, write);
}

static void interrupt(void *context, uint32_t cq)
{
	struct soft_progress *progress = context;

	if (progress->cq_events[cq].target.cookie)
		event_source_write_cq_event(&progress->cq_events[cq]);
	else
		eventfd_write(progress->interrupt_fd, 1);
}

static void report_event(void *context, enum braid_event event, uint32_t number)
{
	struct soft_progress *progress = context;
	struct event_source *sources = event == BRAID_EVENT_SRQ_LIMIT ? progress->srq_events :
									progress->qp_events;

	event_source_write_async_event(&sources[number], event);
}

int soft_progress_start(struct soft_progress *progress, const struct braid_device_info *info,
			const char *faults, const struct braid_cipher *cipher,
			struct braid_error *error)
{
	const struct braid_udp_config config = {
		.local = { info->ip, info->port },
		.ports = info->ports,
		.mtu = info->mtu,
		.paths = info->paths,
		.allowed = info->allowed,
		.faults = faults,
		.capture = info->capture,
		.offload = info->send_threads ? &progress->send_thread.offload : NULL,
	};
	struct braid_nic_config nic = {
		.host = progress,
		.is_mapped = soft_progress_is_mapped,
		.interrupt = interrupt,
		.event = report_event,
		.random = braid_random,
		.cipher = cipher,
	};
	int err = braid_udp_open(&config, &progress->loop.link, error);

	if (err)
		return err;
	progress->has_worker = info->has_worker;
	send_thread_init(&progress->send_thread, info->send_threads);
	nic.link = braid_udp_as_link(progress->loop.link);
	progress->loop.nic = braid_nic_create(&nic);
	if (!progress->loop.nic) {
		err = -ENOMEM;
		goto close_link;
	}
	err = open_fds(progress) ?: start_thread(progress);
	if (err)
		goto destroy_nic;
	return 0;

destroy_nic:
	close_fds(progress);
	braid_nic_destroy(progress->loop.nic);
close_link:
	send_thread_stop(&progress->send_thread);
	braid_udp_close(progress->loop.link);
	return braid_fail(error, err, "cannot start the soft NIC: %s", strerror(-err));
}

void soft_progress_linger(struct soft_progress *progress)
{
	soft_progress_lock(progress);
	host_loop_linger(&progress->loop);
	pthread_mutex_unlock(&progress->lock);
}

void soft_progress_stop(struct soft_progress *progress)
{
	/* A forked child has no progress thread, and must not send packets for its parent's NIC. */
	if (progress->owner == getpid()) {
		atomic_store(&progress->stopping, true);
		eventfd_write(progress->wake_fd, 1);
		pthread_join(progress->thread, NULL);
		host_loop_linger(&progress->loop);
		send_thread_stop(&progress->send_thread);
	}
	braid_nic_destroy(progress->loop.nic);
	braid_udp_close(progress->loop.link);
	close_fds(progress);
}
