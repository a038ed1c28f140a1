// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Times what SHMEM and RPC libraries do. Rank 0 measures, and rank 1 is its target and its server.
 * Each time is that of a whole operation, until it has taken effect and has completed.
 */
#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <stdlib.h>
#include <string.h>

#include "benchmarks/speed/fabric.h"
#include "benchmarks/speed/report.h"
#include "util/parse.h"
#include "util/system.h"

#define MAX_SAMPLES (1 << 20)
#define RPC_SIZE 64
#define BULK_SIZE (16 * MIB)
#define COMPUTE_TIME (50 * MSEC)

enum request {
	REQUEST_ECHO,
	REQUEST_BULK,
	REQUEST_END,
};

enum tag {
	TAG_REQUEST,
	TAG_REPLY,
};

static struct fabric_domain domain;
static struct fabric_endpoint self;
static struct fi_rma_iov target;
static uint64_t word, sum, samples[MAX_SAMPLES];
static uint8_t rpc[RPC_SIZE], bulk[BULK_SIZE];

static void post_send(const void *buffer, size_t length, enum tag tag)
{
	RETRY(&self, fi_tsend(self.ep, buffer, length, NULL, self.peer, tag, &self.contexts[0]));
	self.outstanding++;
}

static void post_receive(void *buffer, size_t length, enum tag tag)
{
	RETRY(&self,
	      fi_trecv(self.ep, buffer, length, NULL, FI_ADDR_UNSPEC, tag, 0, &self.contexts[1]));
	self.outstanding++;
}

static void call(enum request request, void *reply, size_t reply_size)
{
	uint8_t message[RPC_SIZE] = { request };

	post_receive(reply, reply_size, TAG_REPLY);
	RETRY(&self, fi_tinject(self.ep, message, sizeof(message), self.peer, TAG_REQUEST));
}

static void serve(void)
{
	memset(bulk, 1, sizeof(bulk));
	do {
		post_receive(rpc, sizeof(rpc), TAG_REQUEST);
		fabric_wait_for_all(&self);
		if (rpc[0] == REQUEST_ECHO)
			RETRY(&self, fi_tinject(self.ep, rpc, sizeof(rpc), self.peer, TAG_REPLY));
		else
			post_send(bulk, rpc[0] == REQUEST_BULK ? sizeof(bulk) : 0, TAG_REPLY);
		fabric_wait_for_all(&self);
	} while (rpc[0] != REQUEST_END);
}

static void post_puts(int count)
{
	for (int i = 0; i < count; i++, self.outstanding++) {
		const struct fi_msg_rma msg = { &(struct iovec){ &sum, sizeof(sum) },
						NULL,
						1,
						self.peer,
						&target,
						1,
						&self.contexts[i],
						0 };

		RETRY(&self, fi_writemsg(self.ep, &msg, FI_COMPLETION | FI_DELIVERY_COMPLETE));
	}
}

static void post_put(void)
{
	post_puts(1);
}

static void post_put_window(void)
{
	post_puts(BACKEND_MAX_WINDOW);
}

static void post_get(void)
{
	RETRY(&self, fi_read(self.ep, &word, sizeof(word), NULL, self.peer, target.addr, target.key,
			     self.contexts));
	self.outstanding++;
}

static void post_fetch_add(void)
{
	static const uint64_t one = 1;

	RETRY(&self, fi_fetch_atomic(self.ep, &one, 1, NULL, &word, NULL, self.peer, target.addr,
				     target.key, FI_UINT64, FI_SUM, self.contexts));
	self.outstanding++;
	sum++;
}

static void post_rpc(void)
{
	call(REQUEST_ECHO, rpc, sizeof(rpc));
}

static void post_bulk(void)
{
	call(REQUEST_BULK, bulk, sizeof(bulk));
}

static const struct test {
	const char *name;
	void (*post)(void);
	int operations;
	uint64_t compute_time; /* between posting and waiting; it is not counted */
} tests[] = {
	{ "put:8", post_put, 1, 0 },
	{ "puts:8", post_put_window, BACKEND_MAX_WINDOW, 0 },
	{ "get:8", post_get, 1, 0 },
	{ "fetch-add:8", post_fetch_add, 1, 0 },
	{ "rpc:64", post_rpc, 1, 0 },
	{ "bulk:16777216", post_bulk, 1, 0 },
	{ "overlapped:16777216", post_bulk, 1, COMPUTE_TIME },
};

static size_t take_samples(const struct test *test, uint64_t time)
{
	uint64_t end = braid_now() + time;
	size_t count = 0;

	do {
		uint64_t start = braid_now();

		test->post();
		while (test->compute_time && braid_now() < start + test->compute_time)
			;
		fabric_wait_for_all(&self);
		samples[count++] = braid_now() - start - test->compute_time;
	} while (count < MAX_SAMPLES && braid_now() < end);
	return count;
}

static void run(const char *name, uint64_t time)
{
	const struct test *test = tests;

	while (strcmp(test->name, name) != 0) {
		if (++test == tests + ARRAY_SIZE(tests))
			errx(2, "%s: no such test", name);
	}
	take_samples(test, time / 10);
	report(name, samples, take_samples(test, time), test->operations);
	post_get();
	fabric_wait_for_all(&self);
	if (word != sum || (test->post == post_bulk && memchr(bulk, 0, sizeof(bulk))))
		errx(1, "%s: the wrong bytes arrived", name);
}

int main(int argc, char **argv)
{
	struct fid_mr *mr;
	uint64_t time;

	if (argc < 4 || !braid_parse_duration(argv[1], MSEC, &time))
		errx(2, "usage: %s MILLISECONDS auto|manual TEST...", argv[0]);
	fabric_domain_open(&domain, FI_TAGGED | FI_RMA | FI_ATOMIC, FI_THREAD_DOMAIN,
			   strcmp(argv[2], "auto") ? FI_PROGRESS_MANUAL : FI_PROGRESS_AUTO);
	fabric_endpoint_open(&domain, &self, 0);
	CHECK(fi_mr_reg(domain.domain, &word, sizeof(word), FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 1,
			0, &mr, NULL));
	target = (struct fi_rma_iov){ domain.info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ?
					      (uintptr_t)&word :
					      0,
				      sizeof(word), fi_mr_key(mr) };
	if (oob_rank()) {
		post_send(&target, sizeof(target), TAG_REPLY);
		fabric_wait_for_all(&self);
		serve();
	} else {
		post_receive(&target, sizeof(target), TAG_REPLY);
		fabric_wait_for_all(&self);
		for (int i = 3; i < argc; i++)
			run(argv[i], time);
		call(REQUEST_END, NULL, 0);
		fabric_wait_for_all(&self);
	}
	CHECK(fi_close(&mr->fid));
	fabric_endpoint_close(&self);
	fabric_domain_close(&domain);
	return 0;
}
