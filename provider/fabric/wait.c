// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * A sleeper waits on two descriptors: the domain's alarm, which says that the
 * engine needs a thread, and one of its own, which says that its condition is met.
 * Two rules keep a wake-up from being lost. Whoever silences the alarm arms the NIC
 * again and then takes its news. And whoever unlocks the domain rouses the sleepers.
 */
#include <errno.h>
#include <sched.h>
#include <sys/eventfd.h>

#include "lib/system.h"
#include "provider/fabric/objects.h"

/* Lent to a thread for one call, or to an FI_WAIT_FD object for its life. */
struct braid_fi_sleeper {
	struct list in_all;
	struct list in_asleep;
	struct braid_fi_condition condition;
	int wake_fd;
	int wait_fd; /* FI_WAIT_FD: wake_fd and the alarm, joined; else -1 */
	bool woken; /* wake_fd is readable */
	bool lent;
};

static int cannot_wait(int err)
{
	braid_warn("cannot make a descriptor to wait on: %s%s", strerror(-err),
		   err == -EMFILE ? " (raise the limit with ulimit -n)" : "");
	return err;
}

static struct braid_fi_sleeper *borrow_sleeper(struct braid_fi_waits *waits, int *err)
{
	struct braid_fi_sleeper *sleeper;

	list_for_each(struct braid_fi_sleeper, spare, &waits->all, in_all) {
		if (!spare->lent) {
			spare->lent = true;
			return spare;
		}
	}
	sleeper = malloc(sizeof(*sleeper));
	if (!sleeper) {
		*err = -FI_ENOMEM;
		return NULL;
	}
	*sleeper = (struct braid_fi_sleeper){ .wait_fd = -1, .lent = true };
	sleeper->wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	if (sleeper->wake_fd < 0) {
		*err = cannot_wait(-errno);
		free(sleeper);
		return NULL;
	}
	list_init(&sleeper->in_asleep);
	list_prepend(&waits->all, &sleeper->in_all);
	return sleeper;
}

static void hang_up(struct braid_fi_sleeper *sleeper)
{
	list_remove(&sleeper->in_asleep);
	descriptor_close(&sleeper->wait_fd);
	descriptor_close(&sleeper->wake_fd);
}

static void free_sleeper(struct braid_fi_sleeper *sleeper)
{
	hang_up(sleeper);
	list_remove(&sleeper->in_all);
	free(sleeper);
}

int braid_fi_waits_open(struct braid_fi_domain *domain)
{
	int err = alarm_open(&domain->waits.alarm, msg_engine_interrupt_fd(domain->engine));

	list_init(&domain->waits.asleep);
	list_init(&domain->waits.all);
	return err ? cannot_wait(err) : 0;
}

void braid_fi_waits_close(struct braid_fi_waits *waits)
{
	list_for_each(struct braid_fi_sleeper, sleeper, &waits->all, in_all)
		free_sleeper(sleeper);
	alarm_close(&waits->alarm);
}

void braid_fi_waits_forget(struct braid_fi_waits *waits)
{
	list_for_each(struct braid_fi_sleeper, sleeper, &waits->all, in_all) {
		hang_up(sleeper);
		sleeper->lent = true;
	}
	alarm_close(&waits->alarm);
}

static bool is_met(const struct braid_fi_condition *condition)
{
	return condition->met(condition);
}

void braid_fi_rouse(struct braid_fi_domain *domain)
{
	alarm_ring_by(&domain->waits.alarm, msg_engine_rest(domain->engine));
	list_for_each(struct braid_fi_sleeper, sleeper, &domain->waits.asleep, in_asleep) {
		if (is_met(&sleeper->condition)) {
			list_remove(&sleeper->in_asleep);
			sleeper->woken = true;
			eventfd_write(sleeper->wake_fd, 1);
		}
	}
}

/* Returns false if the condition turns out to be met. */
static bool lie_down(struct braid_fi_domain *domain, struct braid_fi_sleeper *sleeper,
		     const struct braid_fi_condition *condition)
{
	eventfd_t count;

	alarm_silence(&domain->waits.alarm);
	msg_engine_arm(domain->engine);
	if (is_met(condition))
		return false;
	if (sleeper->woken)
		eventfd_read(sleeper->wake_fd, &count);
	sleeper->woken = false;
	sleeper->condition = *condition;
	list_move_to_end(&domain->waits.asleep, &sleeper->in_asleep);
	return true;
}

