/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Confines braid-nic to the system calls that it needs once it is set up. */
#ifndef BRAID_QEMU_SECCOMP_H
#define BRAID_QEMU_SECCOMP_H

#include "util/error.h"

/* After this, any other system call is reported on standard error and raises a fatal SIGSYS. */
int install_seccomp_filter(struct braid_error *error);

#endif
