// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Remote atomics, checked against C's own arithmetic in each datatype. */
#include <math.h>
#include <rdma/fi_atomic.h>
#include <string.h>

#include "tests/harness/region.h"

#define MAX_BYTES 4096

static struct endpoint *self, *owner;
static struct region region;
static fi_addr_t peer;

static void set_up(void)
{
	self = endpoint_open_with(rma_hints(FI_ATOMIC));
	owner = endpoint_open_with(rma_hints(FI_ATOMIC));
	region = region_open(owner, 4UL * MAX_BYTES, REMOTE_ACCESS);
	peer = address_of(self, &owner->name);
}

/*
 * Defines the reference implementation for one datatype. `wide` is a type in which its sums and
 * products have no signed overflow, and `bits` converts a value for the bitwise operators.
 */
#define REFERENCE(name, type, wide, bits)                                               \
	static void reference_##name(enum fi_op op, void *target, const void *operand,  \
				     const void *comparand)                             \
	{                                                                               \
		type t, o, c, results[FI_MSWAP + 1];                                    \
		memcpy(&t, target, sizeof(t));                                          \
		memcpy(&o, operand, sizeof(o));                                         \
		memcpy(&c, comparand, sizeof(c));                                       \
		results[FI_MIN] = o < t ? o : t;                                        \
		results[FI_MAX] = o > t ? o : t;                                        \
		results[FI_SUM] = (type)((wide)t + (wide)o);                            \
		results[FI_PROD] = (type)((wide)t * (wide)o);                           \
		results[FI_LOR] = (type)(t != 0 || o != 0);                             \
		results[FI_LAND] = (type)(t != 0 && o != 0);                            \
		results[FI_LXOR] = (type)((t != 0) != (o != 0));                        \
		results[FI_BOR] = (type)(bits(t) | bits(o));                            \
		results[FI_BAND] = (type)(bits(t) & bits(o));                           \
		results[FI_BXOR] = (type)(bits(t) ^ bits(o));                           \
		results[FI_ATOMIC_READ] = t;                                            \
		results[FI_ATOMIC_WRITE] = o;                                           \
		results[FI_CSWAP] = c == t ? o : t;                                     \
		results[FI_CSWAP_NE] = c != t ? o : t;                                  \
		results[FI_CSWAP_LE] = c <= t ? o : t;                                  \
		results[FI_CSWAP_LT] = c < t ? o : t;                                   \
		results[FI_CSWAP_GE] = c >= t ? o : t;                                  \
		results[FI_CSWAP_GT] = c > t ? o : t;                                   \
		results[FI_MSWAP] = (type)((bits(o) & bits(c)) | (bits(t) & ~bits(c))); \
		memcpy(target, &results[op], sizeof(t));                                \
	}
#define BITS(value) ((uint64_t)(int64_t)(value))
#define NO_BITS(value) 0U

REFERENCE(i8, int8_t, int64_t, BITS)
REFERENCE(u8, uint8_t, uint64_t, BITS)
REFERENCE(i16, int16_t, int64_t, BITS)
REFERENCE(u16, uint16_t, uint64_t, BITS)
REFERENCE(i32, int32_t, int64_t, BITS)
REFERENCE(u32, uint32_t, uint64_t, BITS)
REFERENCE(i64, int64_t, uint64_t, BITS)
REFERENCE(u64, uint64_t, uint64_t, BITS)
REFERENCE(f32, float, float, NO_BITS)
REFERENCE(f64, double, double, NO_BITS)

static const struct {
	size_t size;
	void (*apply)(enum fi_op op, void *target, const void *operand, const void *comparand);
} types[] = {
	[FI_INT8] = { 1, reference_i8 },   [FI_UINT8] = { 1, reference_u8 },
	[FI_INT16] = { 2, reference_i16 }, [FI_UINT16] = { 2, reference_u16 },
	[FI_INT32] = { 4, reference_i32 }, [FI_UINT32] = { 4, reference_u32 },
	[FI_INT64] = { 8, reference_i64 }, [FI_UINT64] = { 8, reference_u64 },
	[FI_FLOAT] = { 4, reference_f32 }, [FI_DOUBLE] = { 8, reference_f64 },
};

/*
 * Draws from few values, so that zeroes and equal pairs are common. `nan` adds NaN, which suits
 * only operations that compare or copy it.
 */
