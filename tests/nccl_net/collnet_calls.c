// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The CollNet interface, among three ranks. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "collective/switch/switch.h"
#include "util/small_float.h"
#include "tests/harness/nccl.h"
#include "tests/harness/oob.h"
#include "tests/harness/pages.h"
#include "tests/harness/pattern.h"

#define RANKS 3
#define SIZE (2 * MIB)

static void *comm, *mr;
static uint8_t *source, *result;

static enum nccl_result try_connect(void)
{
	uint8_t handles[RANKS][NCCL_HANDLE_SIZE];
	void *pointers[RANKS], *listener;
	enum nccl_result joined;
	int devices;

	ASSERT_OK(nccl_load());
	ASSERT_OK(collnet.devices(&devices));
	ASSERT_EQUAL(devices, 4);
	ASSERT_OK(collnet.listen(NULL, 0, handles[0], &listener));
	publish("handle", handles[0], NCCL_HANDLE_SIZE);
	for (int rank = 0; rank < RANKS; rank++)
		look_up(rank, "handle", pointers[rank] = handles[rank], NCCL_HANDLE_SIZE);
	if (getenv("JOIN_LATER"))
		await(DRIVER_RANK, "join");
	joined = collnet.connect(pointers, RANKS, my_rank(), listener, &comm);
	ASSERT_OK(collnet.close_listen(listener));
	return joined;
}

static void start(void)
{
	ASSERT_OK(try_connect());
	source = pages_private(2 * SIZE);
	result = source + SIZE;
	ASSERT_OK(collnet.reg_mr(comm, source, 2 * SIZE, NCCL_PTR_HOST, &mr));
}

static void stop(void)
{
	ASSERT_OK(collnet.dereg_mr(comm, mr));
	ASSERT_OK(collnet.close(comm));
}

static void meet_all(const char *event)
{
	announce(event);
	for (int rank = 0; rank < RANKS; rank++)
		await(rank, event);
}

static enum nccl_result allreduce(size_t count, enum nccl_type type, enum nccl_op op)
{
	void *request;

	ASSERT_OK(collnet.iallreduce(comm, source, result, count, type, op, mr, mr, &request));
	return nccl_wait(collnet.test, request, NULL);
}

static const enum braid_datatype small_floats[] = { [NCCL_FLOAT16] = BRAID_FLOAT16,
						    [NCCL_BFLOAT16] = BRAID_BFLOAT16,
						    [NCCL_FLOAT8_E4M3] = BRAID_FLOAT8_E4M3,
						    [NCCL_FLOAT8_E5M2] = BRAID_FLOAT8_E5M2 };

/* Returns the element's size. An unsigned type takes a negative value modulo its range. */
static size_t encode(enum nccl_type type, int value, void *to)
{
	static const size_t sizes[NCCL_TYPES] = { 1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1 };
	union {
		int64_t integer;
		float single;
		double real;
	} bits = { value };

	if (type == NCCL_FLOAT32)
		bits.single = (float)value;
	else if (type == NCCL_FLOAT64)
		bits.real = value;
	else if (type >= NCCL_FLOAT16)
		bits.integer = small_float_encode(small_floats[type], value);
	memcpy(to, &bits, sizes[type]);
	return sizes[type];
}

/* Every sum and product of three of these is exact, even in FP8. */
static int operand(int rank, size_t i)
{
	static const int values[] = { 1, -1, 2, 2, -2, 1, 1 };

	return values[(i + 3UL * rank) % ARRAY_SIZE(values)];
}

static int expected(enum nccl_type type, enum nccl_op op, size_t i)
{
	bool is_unsigned = type == NCCL_UINT8 || type == NCCL_UINT32 || type == NCCL_UINT64;
	int total = operand(0, i);

	for (int rank = 1; rank < RANKS; rank++) {
		int value = operand(rank, i);
		bool is_less = is_unsigned ? (unsigned)value < (unsigned)total : value < total;

		if (op == NCCL_SUM)
			total += value;
		else if (op == NCCL_PRODUCT)
			total *= value;
		else if (is_less == (op == NCCL_MIN))
			total = value;
	}
	return total;
}

static size_t fill(enum nccl_type type, size_t count)
{
	size_t size = 0;

	for (size_t i = 0; i < count; i++)
		size += encode(type, operand(my_rank(), i), source + size);
	return size;
}

/* The result holds the elements from first on. */
static void check(enum nccl_type type, enum nccl_op op, size_t first, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		uint8_t element[8];
		size_t size = encode(type, expected(type, op, first + i), element);

		if (memcmp(result + i * size, element, size) != 0)
			fail("element %zu of type %u and operation %u is wrong", first + i, type,
			     op);
	}
}

