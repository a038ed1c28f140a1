/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The one thread: serves the client, feeds the NIC, and decides when to poll and when to sleep. */
#ifndef BRAID_QEMU_LOOP_H
#define BRAID_QEMU_LOOP_H

#include "nic/link/link.h"
#include "qemu-device/commands.h"
#include "qemu-device/function.h"

/* Returns once stop_fd is readable. */
void loop_run(struct function *function, struct braid_link *link, struct commands *commands,
	      int listener, int keeper, int stop_fd);

#endif
