/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* How many worker threads the NCCL plugin and braid-switch start, each with a soft NIC. */
#ifndef BRAID_UTIL_WORKERS_H
#define BRAID_UTIL_WORKERS_H

#include <stdint.h>

#include "util/error.h"

#define BRAID_MAX_WORKER_THREADS 16

/* Parses a count. An empty text or "auto" sizes the pool from the CPUs that the process may use. */
int braid_parse_workers(const char *text, uint32_t *count, struct braid_error *error);

#endif
