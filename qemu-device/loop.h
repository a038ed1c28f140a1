/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* braid-nic's main loop. Its only thread serves the vfio-user client and runs the NIC. */
#ifndef BRAID_QEMU_LOOP_H
#define BRAID_QEMU_LOOP_H

#include "nic/link/udp_link.h"
#include "qemu-device/commands.h"
#include "qemu-device/function.h"

/* Runs until stop_fd is readable, and then lingers so that peers get the NIC's last ACKs. */
void loop_run(struct function *function, struct braid_udp_link *link, struct commands *commands,
	      int listener, int close_helper, int stop_fd);

#endif
