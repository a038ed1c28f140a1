/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Confines braid-nic to the system calls that it needs once it is set up. */
#ifndef BRAID_QEMU_SECCOMP_H
#define BRAID_QEMU_SECCOMP_H

#include "lib/error.h"

/* From now on any other call is named on standard error, and ends the process with SIGSYS. */
int seccomp_confine(struct braid_error *error);

#endif
