// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "util/json.h"

#include <inttypes.h>

static void begin(struct json *json, const char *name)
{
	if (json->needs_comma)
		fputc(',', json->file);
	if (name)
		fprintf(json->file, "\"%s\":", name);
	json->needs_comma = true;
}

void json_open(struct json *json, const char *name, char bracket)
{
	begin(json, name);
	fputc(bracket, json->file);
	json->needs_comma = false;
}

void json_close(struct json *json, char bracket)
{
	fputc(bracket, json->file);
	json->needs_comma = true;
}

void json_string(struct json *json, const char *name, const char *text)
{
	begin(json, name);
	fputc('"', json->file);
	for (const unsigned char *at = (const unsigned char *)text; *at; at++)
		fprintf(json->file,
			*at < ' ' || *at > '~' || *at == '"' || *at == '\\' ? "\\u%04x" : "%c",
			*at);
	fputc('"', json->file);
}

void json_number(struct json *json, const char *name, uint64_t number)
{
	begin(json, name);
	fprintf(json->file, "%" PRIu64, number);
}

void json_decimal(struct json *json, const char *name, const char *digits)
{
	begin(json, name);
	fputs(digits, json->file);
}

void json_boolean(struct json *json, const char *name, bool value)
{
	json_decimal(json, name, value ? "true" : "false");
}
