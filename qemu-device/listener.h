/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The Unix socket to which QEMU connects. */
#ifndef BRAID_QEMU_LISTENER_H
#define BRAID_QEMU_LISTENER_H

#include "util/error.h"

/* Returns a listening socket or a negative errno. Only a dead server's socket is replaced. */
int listener_open(const char *path, struct braid_error *error);
void listener_close(int fd, const char *path);

#endif
