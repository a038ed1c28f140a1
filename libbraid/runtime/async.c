// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "libbraid/runtime/async.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "libbraid/runtime/domain.h"
#include "util/log.h"
#include "util/system.h"

/* The thread takes over once the application has not polled for this long. */
#define TAKEOVER_DELAY (10 * MSEC)

/* The delay for serving local peers, and the first with automatic progress. */
#define SHORT_TAKEOVER_DELAY (250 * USEC)

/*
 * Each look at a polling application disturbs it, so with automatic progress the delay then doubles. It
 * stops here if the application has asked for that progress, and otherwise at TAKEOVER_DELAY.
 */
#define PROMPT_TAKEOVER_DELAY (2 * MSEC)

static uint32_t force_count; /* atomic */

void async_progress_force_begin(void)
{
	__atomic_fetch_add(&force_count, 1, __ATOMIC_SEQ_CST);
}

void async_progress_force_end(void)
{
	__atomic_fetch_sub(&force_count, 1, __ATOMIC_SEQ_CST);
}

static bool is_stopping(const struct braid_domain *domain)
{
	return __atomic_load_n(&domain->async.stopping, __ATOMIC_ACQUIRE);
}

static bool is_automatic(const struct braid_domain *domain)
{
	return __atomic_load_n(&domain->async.is_automatic, __ATOMIC_SEQ_CST);
}

static uint64_t longest_delay(const struct braid_domain *domain)
{
	return __atomic_load_n(&domain->async.is_prompt, __ATOMIC_RELAXED) ? PROMPT_TAKEOVER_DELAY :
									     TAKEOVER_DELAY;
}

static bool needs_progress(const struct braid_domain *domain)
{
	return is_automatic(domain) || msg_worker_needs_progress(domain->worker) ||
	       __atomic_load_n(&force_count, __ATOMIC_SEQ_CST);
}

/*
 * Sleeps until the deadline, a wake-up, or until either descriptor (which may be -1) is readable.
 * Returns whether shm_fd is.
 */
static bool sleep_until(const struct braid_domain *domain, int shm_fd, int other_fd,
			uint64_t deadline)
{
	struct pollfd fds[] = { { .fd = domain->async.wake_fd, .events = POLLIN },
				{ .fd = shm_fd, .events = POLLIN },
				{ .fd = other_fd, .events = POLLIN } };
	eventfd_t count;

	braid_poll_until(fds, ARRAY_SIZE(fds), deadline);
	if (fds[0].revents)
		eventfd_read(fds[0].fd, &count);
	return fds[1].revents;
}

static bool take_over(struct braid_domain *domain)
{
	int err = domain_lock_quiesce(&domain->lock);

	/* A timeout only means that the application is in a long call. */
	if (err && err != -ETIMEDOUT)
		braid_warn("injected messages wait for the next call on %s: %s",
			   domain->device.name, domain_lock_strerror(err));
	return !err;
}

static void hand_back(struct braid_domain *domain)
{
	domain->async.own_polls = msg_worker_polls(domain->worker);
	if (domain->follow_up)
		domain->follow_up(domain);
	if (!list_empty(&domain->waiters.asleep))
		waiters_wake(domain);
	domain_lock_resume(&domain->lock);
}

static bool app_has_polled(const struct braid_domain *domain)
{
	return domain->async.own_polls != msg_worker_polls(domain->worker);
}

/*
 * Serves local peers that ask for it. The delay also limits how often they can wake this thread
 * while the application is polling.
 */
static void sleep_and_serve(struct braid_domain *domain, uint64_t deadline)
{
	if (!sleep_until(domain, msg_worker_shm_fd(domain->worker), -1, deadline))
		return;
	msg_worker_note_shm_events(domain->worker);
	if (app_has_polled(domain))
		braid_poll_until(NULL, 0, braid_now() + SHORT_TAKEOVER_DELAY);
	if (msg_worker_has_shm_events(domain->worker) && take_over(domain)) {
		msg_worker_poll_cq(domain->worker);
		hand_back(domain);
	}
}

/*
 * Makes one round of progress, keeping the two rules in wait.h, and sleeps until the next is due.
 * Returns false if the application has polled meanwhile, or the domain could not be quiesced.
 */
