// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Measures the MR cache on the PCI device: a hit, a miss and an invalidation. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "benchmarks/median.h"
#include "util/system.h"
#include "libbraid/device/mr_cache.h"

#define LENGTH MIB
#define FEW 10
#define MANY 10000
#define FILLER_LENGTH (4 * KIB)
#define SAMPLES 101
/* A hit takes less time than reading the clock, so hits are timed in batches. */
#define HITS 1000

/* An MR cache with this many entries: the buffer under test, and small fillers for the rest. */
struct setup {
	size_t entries;
	struct mr_cache mr_cache;
	char *buffer;
	char *fillers;
	uint64_t seed;
};

static char *map(void *address, size_t length)
{
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE | (address ? MAP_FIXED : 0);
	char *memory = mmap(address, length, PROT_READ | PROT_WRITE, flags, -1, 0);

	if (memory == MAP_FAILED)
		err(1, "cannot map %zu bytes", length);
	return memory;
}

static void get_and_put(struct setup *setup, const char *start, size_t length)
{
	struct mr_ref ref;
	int error = mr_get(&setup->mr_cache, start, length, 0, &ref);

	if (error)
		errx(1, "cannot register %zu bytes: %s", length, strerror(-error));
	mr_put(&setup->mr_cache, &ref);
}

static void use_filler(struct setup *setup, size_t index)
{
	get_and_put(setup, setup->fillers + index * FILLER_LENGTH, FILLER_LENGTH);
}

static void set_up(struct setup *setup)
{
	struct braid_device_info info;
	struct braid_device *device;
	struct braid_error error = { "there is no PCI NIC (make bench runs this in a guest)" };

	if (braid_uverbs_list(&info, 1, &error) < 1 ||
	    info.backend->open(&info, NULL, &device, &error))
		errx(1, "%s", error.text);
	if (!mr_cache_init(&setup->mr_cache, device))
		errx(1, "out of memory");
	setup->mr_cache.store.limits.count = setup->entries;
	setup->buffer = map(NULL, LENGTH);
	setup->fillers = map(NULL, (setup->entries - 1) * FILLER_LENGTH);
	for (size_t i = 0; i < setup->entries - 1; i++)
		use_filler(setup, i);
	get_and_put(setup, setup->buffer, LENGTH);
	if (setup->mr_cache.store.idle_count != setup->entries)
		errx(1, "cannot keep %zu entries (raise ulimit -l)", setup->entries);
}

static uint64_t time_hit(struct setup *setup)
{
	uint64_t start = braid_now();

	for (int i = 0; i < HITS; i++)
		get_and_put(setup, setup->buffer, LENGTH);
	return (braid_now() - start) / HITS;
}

static uint64_t time_scattered_hit(struct setup *setup)
{
	uint64_t start = braid_now();

	for (int i = 0; i < HITS; i++)
		use_filler(setup, seeded_random(&setup->seed) % (setup->entries - 1));
	return (braid_now() - start) / HITS;
}

static uint64_t time_use(struct setup *setup)
{
	uint64_t start = braid_now();

	get_and_put(setup, setup->buffer, LENGTH);
	return braid_now() - start;
}

static void evict_buffer(struct setup *setup)
{
	struct mr_ref ref;

	if (!mr_get(&setup->mr_cache, setup->buffer, LENGTH, 0, &ref))
		mr_revoke(&setup->mr_cache, &ref);
}

static uint64_t time_miss(struct setup *setup)
{
	evict_buffer(setup);
	return time_use(setup);
}

static uint64_t time_stale_miss(struct setup *setup)
{
	get_and_put(setup, setup->buffer, LENGTH);
	map(setup->buffer, LENGTH);
	return time_use(setup);
}

static uint64_t time_unmap(struct setup *setup)
{
	uint64_t start = braid_now(), elapsed;

	munmap(setup->buffer, LENGTH);
	elapsed = braid_now() - start;
	map(setup->buffer, LENGTH);
	return elapsed;
}

static uint64_t time_cached_unmap(struct setup *setup)
{
	get_and_put(setup, setup->buffer, LENGTH);
	return time_unmap(setup);
}

static uint64_t time_plain_unmap(struct setup *setup)
{
	evict_buffer(setup);
	return time_unmap(setup);
}

struct medians {
	double of[2];
};

/* The setups are sampled alternately, so that a change in the machine's load affects both. */
static struct medians measure(const char *name, uint64_t (*sample)(struct setup *),
			      struct setup setups[2])
{
	uint64_t samples[2][SAMPLES];
	struct medians medians;

	for (size_t i = 0; i < SAMPLES; i++) {
		samples[0][i] = sample(&setups[0]);
		samples[1][i] = sample(&setups[1]);
	}
	for (size_t i = 0; i < 2; i++)
		medians.of[i] = median(samples[i], SAMPLES) / USEC;
	printf("%-34s %12.2f %14.2f %6.2f\n", name, medians.of[0], medians.of[1],
	       medians.of[1] / medians.of[0]);
	return medians;
}

int main(void)
{
	static struct setup setups[2] = { { .entries = FEW }, { .entries = MANY } };
	struct medians hit, miss;

	set_up(&setups[0]);
	set_up(&setups[1]);
	printf("%-34s %4d entries %6d entries %6s\n", "median microseconds", FEW, MANY, "ratio");
	hit = measure("hit, 1 MiB", time_hit, setups);
	measure("hit, any entry at random", time_scattered_hit, setups);
	miss = measure("miss, 1 MiB", time_miss, setups);
	measure("miss on a stale entry, 1 MiB", time_stale_miss, setups);
	measure("munmap, 1 MiB that is cached", time_cached_unmap, setups);
	measure("munmap, 1 MiB that is not", time_plain_unmap, setups);
	printf("%-34s %12.0f %14.0f\n", "miss / hit", miss.of[0] / hit.of[0],
	       miss.of[1] / hit.of[1]);
	return 0;
}
