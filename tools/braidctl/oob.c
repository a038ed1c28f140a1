// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/braidctl/oob.h"

#include <errno.h>
#include <netinet/in.h>
#include <unistd.h>

static const struct timeval timeout = { .tv_sec = 10 };

static int open_socket(const struct braid_sockaddr *sockaddr, bool listens)
{
	struct sockaddr_storage address;
	socklen_t size = braid_sockaddr_to_posix(sockaddr, &address);
	int fd = socket(address.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0), err;

	if (fd < 0)
		return -errno;
	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ true }, sizeof(int));
	setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){ false }, sizeof(int));
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
	if (listens ? !bind(fd, (struct sockaddr *)&address, size) && !listen(fd, 1) :
		      !connect(fd, (struct sockaddr *)&address, size))
		return fd;
	err = errno == EINPROGRESS ? -ETIMEDOUT : -errno;
	close(fd);
	return err;
}

int oob_listen(struct braid_service *service, struct braid_error *error)
{
	struct braid_sockaddr sockaddr = { .port = service->port };
	struct sockaddr_storage bound;
	int fd;

	if (*service->name && braid_resolve(service, true, &sockaddr, error))
		return -EINVAL;
	fd = open_socket(&sockaddr, true);
	if (fd == -EAFNOSUPPORT && !*service->name &&
	    !braid_parse_sockaddr("0.0.0.0", &sockaddr, error))
		fd = open_socket(&(struct braid_sockaddr){ sockaddr.ip, service->port }, true);
	if (fd < 0)
		return braid_fail(error, fd, "cannot listen on TCP port %u: %s (name another)",
				  service->port, strerror(-fd));
	if (!getsockname(fd, (struct sockaddr *)&bound, &(socklen_t){ sizeof(bound) }) &&
	    braid_sockaddr_from_posix((struct sockaddr *)&bound, &sockaddr))
		service->port = sockaddr.port;
	return fd;
}

int oob_connect(const struct braid_service *service, struct braid_error *error)
{
	struct braid_sockaddr sockaddr;
	int fd = braid_resolve(service, true, &sockaddr, error);

	if (fd)
		return fd;
	fd = open_socket(&sockaddr, false);
	if (fd >= 0)
		return fd;
	return braid_fail(
		error, fd,
		"cannot reach TCP port %u of %.80s: %s (run braidctl ping --listen there first)",
		service->port, service->name, strerror(-fd));
}

bool oob_exchange(int fd, const void *local, void *remote, size_t size)
{
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
	return send(fd, local, size, MSG_NOSIGNAL) == (ssize_t)size &&
	       recv(fd, remote, size, MSG_WAITALL) == (ssize_t)size;
}