TEST(allreduce_is_right_for_every_type_and_operation)
{
	int supported;

	start();
	for (enum nccl_type type = 0; type < NCCL_TYPES; type++) {
		for (enum nccl_op op = 0; op < NCCL_OPS; op++) {
			size_t count = op % 2 ? 1001 : 5;

			ASSERT_OK(collnet.reduce_support(type, op, &supported));
			ASSERT(supported);
			fill(type, count);
			ASSERT_OK(allreduce(count, type, op));
			check(type, op, 0, count);
		}
	}
	ASSERT_OK(collnet.reduce_support(NCCL_FLOAT32, NCCL_OPS, &supported));
	ASSERT(!supported);
	stop();
}

TEST(fp8_saturates_as_on_the_gpu)
{
	start();
	for (enum nccl_type type = NCCL_FLOAT8_E4M3; type <= NCCL_FLOAT8_E5M2; type++) {
		int max = type == NCCL_FLOAT8_E4M3 ? 448 : 57344;

		encode(type, max, source);
		encode(type, -max, source + 1);
		source[2] = small_float_encode(small_floats[type], NAN);
		ASSERT_OK(allreduce(3, type, NCCL_SUM));
		ASSERT(!memcmp(source, result, 3));
	}
	stop();
}

/* The test counts on SIZE bytes from each rank, and compares the digests of two runs. */
TEST(many_outstanding_sums_round_alike)
{
	const size_t count = SIZE / sizeof(float), requests = 20, short_count = 1000;
	float *inputs, *sums;
	void *request[20], *other_mr;
	uint64_t digest = 0;

	start();
	inputs = (float *)source;
	sums = (float *)result;
	for (size_t i = 0; i < count; i++)
		inputs[i] = (float)(mix64(i * RANKS + my_rank()) % 1000000) / 7;
	for (size_t i = 0, at = 0; i < requests; i++, at += short_count)
		ASSERT_OK(collnet.iallreduce(comm, inputs + at, sums + at,
					     i < requests - 1 ? short_count : count - at,
					     NCCL_FLOAT32, NCCL_SUM, mr, mr, &request[i]));
	/* Only the end of an MR that the calls use may end them. */
	ASSERT_OK(collnet.reg_mr(comm, pages_private(PAGE), PAGE, NCCL_PTR_HOST, &other_mr));
	ASSERT_OK(collnet.dereg_mr(comm, other_mr));
	for (size_t i = requests; i--;)
		ASSERT_OK(nccl_wait(collnet.test, request[i], NULL));
	for (size_t i = 0; i < count; i++) {
		double exact = 0;
		uint32_t bits;

		for (int rank = 0; rank < RANKS; rank++)
			exact += (double)(mix64(i * RANKS + rank) % 1000000) / 7;
		ASSERT(fabs(sums[i] - exact) <= exact * 1e-6);
		memcpy(&bits, &sums[i], sizeof(bits));
		digest = mix64(digest + bits);
	}
	printf("digest %llx\n", (unsigned long long)digest);
	stop();
}

/* A window is shorter than a rank's block or longer, so that each meets one, two or three ranks. */
#define BLOCK (150 * KIB + 2)
static const size_t window_ends[] = { 10, BLOCK - 4, 2 * BLOCK + 1000, RANKS *BLOCK };

static size_t own_offset(size_t offset)
{
	size_t own = my_rank() * BLOCK;

	return min_u64(max_u64(offset, own) - own, BLOCK);
}

static void split(uint8_t *window, size_t size, struct nccl_part_v9 parts[2])
{
	parts[0] = (struct nccl_part_v9){ mr, window, size / 4 * 2 };
	parts[1] = (struct nccl_part_v9){ mr, window + parts[0].size, size - parts[0].size };
}

TEST(windows_make_an_allgather_and_a_reduce_scatter)
{
	struct nccl_part_v9 parts[2];
	void *request;

	start();
	pattern_fill(source, BLOCK, my_rank());
	for (size_t i = 0, at = 0; i < ARRAY_SIZE(window_ends); at = window_ends[i++]) {
		split(result + at, window_ends[i] - at, parts);
		ASSERT_OK(collnet.iallgather(comm, source + own_offset(at), 2, parts, BLOCK, at,
					     window_ends[i] - at, mr, &request));
		ASSERT_OK(nccl_wait(collnet.test, request, NULL));
	}
	for (int rank = 0; rank < RANKS; rank++)
		pattern_require(result + rank * BLOCK, BLOCK, rank);

	fill(NCCL_BFLOAT16, RANKS * BLOCK / 2);
	for (size_t i = 0, at = 0; i < ARRAY_SIZE(window_ends); at = window_ends[i++]) {
		split(source + at, window_ends[i] - at, parts);
		ASSERT_OK(collnet.ireducescatter(comm, 2, parts, result + own_offset(at), BLOCK, at,
						 window_ends[i] - at, NCCL_BFLOAT16, NCCL_SUM, mr,
						 &request));
		ASSERT_OK(nccl_wait(collnet.test, request, NULL));
	}
	check(NCCL_BFLOAT16, NCCL_SUM, my_rank() * BLOCK / 2, BLOCK / 2);
	stop();
}

