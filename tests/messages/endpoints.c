// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Opening endpoints, their options and AVs, and the refusal of invalid arguments. */
#include <string.h>

#include "provider/libfabric/compat.h"
#include "tests/harness/message.h"
#include "tests/harness/region.h"

#define ENDPOINTS 64

static size_t get_size(struct fid *fid, int name)
{
	size_t value = 0, size = sizeof(value);

	ASSERT_OK(fi_getopt(fid, FI_OPT_ENDPOINT, name, &value, &size));
	ASSERT_EQUAL(size, sizeof(value));
	return value;
}

static int set_size(struct fid *fid, int name, size_t value)
{
	return fi_setopt(fid, FI_OPT_ENDPOINT, name, &value, sizeof(value));
}

TEST(size_options_agree_with_the_info_and_cannot_be_raised)
{
	struct endpoint *self = rma_endpoint_open();
	struct fid *fid = &self->ep->fid;

	for (int name = BRAID_FI_OPT_MAX_MSG_SIZE; name < BRAID_FI_OPTIONS; name++) {
		size_t limit = get_size(fid, name);

		if (name == BRAID_FI_OPT_INJECT_ATOMIC_SIZE)
			ASSERT_EQUAL(limit, 4 * KIB);
		else if (name >= BRAID_FI_OPT_INJECT_MSG_SIZE)
			ASSERT_EQUAL(limit, self->info->tx_attr->inject_size);
		else if (name != BRAID_FI_OPT_MAX_ATOMIC_SIZE)
			ASSERT_EQUAL(limit, self->info->ep_attr->max_msg_size);
		ASSERT_EQUAL(set_size(fid, name, limit + 1), -FI_EINVAL);
		ASSERT_OK(set_size(fid, name, limit / 2));
		ASSERT_EQUAL(get_size(fid, name), limit / 2);
	}
	ASSERT_OK(set_size(fid, FI_OPT_MIN_MULTI_RECV, 16 * KIB));
	ASSERT_EQUAL(get_size(fid, FI_OPT_MIN_MULTI_RECV), 16 * KIB);
}

TEST(cuda_and_shared_memory_can_be_forbidden_and_other_options_are_unknown)
{
	struct fid *fid = &endpoint_open()->ep->fid;
	const int names[] = { BRAID_FI_OPT_CUDA_API_PERMITTED,
			      BRAID_FI_OPT_SHARED_MEMORY_PERMITTED };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		bool value = true;

		ASSERT_OK(
			fi_setopt(fid, FI_OPT_ENDPOINT, names[i], &(bool){ false }, sizeof(bool)));
		ASSERT_OK(fi_getopt(fid, FI_OPT_ENDPOINT, names[i], &value,
				    &(size_t){ sizeof(value) }));
		ASSERT(!value);
	}
	ASSERT_EQUAL(set_size(fid, FI_OPT_CM_DATA_SIZE, 0), -FI_ENOPROTOOPT);
	ASSERT_EQUAL(set_size(fid, BRAID_FI_OPTIONS, 0), -FI_ENOPROTOOPT);
	ASSERT_EQUAL(set_size(fid, -1, 0), -FI_ENOPROTOOPT);
}

TEST(null_arguments_are_refused)
{
	struct endpoint *self = endpoint_prepare(open_mpi_hints());
	struct fid *fid = &self->ep->fid;
	size_t size = sizeof(self->name);

	ASSERT_EQUAL(fi_ep_bind(self->ep, NULL, 0), -FI_EINVAL);
	ASSERT_EQUAL(fi_av_remove(self->av, NULL, 1, 0), -FI_EINVAL);
	ASSERT_EQUAL(fi_av_lookup(self->av, address_of(self, &self->name), &self->name, NULL),
		     -FI_EINVAL);
	ASSERT_EQUAL(fi_getname(fid, &self->name, NULL), -FI_EINVAL);
	ASSERT_EQUAL(fi_getname(fid, NULL, &size), -FI_EINVAL);
	ASSERT_EQUAL(fi_control(fid, FI_GETOPSFLAG, NULL), -FI_EINVAL);
	ASSERT_EQUAL(fi_control(fid, FI_SETOPSFLAG, NULL), -FI_EINVAL);
	ASSERT_EQUAL(fi_getopt(fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, NULL, &size),
		     -FI_EINVAL);
	ASSERT_EQUAL(fi_setopt(fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, NULL, sizeof(size)),
		     -FI_EINVAL);
	ASSERT_EQUAL(fi_cq_readerr(self->cq, NULL, 0), -FI_EINVAL);
}

