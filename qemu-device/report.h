/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Messages on standard error. */
#ifndef BRAID_QEMU_REPORT_H
#define BRAID_QEMU_REPORT_H

/* Prints one line. A guest can provoke these at will, so only so many a minute get through. */
void report(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