static bool progress_once(struct braid_domain *domain)
{
	uint64_t due;

	if (!take_over(domain))
		return false;
	wait_set_clear(&domain->waiters.wait_set);
	msg_worker_arm(domain->worker);
	due = braid_domain_prepare_wait(domain);
	domain->async.has_taken_over = is_automatic(domain);
	hand_back(domain);
	if (needs_progress(domain))
		sleep_until(domain, msg_worker_shm_fd(domain->worker), domain->waiters.wait_set.fd,
			    due);
	return !app_has_polled(domain);
}

static void *progress_thread(void *argument)
{
	struct braid_domain *domain = argument;
	uint64_t delay = SHORT_TAKEOVER_DELAY;

	pthread_setname_np(pthread_self(), "braid-progress");
	if (!domain->lock.thread_safe)
		domain_lock_prepare_quiesce();
	braid_log(BRAID_LOG_INFO, "started the async progress thread of %s", domain->device.name);
	while (!is_stopping(domain)) {
		uint32_t polls;
		bool app_absent;

		/* idle is set before the test, so that a start after the test wakes this thread. */
		__atomic_store_n(&domain->async.idle, true, __ATOMIC_SEQ_CST);
		if (!needs_progress(domain)) {
			sleep_and_serve(domain, NEVER);
			continue;
		}
		__atomic_store_n(&domain->async.idle, false, __ATOMIC_RELAXED);
		polls = msg_worker_polls(domain->worker);
		sleep_and_serve(domain,
				braid_now() + (is_automatic(domain) ? delay : TAKEOVER_DELAY));
		app_absent = polls == msg_worker_polls(domain->worker) || !app_has_polled(domain);
		delay = app_absent ? SHORT_TAKEOVER_DELAY :
				     min_u64(2 * delay, longest_delay(domain));
		while (app_absent && needs_progress(domain) && !is_stopping(domain))
			app_absent = progress_once(domain);
	}
	return NULL;
}

void async_progress_start(void *context)
{
	struct braid_domain *domain = context;
	struct async_progress *async = &domain->async;
	int err;

	if (__atomic_exchange_n(&async->started, true, __ATOMIC_SEQ_CST)) {
		if (__atomic_exchange_n(&async->idle, false, __ATOMIC_SEQ_CST))
			eventfd_write(async->wake_fd, 1);
		return;
	}
	async->wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	err = async->wake_fd < 0 ? -errno :
				   braid_start_thread(&async->thread, progress_thread, domain);
	if (!err)
		return;
	braid_warn("injected messages wait for the next call on %s: cannot start a thread: %s",
		   domain->device.name, strerror(-err));
	close_fd(&async->wake_fd);
	__atomic_store_n(&async->started, false, __ATOMIC_SEQ_CST);
}

bool async_progress_make_automatic(struct braid_domain *domain, bool is_prompt)
{
	if (!domain_lock_can_quiesce(&domain->lock)) {
		braid_warn("no automatic progress on %s: %s", domain->device.name,
			   domain_lock_strerror(-ENOSYS));
		return false;
	}
	if (is_prompt)
		__atomic_store_n(&domain->async.is_prompt, true, __ATOMIC_RELAXED);
	__atomic_store_n(&domain->async.is_automatic, true, __ATOMIC_SEQ_CST);
	async_progress_start(domain);
	return __atomic_load_n(&domain->async.started, __ATOMIC_SEQ_CST);
}

void async_progress_note_call(struct braid_domain *domain)
{
	if (!domain->async.has_taken_over || !app_has_polled(domain))
		return;
	domain->async.has_taken_over = false;
	eventfd_write(domain->async.wake_fd, 1);
}

void async_progress_serve_shm(struct braid_domain *domain)
{
	if (domain_lock_can_quiesce(&domain->lock) && msg_worker_open_shm(domain->worker))
		async_progress_start(domain);
	if (domain->async.started)
		return;
	msg_worker_close_shm(domain->worker);
	braid_log(BRAID_LOG_INFO, "cannot share memory: local peers will use the NIC");
}

void async_progress_stop(struct braid_domain *domain)
{
	struct async_progress *async = &domain->async;

	/* A child of a raw clone(2) ran no fork handlers, and has no thread to join. */
	if (!async->started || domain->owner_pid != getpid())
		return;
	__atomic_store_n(&async->stopping, true, __ATOMIC_RELEASE);
	eventfd_write(async->wake_fd, 1);
	pthread_join(async->thread, NULL);
	close_fd(&async->wake_fd);
}

void async_progress_fork_child(struct braid_domain *domain)
{
	if (domain->async.started)
		close_fd(&domain->async.wake_fd);
	domain->async = (struct async_progress){};
	force_count = 0;
}
