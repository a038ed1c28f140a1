// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "qemu-device/seccomp.h"

#include <errno.h>
#include <fcntl.h>
#include <seccomp.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/base.h"

/* A system call that is allowed if all of its conditions hold. */
struct rule {
	int call;
	unsigned int condition_count;
	struct scmp_arg_cmp conditions[2];
};

/* clang-format off */
#define ALLOW(name) { .call = SYS_##name }
#define ALLOW_IF(name, condition) { SYS_##name, 1, { condition } }
#define ALLOW_IF_BOTH(name, first, second) { SYS_##name, 2, { first, second } }

/* The kernel ignores the high half of an int argument, so INT_IS() does too. */
#define INT_IS(index, value) { index, SCMP_CMP_MASKED_EQ, UINT32_MAX, value }
#define IS_NULL(index) { index, SCMP_CMP_EQ, 0, 0 }
#define LACKS(index, flag) { index, SCMP_CMP_MASKED_EQ, flag, 0 }
/* clang-format on */

#define DATAGRAM (SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC)

/* Names the forbidden call, which the kernel has not made. stdio is not async-signal-safe. */
static void on_sigsys(int number, siginfo_t *info, void *context)
{
	char text[] = "braid-nic: its seccomp filter forbids system call 000 (see --no-seccomp)\n";
	char *digit = strchr(text, '(') - 2;

	for (unsigned int call = info->si_syscall; *digit != ' '; call /= 10)
		*digit-- = (char)('0' + call % 10);
	while (write(STDERR_FILENO, text, sizeof(text) - 1) < 0 && errno == EINTR)
		;
	raise(number);
}

static int add_rules(scmp_filter_ctx filter)
{
	const struct rule rules[] = {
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

		/* Accepting a client, and taking the descriptors of its memory and interrupts. */
		ALLOW(accept4),
		ALLOW(sendmsg), /* to the close helper */
		ALLOW(close),
		ALLOW(fstat),
		ALLOW_IF(newfstatat, INT_IS(3, AT_EMPTY_PATH)),
		ALLOW_IF(fcntl, INT_IS(1, F_SETFL)),

		/* The link opens each path's UDP socket at first use, if RLIMIT_NOFILE allows. */
		ALLOW_IF_BOTH(socket, INT_IS(0, AF_INET), INT_IS(1, DATAGRAM)),
		ALLOW_IF_BOTH(socket, INT_IS(0, AF_INET6), INT_IS(1, DATAGRAM)),
		ALLOW(setsockopt),
		ALLOW(bind),
		ALLOW(connect),
		ALLOW(getsockname),
		ALLOW_IF(prlimit64, IS_NULL(2)), /* only to read a limit */

		/* Allocating and mapping memory, but none that is executable. */
		ALLOW_IF(mmap, LACKS(2, PROT_EXEC)),
		ALLOW_IF(mprotect, LACKS(2, PROT_EXEC)),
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
		ALLOW_IF(tgkill, INT_IS(0, getpid())),

	/* Removing the listening socket, and exiting. */
#ifdef SYS_unlink
		ALLOW(unlink),
#else
		ALLOW_IF(unlinkat, INT_IS(2, 0)),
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
	};
	int err = 0;

	for (size_t i = 0; i < ARRAY_SIZE(rules) && !err; i++)
		err = seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, rules[i].call,
					     rules[i].condition_count, rules[i].conditions);
	return err;
}

/* libseccomp also sets no_new_privs. SYSRAWRC makes it return the kernel's own errno. */
static int load_filter(void)
{
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_TRAP);
	int err;

	if (!filter)
		return -ENOMEM;
	err = seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS);
	err = err ?: seccomp_attr_set(filter, SCMP_FLTATR_API_SYSRAWRC, 1);
	err = err ?: add_rules(filter);
	err = err ?: seccomp_load(filter);
	seccomp_release(filter);
	return err;
}

int install_seccomp_filter(struct braid_error *error)
{
	const struct sigaction action = { .sa_sigaction = on_sigsys,
					  .sa_flags = SA_SIGINFO | SA_RESETHAND };
	int err = sigaction(SIGSYS, &action, NULL) ? -errno : load_filter();

	if (err)
		return braid_fail(error, err,
				  "cannot install the seccomp filter: %s (--no-seccomp skips it)",
				  strerror(-err));
	return 0;
}
