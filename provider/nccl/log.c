// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/nccl/log.h"

#include <stdarg.h>
#include <stdio.h>

#define FORMAT "NET/Braid: %s"

static nccl_logger *nccl_log;

/* NCCL cannot be asked for its level, and filters by itself. Its release builds drop traces. */
static bool is_enabled(enum braid_log_level level)
{
	return level <= BRAID_LOG_INFO;
}

static void write_line(enum braid_log_level level, const char *function, int line, const char *text)
{
	nccl_log(NCCL_LOG_INFO, NCCL_LOG_NET, function, line, FORMAT, text);
}

static void warn(const char *text)
{
	nccl_log(NCCL_LOG_WARN, NCCL_LOG_NET, "braid", 0, FORMAT, text);
}

void nccl_log_start(nccl_logger *logger)
{
	static const struct braid_log_sink sink = { is_enabled, write_line, warn };

	nccl_log = logger;
	braid_log_set_sink(&sink);
}

enum nccl_result nccl_fail(enum nccl_result result, const char *format, ...)
{
	va_list arguments;
	char text[512];

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	warn(text);
	return result;
}
