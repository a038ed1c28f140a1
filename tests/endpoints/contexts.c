// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Scalable endpoints, shared contexts and aliases. */
#include <stdlib.h>

#include "tests/harness/message.h"
#include "tests/harness/pattern.h"
#include "tests/harness/region.h"

#define CONTEXTS 3
#define RX_CTX_BITS 2

struct context {
	struct fid_ep *ep;
	struct fid_cq *cq;
};

/* The harness's endpoint supplies the domain. */
struct scalable {
	struct endpoint *base;
	struct fid_av *av;
	struct fid_ep *sep;
	struct context tx[CONTEXTS], rx[CONTEXTS];
	struct name name;
};

static struct fid_cq *cq_open(const struct endpoint *base)
{
	struct fid_cq *cq;

	ASSERT_OK(fi_cq_open(base->domain, &(struct fi_cq_attr){ .format = FI_CQ_FORMAT_TAGGED },
			     &cq, NULL));
	return cq;
}

static void context_enable(const struct endpoint *base, struct context *context, uint64_t direction)
{
	context->cq = cq_open(base);
	ASSERT_OK(fi_ep_bind(context->ep, &context->cq->fid, direction));
	ASSERT_OK(fi_enable(context->ep));
}

static void context_close(const struct context *context)
{
	ASSERT_OK(fi_close(&context->ep->fid));
	ASSERT_OK(fi_close(&context->cq->fid));
}

static struct scalable scalable_open(uint32_t addr_format)
{
	struct fi_info *hints = rma_hints(FI_NAMED_RX_CTX | FI_SOURCE);
	struct scalable scalable = {};
	size_t size = sizeof(scalable.name);
	struct endpoint *base;
	struct fid_ep *refused;

	hints->caps &= ~FI_DIRECTED_RECV;
	hints->addr_format = addr_format;
	base = scalable.base = endpoint_open_with(hints);
	/* A PCI NIC has one well-known address. */
	ASSERT_OK(fi_close(&base->ep->fid));
	base->ep = NULL;
	ASSERT(base->info->domain_attr->max_ep_rx_ctx >= CONTEXTS);
	base->info->ep_attr->tx_ctx_cnt = base->info->ep_attr->rx_ctx_cnt = CONTEXTS;
	ASSERT_OK(fi_av_open(base->domain, &(struct fi_av_attr){ .rx_ctx_bits = RX_CTX_BITS },
			     &scalable.av, NULL));
	ASSERT_OK(fi_scalable_ep(base->domain, base->info, &scalable.sep, NULL));
	ASSERT_OK(fi_scalable_ep_bind(scalable.sep, &scalable.av->fid, 0));
	for (int i = 0; i < CONTEXTS; i++) {
		ASSERT_OK(fi_tx_context(scalable.sep, i, NULL, &scalable.tx[i].ep, NULL));
		ASSERT_OK(fi_rx_context(scalable.sep, i, NULL, &scalable.rx[i].ep, NULL));
		context_enable(base, &scalable.tx[i], FI_TRANSMIT);
		context_enable(base, &scalable.rx[i], FI_RECV);
	}
	ASSERT_EQUAL(fi_rx_context(scalable.sep, 0, NULL, &refused, NULL), -FI_EBUSY);
	ASSERT_EQUAL(fi_tx_context(scalable.sep, CONTEXTS, NULL, &refused, NULL), -FI_EINVAL);
	ASSERT_OK(fi_enable(scalable.sep));
	ASSERT_OK(fi_getname(&scalable.sep->fid, &scalable.name, &size));
	return scalable;
}

static void scalable_close(const struct scalable *scalable)
{
	ASSERT_EQUAL(fi_close(&scalable->sep->fid), -FI_EBUSY);
	for (int i = 0; i < CONTEXTS; i++) {
		context_close(&scalable->tx[i]);
		context_close(&scalable->rx[i]);
	}
	ASSERT_OK(fi_close(&scalable->sep->fid));
	ASSERT_OK(fi_close(&scalable->av->fid));
}

static fi_addr_t insert(struct fid_av *av, const struct name *name)
{
	fi_addr_t address;

	ASSERT_EQUAL(fi_av_insert(av, name, 1, &address, 0, NULL), 1);
	return address;
}

static void expect_success(struct fid_cq *cq, const void *context)
{
	struct fi_cq_err_entry entry = next_entry(cq);

	ASSERT_OK(-entry.err);
	ASSERT(entry.op_context == context);
}

/* Returns the source that the receiver is told. */
static fi_addr_t pass(const struct context *tx, fi_addr_t to, struct fid_ep *receiver,
		      struct fid_cq *cq, size_t size, uint64_t seed)
{
	uint8_t *sent = malloc(size), *received = malloc(size);
	struct fi_cq_tagged_entry entry;
	fi_addr_t source;
	ssize_t count;

