// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Tests the MR cache on a fake device, and memory_usable(). */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <cmocka.h>

#include "libbraid/device/mr_cache.h"
#include "tests/device/fake_device.h"

#define SIZE (8 * MIB)
#define UNIT (64 * KIB)
#define READ 0
#define WRITE BRAID_ACCESS_LOCAL_WRITE

static struct mr_cache caches[2];
static struct mr_cache *const mr_cache = &caches[0], *const other = &caches[1];
static uint8_t *memory;

static int set_up(void **state)
{
	fake_fabric = (struct fake_fabric){ .seed = 1, .pin_limit = UINT64_MAX };
	memory = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	for (size_t i = 0; i < ARRAY_SIZE(caches); i++) {
		struct braid_device *device;

		assert_int_equal(
			fake_device_info.backend->open(&fake_device_info, NULL, &device, NULL), 0);
		assert_true(mr_cache_init(&caches[i], device));
	}
	return 0;
}

static int tear_down(void **state)
{
	for (size_t i = 0; i < ARRAY_SIZE(caches); i++) {
		assert_int_equal(mr_cache_pin_budget(&caches[i]), caches[i].device->pin_limit);
		mr_cache_destroy(&caches[i]);
		fake_device_info.backend->close(caches[i].device);
	}
	assert_int_equal(fake_fabric.mrs, 0);
	return munmap(memory, SIZE);
}

static struct mr_ref get_mr(struct mr_cache *cache, size_t offset, size_t length, uint32_t access)
{
	struct mr_ref ref;

	assert_int_equal(mr_get(cache, memory + offset, length, access, &ref), 0);
	assert_true(fake_fabric_knows_key(ref.handle.key));
	return ref;
}

/* Gets and puts an MR, and returns its key. */
static uint64_t get_and_put(struct mr_cache *cache, size_t offset, size_t length, uint32_t access)
{
	struct mr_ref ref = get_mr(cache, offset, length, access);
	uint64_t key = ref.handle.key;

	mr_put(cache, &ref);
	return key;
}

static void entry_serves_exactly_the_ranges_within_it(void **state)
{
	for (int i = 0; i < 2000; i++) {
		uint64_t *seed = &fake_fabric.seed;
		size_t length = 1 + (seeded_random(seed) % MIB >> seeded_random(seed) % 20);
		size_t start = 1 + seeded_random(seed) % MIB;
		size_t skip = seeded_random(seed) % length;
		uint64_t key = get_and_put(mr_cache, start, length, READ);

		assert_int_equal(get_and_put(mr_cache, start + skip,
					     1 + seeded_random(seed) % (length - skip), READ),
				 key);
		assert_int_not_equal(get_and_put(mr_cache, start + skip, length - skip + 1, READ),
				     key);
		assert_int_not_equal(get_and_put(mr_cache, start - 1, skip + 1, READ), key);
		while (mr_store_evict_lru(&mr_cache->store))
			;
	}
}

static void entry_grants_no_access_that_it_lacks(void **state)
{
	uint64_t key = get_and_put(mr_cache, 0, UNIT, READ);
	uint64_t writable = get_and_put(mr_cache, 0, 2 * UNIT, WRITE);

	assert_int_equal(get_and_put(mr_cache, UNIT, UNIT, READ), writable);
	assert_int_not_equal(get_and_put(mr_cache, 0, UNIT, WRITE), key);
}

static void private_or_remote_mr_is_deregistered_on_put(void **state)
{
	uint64_t cached = get_and_put(mr_cache, 0, UNIT, READ), key;
	struct mr_ref ref;

	assert_false(
		fake_fabric_knows_key(get_and_put(mr_cache, 0, UNIT, BRAID_ACCESS_REMOTE_READ)));
	assert_false(
		fake_fabric_knows_key(get_and_put(mr_cache, 0, UNIT, BRAID_ACCESS_REMOTE_WRITE)));
	assert_false(
		fake_fabric_knows_key(get_and_put(mr_cache, 0, UNIT, BRAID_ACCESS_REMOTE_ATOMIC)));
	assert_int_equal(mr_get_private(mr_cache, memory, UNIT, READ, NULL, &ref), 0);
	key = ref.handle.key;
	mr_put(mr_cache, &ref);
	assert_false(fake_fabric_knows_key(key));
	assert_true(fake_fabric_knows_key(cached));
}

static void stale_mr_is_not_reused_and_lasts_until_its_last_put(void **state)
{
	struct mr_ref first = get_mr(mr_cache, 0, UNIT, WRITE),
		      second = get_mr(mr_cache, 0, UNIT, WRITE);
	uint64_t key = first.handle.key;

	assert_int_equal(second.handle.key, key);
	fake_fabric_invalidate(memory + UNIT - 1);
	assert_int_not_equal(get_and_put(mr_cache, 0, UNIT, WRITE), key);
	mr_put(mr_cache, &first);
	assert_true(fake_fabric_knows_key(key));
	mr_put(mr_cache, &second);
	assert_false(fake_fabric_knows_key(key));
}

static void sweep_deregisters_stale_mrs(void **state)
{
	const size_t count = 100;

	for (size_t i = 0; i < count; i++) {
		get_and_put(mr_cache, i * UNIT, UNIT, READ);
		if (i % 2)
			fake_fabric_invalidate(memory + i * UNIT);
	}
	for (size_t i = 0; i < count + MR_CACHE_SWEEP_PERIOD; i++)
		mr_cache_tick(mr_cache);
	assert_int_equal(fake_fabric.mrs, count / 2);
}

