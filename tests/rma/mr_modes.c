// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* MR modes with chosen keys, offsets, and ranges that are not mapped. */
#include <rdma/fi_atomic.h>
#include <sys/mman.h>

#include "tests/harness/message.h"
#include "tests/harness/pattern.h"
#include "tests/harness/waiter.h"

#define PAGE (64 * KIB)

static struct endpoint *open_in_mode(int mr_mode, uint64_t caps)
{
	struct fi_info *hints = rma_hints(caps);
	struct endpoint *endpoint;

	hints->domain_attr->mr_mode = mr_mode;
	endpoint = endpoint_open_with(hints);
	ASSERT_EQUAL(endpoint->info->domain_attr->mr_mode, mr_mode);
	return endpoint;
}

static int try_register(const struct endpoint *owner, void *start, size_t size, uint64_t key,
			struct fid_mr **mr)
{
	return fi_mr_reg(owner->domain, start, size, REMOTE_ACCESS, 0, key, 0, mr, NULL);
}

static uint8_t *map(void *at, size_t size, int protection)
{
	uint8_t *bytes = mmap(at, size, protection,
			      MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0), -1, 0);

	ASSERT(bytes != MAP_FAILED);
	return bytes;
}

TEST(keys_may_be_chosen_and_addresses_may_be_offsets)
{
	static const int modes[] = { 0, FI_MR_PROV_KEY, FI_MR_VIRT_ADDR,
				     FI_MR_PROV_KEY | FI_MR_VIRT_ADDR };

	for (size_t i = 0; i < ARRAY_SIZE(modes); i++) {
		int mode = FI_MR_ALLOCATED | modes[i];
		struct endpoint *owner = open_in_mode(mode, 0), *peer = open_in_mode(mode, 0);
		uint8_t *bytes = map(NULL, 2 * LARGE, PROT_READ | PROT_WRITE) + 5;
		/* Every bit of a chosen key is the application's. */
		const uint64_t keys[] = { 0, UINT64_MAX };

		for (size_t k = 0; k < ARRAY_SIZE(keys); k++) {
			struct target target = { owner->name,
						 mode & FI_MR_VIRT_ADDR ? (uintptr_t)bytes : 0, 0 };
			struct fid_mr *mr, *twin;

			ASSERT_OK(try_register(owner, bytes, LARGE + 9, keys[k], &mr));
			target.key = fi_mr_key(mr);
			if (!(mode & FI_MR_PROV_KEY)) {
				ASSERT_EQUAL(target.key, keys[k]);
				ASSERT_EQUAL(try_register(owner, bytes, 1, keys[k], &twin),
					     -FI_ENOKEY);
			}
			expect_written(post_write(peer, target_at(target, 9), LARGE, k));
			pattern_require(bytes + 9, LARGE, k);
			expect_read(post_read(peer, target_at(target, 9), SMALL), k);
			ASSERT_EQUAL(op_wait(post_write(peer, target_at(target, LARGE + 9), 1, 0)),
				     FI_EACCES);
			ASSERT_OK(fi_close(&mr->fid));
			expect_error(post_read(peer, target, 1), FI_EACCES);
		}
		munmap(bytes - 5, 2 * LARGE);
		endpoint_close_all();
	}
}

TEST(accesses_under_a_chosen_key_are_counted)
{
	struct endpoint *owner = open_in_mode(FI_MR_ALLOCATED, FI_RMA_EVENT);
	struct endpoint *peer = open_in_mode(FI_MR_ALLOCATED, 0);
	struct fid_cntr *counter = waitable_counter_open(owner, FI_WAIT_UNSPEC);
	struct fid_cntr *writes = waitable_counter_open(owner, FI_WAIT_UNSPEC);
	uint8_t *bytes = map(NULL, 2 * LARGE, PROT_READ | PROT_WRITE);
	struct fid_mr *counted, *other;

	/* Sandia OpenSHMEM binds a counter to an endpoint that is enabled already. */
	ASSERT_OK(fi_ep_bind(owner->ep, &writes->fid, FI_REMOTE_WRITE));
	ASSERT_OK(try_register(owner, bytes, LARGE, 0, &counted));
	ASSERT_OK(try_register(owner, bytes + LARGE, LARGE, 1, &other));
	ASSERT_OK(fi_mr_bind(counted, &counter->fid, FI_REMOTE_WRITE));
	for (uint64_t i = 0; i < 4; i++)
		expect_written(post_write(peer, (struct target){ owner->name, 0, i % 2 },
					  i / 2 ? LARGE : SMALL, i));
	ASSERT_OK(fi_cntr_wait(writes, 4, FOR_EVER));
	ASSERT_EQUAL(fi_cntr_read(counter), 2);
	ASSERT_OK(fi_close(&counted->fid));
	ASSERT_OK(fi_close(&other->fid));
	ASSERT_OK(fi_close(&owner->ep->fid));
	owner->ep = NULL;
	ASSERT_OK(fi_close(&counter->fid));
	ASSERT_OK(fi_close(&writes->fid));
}

TEST(endpoint_must_have_the_mr_mode_of_its_domain)
{
	struct endpoint *owner = rma_endpoint_open();
	struct fid_ep *ep;

	owner->info->domain_attr->mr_mode = FI_MR_ALLOCATED;
	ASSERT_EQUAL(fi_endpoint(owner->domain, owner->info, &ep, NULL), -FI_EINVAL);
	transfer(owner, endpoint_open(), MESSAGE(.size = LARGE));
}

/* This case is for the soft NIC. */
TEST(whole_address_space_serves_what_is_mapped_at_the_time)
{
	struct endpoint *owner = open_in_mode(0, FI_ATOMIC), *peer = open_in_mode(0, FI_ATOMIC);
	uint8_t *bytes = map(NULL, 2 * PAGE, PROT_NONE);
	const struct target target = { owner->name, (uintptr_t)bytes, 1 };
	const uint64_t one = 1;
	struct op *add = op_new(peer, 0);
	struct fid_mr *mr;

	ASSERT_OK(try_register(owner, NULL, UINT64_MAX, 1, &mr));
	ASSERT_EQUAL(op_wait(post_write(peer, target, SMALL, 1)), FI_EACCES);
	expect_error(post_read(peer, (struct target){ owner->name, 0, 1 }, SMALL), FI_EACCES);
	expect_error(post_read(peer, (struct target){ owner->name, UINT64_MAX - PAGE, 1 }, 8),
		     FI_EACCES);
	map(bytes, PAGE, PROT_READ | PROT_WRITE);
	expect_written(post_write(peer, target, PAGE, 2));
	ASSERT_EQUAL(op_wait(post_read(peer, target, PAGE + 1)), FI_EACCES);

	ASSERT_EQUAL(mprotect(bytes, PAGE, PROT_READ), 0);
	ASSERT_EQUAL(op_wait(post_write(peer, target, SMALL, 3)), FI_EACCES);
	post(fi_atomic(peer->ep, &one, 1, NULL, address_of(peer, &owner->name), target.address, 1,
		       FI_UINT64, FI_SUM, add));
	expect_error(add, FI_EACCES);
	expect_read(post_read(peer, target, PAGE), 2);
	ASSERT_OK(fi_close(&mr->fid));
}
