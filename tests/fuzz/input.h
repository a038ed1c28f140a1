/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Reads libFuzzer's input as a sequence of choices. A target builds a valid object from them and
 * then mutates it, so that random input gets past the first checks. Once the input is used up,
 * every choice is zero.
 */
#ifndef BRAID_FUZZ_INPUT_H
#define BRAID_FUZZ_INPUT_H

#include <assert.h>

#include "util/base.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

void input_open(const uint8_t *data, size_t size);
/*
 * Calls the actions that the input chooses, and after() following each, until the input is used up.
 */
void input_play(void (*const actions[])(void), size_t count, void (*after)(void));

uint32_t input_below(uint32_t bound);
bool input_rarely(void);
/* Returns a length up to max. Short lengths are as likely as long ones. */
uint32_t input_length(uint32_t max);
/* Returns a 64-bit value that is often near zero or a power of two, where range checks break. */
uint64_t input_word(void);
/* Returns a duration from a nanosecond to a few minutes. */
uint64_t input_time(void);
void input_bytes(void *to, size_t length);

/* Changes a few randomly chosen fields of the object. */
void input_spoil(void *object, size_t size);

static inline void input_rarely_spoil(void *object, size_t size)
{
	if (input_rarely())
		input_spoil(object, size);
}

#define input_pick(array) ((array)[input_below(ARRAY_SIZE(array))])

#endif