static int doze(struct braid_fi_domain *domain, const struct braid_fi_condition *condition,
		uint64_t deadline)
{
	int err = 0;
	struct braid_fi_sleeper *sleeper = borrow_sleeper(&domain->waits, &err);

	if (!sleeper)
		return err;
	if (lie_down(domain, sleeper, condition)) {
		struct pollfd fds[] = { { .fd = sleeper->wake_fd, .events = POLLIN },
					{ .fd = domain->waits.alarm.fd, .events = POLLIN } };

		braid_fi_unlock(domain);
		if (braid_poll_until(fds, ARRAY_SIZE(fds), deadline) < 0 &&
		    condition->interruptible)
			err = -FI_ETIMEDOUT;
		braid_fi_lock(domain);
		list_remove(&sleeper->in_asleep);
	}
	sleeper->lent = false;
	return err;
}

static int yield(struct braid_fi_domain *domain)
{
	braid_fi_unlock(domain);
	sched_yield();
	braid_fi_lock(domain);
	return 0;
}

int braid_fi_await(struct braid_fi_domain *domain, enum fi_wait_obj kind,
		   const struct braid_fi_condition *condition, uint64_t deadline)
{
	bool polls = kind == FI_WAIT_YIELD || !deadline;
	int err = 0;

	while (!err && !is_met(condition)) {
		/* To take the soft NIC from its service thread, only to sleep, would be slower. */
		if (polls)
			msg_engine_progress(domain->engine);
		else
			msg_engine_collect(domain->engine);
		if (is_met(condition))
			break;
		if (!deadline || braid_now() >= deadline)
			return -FI_ETIMEDOUT;
		err = polls ? yield(domain) : doze(domain, condition, deadline);
	}
	return err;
}

int braid_fi_wait_try(struct braid_fi_domain *domain, struct braid_fi_wait *wait,
		      const struct braid_fi_condition *condition)
{
	if (!wait->sleeper)
		return -FI_EINVAL;
	msg_engine_collect(domain->engine);
	return !is_met(condition) && lie_down(domain, wait->sleeper, condition) ? 0 : -FI_EAGAIN;
}

uint64_t braid_fi_deadline(int timeout)
{
	if (timeout <= 0)
		return timeout ? NEVER : 0;
	return braid_now() + (uint64_t)timeout * MSEC;
}

bool braid_fi_wait_offered(enum fi_wait_obj kind)
{
	if (kind == FI_WAIT_NONE || kind == FI_WAIT_UNSPEC || kind == FI_WAIT_FD ||
	    kind == FI_WAIT_YIELD)
		return true;
	braid_warn("cannot open a queue or counter with that kind of wait object "
		   "(use FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_YIELD or FI_WAIT_NONE)");
	return false;
}

static int open_descriptor(struct braid_fi_waits *waits, struct braid_fi_wait *wait)
{
	int err = 0;
	struct braid_fi_sleeper *sleeper = borrow_sleeper(waits, &err);

	if (!sleeper)
		return err;
	err = descriptors_join(sleeper->wake_fd, waits->alarm.fd, &sleeper->wait_fd);
	if (err) {
		free_sleeper(sleeper);
		return cannot_wait(err);
	}
	/* Behind the spare ones, so that borrowing those stays quick. */
	list_move_to_end(&waits->all, &sleeper->in_all);
	wait->sleeper = sleeper;
	return 0;
}

int braid_fi_wait_open(struct braid_fi_domain *domain, struct braid_fi_wait *wait,
		       enum fi_wait_obj kind)
{
	int err;

	*wait = (struct braid_fi_wait){ .kind = kind };
	if (kind != FI_WAIT_FD)
		return braid_fi_wait_offered(kind) ? 0 : -FI_ENOSYS;
	braid_fi_lock(domain);
	err = open_descriptor(&domain->waits, wait);
	braid_fi_unlock(domain);
	return err;
}

void braid_fi_wait_close(struct braid_fi_domain *domain, struct braid_fi_wait *wait)
{
	if (!wait->sleeper)
		return;
	braid_fi_lock(domain);
	free_sleeper(wait->sleeper);
	braid_fi_unlock(domain);
}

int braid_fi_wait_describe(enum fi_wait_obj kind, int fd, int command, void *argument)
{
	if (command != FI_GETWAIT && command != FI_GETWAITOBJ)
		return -FI_ENOSYS;
	if (!argument)
		return -FI_EINVAL;
	if (command == FI_GETWAITOBJ)
		*(enum fi_wait_obj *)argument = kind;
	else if (kind == FI_WAIT_FD)
		*(int *)argument = fd;
	else
		return -FI_ENODATA;
	return 0;
}

int braid_fi_wait_control(const struct braid_fi_wait *wait, int command, void *argument)
{
	return braid_fi_wait_describe(wait->kind, wait->sleeper ? wait->sleeper->wait_fd : -1,
				      command, argument);
}
