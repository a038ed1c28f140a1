// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Elements are handled as their bits, in the low end of a uint64_t. */
#include "nic/atomic.h"

#include <math.h>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "elements are used as they lie");

/* So that a host that hammers on an element cannot hold the NIC. */
#define MOST_TRIES 100000

enum order {
	LESS = 0x1,
	EQUAL = 0x2,
	GREATER = 0x4,
	UNORDERED = 0x8, /* one is not a number */
};

bool atomic_decode(uint64_t word, uint64_t payload, struct atomic *atomic)
{
	uint64_t length;

	atomic->op = (uint8_t)word;
	atomic->type = (uint8_t)(word >> 8);
	atomic->fetches = word & BRAID_ATOMIC_FETCH;
	if ((word & ~BRAID_ATOMIC_FETCH) != BRAID_ATOMIC(atomic->op, atomic->type) ||
	    !braid_atomic_valid(atomic->op, atomic->type))
		return false;
	length = payload >> braid_atomic_compares(atomic->op);
	atomic->length = (uint32_t)length;
	return length && length <= BRAID_MAX_ATOMIC &&
	       !(payload % (braid_atomic_size(atomic->type) << braid_atomic_compares(atomic->op)));
}

uint32_t atomic_access(const struct atomic *atomic)
{
	return (atomic->op != BRAID_ATOMIC_READ ? BRAID_ACCESS_REMOTE_ATOMIC : 0) |
	       (atomic->op == BRAID_ATOMIC_READ || atomic->fetches ? BRAID_ACCESS_REMOTE_READ : 0);
}

static bool is_real(uint8_t type)
{
	return type >= BRAID_FLOAT;
}

union element {
	uint64_t bits;
	float single;
	double wide;
};

/* A float's sum or product, worked out as a double and rounded, is the very same float. */
static double to_real(uint8_t type, uint64_t bits)
{
	union element element = { bits };

	return type == BRAID_FLOAT ? element.single : element.wide;
}

static uint64_t from_real(uint8_t type, double value)
{
	union element element = { 0 };

	if (type == BRAID_FLOAT)
		element.single = (float)value;
	else
		element.wide = value;
	return element.bits;
}

static enum order compare(uint8_t type, uint64_t a, uint64_t b)
{
	/* Flipping the sign bit puts signed integers in the order of unsigned ones. */
	uint64_t sign = type % 2 ? 0 : 1ULL << (8 * braid_atomic_size(type) - 1);

	if (is_real(type)) {
		double x = to_real(type, a), y = to_real(type, b);

		return isunordered(x, y) ? UNORDERED : x < y ? LESS : x > y ? GREATER : EQUAL;
	}
	return a == b ? EQUAL : (a ^ sign) < (b ^ sign) ? LESS : GREATER;
}

static bool is_true(uint8_t type, uint64_t bits)
{
	return compare(type, bits, 0) != EQUAL;
}

static uint64_t from_truth(uint8_t type, bool truth)
{
	return is_real(type) ? from_real(type, truth) : truth;
}

