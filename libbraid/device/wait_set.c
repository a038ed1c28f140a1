// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "libbraid/device/wait_set.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "util/system.h"

#define SOURCES 3

static int epoll_add(int epoll_fd, int fd)
{
	struct epoll_event event = { .events = EPOLLIN, .data.fd = fd };

	return epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &event) ? -errno : 0;
}

static int open_sources(struct wait_set *set, int interrupt_fd)
{
	set->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
	if (set->timer_fd < 0)
		return -errno;
	set->signal_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	if (set->signal_fd < 0)
		return -errno;
	set->fd = epoll_create1(EPOLL_CLOEXEC);
	if (set->fd < 0)
		return -errno;
	return epoll_add(set->fd, set->timer_fd)	  ?:
		       epoll_add(set->fd, set->signal_fd) ?:
							    epoll_add(set->fd, interrupt_fd);
}

int wait_set_open(struct wait_set *set, int interrupt_fd)
{
	int err;

	*set = (struct wait_set){ .fd = -1, .timer_fd = -1, .signal_fd = -1, .due = NEVER };
	err = open_sources(set, interrupt_fd);
	if (err)
		wait_set_close(set);
	return err;
}

void wait_set_close(struct wait_set *set)
{
	close_fd(&set->fd);
	close_fd(&set->timer_fd);
	close_fd(&set->signal_fd);
}

static void drain(struct wait_set *set, int fd)
{
	uint64_t event;

	while (read(fd, &event, sizeof(event)) > 0)
		;
	/* The descriptor of a removed device would stay readable for ever. */
	if (errno == EIO)
		epoll_ctl(set->fd, EPOLL_CTL_DEL, fd, NULL);
	if (fd == set->timer_fd)
		set->due = NEVER;
}

void wait_set_clear(struct wait_set *set)
{
	struct epoll_event events[SOURCES];
	int count = epoll_wait(set->fd, events, SOURCES, 0);

	for (int i = 0; i < count; i++)
		drain(set, events[i].data.fd);
}

void wait_set_signal_by(struct wait_set *set, uint64_t due)
{
	const struct itimerspec when = { .it_value = { (time_t)(due / SEC), (long)(due % SEC) } };

	if (due >= set->due)
		return;
	set->due = due;
	timerfd_settime(set->timer_fd, TFD_TIMER_ABSTIME, &when, NULL);
}

void wait_set_signal(const struct wait_set *set)
{
	eventfd_write(set->signal_fd, 1);
}
