// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Installs braid-nic's seccomp filter, and makes the call that argv[1] names, for
 * test_braid_nic.py.
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/inet.h"
#include "nic/link/udp.h"
#include "qemu-device/seccomp.h"

/* Each call has an invalid argument, so it would be harmless even if the filter allowed it. */
static const struct {
	const char *name;
	long number;
	long arguments[4];
} calls[] = {
	{ "open", SYS_openat, { AT_FDCWD } },
	{ "exec", SYS_execve, { 0 } },
	{ "clone", SYS_clone, { -1 } },
	{ "listen", SYS_listen, { -1 } },
	{ "tcp-socket", SYS_socket, { AF_INET, SOCK_STREAM, -1 } },
	{ "unix-socket", SYS_socket, { AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, -1 } },
	{ "map-code", SYS_mmap, { 0, 0, PROT_READ | PROT_EXEC } },
	{ "make-code", SYS_mprotect, { 1, 0, PROT_READ | PROT_EXEC } },
	{ "signal-another", SYS_tgkill, { 0 } },
	{ "set-owner", SYS_fcntl, { -1, F_SETOWN } },
	{ "set-limit", SYS_prlimit64, { 0, -1, 1L << 32 } },
};

/* Opens a UDP socket, as the link does when a flow first uses another path. */
static bool opens_a_path(void)
{
	struct braid_error error;
	struct udp_paths paths;
	struct braid_sockaddr local;

	if (braid_parse_sockaddr("127.0.0.1", &local, &error))
		return false;
	udp_paths_init(&paths, -1, &local.ip, (struct braid_ports){ 0 });
	return udp_path_open(&paths, 1, 0) == 1;
}

int main(int argc, char **argv)
{
	struct braid_error error;

	if (argc != 2 || setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 }) ||
	    install_seccomp_filter(&error))
		return EXIT_FAILURE;
	if (!strcmp(argv[1], "abort"))
		abort();
	if (!strcmp(argv[1], "path"))
		return opens_a_path() ? EXIT_SUCCESS : EXIT_FAILURE;
	for (size_t i = 0; i < ARRAY_SIZE(calls); i++) {
		const long *arguments = calls[i].arguments;

		if (strcmp(argv[1], calls[i].name) != 0)
			continue;
		fprintf(stderr, "trying %03ld\n", calls[i].number);
		syscall(calls[i].number, arguments[0], arguments[1], arguments[2], arguments[3]);
		return EXIT_SUCCESS;
	}
	return EXIT_FAILURE;
}
