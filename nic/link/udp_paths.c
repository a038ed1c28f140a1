// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The sockets that packets are sent from. */
#include <sys/resource.h>
#include <unistd.h>

#include "nic/link/udp.h"

/* A full socket is given up once it has taken nothing for so long. */
#define STUCK_AFTER (20 * MSEC)
/* Once a socket has been refused, the next is asked for after this long. */
#define OPEN_AGAIN_AFTER SEC
/* Connecting spares each packet a route lookup, and pays for itself after about this many. */
#define HABIT 16

void udp_paths_init(struct udp_paths *paths, int listener, const struct braid_ip *ip,
		    struct braid_ports range)
{
	*paths = (struct udp_paths){ .ip = *ip, .range = range, .listener = listener };
	for (unsigned int path = 0; path < BRAID_MAX_PATHS; path++) {
		paths->fds[path] = path ? -1 : listener;
		paths->stuck_since[path] = NEVER;
	}
}

static void set_socket(struct udp_paths *paths, unsigned int path, int fd)
{
	if (paths->fds[path] >= 0 && paths->fds[path] != paths->listener)
		close(paths->fds[path]);
	paths->fds[path] = fd;
	paths->habits[path].connected = false;
}

void udp_paths_close(struct udp_paths *paths)
{
	for (unsigned int path = 0; path < BRAID_MAX_PATHS; path++)
		set_socket(paths, path, -1);
}

/* We can do with fewer paths, but the program around us cannot do without descriptors. */
static int open_spare_socket(const struct udp_paths *paths, unsigned int path)
{
	int fd = udp_open_source(&paths->ip, paths->range, path);
	struct rlimit limit;

	if (fd < 0 || getrlimit(RLIMIT_NOFILE, &limit) || (rlim_t)fd < limit.rlim_cur / 2)
		return fd;
	close(fd);
	return -1;
}

unsigned int udp_path_open(struct udp_paths *paths, unsigned int path, uint64_t now)
{
	if (paths->fds[path] < 0 && now >= paths->open_after) {
		paths->fds[path] = open_spare_socket(paths, path);
		if (paths->fds[path] < 0)
			paths->open_after = now + OPEN_AGAIN_AFTER;
	}
	/* Dropping the top bit shares the load among the sockets that there are. */
	for (unsigned int bit = BRAID_MAX_PATHS / 2; bit && paths->fds[path] < 0; bit /= 2)
		path &= ~bit;
	return path;
}

static bool connect_path(struct udp_paths *paths, unsigned int path, const struct braid_host *to)
{
	struct sockaddr_storage address;
	socklen_t length = braid_host_to_sockaddr(to, &address);

	/* A connected listener would hear nobody else, and another port may be another route. */
	if (paths->fds[path] == paths->listener) {
		int fd = braid_is_loopback(&paths->ip) ? open_spare_socket(paths, path) : -1;

		if (fd < 0)
			return false;
		set_socket(paths, path, fd);
	}
	return !connect(paths->fds[path], (struct sockaddr *)&address, length);
}

bool udp_path_aim(struct udp_paths *paths, unsigned int path, const struct braid_host *to)
{
	struct udp_habit *habit = &paths->habits[path];

	if (!braid_same_host(&habit->to, to))
		*habit = (struct udp_habit){ .to = *to };
	if (habit->packets < HABIT && ++habit->packets == HABIT)
		habit->connected = connect_path(paths, path, to);
	return habit->connected;
}

void udp_path_moved(struct udp_paths *paths, unsigned int path)
{
	paths->stuck_since[path] = NEVER;
}

/*
 * Packets for a neighbour that does not answer ARP stay charged to their socket
 * for seconds, so a few dead hosts can fill it and silence the rest. Source
 * ports identify nothing, so another socket does just as well.
 */
void udp_path_full(struct udp_paths *paths, unsigned int path, uint64_t now)
{
	int fd;

	if (paths->stuck_since[path] == NEVER)
		paths->stuck_since[path] = now;
	if (now < paths->stuck_since[path] + STUCK_AFTER)
		return;
	paths->stuck_since[path] = NEVER;
	fd = udp_open_source(&paths->ip, paths->range, path);
	if (fd >= 0)
		set_socket(paths, path, fd);
}
