/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Macros, units and integer helpers that all user-space code uses. */
#ifndef BRAID_UTIL_BASE_H
#define BRAID_UTIL_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

/* These keep the data path in few functions, and rare work out of them. */
#define always_inline inline __attribute__((__always_inline__))
#define never_inline __attribute__((__noinline__))

/* The headers of libfabric 1.x define container_of() too. */
#ifndef container_of
#define container_of(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#endif

#define KIB 1024ULL
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

/* Times are nanoseconds in a uint64_t. */
#define USEC 1000ULL
#define MSEC (1000 * USEC)
#define SEC (1000 * MSEC)
#define NEVER UINT64_MAX

static inline uint64_t min_u64(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

static inline uint64_t divide_up(uint64_t a, uint64_t b)
{
	return (a + b - 1) / b;
}

static inline bool is_power_of_two(uint64_t value)
{
	return value && !(value & (value - 1));
}

/* Whether [offset, offset + length) lies within size bytes. The check cannot overflow. */
static inline bool range_fits(uint64_t offset, uint64_t length, uint64_t size)
{
	return offset <= size && length <= size - offset;
}

/* Serial number arithmetic (RFC 1982): whether a precedes b, if they are less than 2^31 apart. */
static inline bool serial_before(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b) < 0;
}

/* Hashes a value one to one, with the finaliser of splitmix64. */
static inline uint64_t mix64(uint64_t value)
{
	value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9ULL;
	value = (value ^ (value >> 27)) * 0x94d049bb133111ebULL;
	return value ^ (value >> 31);
}

/* Returns the next number of a repeatable pseudo-random stream. It must not be used for secrets. */
static inline uint64_t seeded_random(uint64_t *state)
{
	*state += 0x9e3779b97f4a7c15ULL;
	return mix64(*state);
}

#endif
