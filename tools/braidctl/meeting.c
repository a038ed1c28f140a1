// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/braidctl/meeting.h"

#include <errno.h>
#include <netinet/in.h>
#include <unistd.h>

static const struct timeval patience = { .tv_sec = 10 };

static int open_socket(const struct braid_host *host, bool listens)
{
	struct sockaddr_storage address;
	socklen_t size = braid_host_to_sockaddr(host, &address);
	int fd = socket(address.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0), err;

	if (fd < 0)
		return -errno;
	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ true }, sizeof(int));
	setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){ false }, sizeof(int));
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
	if (listens ? !bind(fd, (struct sockaddr *)&address, size) && !listen(fd, 1) :
		      !connect(fd, (struct sockaddr *)&address, size))
		return fd;
	err = errno == EINPROGRESS ? -ETIMEDOUT : -errno;
	close(fd);
	return err;
}

int meeting_listen(struct braid_service *where, struct braid_error *error)
{
	struct braid_host host = { .port = where->port };
	struct sockaddr_storage bound;
	int fd;

	if (*where->name && braid_resolve(where, true, &host, error))
		return -EINVAL;
	fd = open_socket(&host, true);
	if (fd == -EAFNOSUPPORT && !*where->name && !braid_parse_host("0.0.0.0", &host, error))
		fd = open_socket(&(struct braid_host){ host.ip, where->port }, true);
	if (fd < 0)
		return braid_fail(error, fd, "cannot listen on TCP port %u: %s (name another)",
				  where->port, strerror(-fd));
	if (!getsockname(fd, (struct sockaddr *)&bound, &(socklen_t){ sizeof(bound) }) &&
	    braid_host_from_sockaddr((struct sockaddr *)&bound, &host))
		where->port = host.port;
	return fd;
}

int meeting_call(const struct braid_service *where, struct braid_error *error)
{
	struct braid_host host;
	int fd = braid_resolve(where, true, &host, error);

	if (fd)
		return fd;
	fd = open_socket(&host, false);
	if (fd >= 0)
		return fd;
	return braid_fail(
		error, fd,
		"cannot reach TCP port %u of %.80s: %s (run braidctl ping --listen there first)",
		where->port, where->name, strerror(-fd));
}

bool meeting_swap(int fd, const void *own, void *theirs, size_t size)
{
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
	return send(fd, own, size, MSG_NOSIGNAL) == (ssize_t)size &&
	       recv(fd, theirs, size, MSG_WAITALL) == (ssize_t)size;
}