static void revoked_mr_is_deregistered_on_its_last_put(void **state)
{
	uint64_t key = get_and_put(mr_cache, 0, 2 * UNIT, READ);
	struct mr_ref first = get_mr(mr_cache, 0, UNIT, READ),
		      second = get_mr(mr_cache, UNIT, UNIT, READ);

	assert_int_equal(first.handle.key, key);
	mr_revoke(mr_cache, &first);
	assert_true(fake_fabric_knows_key(second.handle.key));
	mr_put(mr_cache, &second);
	assert_false(fake_fabric_knows_key(key));
}

static void assert_lru_keeps_two(void)
{
	uint64_t first = get_and_put(mr_cache, 0, UNIT, READ),
		 second = get_and_put(mr_cache, UNIT, UNIT, READ);

	assert_int_equal(get_and_put(mr_cache, 0, UNIT, READ), first);
	get_and_put(mr_cache, 2 * UNIT, UNIT, READ);
	assert_true(fake_fabric_knows_key(first));
	assert_false(fake_fabric_knows_key(second));
	assert_int_equal(fake_fabric.mrs, 2);
}

static void lru_is_evicted_at_the_count_limit(void **state)
{
	mr_cache->store.limits.count = 2;
	assert_lru_keeps_two();
}

static void lru_is_evicted_at_the_byte_limit(void **state)
{
	mr_cache->store.limits.bytes = 2 * UNIT;
	assert_lru_keeps_two();
	get_and_put(mr_cache, 0, 4 * UNIT, READ);
	assert_int_equal(fake_fabric.mrs, 2);
}

static void idle_mrs_use_at_most_half_of_the_pin_limit(void **state)
{
	mr_cache->device->pin_limit = 4 * UNIT;
	assert_lru_keeps_two();
}

static void another_cache_evicts_idle_mrs_but_not_busy_ones(void **state)
{
	struct mr_ref busy = get_mr(other, 0, UNIT, READ), ref;

	fake_fabric.shared_limit = 4 * UNIT;
	for (size_t i = 1; i < 4; i++)
		get_and_put(other, i * UNIT, UNIT, READ);
	get_and_put(mr_cache, 0, 3 * UNIT, READ);
	assert_int_equal(mr_get(mr_cache, memory, 4 * UNIT, READ, &ref), -ENOMEM);
	assert_true(fake_fabric_knows_key(busy.handle.key));
	mr_put(other, &busy);
}

static void idle_mrs_are_evicted_when_the_nic_is_full(void **state)
{
	mr_cache->store.limits.count = UINT64_MAX;
	for (size_t i = 0; i <= FAKE_MAX_MRS; i++)
		get_and_put(mr_cache, i, 1, READ);
	assert_int_equal(fake_fabric.mrs, FAKE_MAX_MRS);
}

static void lost_device_deregisters_a_shared_mr_on_the_first_put(void **state)
{
	struct mr_ref first = get_mr(mr_cache, 0, 2 * UNIT, WRITE),
		      second = get_mr(mr_cache, 0, UNIT, WRITE);

	assert_int_equal(fake_fabric.mrs, 1);
	fake_fabric.gone = 1;
	mr_put(mr_cache, &first);
	assert_int_equal(fake_fabric.mrs, 0);
	mr_put(mr_cache, &second);
}

static void memory_usable_is_exact_to_the_byte(void **state)
{
	int empty = memfd_create("empty", 0);

	assert_int_equal(mprotect(memory + UNIT, UNIT, PROT_READ), 0);
	assert_int_equal(mprotect(memory + 2 * UNIT, UNIT, PROT_NONE), 0);
	assert_ptr_not_equal(mmap(memory + 3 * UNIT, UNIT, PROT_READ, MAP_SHARED | MAP_FIXED, empty,
				  0),
			     MAP_FAILED);
	close(empty);
	memory[0] = 7;
	assert_true(memory_usable(memory + 1, UNIT - 1, true));
	assert_false(memory_usable(memory + 1, UNIT, true));
	assert_true(memory_usable(memory + 1, 2 * UNIT - 1, false));
	assert_false(memory_usable(memory + 1, 2 * UNIT, false));
	assert_false(memory_usable(memory + 3 * UNIT, 1, false));
	assert_false(memory_usable(NULL, 1, false));
	assert_false(memory_usable(memory, SIZE_MAX, false));
	assert_int_equal(memory[0], 7);
}

static void unpinnable_memory_is_usable(void **state)
{
	int secret = (int)syscall(SYS_memfd_secret, 0);

	if (secret < 0) {
		print_message("this kernel offers no secret memory\n");
		skip();
	}
	assert_int_equal(ftruncate(secret, UNIT), 0);
	assert_ptr_not_equal(mmap(memory, UNIT, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
				  secret, 0),
			     MAP_FAILED);
	close(secret);
	assert_true(memory_usable(memory, UNIT, false));
	assert_true(memory_usable(memory, UNIT, true));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(entry_serves_exactly_the_ranges_within_it),
		TEST(entry_grants_no_access_that_it_lacks),
		TEST(private_or_remote_mr_is_deregistered_on_put),
		TEST(stale_mr_is_not_reused_and_lasts_until_its_last_put),
		TEST(sweep_deregisters_stale_mrs),
		TEST(revoked_mr_is_deregistered_on_its_last_put),
		TEST(lru_is_evicted_at_the_count_limit),
		TEST(lru_is_evicted_at_the_byte_limit),
		TEST(idle_mrs_use_at_most_half_of_the_pin_limit),
		TEST(another_cache_evicts_idle_mrs_but_not_busy_ones),
		TEST(idle_mrs_are_evicted_when_the_nic_is_full),
		TEST(lost_device_deregisters_a_shared_mr_on_the_first_put),
		TEST(memory_usable_is_exact_to_the_byte),
		TEST(unpinnable_memory_is_usable),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
