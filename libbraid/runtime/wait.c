// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "libbraid/runtime/wait.h"

#include <errno.h>
#include <sched.h>
#include <sys/eventfd.h>

#include "libbraid/runtime/domain.h"
#include "util/log.h"
#include "util/system.h"

/*
 * A waiter is in use for one blocking call, or from waiter_open() to waiter_close(). Unused ones
 * are kept for their eventfds. They are not in a pool, because a forked child must find them all.
 */
struct waiter {
	struct list all_entry;
	struct list asleep_entry;
	struct wait_condition condition;
	int wake_fd;
	int epoll_fd; /* after waiter_open(), covers all that sleep_once() polls; otherwise -1 */
	bool woken; /* wake_fd is readable */
	bool in_use;
};

static int warn_no_descriptor(int err)
{
	braid_warn("cannot make a descriptor to wait on: %s%s", strerror(-err),
		   err == -EMFILE ? " (raise the limit with ulimit -n)" : "");
	return err;
}

static struct waiter *get_waiter(struct waiters *waiters, int *err)
{
	struct waiter *waiter;

	list_for_each(struct waiter, spare, &waiters->all, all_entry) {
		if (!spare->in_use) {
			spare->in_use = true;
			return spare;
		}
	}
	waiter = malloc(sizeof(*waiter));
	if (!waiter) {
		*err = -ENOMEM;
		return NULL;
	}
	*waiter = (struct waiter){ .epoll_fd = -1, .in_use = true };
	waiter->wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	if (waiter->wake_fd < 0) {
		*err = warn_no_descriptor(-errno);
		free(waiter);
		return NULL;
	}
	list_init(&waiter->asleep_entry);
	list_prepend(&waiters->all, &waiter->all_entry);
	return waiter;
}

static void close_fds(struct waiter *waiter)
{
	list_remove(&waiter->asleep_entry);
	close_fd(&waiter->epoll_fd);
	close_fd(&waiter->wake_fd);
}

static void free_waiter(struct waiter *waiter)
{
	close_fds(waiter);
	list_remove(&waiter->all_entry);
	free(waiter);
}

int waiters_init(struct braid_domain *domain)
{
	int err = wait_set_open(&domain->waiters.wait_set, msg_worker_interrupt_fd(domain->worker));

	list_init(&domain->waiters.asleep);
	list_init(&domain->waiters.all);
	return err ? warn_no_descriptor(err) : 0;
}

void waiters_destroy(struct waiters *waiters)
{
	list_for_each(struct waiter, waiter, &waiters->all, all_entry)
		free_waiter(waiter);
	wait_set_close(&waiters->wait_set);
}

void waiters_fork_child(struct waiters *waiters)
{
	list_for_each(struct waiter, waiter, &waiters->all, all_entry) {
		close_fds(waiter);
		/* A waiter without its eventfd must not be reused. */
		waiter->in_use = true;
	}
	wait_set_close(&waiters->wait_set);
}

static bool is_met(const struct wait_condition *condition)
{
	return condition->met(condition);
}

void waiters_wake(struct braid_domain *domain)
{
	braid_domain_assert_locked(domain);
	wait_set_signal_by(&domain->waiters.wait_set, msg_worker_prepare_wait(domain->worker));
	list_for_each(struct waiter, waiter, &domain->waiters.asleep, asleep_entry) {
		if (is_met(&waiter->condition)) {
			list_remove(&waiter->asleep_entry);
			waiter->woken = true;
			eventfd_write(waiter->wake_fd, 1);
		}
	}
}

/* Arms the interrupt and queues the waiter. Returns false if the condition is met by then. */
static bool prepare_to_wait(struct braid_domain *domain, struct waiter *waiter,
			    const struct wait_condition *condition)
{
	eventfd_t count;

	wait_set_clear(&domain->waiters.wait_set);
	msg_worker_arm(domain->worker);
	if (is_met(condition))
		return false;
	if (waiter->woken)
		eventfd_read(waiter->wake_fd, &count);
	waiter->woken = false;
	waiter->condition = *condition;
	list_move_to_end(&domain->waiters.asleep, &waiter->asleep_entry);
	return true;
}

static int sleep_once(struct braid_domain *domain, const struct wait_condition *condition,
		      uint64_t deadline)
{
	int err = 0;
	struct waiter *waiter = get_waiter(&domain->waiters, &err);

	if (!waiter)
		return err;
	if (prepare_to_wait(domain, waiter, condition)) {
		struct pollfd fds[] = { { .fd = waiter->wake_fd, .events = POLLIN },
					{ .fd = domain->waiters.wait_set.fd, .events = POLLIN },
					{ .fd = msg_worker_shm_fd(domain->worker),
					  .events = POLLIN } };

		braid_domain_unlock(domain);
		if (braid_poll_until(fds, ARRAY_SIZE(fds), deadline) < 0 &&
		    condition->interruptible)
			err = -ETIMEDOUT;
		braid_domain_lock(domain);
		list_remove(&waiter->asleep_entry);
	}
	waiter->in_use = false;
	return err;
}

static int yield_once(struct braid_domain *domain)
{
	braid_domain_unlock(domain);
	sched_yield();
	braid_domain_lock(domain);
	return 0;
}

int wait_until(struct braid_domain *domain, const struct wait_condition *condition,
	       enum wait_mode mode, uint64_t deadline)
{
	bool polling = mode == WAIT_YIELD || !deadline;
	int err = 0;

	braid_domain_assert_locked(domain);
	while (!err && !is_met(condition)) {
		/*
		 * A polling thread runs the soft NIC itself. A thread that is about to sleep leaves
		 * that to the NIC's own thread, because taking over and handing back is slower.
		 */
		if (polling)
			msg_worker_progress(domain->worker);
		else
			msg_worker_poll_cq(domain->worker);
		if (is_met(condition))
			break;
		if (!deadline || braid_now() >= deadline)
			return -ETIMEDOUT;
		err = polling ? yield_once(domain) : sleep_once(domain, condition, deadline);
	}
	return err;
}

int waiter_open(struct braid_domain *domain, struct waiter **opened)
{
	struct waiters *waiters = &domain->waiters;
	struct waiter *waiter;
	int err = 0;

	braid_domain_assert_locked(domain);
	waiter = get_waiter(waiters, &err);
	if (!waiter)
		return err;
	err = epoll_pair(waiter->wake_fd, waiters->wait_set.fd, &waiter->epoll_fd);
	if (!err && msg_worker_shm_fd(domain->worker) >= 0)
		err = epoll_add(waiter->epoll_fd, msg_worker_shm_fd(domain->worker));
	if (err) {
		free_waiter(waiter);
		return warn_no_descriptor(err);
	}
	/* Long-lived waiters go last, so that get_waiter() finds an unused one quickly. */
	list_move_to_end(&waiters->all, &waiter->all_entry);
	*opened = waiter;
	return 0;
}

void waiter_close(struct braid_domain *domain, struct waiter *waiter)
{
	braid_domain_assert_locked(domain);
	free_waiter(waiter);
}

int waiter_arm(struct braid_domain *domain, struct waiter *waiter,
	       const struct wait_condition *condition)
{
	braid_domain_assert_locked(domain);
	msg_worker_poll_cq(domain->worker);
	return !is_met(condition) && prepare_to_wait(domain, waiter, condition) ? 0 : -EAGAIN;
}

int waiter_fd(const struct waiter *waiter)
{
	return waiter->epoll_fd;
}