static void expect_unopenable(struct endpoint *self, struct fi_info *info)
{
	struct fid_domain *domain;
	struct fid_ep *ep;

	ASSERT(fi_domain(self->fabric, info, &domain, NULL) < 0);
	ASSERT_EQUAL(fi_endpoint(self->domain, info, &ep, NULL), -FI_EINVAL);
	fi_freeinfo(info);
}

/* Asserts that no domain or endpoint opens with a copy of self->info that has this change. */
#define EXPECT_UNOPENABLE(change)                              \
	do {                                                   \
		struct fi_info *info = fi_dupinfo(self->info); \
		ASSERT(info);                                  \
		info->change;                                  \
		expect_unopenable(self, info);                 \
	} while (0)

TEST(bad_name_in_a_batch_fails_alone_and_the_rest_can_be_looked_up)
{
	struct endpoint *self = endpoint_open(), *other = endpoint_open();
	size_t size = self->info->src_addrlen, addrlen = sizeof(struct name);
	uint8_t names[3 * sizeof(struct name)] = { 0 };
	struct name found = { 0 }, start = { 0 };
	int errors[3] = { -1, -1, -1 };
	fi_addr_t indices[3];

	memcpy(names, &self->name, size);
	memcpy(names + 2 * size, &other->name, size);
	ASSERT_EQUAL(fi_av_insert(self->av, names, 3, indices, FI_SYNC_ERR, errors), 2);
	ASSERT(!errors[0] && errors[1] == FI_EINVAL && !errors[2]);
	ASSERT(indices[0] == 0 && indices[1] == FI_ADDR_NOTAVAIL && indices[2] == 1);

	ASSERT_OK(fi_av_lookup(self->av, indices[2], &found, &addrlen));
	ASSERT(addrlen == size && !memcmp(&found, &other->name, size));
	addrlen = 18;
	ASSERT_OK(fi_av_lookup(self->av, indices[2], &start, &addrlen));
	ASSERT(addrlen == size && !memcmp(&start, &other->name, 18));
	assert_zeroes(start.bytes + 18, sizeof(start) - 18);

	ASSERT_OK(fi_av_remove(self->av, &indices[2], 1, 0));
	ASSERT_EQUAL(fi_av_lookup(self->av, indices[2], &found, &addrlen), -FI_EINVAL);
	transfer(self, other, MESSAGE(.size = SMALL));
}

TEST(info_that_getinfo_would_not_return_opens_nothing)
{
	struct endpoint *self = endpoint_open();

	EXPECT_UNOPENABLE(caps |= FI_MULTICAST);
	EXPECT_UNOPENABLE(ep_attr->type = FI_EP_DGRAM);
	EXPECT_UNOPENABLE(tx_attr->msg_order |= FI_ORDER_WAS);
	EXPECT_UNOPENABLE(tx_attr->inject_size++);
	EXPECT_UNOPENABLE(rx_attr->op_flags |= FI_PEEK);
	EXPECT_UNOPENABLE(domain_attr->name[0] = 'x');
}

/* The endpoints share the AV and the CQ too. Each sends to the next, in a ring. */
TEST(many_endpoints_share_a_domain)
{
	struct endpoint *self = endpoint_open();
	struct fid_ep *original_ep = self->ep, *eps[ENDPOINTS];
	const size_t sizes[] = { SMALL, MEDIUM, 100 * KIB };
	struct name names[ENDPOINTS] = {};

	for (size_t i = 0; i < ENDPOINTS; i++) {
		ASSERT_OK(fi_endpoint(self->domain, self->info, &eps[i], NULL));
		ASSERT_OK(fi_ep_bind(eps[i], &self->av->fid, 0));
		ASSERT_OK(fi_ep_bind(eps[i], &self->cq->fid, FI_TRANSMIT | FI_RECV));
		ASSERT_OK(fi_enable(eps[i]));
		ASSERT_OK(fi_getname(&eps[i]->fid, &names[i], &(size_t){ sizeof(names[i]) }));
	}
	for (size_t i = 0; i < ENDPOINTS; i++) {
		struct message message = { .size = sizes[i % ARRAY_SIZE(sizes)], .seed = i };
		struct op *send;

		/* The helpers use self->ep, so point it at each endpoint in turn. */
		self->peer_count = 0;
		self->ep = eps[i];
		send = post_send(self, &names[(i + 1) % ENDPOINTS], message);
		self->ep = eps[(i + 1) % ENDPOINTS];
		expect_message(post_receive(self, just(message)), message);
		expect_sent(send);
	}
	self->ep = original_ep;
	for (size_t i = 0; i < ENDPOINTS; i++)
		ASSERT_OK(fi_close(&eps[i]->fid));
}
