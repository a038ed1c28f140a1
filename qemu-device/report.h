/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* braid-nic's diagnostics, on standard error. */
#ifndef BRAID_QEMU_REPORT_H
#define BRAID_QEMU_REPORT_H

/* Prints one line. The rate is limited, because a guest can cause messages at will. */
void report(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
