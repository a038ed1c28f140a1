// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "libbraid/runtime/wait.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/epoll.h>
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
	int epoll_fd; /* after waiter_open(), covers all that a sleeper polls; otherwise -1 */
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

static bool is_met(const struct braid_domain *domain, const struct wait_condition *condition)
{
	return condition->met(domain, condition);
}

static void wake(struct waiter *waiter)
{
	list_remove(&waiter->asleep_entry);
	waiter->woken = true;
	eventfd_write(waiter->wake_fd, 1);
}

void waiters_wake(struct braid_domain *domain)
{
	braid_domain_assert_locked(domain);
	async_progress_note_call(domain);
	wait_set_signal_by(&domain->waiters.wait_set, braid_domain_prepare_wait(domain));
	/* A condition may sum what two domains have stored, and one of the two must see both. */
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	list_for_each(struct waiter, waiter, &domain->waiters.asleep, asleep_entry) {
		if (is_met(domain, &waiter->condition))
			wake(waiter);
	}
}

/* Arms the interrupt and queues the waiter. Returns false if the condition is met by then. */
static bool prepare_to_wait(struct braid_domain *domain, struct waiter *waiter,
			    const struct wait_condition *condition)
{
	eventfd_t count;

	wait_set_clear(&domain->waiters.wait_set);
	msg_worker_arm(domain->worker);
	if (is_met(domain, condition))
		return false;
	if (waiter->woken)
		eventfd_read(waiter->wake_fd, &count);
	waiter->woken = false;
	waiter->condition = *condition;
	list_move_to_end(&domain->waiters.asleep, &waiter->asleep_entry);
	return true;
}

/* What one domain adds to a thread's poll(2). */
#define FDS_PER_DOMAIN 3

/* A thread's sleep on one or more domains. */
struct sleep {
	struct waiter *waiters[WAIT_MAX_DOMAINS];
	struct pollfd fds[WAIT_MAX_DOMAINS * FDS_PER_DOMAIN];
	size_t count;
};

/* Returns 0 if the condition is met, -EAGAIN if the thread must go on waiting, or another error. */
static int poll_once(struct braid_domain *domain, const struct wait_condition *condition,
		     bool polling, uint64_t deadline, struct sleep *sleep)
{
	struct pollfd *fds = &sleep->fds[sleep->count * FDS_PER_DOMAIN];
	struct waiter *waiter;
	int err = 0;

	braid_domain_assert_locked(domain);
	if (is_met(domain, condition))
		return 0;
	/*
	 * A polling thread runs the soft NIC itself. A thread that is about to sleep leaves that to
	 * the NIC's own thread, because taking over and handing back is slower.
	 */
	if (polling)
		msg_worker_progress(domain->worker);
	else
		msg_worker_poll_cq(domain->worker);
	if (is_met(domain, condition))
		return 0;
	if (!deadline || braid_now() >= deadline)
		return -ETIMEDOUT;
	if (polling)
		return -EAGAIN;
	waiter = get_waiter(&domain->waiters, &err);
	if (!waiter)
		return err;
	if (!prepare_to_wait(domain, waiter, condition)) {
		waiter->in_use = false;
		return 0;
	}
	sleep->waiters[sleep->count++] = waiter;
	fds[0] = (struct pollfd){ .fd = waiter->wake_fd, .events = POLLIN };
	fds[1] = (struct pollfd){ .fd = domain->waiters.wait_set.fd, .events = POLLIN };
	fds[2] = (struct pollfd){ .fd = msg_worker_shm_fd(domain->worker), .events = POLLIN };
	return -EAGAIN;
}

/* Yields or sleeps, with no lock held. Returns -EAGAIN, or -ETIMEDOUT after a signal handler. */
static int pause_once(const struct wait_condition *condition, uint64_t deadline,
		      struct sleep *sleep)
{
	if (!sleep->count)
		sched_yield();
	else if (braid_poll_until(sleep->fds, sleep->count * FDS_PER_DOMAIN, deadline) < 0 &&
		 condition->interruptible)
		return -ETIMEDOUT;
	return -EAGAIN;
}

