// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Helpers that read and build json-c objects, print results, and read sysfs files. */
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "tools/braidctl/braidctl.h"

const char *get_text(json_object *object, const char *name)
{
	return json_object_get_string(json_object_object_get(object, name)) ?: "";
}

uint64_t get_number(json_object *object, const char *name)
{
	return json_object_get_uint64(json_object_object_get(object, name));
}

bool get_bool(json_object *object, const char *name)
{
	return json_object_get_boolean(json_object_object_get(object, name));
}

json_object *get_item(json_object *object, const char *name, size_t index)
{
	json_object *list = json_object_object_get(object, name), *item;

	if (!json_object_is_type(list, json_type_array))
		return NULL;
	item = json_object_array_get_idx(list, index);
	return json_object_is_type(item, json_type_object) ? item : NULL;
}

void put_text(json_object *object, const char *name, const char *text)
{
	json_object_object_add(object, name, json_object_new_string(text));
}

void put_number(json_object *object, const char *name, uint64_t number)
{
	json_object_object_add(object, name, json_object_new_uint64(number));
}

void put_bool(json_object *object, const char *name, bool value)
{
	json_object_object_add(object, name, json_object_new_boolean(value));
}

json_object *put_list(json_object *object, const char *name)
{
	json_object *list = json_object_new_array();

	json_object_object_add(object, name, list);
	return list;
}

json_object *append_object(json_object *list)
{
	json_object *object = json_object_new_object();

	json_object_array_add(list, object);
	return object;
}

json_object *object_from_writer(void (*write)(void *subject, struct json *json), void *subject)
{
	char *text = NULL;
	size_t length;
	struct json json = { .file = open_memstream(&text, &length) };
	json_object *object;

	if (!json.file)
		return NULL;
	json_open(&json, NULL, '{');
	write(subject, &json);
	json_close(&json, '}');
	object = fclose(json.file) ? NULL : json_tokener_parse(text);
	free(text);
	return object;
}

void print_result(const struct args *args, json_object *result, void (*show)(json_object *))
{
	if (args->json)
		puts(json_object_to_json_string_ext(result, JSON_C_TO_STRING_NOSLASHESCAPE));
	else
		show(result);
	fflush(stdout);
	json_object_put(result);
}

const char *read_line(const char *format, ...)
{
	static char line[256];
	char path[PATH_MAX];
	va_list arguments;
	FILE *file;

	va_start(arguments, format);
	vsnprintf(path, sizeof(path), format, arguments);
	va_end(arguments);
	file = fopen(path, "re");
	if (!file || !fgets(line, sizeof(line), file))
		*line = '\0';
	if (file)
		fclose(file);
	line[strcspn(line, "\n")] = '\0';
	return line;
}
