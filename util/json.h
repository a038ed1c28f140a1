/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * A streaming JSON writer. It needs no library, so the provider can use it inside other programs.
 */
#ifndef BRAID_UTIL_JSON_H
#define BRAID_UTIL_JSON_H

#include <stdio.h>

#include "util/base.h"

struct json {
	FILE *file;
	bool needs_comma; /* a comma must come before the next value */
};

/*
 * A member of an object has a name, and an element of an array has NULL. The bracket is '{' or '['
 * for opening, and '}' or ']' for closing.
 */
void json_open(struct json *json, const char *name, char bracket);
void json_close(struct json *json, char bracket);
void json_string(struct json *json, const char *name, const char *text);
void json_number(struct json *json, const char *name, uint64_t number);
void json_boolean(struct json *json, const char *name, bool value);
/* Writes text that is a JSON number already, such as "1.250". */
void json_decimal(struct json *json, const char *name, const char *digits);

#endif
