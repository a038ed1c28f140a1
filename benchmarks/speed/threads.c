// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Times threads that each have an endpoint and a CQ in one domain. Each streams 8-byte messages to
 * itself, so that two threads need only two cores. The time printed is of one message among them all.
 */
#include <pthread.h>
#include <stdio.h>

#include "benchmarks/speed/fabric.h"
#include "util/parse.h"
#include "util/system.h"

#define MAX_THREADS 64

struct thread {
	struct fabric_endpoint endpoint;
	pthread_t id;
	double rate; /* messages in a nanosecond */
};

static uint64_t duration;

static double stream(struct fabric_endpoint *self, uint64_t time)
{
	uint64_t start = braid_now(), count = 0, received[BACKEND_MAX_WINDOW];

	while (braid_now() < start + time) {
		for (int i = 0; i < BACKEND_MAX_WINDOW; i++, self->outstanding++)
			RETRY(self, fi_trecv(self->ep, &received[i], sizeof(*received), NULL,
					     FI_ADDR_UNSPEC, 0, 0, &self->contexts[i]));
		for (int i = 0; i < BACKEND_MAX_WINDOW; i++, count++)
			RETRY(self, fi_tinject(self->ep, &count, sizeof(count), self->peer, 0));
		fabric_wait_for_all(self);
		if (received[BACKEND_MAX_WINDOW - 1] != count - 1)
			errx(1, "the wrong bytes arrived");
	}
	return (double)count / (double)(braid_now() - start);
}

static void *run(void *argument)
{
	struct thread *thread = argument;

	stream(&thread->endpoint, duration / 10);
	thread->rate = stream(&thread->endpoint, duration);
	return NULL;
}

int main(int argc, char **argv)
{
	static struct thread threads[MAX_THREADS];
	struct fabric_domain domain;
	uint64_t count;
	double rate = 0;

	if (argc != 3 || !braid_parse_duration(argv[1], MSEC, &duration) ||
	    !braid_parse_size(argv[2], &count) || !count || count > MAX_THREADS)
		errx(2, "usage: %s MILLISECONDS THREADS", argv[0]);
	fabric_domain_open(&domain, FI_TAGGED, FI_THREAD_SAFE, FI_PROGRESS_UNSPEC);
	for (size_t i = 0; i < count; i++)
		fabric_endpoint_open(&domain, &threads[i].endpoint, 1);
	for (size_t i = 0; i < count; i++) {
		if (pthread_create(&threads[i].id, NULL, run, &threads[i]))
			errx(1, "cannot start a thread");
	}
	for (size_t i = 0; i < count; i++) {
		pthread_join(threads[i].id, NULL);
		rate += threads[i].rate;
	}
	printf("stream:8 %.2f %.2f %.2f\n", 1 / rate, 1 / rate, 1 / rate);
	for (size_t i = 0; i < count; i++)
		fabric_endpoint_close(&threads[i].endpoint);
	fabric_domain_close(&domain);
	return 0;
}
