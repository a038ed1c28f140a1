/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Sends Braid's messages to NCCL's logger. */
#ifndef BRAID_PROVIDER_NCCL_LOG_H
#define BRAID_PROVIDER_NCCL_LOG_H

#include "util/log.h"
#include "provider/nccl/abi.h"

void nccl_log_start(nccl_logger *logger);
/* Logs a warning, which NCCL also keeps as its last error, and returns the result. */
enum nccl_result nccl_fail(enum nccl_result result, const char *format, ...)
	__attribute__((format(printf, 2, 3), cold));

#endif
