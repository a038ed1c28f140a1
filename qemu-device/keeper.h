/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * A second process, which hangs up on the client gently however we end. Closing a
 * socket that has unread bytes resets the connection, and on that QEMU 11.1 aborts.
 */
#ifndef BRAID_QEMU_KEEPER_H
#define BRAID_QEMU_KEEPER_H

#include "lib/error.h"

/*
 * Returns a descriptor, on whose closing the keeper ends, or a negative errno. It
 * inherits whatever is open, so start it first.
 */
int keeper_start(struct braid_error *error);

/* Has it hang up on the client that it kept until now, and keep this one, which may be -1. */
void keeper_keep(int keeper, int client);

#endif
