// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The registration cache, and the check of memory that cannot be pinned. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <cmocka.h>

#include "provider/device/pin.h"
#include "tests/unit/fake_device.h"

#define SIZE (8 * MIB)
#define UNIT (64 * KIB)
#define READ BRAID_ACCESS_REMOTE_READ
#define WRITE BRAID_ACCESS_LOCAL_WRITE

static struct pinner pinners[2];
static struct pinner *const pinner = &pinners[0], *const other = &pinners[1];
static uint8_t *memory;

static int begin(void **state)
{
	fake_fabric = (struct fake_fabric){ .seed = 1, .pin_limit = UINT64_MAX };
	memory = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	for (size_t i = 0; i < ARRAY_SIZE(pinners); i++) {
		struct braid_device *device;

		assert_int_equal(
			fake_device_info.backend->open(&fake_device_info, NULL, &device, NULL), 0);
		assert_true(pinner_init(&pinners[i], device));
	}
	return 0;
}

static int end(void **state)
{
	for (size_t i = 0; i < ARRAY_SIZE(pinners); i++) {
		assert_int_equal(pin_room(&pinners[i]), pinners[i].device->pin_limit);
		pinner_destroy(&pinners[i]);
		fake_device_info.backend->close(pinners[i].device);
	}
	assert_int_equal(fake_fabric.regions, 0);
	return munmap(memory, SIZE);
}

static struct pin hold(struct pinner *from, size_t offset, size_t length, uint32_t access)
{
	struct pin pin;

	assert_int_equal(pin_acquire(from, memory + offset, length, access, &pin), 0);
	assert_true(fake_fabric_knows_key(pin.region.key));
	return pin;
}

/* Pins and lets go, and returns the key that it had. */
static uint64_t use(struct pinner *from, size_t offset, size_t length, uint32_t access)
{
	struct pin pin = hold(from, offset, length, access);
	uint64_t key = pin.region.key;

	pin_release(from, &pin);
	return key;
}

static void entry_serves_exactly_the_ranges_within_it(void **state)
{
	for (int i = 0; i < 2000; i++) {
		uint64_t *seed = &fake_fabric.seed;
		size_t length = 1 + (seeded_random(seed) % MIB >> seeded_random(seed) % 20);
		size_t start = 1 + seeded_random(seed) % MIB;
		size_t skip = seeded_random(seed) % length;
		uint64_t key = use(pinner, start, length, READ);

		assert_int_equal(use(pinner, start + skip,
				     1 + seeded_random(seed) % (length - skip), READ),
				 key);
		assert_int_not_equal(use(pinner, start + skip, length - skip + 1, READ), key);
		assert_int_not_equal(use(pinner, start - 1, skip + 1, READ), key);
		while (cache_evict(&pinner->cache))
			;
	}
}

static void entry_grants_no_access_that_it_lacks(void **state)
{
	uint64_t key = use(pinner, 0, UNIT, READ);

	assert_int_equal(use(pinner, 0, UNIT, 0), key);
	assert_int_not_equal(use(pinner, 0, UNIT, WRITE), key);
}

static void key_that_is_private_or_lets_peers_write_dies_with_its_pin(void **state)
{
	uint64_t cached = use(pinner, 0, UNIT, READ), key;
	struct pin pin;

	assert_false(fake_fabric_knows_key(use(pinner, 0, UNIT, BRAID_ACCESS_REMOTE_WRITE)));
	assert_false(fake_fabric_knows_key(use(pinner, 0, UNIT, BRAID_ACCESS_REMOTE_ATOMIC)));
	assert_int_equal(pin_acquire_private(pinner, memory, UNIT, READ, &pin), 0);
	key = pin.region.key;
	pin_release(pinner, &pin);
	assert_false(fake_fabric_knows_key(key));
	assert_true(fake_fabric_knows_key(cached));
}

static void stale_entry_is_never_used_but_outlives_its_users(void **state)
{
	struct pin first = hold(pinner, 0, UNIT, WRITE), second = hold(pinner, 0, UNIT, WRITE);
	uint64_t key = first.region.key;

	assert_int_equal(second.region.key, key);
	fake_fabric_invalidate(memory + UNIT - 1);
	assert_int_not_equal(use(pinner, 0, UNIT, WRITE), key);
	pin_release(pinner, &first);
	assert_true(fake_fabric_knows_key(key));
	pin_release(pinner, &second);
	assert_false(fake_fabric_knows_key(key));
}

