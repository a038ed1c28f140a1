/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Writing the little JSON that a process tells braidctl, with no library. */
#ifndef BRAID_LIB_JSON_H
#define BRAID_LIB_JSON_H

#include <stdio.h>

#include "lib/base.h"

struct json {
	FILE *file;
	bool follows; /* a comma is due */
};

/* Within a list, the name is NULL. brackets are '{' and '}', or '[' and ']'. */
void json_open(struct json *json, const char *name, char bracket);
void json_close(struct json *json, char bracket);
void json_text(struct json *json, const char *name, const char *text);
void json_number(struct json *json, const char *name, uint64_t number);

#endif
