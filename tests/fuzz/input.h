/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * libFuzzer's bytes, read as a row of choices. A target builds something valid
 * from them and then spoils it, so that random input gets past the first checks.
 * Once the bytes run out, every choice is zero.
 */
#ifndef BRAID_FUZZ_INPUT_H
#define BRAID_FUZZ_INPUT_H

#include <assert.h>

#include "lib/base.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

void input_open(const uint8_t *data, size_t size);
/* Calls the actions that the input chooses, and after() behind each, until it is used up. */
void input_play(void (*const actions[])(void), size_t count, void (*after)(void));

uint32_t input_below(uint32_t bound);
bool input_rarely(void);
/* Up to most, and as often short as long. */
uint32_t input_length(uint32_t most);
/* Often near a power of two. */
uint64_t input_word(void);
/* From a nanosecond to some minutes. */
uint64_t input_time(void);
void input_bytes(void *to, size_t length);

/* Changes a few fields. */
void input_spoil(void *object, size_t size);

static inline void input_rarely_spoil(void *object, size_t size)
{
	if (input_rarely())
		input_spoil(object, size);
}

#define input_pick(array) ((array)[input_below(ARRAY_SIZE(array))])

#endif
