// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "qemu-device/listener.h"

#include <errno.h>
#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define BACKLOG 4

/*
 * Returns whether a dead server left this socket. Connecting with the wrong socket type gives
 * EPROTOTYPE from a live server, which does not notice, and ECONNREFUSED from a dead one.
 */
static bool is_stale(const struct sockaddr_un *address)
{
	struct stat status;
	bool refused;
	int fd;

	if (lstat(address->sun_path, &status) || !S_ISSOCK(status.st_mode))
		return false;
	fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return false;
	refused = connect(fd, (const struct sockaddr *)address, sizeof(*address)) &&
		  errno == ECONNREFUSED;
	close(fd);
	return refused;
}

static int listen_at(const struct sockaddr_un *address)
{
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return -errno;
	if (bind(fd, (const struct sockaddr *)address, sizeof(*address)) || listen(fd, BACKLOG)) {
		int err = -errno;

		close(fd);
		return err;
	}
	return fd;
}

int listener_open(const char *path, struct braid_error *error)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int fd;

	if (strlen(path) >= sizeof(address.sun_path))
		return braid_fail(
			error, -ENAMETOOLONG,
			"cannot make the socket %.120s: its path may have at most %zu bytes (choose a shorter one)",
			path, sizeof(address.sun_path) - 1);
	memcpy(address.sun_path, path, strlen(path));
	if (is_stale(&address))
		unlink(path);
	fd = listen_at(&address);
	if (fd == -EADDRINUSE)
		return braid_fail(
			error, fd,
			"cannot make the socket %s: another server or a file is there (choose another path)",
			path);
	if (fd < 0)
		return braid_fail(error, fd, "cannot make the socket %s: %s", path, strerror(-fd));
	return fd;
}

void listener_close(int fd, const char *path)
{
	unlink(path);
	close(fd);
}
