/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* What the user must hear about, whatever libfabric's log level. */
#ifndef BRAID_WARN_H
#define BRAID_WARN_H

/* Prints "braid: TEXT" on standard error, unless this process has said the same before. */
void braid_warn(const char *format, ...) __attribute__((format(printf, 1, 2), cold));

#endif
