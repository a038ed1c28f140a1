/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Test cases and assertions for the C programs that pytest runs (programs.py).
 *
 * A program is a list of TEST()s, and test.c provides its main(). Each case runs in a process
 * of its own, or in several processes (ranks) that may be on different machines:
 *
 *	PROGRAM CASE [RANK OOB_DIRECTORY]
 */
#ifndef BRAID_TESTS_HARNESS_TEST_H
#define BRAID_TESTS_HARNESS_TEST_H

#include "util/base.h"

struct test_case {
	const char *name;
	void (*run)(void);
	struct test_case *next;
};

void test_register(struct test_case *test);

/* Defines a test case: TEST(name) { ... }. main() closes any endpoints that it leaves open. */
#define TEST(name)                                                     \
	static void name(void);                                        \
	static __attribute__((constructor)) void register_##name(void) \
	{                                                              \
		static struct test_case test = { #name, name, NULL };  \
		test_register(&test);                                  \
	}                                                              \
	static void name(void)

/* Prints the message and aborts, so that a sanitized build shows a stack trace. */
_Noreturn void test_fail(const char *file, int line, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

#define fail(...) test_fail(__FILE__, __LINE__, __VA_ARGS__)

/*
 * Ends the case as skipped, with a reason in the manner of printf(). A case that
 * waives a check calls this after its other checks, so that it is not counted as passed.
 */
#define SKIP(...) test_skip(__VA_ARGS__)

_Noreturn void test_skip(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define ASSERT(condition) ((condition) ? (void)0 : fail("assertion failed: %s", #condition))

#define ASSERT_EQUAL(actual, expected) \
	assert_equal_at(__FILE__, __LINE__, #actual, (int64_t)(actual), (int64_t)(expected))

/* Asserts that a call returns zero, and otherwise prints its result as a libfabric error. */
#define ASSERT_OK(call) assert_ok_at(__FILE__, __LINE__, #call, call)

void assert_equal_at(const char *file, int line, const char *what, int64_t actual,
		     int64_t expected);
void assert_ok_at(const char *file, int line, const char *what, int64_t result);

#endif
