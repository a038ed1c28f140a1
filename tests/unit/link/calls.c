// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/unit/link/calls.h"

#include <dlfcn.h>
#include <errno.h>
#include <sys/socket.h>

#include "tests/unit/link/rig.h"

#define REAL(function) ((typeof(&(function)))dlsym(RTLD_NEXT, #function))

struct kernel kernel;

uint16_t port_of(int fd)
{
	struct sockaddr_storage address;
	socklen_t length = sizeof(address);
	struct braid_host host;

	assert_int_equal(getsockname(fd, (struct sockaddr *)&address, &length), 0);
	braid_host_from_sockaddr((struct sockaddr *)&address, &host);
	return host.port;
}

static bool takes_packets(int fd)
{
	kernel.calls++;
	kernel.last_sender = fd;
	return !kernel.full && !(kernel.full_port && kernel.full_port == port_of(fd));
}

int sendmmsg(int fd, struct mmsghdr *messages, unsigned int len, int flags)
{
	bool gso = messages->msg_hdr.msg_controllen;
	bool full = !takes_packets(fd);

	kernel.gso_sends += gso;
	if (!full && !(gso && kernel.gso_error))
		return REAL(sendmmsg)(fd, messages, len, flags);
	errno = full ? EAGAIN : kernel.gso_error;
	return -1;
}

ssize_t sendto(int fd, const void *buf, size_t n, int flags, __CONST_SOCKADDR_ARG addr,
	       socklen_t addr_len)
{
	if (takes_packets(fd))
		return REAL(sendto)(fd, buf, n, flags, addr, addr_len);
	errno = EAGAIN;
	return -1;
}

int bind(int fd, __CONST_SOCKADDR_ARG addr, socklen_t len)
{
	kernel.binds++;
	return REAL(bind)(fd, addr, len);
}

int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
	int err = REAL(clock_gettime)(clock_id, tp);

	if (clock_id == CLOCK_REALTIME)
		tp->tv_sec += kernel.clock_step;
	return err;
}

int recvmmsg(int fd, struct mmsghdr *messages, unsigned int len, int flags, struct timespec *tmo)
{
	kernel.calls++;
	return REAL(recvmmsg)(fd, messages, len, flags, tmo);
}
