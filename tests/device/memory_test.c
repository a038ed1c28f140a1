// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Tests which mappings the constant-time check of a buffer accepts. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#include "libbraid/device/memory.h"

static bool is_anonymous(int flags, int file)
{
	void *bytes = mmap(NULL, MIB, PROT_READ | PROT_WRITE, flags, file, 0);
	int maps = memory_maps_open();
	bool result = memory_is_anonymous(maps, bytes, MIB, true);

	assert_int_equal(munmap(bytes, MIB), 0);
	close(maps);
	return result;
}

/* Before Linux 6.11 the check accepts no mapping at all. */
static void shared_anonymous_memory_counts_as_private_does_but_a_file_never(void **state)
{
	int file = memfd_create("zero", 0);

	assert_int_equal(ftruncate(file, MIB), 0);
	assert_int_equal(is_anonymous(MAP_SHARED | MAP_ANONYMOUS, -1),
			 is_anonymous(MAP_PRIVATE | MAP_ANONYMOUS, -1));
	assert_false(is_anonymous(MAP_SHARED, file));
	close(file);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(shared_anonymous_memory_counts_as_private_does_but_a_file_never),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
