/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * A test program is a list of promises. tests/harness/promises.py runs each in
 * a process of its own, or in several (ranks), as: PROGRAM PROMISE [RANK FOLDER]
 */
#ifndef BRAID_TESTS_PROMISE_H
#define BRAID_TESTS_PROMISE_H

#include "lib/base.h"

struct promise {
	const char *name;
	void (*run)(void);
	struct promise *next;
};

void promise_register(struct promise *promise);

/* Followed by a function's body. Endpoints that it leaves open are closed for it. */
#define PROMISE(name)                                                  \
	static void name(void);                                        \
	static __attribute__((constructor)) void register_##name(void) \
	{                                                              \
		static struct promise promise = { #name, name, NULL }; \
		promise_register(&promise);                            \
	}                                                              \
	static void name(void)

/* Aborts, so that a sanitized build shows who called. */
_Noreturn void broken(const char *file, int line, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

#define fail(...) broken(__FILE__, __LINE__, __VA_ARGS__)

#define require(condition) ((condition) ? (void)0 : fail("not so: %s", #condition))

#define require_equal(actual, expected) \
	require_equal_at(__FILE__, __LINE__, #actual, (int64_t)(actual), (int64_t)(expected))

/* For a call that returns zero or a negative libfabric error. */
#define must(call) must_at(__FILE__, __LINE__, #call, call)

void require_equal_at(const char *file, int line, const char *what, int64_t actual,
		      int64_t expected);
void must_at(const char *file, int line, const char *what, int64_t result);

#endif
