/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The --commands interface, which injects faults and reads counters while the NIC runs. Each line on
 * standard input is a command, and gets one line of reply on standard output.
 */
#ifndef BRAID_QEMU_COMMANDS_H
#define BRAID_QEMU_COMMANDS_H

#include "nic/link/faults.h"
#include "nic/link/udp_link.h"
#include "qemu-device/function.h"

#define MAX_COMMAND_SIZE 512

struct commands {
	int fd; /* -1 if commands are off, or the input has ended */
	struct function *function;
	struct braid_udp_link *link;
	struct braid_fault_spec faults; /* in force while the link is up */
	bool link_down;
	size_t length; /* of the line read so far; bytes that do not fit are dropped */
	char line[MAX_COMMAND_SIZE];
};

/* Reads once, and executes each complete line. The link must have been opened with faults. */
void commands_serve(struct commands *commands);

static inline bool commands_link_is_down(const struct commands *commands)
{
	return commands->link_down || commands->function->absent;
}

#endif
