/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* An error message for the user, which names what failed, the cause and the remedy. */
#ifndef BRAID_UTIL_ERROR_H
#define BRAID_UTIL_ERROR_H

struct braid_error {
	char text[320]; /* without "braid: " or a newline */
};

/* Formats the message, and returns code, which is a negative errno. */
int braid_fail(struct braid_error *error, int code, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

#endif
