// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "util/system.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <time.h>
#include <unistd.h>

#include "util/base.h"

uint64_t braid_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * SEC + (uint64_t)now.tv_nsec;
}

int braid_poll_until(struct pollfd *fds, nfds_t count, uint64_t deadline)
{
	uint64_t left = deadline - min_u64(deadline, braid_now());
	struct timespec timeout = { .tv_sec = (time_t)(left / SEC), .tv_nsec = (long)(left % SEC) };

	return ppoll(fds, count, deadline == NEVER ? NULL : &timeout, NULL);
}

uint64_t braid_random(void *unused)
{
	uint64_t value;

	while (getrandom(&value, sizeof(value), 0) != sizeof(value)) {
		/* Going on with guessable keys would be worse than stopping. */
		if (errno != EINTR) {
			perror("braid: cannot make a key: getrandom");
			abort();
		}
	}
	return value;
}

int braid_start_thread(pthread_t *thread, void *(*run)(void *), void *argument)
{
	sigset_t all, saved;
	int err;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	err = pthread_create(thread, NULL, run, argument);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	return -err;
}

int braid_catch_signals(int also, struct braid_error *error)
{
	sigset_t signals;
	int fd;

	signal(SIGPIPE, SIG_IGN);
	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	if (also)
		sigaddset(&signals, also);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	fd = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
	return fd < 0 ? braid_fail(error, -errno, "cannot catch signals: %s", strerror(errno)) : fd;
}

int keep_if_spare(int fd)
{
	struct rlimit limit;

	if (fd < 0 || getrlimit(RLIMIT_NOFILE, &limit) || (rlim_t)fd < limit.rlim_cur / 2)
		return fd;
	close(fd);
	return -1;
}

void close_fd(int *fd)
{
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
}
