/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Lets a guest detect the death of braid-nic. A word of guest memory is registered as a robust
 * futex, which the host's kernel changes when this process ends, even by SIGKILL.
 *
 * The guest has no other safe way to tell a dead NIC from a stopped one. It cannot probe a
 * register, because QEMU drops the connection to a server that leaves a read unanswered.
 */
#ifndef BRAID_QEMU_ROBUST_FUTEX_H
#define BRAID_QEMU_ROBUST_FUTEX_H

#include <stdint.h>

/* Replaces this thread's robust list, so the thread must not use robust pthread mutexes. */
void robust_futex_init(void);

/* Stores our thread id in the word. The kernel clears its FUTEX_TID_MASK bits when we exit. */
void robust_futex_register(uint32_t *word);
/* After this call, the kernel no longer touches the word. */
void robust_futex_unregister(void);

#endif
