// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* As many ranks as a large server has, each of which talks to all the others. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/harness/message.h"
#include "tests/harness/pages.h"
#include "tests/harness/mappings.h"

#define RANKS 64
#define DEFAULT_DESCRIPTOR_LIMIT 1024

static struct {
	pthread_barrier_t barrier;
	struct name names[RANKS];
	uint64_t mapped_bytes;
} * job;

static void ignore_mapping(uint8_t *start, size_t size)
{
}

static void add_size(uint8_t *start, size_t size)
{
	__atomic_fetch_add(&job->mapped_bytes, size, __ATOMIC_RELAXED);
}

static void run_rank(int rank)
{
	struct endpoint *self = endpoint_open();
	fi_addr_t addresses[RANKS];

	job->names[rank] = self->name;
	pthread_barrier_wait(&job->barrier);
	for (int i = 0; i < RANKS; i++) {
		ASSERT_EQUAL(fi_av_insert(self->av, &job->names[i], 1, &addresses[i], 0, NULL), 1);
		post(fi_tinject(self->ep, NULL, 0, addresses[i], rank));
	}
	for (int i = 0; i < RANKS; i++)
		expect_message(post_receive(self, WANTED(.tag = i)), MESSAGE(.tag = i));
	/* A rank whose CPU was busy may have got its messages by the NIC, and accept only now. */
	while (for_each_shared_mapping(ignore_mapping) < 2 * RANKS)
		progress();
	for_each_shared_mapping(add_size);
	pthread_barrier_wait(&job->barrier);
	endpoint_close_all();
	exit(0);
}

TEST(sixty_four_ranks_fit_the_default_limits)
{
	const struct rlimit limit = { DEFAULT_DESCRIPTOR_LIMIT, DEFAULT_DESCRIPTOR_LIMIT };
	pthread_barrierattr_t shared;
	pid_t ranks[RANKS];

	ASSERT(!setrlimit(RLIMIT_NOFILE, &limit));
	job = (void *)pages_map(NULL, sizeof(*job), READ_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1);
	pthread_barrierattr_init(&shared);
	pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(&job->barrier, &shared, RANKS);
	for (int i = 0; i < RANKS; i++) {
		ranks[i] = fork();
		ASSERT(ranks[i] >= 0);
		if (!ranks[i])
			run_rank(i);
	}
	for (int i = 0; i < RANKS; i++)
		reap(ranks[i]);
	/* Both ends of a channel have counted it. */
	ASSERT(job->mapped_bytes / 2 <= RANKS * (4 * MIB));
}
