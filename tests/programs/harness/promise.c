// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/programs/harness/promise.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/programs/harness/endpoint.h"
#include "tests/programs/harness/ranks.h"

static struct promise *promises;

void promise_register(struct promise *promise)
{
	promise->next = promises;
	promises = promise;
}

void broken(const char *file, int line, const char *format, ...)
{
	va_list arguments;

	fprintf(stderr, "%s:%d: ", file, line);
	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	fputc('\n', stderr);
	abort();
}

void require_equal_at(const char *file, int line, const char *what, int64_t actual,
		      int64_t expected)
{
	if (actual != expected)
		broken(file, line, "%s is %" PRId64 ", not %" PRId64, what, actual, expected);
}

void must_at(const char *file, int line, const char *what, int64_t result)
{
	if (result)
		broken(file, line, "%s gave %" PRId64 " (%s)", what, result, fi_strerror(-result));
}

int main(int argc, char **argv)
{
	if (argc == 4)
		ranks_join(strtol(argv[2], NULL, 10), argv[3]);
	for (struct promise *promise = promises; promise; promise = promise->next) {
		if ((argc == 2 || argc == 4) && !strcmp(argv[1], promise->name)) {
			promise->run();
			endpoint_close_all();
			return 0;
		}
	}
	fprintf(stderr, "usage: %s PROMISE [RANK FOLDER], where PROMISE is one of:\n", argv[0]);
	for (struct promise *promise = promises; promise; promise = promise->next)
		fprintf(stderr, "  %s\n", promise->name);
	return 2;
}