/* The ranks stay until all have failed, so that no rank learns of it from another's exit. */
TEST(connect_fails_on_every_rank)
{
	ASSERT_EQUAL(try_connect(), NCCL_SYSTEM_ERROR);
	ASSERT(!comm && strstr(last_warning, "cannot use the switch"));
	meet_all("failed");
}

/* The test stops rank 2 once it has asked to join, and kills it when the switch has heard all. */
TEST(connect_fails_if_a_rank_never_hears_the_switch)
{
	ASSERT_EQUAL(try_connect(), NCCL_SYSTEM_ERROR);
	ASSERT(!comm && strstr(last_warning, "cannot use the switch"));
	ASSERT(my_rank() || strstr(last_warning, "rank 2"));
	announce("failed");
	await(!my_rank(), "failed");
}

/*
 * An aborting NCCL frees the buffer after it has deregistered the first channel's MR, though the calls
 * name the last channel's. Some of rank 0's calls are still queued.
 */
static void abort_with_calls_of(size_t count)
{
	void *requests[2 * COLL_DEPTH], *last_mr;

	start();
	if (my_rank()) {
		await(0, "freed");
		while (!allreduce(count, NCCL_INT32, NCCL_SUM))
			;
		stop();
		return;
	}
	ASSERT_OK(collnet.reg_mr(comm, source, 2 * SIZE, NCCL_PTR_HOST, &last_mr));
	for (size_t i = 0; i < ARRAY_SIZE(requests); i++)
		ASSERT_OK(collnet.iallreduce(comm, source, result, count, NCCL_INT32, NCCL_SUM,
					     last_mr, last_mr, &requests[i]));
	ASSERT_OK(collnet.dereg_mr(comm, mr));
	ASSERT_OK(munmap(source, 2 * SIZE));
	announce("freed");
	for (size_t i = 0; i < ARRAY_SIZE(requests); i++)
		ASSERT_EQUAL(nccl_wait(collnet.test, requests[i], NULL), NCCL_REMOTE_ERROR);
	ASSERT_EQUAL(collnet.iallreduce(comm, NULL, NULL, 0, NCCL_INT32, NCCL_SUM, NULL, NULL,
					requests),
		     NCCL_SYSTEM_ERROR);
	ASSERT_OK(collnet.dereg_mr(comm, last_mr));
	ASSERT_OK(collnet.close(comm));
}

TEST(deregistration_ends_short_calls)
{
	abort_with_calls_of(2);
}

TEST(deregistration_ends_long_calls)
{
	abort_with_calls_of(100000);
}

/* One rank forms communicators by itself, until it has its share of the switch. */
TEST(full_switch_refuses)
{
	static void *comms[SWITCH_MAX_GROUPS];
	uint8_t handle[NCCL_HANDLE_SIZE];
	enum nccl_result joined;
	size_t count = 0;
	void *listener;

	ASSERT_OK(nccl_load());
	ASSERT_OK(collnet.devices(&(int){ 0 }));
	do {
		ASSERT_OK(collnet.listen(NULL, 0, handle, &listener));
		joined = collnet.connect((void *[]){ handle }, 1, 0, listener, &comms[count]);
		ASSERT_OK(collnet.close_listen(listener));
	} while (!joined && ++count < ARRAY_SIZE(comms));
	ASSERT(joined == NCCL_SYSTEM_ERROR && strstr(last_warning, "cannot use the switch"));
	ASSERT_EQUAL(count, SWITCH_MAX_GROUPS / 4);
	while (count--)
		ASSERT_OK(collnet.close(comms[count]));
}

/* The test gives this program the name of RCCL's library. */
TEST(fp8_is_unsupported)
{
	int supported;

	ASSERT_OK(nccl_load());
	for (enum nccl_type type = 0; type < NCCL_TYPES; type++) {
		ASSERT_OK(collnet.reduce_support(type, NCCL_SUM, &supported));
		ASSERT_EQUAL(supported, type < NCCL_FLOAT8_E4M3);
	}
}

/* The test kills the switch, or rank 2. */
TEST(loss_is_an_error_and_never_a_wrong_sum)
{
	const size_t count = 100000;
	enum nccl_result status;
	void *request;

	start();
	fill(NCCL_INT32, count);
	ASSERT_OK(allreduce(count, NCCL_INT32, NCCL_SUM));
	announce("running");
	while (!(status = allreduce(count, NCCL_INT32, NCCL_SUM))) {
		check(NCCL_INT32, NCCL_SUM, 0, count);
		memset(result, 0, count * sizeof(int32_t));
	}
	ASSERT_EQUAL(status, NCCL_REMOTE_ERROR);
	announce("failed");
	await(!my_rank(), "failed");
	/* NCCL closes with requests outstanding, when it aborts. */
	for (int i = 0; i < 20; i++)
		ASSERT_OK(collnet.iallreduce(comm, source, result, count, NCCL_INT32, NCCL_SUM, mr,
					     mr, &request));
	stop();
}
