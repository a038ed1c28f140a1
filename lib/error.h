/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Why something failed, in words for the user: the thing, the cause and the cure. */
#ifndef BRAID_LIB_ERROR_H
#define BRAID_LIB_ERROR_H

struct braid_error {
	char text[320]; /* without "braid: " or a newline */
};

/* Fills in the text and returns code, a negative errno. */
int braid_fail(struct braid_error *error, int code, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

#endif
