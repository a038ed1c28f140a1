// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/harness/test.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/harness/endpoint.h"
#include "tests/harness/oob.h"

/* The exit status of a skipped case, as in Automake. programs.py looks for it. */
#define EXIT_SKIPPED 77

static struct test_case *cases;

void test_register(struct test_case *test)
{
	test->next = cases;
	cases = test;
}

void test_fail(const char *file, int line, const char *format, ...)
{
	va_list arguments;

	fprintf(stderr, "%s:%d: ", file, line);
	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	fputc('\n', stderr);
	abort();
}

void test_skip(const char *format, ...)
{
	va_list arguments;

	fputs("skipped: ", stdout);
	va_start(arguments, format);
	vprintf(format, arguments);
	va_end(arguments);
	putchar('\n');
	exit(EXIT_SKIPPED);
}

void assert_equal_at(const char *file, int line, const char *what, int64_t actual, int64_t expected)
{
	if (actual != expected)
		test_fail(file, line, "%s is %" PRId64 ", not %" PRId64, what, actual, expected);
}

void assert_ok_at(const char *file, int line, const char *what, int64_t result)
{
	if (result)
		test_fail(file, line, "%s gave %" PRId64 " (%s)", what, result,
			  fi_strerror(-result));
}

int main(int argc, char **argv)
{
	if (argc == 4)
		oob_init(strtol(argv[2], NULL, 10), argv[3]);
	for (struct test_case *test = cases; test; test = test->next) {
		if ((argc == 2 || argc == 4) && !strcmp(argv[1], test->name)) {
			test->run();
			endpoint_close_all();
			return 0;
		}
	}
	fprintf(stderr, "usage: %s CASE [RANK OOB_DIRECTORY], where CASE is one of:\n", argv[0]);
	for (struct test_case *test = cases; test; test = test->next)
		fprintf(stderr, "  %s\n", test->name);
	return 2;
}
