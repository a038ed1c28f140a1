// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Test cases showing that RMA and atomics cross neither jobs, which differ in their auth_key, nor
 * domains. tests/messages/transfers.c has the same check for messages.
 */
#include <rdma/fi_atomic.h>
#include <string.h>

#include "tests/harness/pattern.h"
#include "tests/harness/region.h"

#define SIZE (64 * KIB)

static struct endpoint *open_in_job(const char *key)
{
	struct fi_info *hints = rma_hints(FI_ATOMIC);

	hints->domain_attr->auth_key = (uint8_t *)strdup(key);
	hints->domain_attr->auth_key_size = strlen(key);
	return endpoint_open_with(hints);
}

/* Tries every kind of one-sided operation, and asserts that each completes with this error. */
static void try_access(struct endpoint *self, struct target target, int error)
{
	fi_addr_t peer = address_of(self, &target.owner);
	struct op *sum = op_new(self, 0), *fetch = op_new(self, 8), *data = op_new(self, 0);
	const uint64_t one = 1;

	ASSERT_EQUAL(op_wait(post_write(self, target, SIZE, 2)), error);
	ASSERT_EQUAL(op_wait(post_read(self, target, SIZE)), error);
	post(fi_atomic(self->ep, &one, 1, NULL, peer, target.address, target.key, FI_UINT64, FI_SUM,
		       sum));
	ASSERT_EQUAL(op_wait(sum), error);
	post(fi_fetch_atomic(self->ep, &one, 1, NULL, fetch->buffer, NULL, peer, target.address,
			     target.key, FI_UINT64, FI_SUM, fetch));
	ASSERT_EQUAL(op_wait(fetch), error);
	if (!error)
		return;
	op_release(fetch, 0);
	post(fi_writedata(self->ep, &one, 8, NULL, 7, peer, target.address, target.key, data));
	ASSERT_EQUAL(op_wait(data), error);
}

TEST(another_job_cannot_use_even_the_right_key)
{
	struct region region = region_open(open_in_job("ours"), SIZE, REMOTE_ACCESS);

	pattern_fill(region.bytes, SIZE, 1);
	try_access(open_in_job("ourS"), region.target, FI_EACCES);
	try_access(open_in_job("ours too"), region.target, FI_EACCES);
	try_access(endpoint_open_with(rma_hints(FI_ATOMIC)), region.target, FI_EACCES);
	pattern_require(region.bytes, SIZE, 1);
	try_access(open_in_job("ours"), region.target, 0);
	region_close(&region);
}

TEST(key_works_only_through_its_own_domain)
{
	struct region region = region_open(open_in_job("ours"), SIZE, REMOTE_ACCESS);
	struct endpoint *self = open_in_job("ours");
	struct target wrong_domain = region.target;

	pattern_fill(region.bytes, SIZE, 1);
	wrong_domain.owner = open_in_job("ours")->name;
	try_access(self, wrong_domain, FI_EACCES);
	pattern_require(region.bytes, SIZE, 1);
	try_access(self, region.target, 0);
	region_close(&region);
}

TEST(mr_cannot_have_another_auth_key_than_its_domain)
{
	struct endpoint *self = open_in_job("ours");
	const struct iovec range = { op_new(self, 8)->buffer, 8 };
	struct fi_mr_attr attr = {
		.mr_iov = &range,
		.iov_count = 1,
		.access = REMOTE_ACCESS,
		.auth_key = (uint8_t *)"else",
		.auth_key_size = 4,
	};
	struct fid_mr *mr;

	ASSERT_EQUAL(fi_mr_regattr(self->domain, &attr, 0, &mr), -FI_EOPNOTSUPP);
	attr.auth_key = (uint8_t *)"ours";
	ASSERT_OK(fi_mr_regattr(self->domain, &attr, 0, &mr));
	ASSERT_OK(fi_close(&mr->fid));
}
