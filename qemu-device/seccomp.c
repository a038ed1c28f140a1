// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "qemu-device/seccomp.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/base.h"

#if defined(__x86_64__)
#define ARCHITECTURE AUDIT_ARCH_X86_64
#elif defined(__aarch64__)
#define ARCHITECTURE AUDIT_ARCH_AARCH64
#else
#error "the seccomp filter knows only x86-64 and arm64"
#endif

/* Both are little-endian, so an argument's low half comes first. */
#define LOW(index) offsetof(struct seccomp_data, args[index])
#define HIGH(index) (LOW(index) + sizeof(uint32_t))

#define LOAD(offset) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset)
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define SKIP_UNLESS(value, count) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, count)
#define LOAD_CALL LOAD(offsetof(struct seccomp_data, nr))

/* Each rule finds the call's number loaded, and leaves it so for the next. */
#define ALLOW(call) SKIP_UNLESS(SYS_##call, 1), RETURN(SECCOMP_RET_ALLOW)
#define ALLOW_IF(call, word, mask, value)                                                  \
	SKIP_UNLESS(SYS_##call, 5), LOAD(word), BPF_STMT(BPF_ALU | BPF_AND | BPF_K, mask), \
		SKIP_UNLESS(value, 1), RETURN(SECCOMP_RET_ALLOW), LOAD_CALL
#define ALLOW_IF_BOTH(call, word, value, other_word, other_value)                        \
	SKIP_UNLESS(SYS_##call, 6), LOAD(word), SKIP_UNLESS(value, 3), LOAD(other_word), \
		SKIP_UNLESS(other_value, 1), RETURN(SECCOMP_RET_ALLOW), LOAD_CALL

#define DATAGRAM (SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC)

/* The call has not been made. Only write() and raise() are safe here. */
static void on_refusal(int number, siginfo_t *info, void *context)
{
	char text[] = "braid-nic: its seccomp filter forbids system call 000 (see --no-seccomp)\n";
	char *digit = strchr(text, '(') - 2;

	for (unsigned int call = info->si_syscall; *digit != ' '; call /= 10)
		*digit-- = (char)('0' + call % 10);
	while (write(STDERR_FILENO, text, sizeof(text) - 1) < 0 && errno == EINTR)
		;
	raise(number);
}

static int install(struct sock_filter *rules, size_t count, struct braid_error *error)
{
	const struct sock_fprog program = { (unsigned short)count, rules };
	const struct sigaction action = { .sa_sigaction = on_refusal,
					  .sa_flags = SA_SIGINFO | SA_RESETHAND };

	if (sigaction(SIGSYS, &action, NULL) || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
		return braid_fail(
			error, -errno,
			"cannot install the seccomp filter: %s (--no-seccomp does without)",
			strerror(errno));
	return 0;
}

int seccomp_confine(struct braid_error *error)
{
	struct sock_filter rules[] = {
		/* Another architecture's numbers mean other calls. */
		LOAD(offsetof(struct seccomp_data, arch)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ARCHITECTURE, 1, 0),
		RETURN(SECCOMP_RET_KILL_PROCESS),
		LOAD_CALL,

		/* The main loop. */
		ALLOW(ppoll),
		ALLOW(sched_yield),
		ALLOW(recvmmsg),
		ALLOW(sendmmsg),
		ALLOW(sendto),
		ALLOW(recvmsg),
		ALLOW(read),
		ALLOW(write),
		ALLOW(clock_gettime),
		ALLOW(getrandom),

		/* Clients come and go, with their memory and their interrupts. */
		ALLOW(accept4),
		ALLOW(sendmsg), /* to the keeper */
		ALLOW(close),
		ALLOW(fstat),
		ALLOW_IF(newfstatat, LOW(3), UINT32_MAX, AT_EMPTY_PATH),
		ALLOW_IF(fcntl, LOW(1), UINT32_MAX, F_SETFL),

		/* A path's socket is opened at its first use, if the descriptor limit is far. */
		ALLOW_IF_BOTH(socket, LOW(0), AF_INET, LOW(1), DATAGRAM),
		ALLOW_IF_BOTH(socket, LOW(0), AF_INET6, LOW(1), DATAGRAM),
		ALLOW(setsockopt),
		ALLOW(bind),
		ALLOW(connect),
		ALLOW(getsockname),
		ALLOW_IF_BOTH(prlimit64, LOW(2), 0, HIGH(2), 0),

		/* Memory, but no new code. */
		ALLOW_IF(mmap, LOW(2), PROT_EXEC, 0),
		ALLOW_IF(mprotect, LOW(2), PROT_EXEC, 0),
		ALLOW(mremap),
		ALLOW(munmap),
		ALLOW(madvise),
		ALLOW(brk),

		/* Signals, and what the C library needs for its locks and for abort(). */
		ALLOW(rt_sigaction),
		ALLOW(rt_sigprocmask),
		ALLOW(rt_sigreturn),
		ALLOW(restart_syscall),
		ALLOW(futex),
		ALLOW(writev),
		ALLOW(getpid),
		ALLOW(gettid),
		ALLOW_IF(tgkill, LOW(0), UINT32_MAX, getpid()),

	/* The end, with the socket's removal. */
#ifdef SYS_unlink
		ALLOW(unlink),
#else
		ALLOW_IF(unlinkat, LOW(2), UINT32_MAX, 0),
#endif
		ALLOW(exit_group),

#ifdef __SANITIZE_ADDRESS__
		/* The sanitizers read their own files, and trace the process to look for leaks. */
		ALLOW(sigaltstack),
		ALLOW(openat),
		ALLOW(readlinkat),
		ALLOW(newfstatat),
		ALLOW(lseek),
		ALLOW(getdents64),
		ALLOW(fcntl),
		ALLOW(ioctl),
		ALLOW(pipe2),
		ALLOW(prctl),
		ALLOW(clone),
		ALLOW(ptrace),
		ALLOW(wait4),
		ALLOW(getppid),
		ALLOW(exit),
#ifdef SYS_open
		ALLOW(open),
		ALLOW(readlink),
		ALLOW(stat),
		ALLOW(getdents),
		ALLOW(pipe),
#endif
#endif
		RETURN(SECCOMP_RET_TRAP),
	};

	return install(rules, ARRAY_SIZE(rules), error);
}
