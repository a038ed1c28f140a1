// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/warn.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

#include "lib/base.h"

#define MAX_WARNINGS 256

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t said[MAX_WARNINGS];
static size_t said_count;

static void say_once(const char *text)
{
	uint64_t digest = 0;

	for (const char *at = text; *at; at++)
		digest = mix64(digest + (unsigned char)*at);
	for (size_t i = 0; i < said_count; i++) {
		if (said[i] == digest)
			return;
	}
	said[said_count++] = digest;
	fprintf(stderr, "braid: %s\n", text);
	if (said_count == MAX_WARNINGS)
		fprintf(stderr, "braid: that makes %d warnings; no more will be shown\n",
			MAX_WARNINGS);
}

void braid_warn(const char *format, ...)
{
	char text[512];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);

	pthread_mutex_lock(&lock);
	if (said_count < MAX_WARNINGS)
		say_once(text);
	pthread_mutex_unlock(&lock);
}