static void fill(uint8_t *bytes, size_t count, enum fi_datatype type, bool nan, uint64_t *seed)
{
	const uint64_t integers[] = { 0,	  1, ~0ULL, 0x8000000080008080, 0x7fffffff7fff7f7f,
				      0x123456789 };
	const double reals[] = { 0, -0.0, 1, -2.5, 1e-40, 0.1, 3e38, nan ? NAN : 7 };

	for (size_t i = 0; i < count; i++, bytes += types[type].size) {
		uint64_t pick = seeded_random(seed);
		double wide = reals[pick % ARRAY_SIZE(reals)];
		float single = (float)wide;

		memcpy(bytes,
		       type == FI_FLOAT	 ? (const void *)&single :
		       type == FI_DOUBLE ? (const void *)&wide :
					   &integers[pick % ARRAY_SIZE(integers)],
		       types[type].size);
	}
}

/*
 * Runs one atomic, and checks the target and any fetched values. `form` is
 * 0, FI_FETCH_ATOMIC or FI_COMPARE_ATOMIC.
 */
static void check(enum fi_datatype type, enum fi_op op, uint64_t form, size_t count, size_t offset)
{
	static uint8_t operands[MAX_BYTES], comparands[MAX_BYTES], old[MAX_BYTES], new[MAX_BYTES];
	uint64_t seed = ((uint64_t)type << 8 | op) + form, address = region.target.address + offset;
	size_t size = types[type].size, length = count * size;
	struct op *call = op_new(self, form ? length : 0);

	fill(old, count, type, op != FI_SUM && op != FI_PROD, &seed);
	fill(operands, count, type, op != FI_SUM && op != FI_PROD, &seed);
	fill(comparands, count, type, true, &seed);
	memset(region.bytes, 0, region.size);
	memcpy(region.bytes + offset, old, length);
	memcpy(new, old, length);
	for (size_t at = 0; at < length; at += size)
		types[type].apply(op, new + at, operands + at, comparands + at);

	if (form == FI_COMPARE_ATOMIC)
		post(fi_compare_atomic(self->ep, operands, count, NULL, comparands, NULL,
				       call->buffer, NULL, peer, address, region.target.key, type,
				       op, call));
	else if (form)
		post(fi_fetch_atomic(self->ep, op == FI_ATOMIC_READ ? NULL : operands, count, NULL,
				     call->buffer, NULL, peer, address, region.target.key, type, op,
				     call));
	else
		post(fi_atomic(self->ep, operands, count, NULL, peer, address, region.target.key,
			       type, op, call));
	ASSERT_OK(-op_wait(call));
	ASSERT_EQUAL(call->result.flags, FI_ATOMIC | (form ? FI_READ : FI_WRITE));
	if (memcmp(region.bytes + offset, new, length) != 0 ||
	    (form && memcmp(call->buffer, old, length) != 0))
		fail("operation %d on %zu of type %d went wrong", op, count, type);
	assert_zeroes(region.bytes + offset + length, 8);
	op_release(call, call->size);
}

TEST(every_operation_on_every_type_agrees_with_c)
{
	const uint64_t forms[] = { 0, FI_FETCH_ATOMIC, FI_COMPARE_ATOMIC };
	size_t supported = 0;

	set_up();
	for (size_t n = 0; n < 14UL * (FI_MSWAP + 1) * 3; n++) {
		enum fi_datatype type = n % 14;
		enum fi_op op = n / 14 % (FI_MSWAP + 1);
		uint64_t form = forms[n / 14 / (FI_MSWAP + 1)];
		struct fi_atomic_attr attr;

		if (fi_query_atomic(self->domain, type, op, &attr, form))
			continue;
		ASSERT_EQUAL(attr.size, types[type].size);
		ASSERT_EQUAL(attr.count * attr.size, MAX_BYTES);
		check(type, op, form, 1, 8);
		/* Every third target is misaligned and crosses a page boundary. */
		check(type, op, form, supported++ % 7 ? 131 : attr.count, n % 3 ? 8 : 4093);
	}
	/*
	 * Integers have 11 plain, 12 fetching and 7 comparing operations,
	 * and floats no bitwise ones.
	 */
	ASSERT_EQUAL(supported, 8 * (11 + 12 + 7) + 2 * (8 + 9 + 6));
	region_close(&region);
}

