// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/fuzz/guest.h"

#include <assert.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/fuzz/system.h"

#define MAX_PACKET 1472
#define PORT 7000

struct function function;
int guest_file;
const uint8_t *guest_memory;

static uint8_t *shared, expected[GUEST_SIZE];

static bool reaches(struct braid_link *link, const struct braid_sockaddr *address)
{
	return !address->ip.bytes[0];
}

static void *buffer(struct braid_link *link)
{
	static uint8_t packet[MAX_PACKET];

	return packet;
}

static void drop(struct braid_link *link, const struct braid_sockaddr *to, unsigned int path,
		 size_t length)
{
	assert(reaches(link, to) && path < link->attr.paths && length <= MAX_PACKET);
}

static struct braid_link null_link = {
	.local = { .ip.bytes[15] = 1, .port = PORT },
	.max_packet = MAX_PACKET,
	.attr = {
		.rcvbuf = 512 * KIB,
		.initial_cwnd = 64 * KIB,
		.burst = BRAID_MAX_PACKET,
		.paths = BRAID_MAX_PATHS,
	},
	.reaches = reaches,
	.buffer = buffer,
	.send = drop,
};

static void __attribute__((constructor)) create_memory(void)
{
	int err;

	guest_file = memfd_create("guest", MFD_CLOEXEC);
	err = ftruncate(guest_file, GUEST_SIZE);
	shared = mmap(NULL, GUEST_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, guest_file, 0);
	assert(!err && shared != MAP_FAILED);
	guest_memory = shared;
}

void guest_start(void)
{
	bool created = function_init(&function, &null_link, NULL);

	assert(created);
	memset(shared, 0, GUEST_SIZE);
	memset(expected, 0, GUEST_SIZE);
}

void guest_stop(void)
{
	function_destroy(&function);
	guest_check_writes(0);
}

void guest_run_nic(void)
{
	if (!braid_nic_run(function.nic, system_now))
		braid_nic_prepare_wait(function.nic);
}

void guest_write(uint64_t offset, const void *bytes, size_t length)
{
	if (!range_fits(offset, length, GUEST_SIZE))
		return;
	memcpy(shared + offset, bytes, length);
	memcpy(expected + offset, bytes, length);
}

uint64_t guest_pages(uint64_t offset, uint64_t length)
{
	uint64_t end, pages = 0;

	if (offset >= GUEST_SIZE)
		return 0;
	end = offset + min_u64(length, GUEST_SIZE - offset);
	for (uint64_t page = offset / BRAID_PAGE_SIZE; page * BRAID_PAGE_SIZE < end; page++)
		pages |= 1ULL << page;
	return pages;
}

void guest_check_writes(uint64_t pages)
{
	for (size_t at = 0; at < GUEST_SIZE; at += BRAID_PAGE_SIZE, pages >>= 1) {
		if (pages & 1)
			memcpy(expected + at, shared + at, BRAID_PAGE_SIZE);
		else
			assert(!memcmp(expected + at, shared + at, BRAID_PAGE_SIZE));
	}
}
