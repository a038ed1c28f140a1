// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/device/alarm.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "lib/system.h"

#define SOURCES 3

static int include(int set, int fd)
{
	struct epoll_event event = { .events = EPOLLIN, .data.fd = fd };

	return epoll_ctl(set, EPOLL_CTL_ADD, fd, &event) ? -errno : 0;
}

int descriptors_join(int first, int second, int *either)
{
	int err;

	*either = epoll_create1(EPOLL_CLOEXEC);
	if (*either < 0)
		return -errno;
	err = include(*either, first) ?: include(*either, second);
	if (err)
		descriptor_close(either);
	return err;
}

static int open_sources(struct alarm *alarm, int interrupt_fd)
{
	alarm->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
	if (alarm->timer_fd < 0)
		return -errno;
	alarm->bell_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	if (alarm->bell_fd < 0)
		return -errno;
	return descriptors_join(alarm->timer_fd, alarm->bell_fd, &alarm->fd) ?:
		       include(alarm->fd, interrupt_fd);
}

int alarm_open(struct alarm *alarm, int interrupt_fd)
{
	int err;

	*alarm = (struct alarm){ .fd = -1, .timer_fd = -1, .bell_fd = -1, .due = NEVER };
	err = open_sources(alarm, interrupt_fd);
	if (err)
		alarm_close(alarm);
	return err;
}

void alarm_close(struct alarm *alarm)
{
	descriptor_close(&alarm->fd);
	descriptor_close(&alarm->timer_fd);
	descriptor_close(&alarm->bell_fd);
}

static void drain(struct alarm *alarm, int fd)
{
	uint64_t event;

	while (read(fd, &event, sizeof(event)) > 0)
		;
	/* A removed device's descriptor would stay ready for ever. */
	if (errno == EIO)
		epoll_ctl(alarm->fd, EPOLL_CTL_DEL, fd, NULL);
	if (fd == alarm->timer_fd)
		alarm->due = NEVER;
}

void alarm_silence(struct alarm *alarm)
{
	struct epoll_event events[SOURCES];
	int count = epoll_wait(alarm->fd, events, SOURCES, 0);

	for (int i = 0; i < count; i++)
		drain(alarm, events[i].data.fd);
}

void alarm_ring_by(struct alarm *alarm, uint64_t due)
{
	const struct itimerspec when = { .it_value = { (time_t)(due / SEC), (long)(due % SEC) } };

	if (due >= alarm->due)
		return;
	alarm->due = due;
	timerfd_settime(alarm->timer_fd, TFD_TIMER_ABSTIME, &when, NULL);
}

void alarm_ring(const struct alarm *alarm)
{
	eventfd_write(alarm->bell_fd, 1);
}