TEST(iovs_are_gathered_and_scattered_by_element)
{
	uint32_t operands[] = { 1, 2, 3, 4, 5 }, comparands[] = { 10, 0, 30, 40, 0 }, results[5];
	struct fi_ioc operand_iov[] = { { operands, 2 }, { operands + 2, 3 } };
	struct fi_ioc comparand_iov[] = { { comparands, 4 }, { comparands + 4, 1 } };
	struct fi_ioc result_iov[] = { { results + 4, 1 }, { results, 4 } };
	struct fi_rma_ioc targets[2];
	struct fi_msg_atomic msg = { operand_iov, NULL,	     2,	       0,    targets,
				     2,		  FI_UINT32, FI_CSWAP, NULL, 0 };

	set_up();
	memcpy(region.bytes, (uint32_t[]){ 40, 50, 99, 10, 20, 30 }, 24);
	targets[0] = (struct fi_rma_ioc){ region.target.address + 12, 3, region.target.key };
	targets[1] = (struct fi_rma_ioc){ region.target.address, 2, region.target.key };
	msg.addr = peer;
	msg.context = op_new(self, 0);
	post(fi_compare_atomicmsg(self->ep, &msg, comparand_iov, NULL, 2, result_iov, NULL, 2,
				  FI_COMPLETION));
	ASSERT_OK(-op_wait(msg.context));
	ASSERT(!memcmp(region.bytes, (uint32_t[]){ 4, 50, 99, 1, 20, 3 }, 24));
	ASSERT(!memcmp(results, (uint32_t[]){ 20, 30, 40, 50, 10 }, 20));
	region_close(&region);
}

TEST(sums_happen_exactly_once)
{
	enum {
		COUNT = 1500
	};
	static struct op *fetches[COUNT];
	const uint64_t one = 1;
	uint64_t *total, previous_sum = 0;

	set_up();
	total = (uint64_t *)region.bytes;
	for (size_t i = 0; i < COUNT; i++) {
		fetches[i] = op_new(self, sizeof(one));
		post(fi_fetch_atomic(self->ep, &one, 1, NULL, fetches[i]->buffer, NULL, peer,
				     region.target.address + 8, region.target.key, FI_UINT64,
				     FI_SUM, fetches[i]));
		post(fi_inject_atomic(self->ep, &one, 1, peer, region.target.address,
				      region.target.key, FI_UINT64, FI_SUM));
	}
	for (size_t i = 0; i < COUNT; i++) {
		ASSERT_OK(-op_wait(fetches[i]));
		previous_sum += *(uint64_t *)fetches[i]->buffer;
	}
	endpoint_close(self);
	ASSERT_EQUAL(total[0], COUNT);
	ASSERT_EQUAL(total[1], COUNT);
	ASSERT_EQUAL(previous_sum, COUNT * (COUNT - 1) / 2);
	region_close(&region);
}

TEST(unsupported_or_forbidden_atomics_are_refused)
{
	static uint64_t words[MAX_BYTES / 8 + 1];
	uint64_t address, key;
	struct region read_only;
	struct op *op;

	set_up();
	address = region.target.address;
	key = region.target.key;
	ASSERT_EQUAL(fi_atomic(self->ep, words, 1, NULL, peer, address, key, FI_DOUBLE, FI_BOR,
			       NULL),
		     -FI_EOPNOTSUPP);
	ASSERT_EQUAL(fi_atomic(self->ep, words, 1, NULL, peer, address, key, FI_INT8, FI_CSWAP,
			       NULL),
		     -FI_EOPNOTSUPP);
	ASSERT_EQUAL(fi_atomic(self->ep, words, ARRAY_SIZE(words), NULL, peer, address, key,
			       FI_INT64, FI_SUM, NULL),
		     -FI_EMSGSIZE);

	read_only = region_open(owner, 8, FI_REMOTE_READ);
	op = op_new(self, 0);
	post(fi_atomic(self->ep, words, 1, NULL, peer, read_only.target.address,
		       read_only.target.key, FI_INT64, FI_SUM, op));
	ASSERT_EQUAL(op_wait(op), FI_EACCES);
	check(FI_INT64, FI_SUM, 0, 1, 0);
	region_close(&read_only);
	region_close(&region);
}
