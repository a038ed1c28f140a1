/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Diagnostics. The front end that is loaded chooses where they go, such as libfabric's logger. */
#ifndef BRAID_UTIL_LOG_H
#define BRAID_UTIL_LOG_H

#include "util/base.h"

enum braid_log_level {
	BRAID_LOG_WARN, /* something failed, or a slower way had to be taken */
	BRAID_LOG_INFO, /* a step in an object's life: an endpoint opens, a peer says goodbye */
	BRAID_LOG_DEBUG, /* a rare protocol event, but never one that each message causes */
};

struct braid_log_sink {
	bool (*enabled)(enum braid_log_level level);
	void (*write)(enum braid_log_level level, const char *function, int line, const char *text);
	/* Takes the texts of braid_warn() in place of standard error. It may be NULL. */
	void (*warn)(const char *text);
};

/* The sink must last as long as the process. Until one is set, only braid_warn() prints. */
void braid_log_set_sink(const struct braid_log_sink *sink);

bool braid_log_enabled(enum braid_log_level level) __attribute__((cold));
void braid_log_write(enum braid_log_level level, const char *function, int line, const char *format,
		     ...) __attribute__((format(printf, 4, 5), cold));

/* The arguments are evaluated only if the level is on. The text has no newline. */
#define braid_log(level, ...)                                                                 \
	(braid_log_enabled(level) ? braid_log_write(level, __func__, __LINE__, __VA_ARGS__) : \
				    (void)0)

/*
 * Prints "braid: TEXT" on standard error at any log level, because the user must act on it.
 * Each distinct text is printed once in a process.
 */
void braid_warn(const char *format, ...) __attribute__((format(printf, 1, 2), cold));

#endif
