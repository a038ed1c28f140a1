// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Opening endpoints, their options, and calls that are simply wrong. */
#include <string.h>

#include "provider/fabric/newer.h"
#include "tests/programs/harness/message.h"
#include "tests/programs/harness/region.h"

#define MANY 64

static size_t get_size(struct fid *fid, int name)
{
	size_t value = 0, size = sizeof(value);

	must(fi_getopt(fid, FI_OPT_ENDPOINT, name, &value, &size));
	require_equal(size, sizeof(value));
	return value;
}

static int set_size(struct fid *fid, int name, size_t value)
{
	return fi_setopt(fid, FI_OPT_ENDPOINT, name, &value, sizeof(value));
}

PROMISE(size_options_agree_with_the_info_and_cannot_be_raised)
{
	struct endpoint *self = rma_endpoint_open();
	struct fid *fid = &self->ep->fid;

	for (int name = BRAID_FI_OPT_MAX_MSG_SIZE; name < BRAID_FI_OPTIONS; name++) {
		size_t most = get_size(fid, name);

		if (name == BRAID_FI_OPT_INJECT_ATOMIC_SIZE)
			require_equal(most, 4 * KIB);
		else if (name >= BRAID_FI_OPT_INJECT_MSG_SIZE)
			require_equal(most, self->info->tx_attr->inject_size);
		else if (name != BRAID_FI_OPT_MAX_ATOMIC_SIZE)
			require_equal(most, self->info->ep_attr->max_msg_size);
		require_equal(set_size(fid, name, most + 1), -FI_EINVAL);
		must(set_size(fid, name, most / 2));
		require_equal(get_size(fid, name), most / 2);
	}
	must(set_size(fid, FI_OPT_MIN_MULTI_RECV, 16 * KIB));
	require_equal(get_size(fid, FI_OPT_MIN_MULTI_RECV), 16 * KIB);
}

PROMISE(cuda_and_shared_memory_can_be_forbidden_and_other_options_are_unknown)
{
	struct fid *fid = &endpoint_open()->ep->fid;
	const int names[] = { BRAID_FI_OPT_CUDA_API_PERMITTED,
			      BRAID_FI_OPT_SHARED_MEMORY_PERMITTED };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		bool value = true;

		must(fi_setopt(fid, FI_OPT_ENDPOINT, names[i], &(bool){ false }, sizeof(bool)));
		must(fi_getopt(fid, FI_OPT_ENDPOINT, names[i], &value, &(size_t){ sizeof(value) }));
		require(!value);
	}
	require_equal(set_size(fid, FI_OPT_CM_DATA_SIZE, 0), -FI_ENOPROTOOPT);
	require_equal(set_size(fid, BRAID_FI_OPTIONS, 0), -FI_ENOPROTOOPT);
	require_equal(set_size(fid, -1, 0), -FI_ENOPROTOOPT);
}

PROMISE(null_arguments_are_refused)
{
	struct endpoint *self = endpoint_prepare(open_mpi_hints());
	struct fid *fid = &self->ep->fid;
	size_t size = sizeof(self->name);

	require_equal(fi_ep_bind(self->ep, NULL, 0), -FI_EINVAL);
	require_equal(fi_av_remove(self->av, NULL, 1, 0), -FI_EINVAL);
	require_equal(fi_av_lookup(self->av, address_of(self, &self->name), &self->name, NULL),
		      -FI_EINVAL);
	require_equal(fi_getname(fid, &self->name, NULL), -FI_EINVAL);
	require_equal(fi_getname(fid, NULL, &size), -FI_EINVAL);
	require_equal(fi_control(fid, FI_GETOPSFLAG, NULL), -FI_EINVAL);
	require_equal(fi_control(fid, FI_SETOPSFLAG, NULL), -FI_EINVAL);
	require_equal(fi_getopt(fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, NULL, &size),
		      -FI_EINVAL);
	require_equal(fi_setopt(fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, NULL, sizeof(size)),
		      -FI_EINVAL);
	require_equal(fi_cq_readerr(self->cq, NULL, 0), -FI_EINVAL);
}

