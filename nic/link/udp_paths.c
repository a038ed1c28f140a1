// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Keeps a socket for each path: opens it at first use, connects it, and replaces it when stuck. */
#include <unistd.h>

#include "util/log.h"
#include "util/system.h"
#include "nic/link/udp.h"

/* A full socket is replaced once it has accepted nothing for this long. */
#define STUCK_TIMEOUT (20 * MSEC)
/* After a failure to open a socket, no other is opened for this long. */
#define OPEN_RETRY_INTERVAL SEC
/* Connecting saves a route lookup for each packet, and pays off after about this many. */
#define CONNECT_AFTER_PACKETS 16

void udp_paths_init(struct udp_paths *paths, int listener, const struct braid_ip *ip,
		    struct braid_ports range)
{
	*paths = (struct udp_paths){
		.ip = *ip, .range = range, .listener = listener, .listener_check_at = NEVER
	};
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
	paths->connect_caches[path] = (struct udp_connect_cache){ 0 };
	paths->fragmenting &= ~(1ULL << path);
}

void udp_paths_close(struct udp_paths *paths)
{
	for (unsigned int path = 0; path < BRAID_MAX_PATHS; path++)
		set_socket(paths, path, -1);
}

unsigned int udp_path_open(struct udp_paths *paths, unsigned int path, uint64_t now)
{
	if (paths->fds[path] < 0 && now >= paths->open_after) {
		paths->fds[path] = keep_if_spare(udp_open_source(&paths->ip, paths->range, path));
		if (paths->fds[path] < 0) {
			paths->open_after = now + OPEN_RETRY_INTERVAL;
			braid_log(BRAID_LOG_INFO, "no socket for path %u: sharing another's", path);
		}
	}
	/* Clearing the highest bits in turn spreads these paths over the sockets that exist. */
	for (unsigned int bit = BRAID_MAX_PATHS / 2; bit && paths->fds[path] < 0; bit /= 2)
		path &= ~bit;
	return path;
}

static bool connect_path(struct udp_paths *paths, unsigned int path,
			 const struct braid_sockaddr *to)
{
	struct sockaddr_storage address;
	socklen_t length = braid_sockaddr_to_posix(to, &address);

	/* The listener is never connected, since it would then receive from only one peer. */
	return paths->fds[path] != paths->listener &&
	       !connect(paths->fds[path], (struct sockaddr *)&address, length);
}

bool udp_path_try_connect(struct udp_paths *paths, unsigned int path,
			  const struct braid_sockaddr *to)
{
	struct udp_connect_cache *cache = &paths->connect_caches[path];

	if (!braid_sockaddr_equal(&cache->to, to))
		*cache = (struct udp_connect_cache){ .to = *to };
	if (cache->packets < CONNECT_AFTER_PACKETS && ++cache->packets == CONNECT_AFTER_PACKETS)
		cache->connected = connect_path(paths, path, to);
	return cache->connected;
}

void udp_path_allow_fragments(struct udp_paths *paths, unsigned int path, bool allowed)
{
	if (allowed == (bool)(paths->fragmenting >> path & 1))
		return;
	udp_allow_fragments(paths->fds[path], allowed);
	paths->fragmenting ^= 1ULL << path;
}

void udp_path_sent(struct udp_paths *paths, unsigned int path)
{
	paths->stuck_since[path] = NEVER;
}

/*
 * Packets for a neighbor that does not answer ARP stay charged to their socket for seconds, so a
 * few dead hosts can fill the socket and block the packets for all others. A new socket then takes
 * over the path. Path 0 goes back to the listener once that has room.
 */
void udp_path_full(struct udp_paths *paths, unsigned int path, uint64_t now)
{
	int fd;

	if (paths->stuck_since[path] == NEVER)
		paths->stuck_since[path] = now;
	if (now < paths->stuck_since[path] + STUCK_TIMEOUT)
		return;
	paths->stuck_since[path] = NEVER;
	fd = udp_open_source(&paths->ip, paths->range, path);
	if (fd < 0)
		return;
	braid_log(BRAID_LOG_INFO, "replacing the socket of path %u, which stays full", path);
	set_socket(paths, path, fd);
	if (!path)
		paths->listener_check_at = now + STUCK_TIMEOUT;
}

void udp_paths_restore_listener(struct udp_paths *paths, uint64_t now)
{
	struct pollfd listener = { .fd = paths->listener, .events = POLLOUT };

	if (likely(now < paths->listener_check_at))
		return;
	paths->listener_check_at = now + STUCK_TIMEOUT;
	if (braid_poll_until(&listener, 1, 0) < 1 || !(listener.revents & POLLOUT))
		return;
	paths->listener_check_at = NEVER;
	udp_allow_fragments(paths->listener, false);
	set_socket(paths, 0, paths->listener);
}
