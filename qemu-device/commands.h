/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Faults that are ordered while the NIC runs: a line on standard input, and one in answer. */
#ifndef BRAID_QEMU_COMMANDS_H
#define BRAID_QEMU_COMMANDS_H

#include "nic/link/faults.h"
#include "nic/link/link.h"
#include "qemu-device/function.h"

#define COMMAND_ROOM 512

struct commands {
	int fd; /* or -1, when no more can come */
	struct function *function;
	struct braid_link *link;
	struct braid_fault_spec faults; /* those of the link while it is up */
	bool link_down;
	size_t length; /* of the line so far, which is kept only as far as it fits */
	char line[COMMAND_ROOM];
};

/* Obeys the lines that one read completes. The link must have been opened with faults. */
void commands_serve(struct commands *commands);

static inline bool commands_cut_link(const struct commands *commands)
{
	return commands->link_down || commands->function->absent;
}

#endif
