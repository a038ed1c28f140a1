/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Processes of one promise, on any machines, which meet through files in a shared folder. */
#ifndef BRAID_TESTS_RANKS_H
#define BRAID_TESTS_RANKS_H

#include "tests/programs/harness/endpoint.h"

/* The test itself, where it takes part: see Play in tests/harness/promises.py. */
#define DIRECTOR 9

void ranks_join(int rank, const char *folder);
int my_rank(void);

/* Each rank may publish a key once. Looking one up waits for it, making progress meanwhile. */
void publish(const char *key, const void *value, size_t size);
void look_up(int rank, const char *key, void *value, size_t size);
bool is_published(int rank, const char *key);

/* The same, with no value. */
void announce(const char *event);
void await(int rank, const char *event);

/* For two ranks: gives the other this endpoint's name, and returns its own. */
struct name swap_names(const struct endpoint *endpoint);
/* For two ranks: returns once both have come to this place. */
void meet(const char *place);

#endif
