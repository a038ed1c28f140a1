/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The Unix socket to which QEMU connects. */
#ifndef BRAID_QEMU_LISTENER_H
#define BRAID_QEMU_LISTENER_H

#include "lib/error.h"

/* Replaces a socket that a dead server left, but nothing else. Returns an fd or a negative errno. */
int listener_open(const char *path, struct braid_error *error);
void listener_close(int fd, const char *path);

#endif