static void stale_pages_are_let_go_without_another_use(void **state)
{
	const size_t count = 100;

	for (size_t i = 0; i < count; i++) {
		use(pinner, i * UNIT, UNIT, READ);
		if (i % 2)
			fake_fabric_invalidate(memory + i * UNIT);
	}
	for (size_t i = 0; i < count + PINNER_SWEEP_PERIOD; i++)
		pinner_tick(pinner);
	assert_int_equal(fake_fabric.regions, count / 2);
}

static void revoked_key_is_kept_alive_by_no_user_of_other_bytes(void **state)
{
	uint64_t key = use(pinner, 0, 2 * UNIT, READ);
	struct pin first = hold(pinner, 0, UNIT, READ), second = hold(pinner, UNIT, UNIT, READ);

	assert_int_equal(first.region.key, key);
	pin_revoke(pinner, &first);
	assert_false(fake_fabric_knows_key(key));
	assert_true(fake_fabric_knows_key(second.region.key));
	pin_release(pinner, &second);
}

static void expect_room_for_two(void)
{
	uint64_t first = use(pinner, 0, UNIT, READ), second = use(pinner, UNIT, UNIT, READ);

	assert_int_equal(use(pinner, 0, UNIT, READ), first);
	use(pinner, 2 * UNIT, UNIT, READ);
	assert_true(fake_fabric_knows_key(first));
	assert_false(fake_fabric_knows_key(second));
	assert_int_equal(fake_fabric.regions, 2);
}

static void least_recently_used_goes_at_the_bound_on_count(void **state)
{
	pinner->cache.bounds.count = 2;
	expect_room_for_two();
}

static void least_recently_used_goes_at_the_bound_on_bytes(void **state)
{
	pinner->cache.bounds.bytes = 2 * UNIT;
	expect_room_for_two();
	use(pinner, 0, 4 * UNIT, READ);
	assert_int_equal(fake_fabric.regions, 2);
}

static void idle_entries_leave_half_of_the_limit(void **state)
{
	pinner->device->pin_limit = 4 * UNIT;
	expect_room_for_two();
}

static void idle_entries_give_way_to_another_pinner_and_busy_ones_do_not(void **state)
{
	struct pin busy = hold(other, 0, UNIT, READ), pin;

	fake_fabric.shared_limit = 4 * UNIT;
	for (size_t i = 1; i < 4; i++)
		use(other, i * UNIT, UNIT, READ);
	use(pinner, 0, 3 * UNIT, READ);
	assert_int_equal(pin_acquire(pinner, memory, 4 * UNIT, READ, &pin), -ENOMEM);
	assert_true(fake_fabric_knows_key(busy.region.key));
	pin_release(other, &busy);
}

static void idle_entries_give_way_when_the_nic_is_full(void **state)
{
	pinner->cache.bounds.count = UINT64_MAX;
	for (size_t i = 0; i <= FAKE_MAX_REGIONS; i++)
		use(pinner, i, 1, READ);
	assert_int_equal(fake_fabric.regions, FAKE_MAX_REGIONS);
}

static void lost_device_loses_a_shared_region_with_its_first_user(void **state)
{
	struct pin first = hold(pinner, 0, 2 * UNIT, WRITE), second = hold(pinner, 0, UNIT, WRITE);

	assert_int_equal(fake_fabric.regions, 1);
	fake_fabric.gone = 1;
	pin_release(pinner, &first);
	assert_int_equal(fake_fabric.regions, 0);
	pin_release(pinner, &second);
}

static void usable_memory_is_told_from_bad_to_the_byte(void **state)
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

static void memory_that_nobody_may_pin_is_usable(void **state)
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

#define TEST(name) cmocka_unit_test_setup_teardown(name, begin, end)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(entry_serves_exactly_the_ranges_within_it),
		TEST(entry_grants_no_access_that_it_lacks),
		TEST(key_that_is_private_or_lets_peers_write_dies_with_its_pin),
		TEST(stale_entry_is_never_used_but_outlives_its_users),
		TEST(stale_pages_are_let_go_without_another_use),
		TEST(revoked_key_is_kept_alive_by_no_user_of_other_bytes),
		TEST(least_recently_used_goes_at_the_bound_on_count),
		TEST(least_recently_used_goes_at_the_bound_on_bytes),
		TEST(idle_entries_leave_half_of_the_limit),
		TEST(idle_entries_give_way_to_another_pinner_and_busy_ones_do_not),
		TEST(idle_entries_give_way_when_the_nic_is_full),
		TEST(lost_device_loses_a_shared_region_with_its_first_user),
		TEST(usable_memory_is_told_from_bad_to_the_byte),
		TEST(memory_that_nobody_may_pin_is_usable),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