	pattern_fill(sent, size, seed);
	post(fi_recv(receiver, received, size, NULL, FI_ADDR_UNSPEC, received));
	post(fi_send(tx->ep, sent, size, NULL, to, sent));
	while ((count = fi_cq_readfrom(cq, &entry, 1, &source)) == -FI_EAGAIN) {
		fi_cq_read(tx->cq, NULL, 0);
		progress();
	}
	ASSERT(count == 1 && entry.op_context == received && entry.len == size);
	expect_success(tx->cq, sent);
	pattern_require(received, size, seed);
	free(sent);
	free(received);
	return source;
}

static void exchange_between_all_contexts(uint32_t addr_format)
{
	struct scalable from = scalable_open(addr_format), to = scalable_open(addr_format);
	fi_addr_t unrelated = insert(to.av, &to.name), source = insert(to.av, &from.name);
	fi_addr_t address = insert(from.av, &to.name);
	struct region region = region_open(to.base, MEDIUM, REMOTE_ACCESS);
	uint8_t bytes[MEDIUM];

	ASSERT(unrelated != source);
	for (int i = 0; i < CONTEXTS * CONTEXTS; i++) {
		const struct context *rx = &to.rx[i % CONTEXTS];

		ASSERT_EQUAL(pass(&from.tx[i / CONTEXTS],
				  fi_rx_addr(address, i % CONTEXTS, RX_CTX_BITS), rx->ep, rx->cq,
				  i % 2 ? LARGE : SMALL, i),
			     source);
	}
	pattern_fill(bytes, MEDIUM, 1);
	post(fi_write(from.tx[1].ep, bytes, MEDIUM, NULL, fi_rx_addr(address, 2, RX_CTX_BITS),
		      region.target.address, region.target.key, bytes));
	expect_success(from.tx[1].cq, bytes);
	pattern_require(region.bytes, MEDIUM, 1);

	post(fi_send(from.tx[0].ep, bytes, 1, NULL, fi_rx_addr(address, CONTEXTS, RX_CTX_BITS),
		     bytes));
	ASSERT_EQUAL(next_entry(from.tx[0].cq).err, FI_ECONNRESET);
	ASSERT_EQUAL(fi_send(from.rx[0].ep, bytes, 1, NULL, address, NULL), -FI_EOPNOTSUPP);

	/* A context that is opened again takes over its predecessor's address. */
	context_close(&to.rx[1]);
	address = fi_rx_addr(address, 1, RX_CTX_BITS);
	post(fi_send(from.tx[0].ep, bytes, 1, NULL, address, bytes));
	ASSERT_EQUAL(next_entry(from.tx[0].cq).err, FI_ECONNRESET);
	ASSERT_OK(fi_rx_context(to.sep, 1, NULL, &to.rx[1].ep, NULL));
	context_enable(to.base, &to.rx[1], FI_RECV);
	pass(&from.tx[0], address, to.rx[1].ep, to.rx[1].cq, SMALL, 0);
	region_close(&region);
	scalable_close(&from);
	scalable_close(&to);
}

TEST(each_transmit_context_reaches_each_receive_context)
{
	exchange_between_all_contexts(FI_FORMAT_UNSPEC);
}

TEST(scalable_endpoint_may_be_well_known)
{
	exchange_between_all_contexts(FI_SOCKADDR_IN);
}

struct sharing {
	struct endpoint *base;
	struct fid_stx *stx;
	struct fid_ep *srx;
	struct context members[2];
	struct name names[2];
};

/* The members are enabled only if asked for. */
static struct sharing sharing_open(bool enables)
{
	struct sharing sharing = { .base = endpoint_open() };
	struct endpoint *base = sharing.base;
	struct fi_info *info = fi_dupinfo(base->info);

	info->caps = info->tx_attr->caps = info->rx_attr->caps = FI_MSG;
	info->ep_attr->tx_ctx_cnt = info->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
	ASSERT_OK(fi_stx_context(base->domain, NULL, &sharing.stx, NULL));
	ASSERT_OK(fi_srx_context(base->domain, info->rx_attr, &sharing.srx, NULL));
	for (int i = 0; i < 2; i++) {
		struct context *member = &sharing.members[i];
		size_t size = sizeof(sharing.names[i]);

		ASSERT_OK(fi_endpoint(base->domain, info, &member->ep, NULL));
		ASSERT_OK(fi_ep_bind(member->ep, &base->av->fid, 0));
		ASSERT_OK(fi_ep_bind(member->ep, &sharing.stx->fid, 0));
		ASSERT_OK(fi_ep_bind(member->ep, &sharing.srx->fid, 0));
		if (enables)
			context_enable(base, member, FI_TRANSMIT | FI_RECV);
		ASSERT_OK(fi_getname(&member->ep->fid, &sharing.names[i], &size));
	}
	fi_freeinfo(info);
	return sharing;
}

