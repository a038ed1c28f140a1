// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Waits until any process of a guest loads an MPI library or libfabric, and prints the library's
 * name. On SIGTERM it looks a last time, and ends. It closes standard error once it is watching.
 *
 * The kernel's records of executable mappings show a library wherever it is installed, and need no
 * change to the programs or their environment.
 */
#include <err.h>
#include <fnmatch.h>
#include <linux/perf_event.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MAX_CPUS 64
#define RING_SIZE (128UL * 1024)
#define PATTERN "lib@(mpi|mpich|mpi_*|fabric).so*"

struct mmap_record {
	struct perf_event_header header;
	uint32_t pid, tid;
	uint64_t address, length, offset;
	char path[UINT16_MAX];
};

static struct perf_event_mmap_page *open_ring(int cpu, int *fd)
{
	struct perf_event_attr attr = { .type = PERF_TYPE_SOFTWARE,
					.size = sizeof(attr),
					.config = PERF_COUNT_SW_DUMMY,
					.mmap = 1,
					.watermark = 1,
					.wakeup_watermark = RING_SIZE / 8 };
	void *ring;

	*fd = (int)syscall(SYS_perf_event_open, &attr, -1, cpu, -1, 0);
	ring = *fd < 0 ? MAP_FAILED :
			 mmap(NULL, getpagesize() + RING_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED,
			      *fd, 0);
	if (ring == MAP_FAILED)
		err(1, "cannot watch which libraries are loaded");
	return ring;
}

static void copy_out(const struct perf_event_mmap_page *ring, void *to, size_t size)
{
	const char *data = (const char *)ring + ring->data_offset;
	size_t start = ring->data_tail % RING_SIZE;
	size_t first = size < RING_SIZE - start ? size : RING_SIZE - start;

	memcpy(to, data + start, first);
	memcpy((char *)to + first, data, size - first);
}

static bool print_library(struct perf_event_mmap_page *ring)
{
	static struct mmap_record record;

	while (ring->data_tail != __atomic_load_n(&ring->data_head, __ATOMIC_ACQUIRE)) {
		copy_out(ring, &record, sizeof(record.header));
		copy_out(ring, &record, record.header.size);
		__atomic_store_n(&ring->data_tail, ring->data_tail + record.header.size,
				 __ATOMIC_RELEASE);
		if (record.header.type == PERF_RECORD_MMAP &&
		    !fnmatch(PATTERN, basename(record.path), FNM_EXTMATCH)) {
			puts(basename(record.path));
			return true;
		}
	}
	return false;
}

int main(void)
{
	struct perf_event_mmap_page *rings[MAX_CPUS];
	struct pollfd fds[MAX_CPUS + 1];
	int cpus = (int)sysconf(_SC_NPROCESSORS_ONLN);
	sigset_t signals;

	if (cpus < 1 || cpus > MAX_CPUS)
		errx(1, "cannot watch %d CPUs", cpus);
	sigemptyset(&signals);
	sigaddset(&signals, SIGTERM);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	fds[cpus] = (struct pollfd){ .fd = signalfd(-1, &signals, 0), .events = POLLIN };
	for (int cpu = 0; cpu < cpus; cpu++) {
		fds[cpu].events = POLLIN;
		rings[cpu] = open_ring(cpu, &fds[cpu].fd);
	}
	close(STDERR_FILENO);
	while (!fds[cpus].revents) {
		poll(fds, cpus + 1, -1);
		for (int cpu = 0; cpu < cpus; cpu++) {
			if (print_library(rings[cpu]))
				return 0;
		}
	}
	return 0;
}
