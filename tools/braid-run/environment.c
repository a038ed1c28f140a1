// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/braid-run/environment.h"

#include <err.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char **names;
static size_t name_count;

char *format_text(const char *format, ...)
{
	va_list arguments;
	char *text;

	va_start(arguments, format);
	if (vasprintf(&text, format, arguments) < 0)
		errx(EXIT_REFUSED, "out of memory");
	va_end(arguments);
	return text;
}

static void remember(const char *name)
{
	for (size_t i = 0; i < name_count; i++) {
		if (!strcmp(names[i], name))
			return;
	}
	names = reallocarray(names, name_count + 2, sizeof(*names));
	if (!names)
		errx(EXIT_REFUSED, "out of memory");
	names[name_count++] = format_text("%s", name);
	names[name_count] = NULL;
}

void set_variable(const char *name, const char *value)
{
	remember(name);
	if (setenv(name, value, 1))
		err(EXIT_REFUSED, "cannot set %s", name);
}

void set_default(const char *name, const char *value)
{
	const char *chosen = getenv(name);

	set_variable(name, chosen && *chosen ? chosen : value);
}

void select_network(const char *name, const char *value)
{
	set_default(name, value);
	if (strcmp(getenv(name) ?: "", value))
		warnx("keeping your %s=%s, so the job may not use Braid (unset it to get %s)", name,
		      getenv(name), value);
}

static void add_item(const char *name, char separator, const char *item, bool first)
{
	const char *list = getenv(name) ?: "";
	char *items = format_text("%c%s%c", separator, list, separator);
	char *wanted = format_text("%c%s%c", separator, item, separator);
	char *longer = format_text("%s%c%s", first ? item : list, separator, first ? list : item);

	set_variable(name, !*list ? item : strstr(items, wanted) ? list : longer);
	free(items);
	free(wanted);
	free(longer);
}

void append_item(const char *name, char separator, const char *item)
{
	add_item(name, separator, item, false);
}

void prepend_item(const char *name, char separator, const char *item)
{
	add_item(name, separator, item, true);
}

void preload(const char *directory, const char *library)
{
	char *path = format_text("%s/%s", directory, library);

	/* LD_PRELOAD cannot hold a space, but the library search path can. */
	if (strchr(path, ' '))
		append_item("LD_LIBRARY_PATH", ':', directory);
	append_item("LD_PRELOAD", ':', strchr(path, ' ') ? library : path);
	free(path);
}

void keep_variables(const char *prefix)
{
	for (char **entry = environ; *entry; entry++) {
		char *name = format_text("%.*s", (int)strcspn(*entry, "="), *entry);

		if (!strncmp(name, prefix, strlen(prefix)))
			remember(name);
		free(name);
	}
}

const char *const *variable_names(void)
{
	return names;
}

void print_variables(void)
{
	for (size_t i = 0; i < name_count; i++) {
		printf("export %s='", names[i]);
		for (const char *at = getenv(names[i]) ?: ""; *at; at++) {
			if (*at == '\'')
				fputs("'\\''", stdout);
			else
				putchar(*at);
		}
		puts("'");
	}
}