static uint64_t combine(const struct atomic *atomic, uint64_t old, uint64_t operand,
			uint64_t comparand)
{
	static const uint8_t swaps_on[] = {
		[BRAID_ATOMIC_SWAP_IF_EQUAL] = EQUAL,
		[BRAID_ATOMIC_SWAP_IF_UNEQUAL] = LESS | GREATER | UNORDERED,
		[BRAID_ATOMIC_SWAP_IF_AT_MOST] = LESS | EQUAL,
		[BRAID_ATOMIC_SWAP_IF_LESS] = LESS,
		[BRAID_ATOMIC_SWAP_IF_AT_LEAST] = GREATER | EQUAL,
		[BRAID_ATOMIC_SWAP_IF_GREATER] = GREATER,
	};
	uint8_t type = atomic->type;

	switch (atomic->op) {
	case BRAID_ATOMIC_MIN:
		return compare(type, operand, old) == LESS ? operand : old;
	case BRAID_ATOMIC_MAX:
		return compare(type, operand, old) == GREATER ? operand : old;
	case BRAID_ATOMIC_SUM:
		return is_real(type) ?
			       from_real(type, to_real(type, old) + to_real(type, operand)) :
			       old + operand;
	case BRAID_ATOMIC_PRODUCT:
		return is_real(type) ?
			       from_real(type, to_real(type, old) * to_real(type, operand)) :
			       old * operand;
	case BRAID_ATOMIC_LOGICAL_OR:
		return from_truth(type, is_true(type, old) || is_true(type, operand));
	case BRAID_ATOMIC_LOGICAL_AND:
		return from_truth(type, is_true(type, old) && is_true(type, operand));
	case BRAID_ATOMIC_LOGICAL_XOR:
		return from_truth(type, is_true(type, old) != is_true(type, operand));
	case BRAID_ATOMIC_OR:
		return old | operand;
	case BRAID_ATOMIC_AND:
		return old & operand;
	case BRAID_ATOMIC_XOR:
		return old ^ operand;
	case BRAID_ATOMIC_READ:
		return old;
	case BRAID_ATOMIC_WRITE:
		return operand;
	case BRAID_ATOMIC_SWAP_MASKED:
		return (operand & comparand) | (old & ~comparand);
	default:
		return compare(type, comparand, old) & swaps_on[atomic->op] ? operand : old;
	}
}

/* Repeats a statement for the width of the element, with word as a pointer to it. */
#define FOR_WIDTH(size, place, statement)         \
	do {                                      \
		if ((size) == 1) {                \
			uint8_t *word = (place);  \
			statement;                \
		} else if ((size) == 2) {         \
			uint16_t *word = (place); \
			statement;                \
		} else if ((size) == 4) {         \
			uint32_t *word = (place); \
			statement;                \
		} else {                          \
			uint64_t *word = (place); \
			statement;                \
		}                                 \
	} while (0)

/* Atomic for processors and other NICs too. Returns false if one of them keeps winning. */
static bool update_in_place(const struct atomic *atomic, void *place, uint64_t operand,
			    uint64_t comparand, uint64_t *old)
{
	uint32_t size = braid_atomic_size(atomic->type);
	bool stored = false;

	for (int tries = 0; !stored && tries < MOST_TRIES; tries++) {
		uint64_t new;

		FOR_WIDTH(size, place, *old = __atomic_load_n(word, __ATOMIC_ACQUIRE));
		new = combine(atomic, *old, operand, comparand);
		if (new == *old)
			return true;
		FOR_WIDTH(size, place, stored = __sync_bool_compare_and_swap(word, *old, new));
	}
	return stored;
}

static bool update(const struct regions *regions, const struct span *target, uint32_t offset,
		   const struct atomic *atomic, uint64_t operand, uint64_t comparand, uint64_t *old)
{
	uint32_t size = braid_atomic_size(atomic->type);
	bool writes = atomic->op != BRAID_ATOMIC_READ;
	void *place = region_find(regions, target, offset, size, writes);
	uint64_t new;

	if (place && !((uintptr_t)place % size))
		return update_in_place(atomic, place, operand, comparand, old);

	/* No instruction serves a misaligned element, which is atomic only among this NIC's work. */
	if (!region_read(regions, target, offset, old, size))
		return false;
	new = combine(atomic, *old, operand, comparand);
	return !writes || region_write(regions, target, offset, &new, size);
}

bool atomic_execute(const struct regions *regions, const struct span *target,
		    const struct atomic *atomic, const uint8_t *payload, uint8_t *old)
{
	uint32_t size = braid_atomic_size(atomic->type);

	for (uint32_t offset = 0; offset < atomic->length; offset += size) {
		uint64_t operand = 0, comparand = 0, former = 0;

		memcpy(&operand, payload + offset, size);
		if (braid_atomic_compares(atomic->op))
			memcpy(&comparand, payload + atomic->length + offset, size);
		if (!update(regions, target, offset, atomic, operand, comparand, &former))
			return false;
		memcpy(old + offset, &former, size);
	}
	return true;
}
