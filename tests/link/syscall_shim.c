// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/link/syscall_shim.h"

#include <dlfcn.h>
#include <errno.h>
#include <sys/socket.h>

#include "tests/link/fixture.h"

#define REAL(function) ((typeof(&(function)))dlsym(RTLD_NEXT, #function))

struct shim shim;

uint16_t port_of(int fd)
{
	struct sockaddr_storage address;
	socklen_t length = sizeof(address);
	struct braid_sockaddr addr;

	assert_int_equal(getsockname(fd, (struct sockaddr *)&address, &length), 0);
	braid_sockaddr_from_posix((struct sockaddr *)&address, &addr);
	return addr.port;
}

static bool takes_packets(int fd)
{
	shim.calls++;
	shim.last_sender = fd;
	return !shim.full && !(shim.full_port && shim.full_port == port_of(fd));
}

int sendmmsg(int fd, struct mmsghdr *messages, unsigned int len, int flags)
{
	bool gso = messages->msg_hdr.msg_controllen;
	bool full = !takes_packets(fd);

	shim.gso_sends += gso;
	if (!full && !(gso && shim.gso_error))
		return REAL(sendmmsg)(fd, messages, len, flags);
	errno = full ? EAGAIN : shim.gso_error;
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
	shim.binds++;
	return REAL(bind)(fd, addr, len);
}

int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
	int err = REAL(clock_gettime)(clock_id, tp);

	if (clock_id == CLOCK_REALTIME)
		tp->tv_sec += shim.clock_step;
	return err;
}

int recvmmsg(int fd, struct mmsghdr *messages, unsigned int len, int flags, struct timespec *tmo)
{
	shim.calls++;
	return REAL(recvmmsg)(fd, messages, len, flags, tmo);
}
