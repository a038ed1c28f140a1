/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The close helper is a second process (braid-keeper) that holds a duplicate of the client's
 * socket, and drains the socket before closing it. That works however braid-nic ends, even by
 * SIGKILL.
 *
 * It exists for one bug: closing a Unix socket that has unread bytes gives the peer ECONNRESET, and
 * QEMU 11.1's vfio-user client aborts on that error, which kills the guest. Delete the helper once
 * the oldest QEMU that Braid supports treats ECONNRESET like an orderly close. To check a QEMU,
 * stop braid-nic, let the guest ring a doorbell, and send SIGKILL to the helper and then to
 * braid-nic.
 */
#ifndef BRAID_QEMU_DEVICE_CLOSE_HELPER_H
#define BRAID_QEMU_DEVICE_CLOSE_HELPER_H

#include "util/error.h"

/*
 * Forks the helper. Returns a socket to it, whose closing ends the helper, or a negative errno. The
 * helper inherits every open descriptor, so start it before opening any.
 */
int close_helper_start(struct braid_error *error);

/* Makes the helper close the previous client's socket and hold this one, which may be -1. */
void close_helper_set_client(int close_helper, int client);

#endif
