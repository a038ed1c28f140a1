/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Out-of-band (OOB) exchange between the ranks of a test case, which may be on different
 * machines. Each value is a file named RANK-KEY in a directory that all the machines share.
 */
#ifndef BRAID_TESTS_HARNESS_OOB_H
#define BRAID_TESTS_HARNESS_OOB_H

#include "tests/harness/endpoint.h"

/* The rank of the Python test, when it takes part: see DrivenCase in programs.py. */
#define DRIVER_RANK 9

/* main() calls this with the program's arguments. */
void oob_init(int rank, const char *directory);
int my_rank(void);

/* Publishes a value under this rank. A rank may publish each key once. */
void publish(const char *key, const void *value, size_t size);
/* Waits for that rank to publish the key, calling progress() meanwhile, and reads the value. */
void look_up(int rank, const char *key, void *value, size_t size);
bool is_published(int rank, const char *key);

/* These publish, and wait for, a key that has no value. */
void announce(const char *event);
void await(int rank, const char *event);

/* For two ranks: publishes this endpoint's name, and returns the other rank's. */
struct name swap_names(const struct endpoint *endpoint);
/* For two ranks: returns once both have called this with the same key. */
void meet(const char *key);

#endif