static void expect_unopenable(struct endpoint *self, struct fi_info *info)
{
	struct fid_domain *domain;
	struct fid_ep *ep;

	require(fi_domain(self->fabric, info, &domain, NULL) < 0);
	require_equal(fi_endpoint(self->domain, info, &ep, NULL), -FI_EINVAL);
	fi_freeinfo(info);
}

#define EXPECT_UNOPENABLE(change)                              \
	do {                                                   \
		struct fi_info *info = fi_dupinfo(self->info); \
		require(info);                                 \
		info->change;                                  \
		expect_unopenable(self, info);                 \
	} while (0)

PROMISE(bad_name_in_a_batch_fails_alone_and_the_rest_can_be_looked_up)
{
	struct endpoint *self = endpoint_open(), *other = endpoint_open();
	size_t size = self->info->src_addrlen, room = sizeof(struct name);
	uint8_t names[3 * sizeof(struct name)] = { 0 };
	struct name found = { 0 }, start = { 0 };
	int errors[3] = { -1, -1, -1 };
	fi_addr_t indices[3];

	memcpy(names, &self->name, size);
	memcpy(names + 2 * size, &other->name, size);
	require_equal(fi_av_insert(self->av, names, 3, indices, FI_SYNC_ERR, errors), 2);
	require(!errors[0] && errors[1] == FI_EINVAL && !errors[2]);
	require(indices[0] == 0 && indices[1] == FI_ADDR_NOTAVAIL && indices[2] == 1);

	must(fi_av_lookup(self->av, indices[2], &found, &room));
	require(room == size && !memcmp(&found, &other->name, size));
	room = 18;
	must(fi_av_lookup(self->av, indices[2], &start, &room));
	require(room == size && !memcmp(&start, &other->name, 18));
	require_zeroes(start.bytes + 18, sizeof(start) - 18);

	must(fi_av_remove(self->av, &indices[2], 1, 0));
	require_equal(fi_av_lookup(self->av, indices[2], &found, &room), -FI_EINVAL);
	transfer(self, other, MESSAGE(.size = SMALL));
}

PROMISE(info_that_was_never_offered_opens_nothing)
{
	struct endpoint *self = endpoint_open();

	EXPECT_UNOPENABLE(caps |= FI_MULTICAST);
	EXPECT_UNOPENABLE(caps |= FI_RMA); /* with no mr_mode */
	EXPECT_UNOPENABLE(ep_attr->type = FI_EP_MSG);
	EXPECT_UNOPENABLE(tx_attr->msg_order |= FI_ORDER_WAW);
	EXPECT_UNOPENABLE(tx_attr->inject_size++);
	EXPECT_UNOPENABLE(rx_attr->op_flags |= FI_PEEK);
	EXPECT_UNOPENABLE(domain_attr->name[0] = 'x');
}

/* They share the address vector and the completion queue too. */
PROMISE(many_endpoints_share_a_domain)
{
	struct endpoint *self = endpoint_open();
	struct fid_ep *own = self->ep, *eps[MANY];
	const size_t sizes[] = { SMALL, MEDIUM, 100 * KIB };
	struct name names[MANY] = {};

	for (size_t i = 0; i < MANY; i++) {
		must(fi_endpoint(self->domain, self->info, &eps[i], NULL));
		must(fi_ep_bind(eps[i], &self->av->fid, 0));
		must(fi_ep_bind(eps[i], &self->cq->fid, FI_TRANSMIT | FI_RECV));
		must(fi_enable(eps[i]));
		must(fi_getname(&eps[i]->fid, &names[i], &(size_t){ sizeof(names[i]) }));
	}
	for (size_t i = 0; i < MANY; i++) {
		struct message message = { .size = sizes[i % ARRAY_SIZE(sizes)], .seed = i };
		struct op *send;

		self->peer_count = 0;
		self->ep = eps[i];
		send = post_send(self, &names[(i + 1) % MANY], message);
		self->ep = eps[(i + 1) % MANY];
		expect_message(post_receive(self, just(message)), message);
		expect_sent(send);
	}
	self->ep = own;
	for (size_t i = 0; i < MANY; i++)
		must(fi_close(&eps[i]->fid));
}