static void put_waiter(struct waiter *waiter)
{
	list_remove(&waiter->asleep_entry);
	waiter->in_use = false;
}

int wait_until(struct braid_domain *domain, const struct wait_condition *condition,
	       enum wait_mode mode, uint64_t deadline)
{
	struct sleep sleep;
	int err;

	do {
		sleep.count = 0;
		err = poll_once(domain, condition, mode == WAIT_YIELD || !deadline, deadline,
				&sleep);
		if (err != -EAGAIN)
			break;
		braid_domain_unlock(domain);
		err = pause_once(condition, deadline, &sleep);
		braid_domain_lock(domain);
		if (sleep.count)
			put_waiter(sleep.waiters[0]);
	} while (err == -EAGAIN);
	return err;
}

int wait_until_any(struct braid_domain *const *domains, size_t count,
		   const struct wait_condition *condition, enum wait_mode mode, uint64_t deadline)
{
	struct sleep sleep;
	int err;

	do {
		sleep.count = 0;
		err = -EAGAIN;
		/* Even after the deadline, every domain is polled once. */
		for (size_t i = 0; i < count && (err == -EAGAIN || err == -ETIMEDOUT); i++) {
			braid_domain_lock(domains[i]);
			err = poll_once(domains[i], condition, mode == WAIT_YIELD || !deadline,
					deadline, &sleep);
			braid_domain_unlock(domains[i]);
		}
		if (err == -EAGAIN)
			err = pause_once(condition, deadline, &sleep);
		for (size_t i = 0; i < sleep.count; i++) {
			braid_domain_lock(domains[i]);
			put_waiter(sleep.waiters[i]);
			braid_domain_unlock(domains[i]);
		}
	} while (err == -EAGAIN);
	return err;
}

/* Adds what a sleeping waiter polls to its epoll descriptor, or removes it. */
static int watch(struct braid_domain *domain, const struct waiter *waiter, int operation)
{
	const int fds[FDS_PER_DOMAIN] = { waiter->wake_fd, domain->waiters.wait_set.fd,
					  msg_worker_shm_fd(domain->worker) };

	for (size_t i = 0; i < ARRAY_SIZE(fds); i++) {
		if (fds[i] >= 0 && epoll_ctl(waiter->epoll_fd, operation, fds[i],
					     &(struct epoll_event){ .events = EPOLLIN }))
			return -errno;
	}
	return 0;
}

int waiter_open(struct braid_domain *domain, const struct waiter *sibling, struct waiter **opened)
{
	struct waiters *waiters = &domain->waiters;
	struct waiter *waiter;
	int err = 0;

	braid_domain_assert_locked(domain);
	waiter = get_waiter(waiters, &err);
	if (!waiter)
		return err;
	waiter->epoll_fd = sibling ? fcntl(sibling->epoll_fd, F_DUPFD_CLOEXEC, 0) :
				     epoll_create1(EPOLL_CLOEXEC);
	err = waiter->epoll_fd < 0 ? -errno : watch(domain, waiter, EPOLL_CTL_ADD);
	if (err) {
		free_waiter(waiter);
		return warn_no_descriptor(err);
	}
	/* The application may be blocked already, and has yet to arm this waiter. */
	if (sibling)
		wake(waiter);
	/* Long-lived waiters go last, so that get_waiter() finds an unused one quickly. */
	list_move_to_end(&waiters->all, &waiter->all_entry);
	*opened = waiter;
	return 0;
}

void waiter_retire(struct braid_domain *domain, struct waiter *waiter)
{
	braid_domain_assert_locked(domain);
	watch(domain, waiter, EPOLL_CTL_DEL);
	list_remove(&waiter->asleep_entry);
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
	return !is_met(domain, condition) && prepare_to_wait(domain, waiter, condition) ? 0 :
											  -EAGAIN;
}

int waiter_fd(const struct waiter *waiter)
{
	return waiter->epoll_fd;
}
