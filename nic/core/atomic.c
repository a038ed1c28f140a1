// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Executes atomic operations with a compare-and-swap loop on each element. Elements are passed
 * around as their raw bits, in the low bytes of a uint64_t.
 */
#include "nic/core/atomic.h"

#include "util/element.h"

/* Bounds the retries, so that a CPU that keeps writing an element cannot stall the NIC. */
#define MAX_TRIES 100000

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
	       !(payload %
		 (braid_datatype_size(atomic->type) << braid_atomic_compares(atomic->op)));
}

uint32_t atomic_access(const struct atomic *atomic)
{
	return atomic->op == BRAID_ATOMIC_READ ? BRAID_ACCESS_REMOTE_READ :
						 BRAID_ACCESS_REMOTE_ATOMIC;
}

/* Returns the target's new bits. An element that is only copied keeps its bits, even a NaN. */
static uint64_t combine(const struct atomic *atomic, uint64_t old, uint64_t operand,
			uint64_t comparand)
{
	/* For the operations that compare, the orderings on which the operand is stored. */
	static const uint8_t swaps_on[] = {
		[BRAID_REDUCE_MIN] = ELEMENT_LESS,
		[BRAID_REDUCE_MAX] = ELEMENT_GREATER,
		[BRAID_ATOMIC_SWAP_IF_EQUAL] = ELEMENT_EQUAL,
		[BRAID_ATOMIC_SWAP_IF_UNEQUAL] = ELEMENT_LESS | ELEMENT_GREATER | ELEMENT_UNORDERED,
		[BRAID_ATOMIC_SWAP_IF_AT_MOST] = ELEMENT_LESS | ELEMENT_EQUAL,
		[BRAID_ATOMIC_SWAP_IF_LESS] = ELEMENT_LESS,
		[BRAID_ATOMIC_SWAP_IF_AT_LEAST] = ELEMENT_GREATER | ELEMENT_EQUAL,
		[BRAID_ATOMIC_SWAP_IF_GREATER] = ELEMENT_GREATER,
	};
	uint8_t op = atomic->op, type = atomic->type;
	union element target, other;

	if (op == BRAID_ATOMIC_READ)
		return old;
	if (op == BRAID_ATOMIC_WRITE)
		return operand;
	if (op == BRAID_ATOMIC_SWAP_MASKED)
		return (operand & comparand) | (old & ~comparand);
	target = element_load(type, &old);
	other = element_load(type, braid_atomic_compares(op) ? &comparand : &operand);
	if (swaps_on[op])
		return element_compare(type, other, target) & swaps_on[op] ? operand : old;
	/* Of two NaNs, the CPU propagates whichever the compiler put first. Pick the target's. */
	if (braid_datatype_is_float(type) && isnan(target.f) && isnan(other.f))
		other = target;
	return element_encode(type, element_combine(op, type, target, other));
}

/* Runs a statement with word declared as a pointer to an integer of the element's size. */
#define FOR_WIDTH(size, address, statement)         \
	do {                                        \
		if ((size) == 1) {                  \
			uint8_t *word = (address);  \
			statement;                  \
		} else if ((size) == 2) {           \
			uint16_t *word = (address); \
			statement;                  \
		} else if ((size) == 4) {           \
			uint32_t *word = (address); \
			statement;                  \
		} else {                            \
			uint64_t *word = (address); \
			statement;                  \
		}                                   \
	} while (0)

/*
 * This is atomic with respect to CPUs and other NICs too. Returns false after MAX_TRIES conflicts.
 */
static bool update_in_place(const struct atomic *atomic, void *address, uint64_t operand,
			    uint64_t comparand, uint64_t *old)
{
	uint32_t size = braid_datatype_size(atomic->type);
	bool stored = false;

	for (int tries = 0; !stored && tries < MAX_TRIES; tries++) {
		uint64_t new;

		FOR_WIDTH(size, address, *old = __atomic_load_n(word, __ATOMIC_ACQUIRE));
		new = combine(atomic, *old, operand, comparand);
		if (new == *old)
			return true;
		FOR_WIDTH(size, address, stored = __sync_bool_compare_and_swap(word, *old, new));
	}
	return stored;
}

static bool update(const struct mr_table *mrs, const struct sge *target, uint32_t offset,
		   const struct atomic *atomic, uint64_t operand, uint64_t comparand, uint64_t *old)
{
	uint32_t size = braid_datatype_size(atomic->type);
	bool writes = atomic->op != BRAID_ATOMIC_READ;
	void *address = sge_map(mrs, target, offset, size, writes);
	static bool is_busy;
	bool succeeded;
	uint64_t new;

	if (address && !((uintptr_t)address % size))
		return update_in_place(atomic, address, operand, comparand, old);

	/*
	 * No atomic instruction suits a misaligned element, so only the NICs of this process are
	 * excluded. A domain with several workers has several.
	 */
	while (__atomic_test_and_set(&is_busy, __ATOMIC_ACQUIRE))
		;
	succeeded = sge_read(mrs, target, offset, old, size);
	new = combine(atomic, *old, operand, comparand);
	succeeded = succeeded && (!writes || sge_write(mrs, target, offset, &new, size));
	__atomic_clear(&is_busy, __ATOMIC_RELEASE);
	return succeeded;
}

bool atomic_execute(const struct mr_table *mrs, const struct sge *target,
		    const struct atomic *atomic, const uint8_t *payload, uint8_t *old)
{
	uint32_t size = braid_datatype_size(atomic->type);

	for (uint32_t offset = 0; offset < atomic->length; offset += size) {
		uint64_t operand = 0, comparand = 0, previous = 0;

		memcpy(&operand, payload + offset, size);
		if (braid_atomic_compares(atomic->op))
			memcpy(&comparand, payload + atomic->length + offset, size);
		if (!update(mrs, target, offset, atomic, operand, comparand, &previous))
			return false;
		memcpy(old + offset, &previous, size);
	}
	return true;
}