static void sharing_close(const struct sharing *sharing, int first)
{
	ASSERT_EQUAL(fi_close(&sharing->srx->fid), -FI_EBUSY);
	ASSERT_EQUAL(fi_close(&sharing->stx->fid), -FI_EBUSY);
	for (int i = first; i < 2; i++)
		context_close(&sharing->members[i]);
	ASSERT_OK(fi_close(&sharing->srx->fid));
	ASSERT_OK(fi_close(&sharing->stx->fid));
}

TEST(shared_receive_completes_at_the_endpoint_that_was_addressed)
{
	struct sharing from = sharing_open(true), to = sharing_open(true);

	for (int i = 0; i < 4; i++)
		pass(&from.members[i / 2], address_of(from.base, &to.names[i % 2]), to.srx,
		     to.members[i % 2].cq, i / 2 ? LARGE : SMALL, i);
	ASSERT_EQUAL(fi_recv(to.members[0].ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL),
		     -FI_EOPNOTSUPP);
	sharing_close(&from, 0);
	sharing_close(&to, 0);
}

static void send_and_deliver(struct endpoint *sender, const struct name *to, uint64_t seed)
{
	struct op *send = op_new(sender, SMALL);
	struct iovec iov = { send->buffer, SMALL };

	pattern_fill(send->buffer, SMALL, seed);
	post(fi_sendmsg(sender->ep,
			&(struct fi_msg){ &iov, NULL, 1, address_of(sender, to), send, 0 },
			FI_COMPLETION | FI_DELIVERY_COMPLETE));
	ASSERT_OK(-op_wait(send));
}

TEST(closing_an_endpoint_drops_only_its_own_unexpected_messages)
{
	struct sharing to = sharing_open(true);
	struct endpoint *sender = endpoint_open();
	uint8_t received[SMALL];

	for (int i = 0; i < 2; i++)
		send_and_deliver(sender, &to.names[i], i);
	context_close(&to.members[0]);
	post(fi_recv(to.srx, received, SMALL, NULL, FI_ADDR_UNSPEC, received));
	expect_success(to.members[1].cq, received);
	pattern_require(received, SMALL, 1);
	/* A receive that is still posted goes with the context. */
	post(fi_recv(to.srx, received, SMALL, NULL, FI_ADDR_UNSPEC, received));
	sharing_close(&to, 1);
}

TEST(message_that_comes_before_the_endpoint_is_enabled_is_shared_too)
{
	struct sharing to = sharing_open(false);
	struct endpoint *sender = endpoint_open();
	uint8_t received[SMALL];

	post(fi_recv(to.srx, received, SMALL, NULL, FI_ADDR_UNSPEC, received));
	send_and_deliver(sender, &to.names[0], 3);
	for (int i = 0; i < 2; i++)
		context_enable(to.base, &to.members[i], FI_TRANSMIT | FI_RECV);
	expect_success(to.members[0].cq, received);
	pattern_require(received, SMALL, 3);
	sharing_close(&to, 0);
}

TEST(closing_an_endpoint_gives_back_a_shared_receive_that_it_has_matched)
{
	struct sharing to = sharing_open(true);
	struct endpoint *sender = endpoint_open();
	uint8_t *received = malloc(LARGE);
	struct fi_cq_err_entry entry;

	/* The second message shows that the first has arrived, and so the receive matches at once. */
	post_send(sender, &to.names[0], MESSAGE(.size = LARGE, .untagged = true));
	send_and_deliver(sender, &to.names[0], 0);
	sender->polling = POLL_NEVER;
	post(fi_recv(to.srx, received, LARGE, NULL, FI_ADDR_UNSPEC, received));
	ASSERT_OK(fi_close(&to.members[0].ep->fid));
	entry = next_entry(to.members[0].cq);
	ASSERT(entry.op_context == received && (!entry.err || entry.err == FI_ECANCELED));
	ASSERT_OK(fi_close(&to.members[0].cq->fid));
	free(received);
	sharing_close(&to, 1);
}

TEST(alias_has_flags_of_its_own)
{
	struct endpoint *sender = endpoint_open(), *receiver = endpoint_open();
	const struct message message = { .size = SMALL, .seed = 1 };
	struct op *receive = post_receive(receiver, just(message));
	struct op *unreported = op_new(sender, SMALL);
	struct fid_ep *alias = NULL;

	ASSERT_OK(fi_ep_alias(sender->ep, &alias, FI_TRANSMIT));
	ASSERT_EQUAL(fi_close(&sender->ep->fid), -FI_EBUSY);
	pattern_fill(unreported->buffer, SMALL, 1);
	post(fi_tsend(alias, unreported->buffer, SMALL, NULL, address_of(sender, &receiver->name),
		      0, unreported));
	expect_message(receive, message);
	transfer(sender, receiver, MESSAGE(.size = LARGE));
	ASSERT(!unreported->done);
	ASSERT_OK(fi_close(&alias->fid));
}
