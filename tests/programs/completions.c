// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* What completion queues say: formats, sources and errors. */
#include <string.h>

#include "provider/fabric/newer.h"
#include "tests/programs/harness/heap.h"
#include "tests/programs/harness/message.h"
#include "tests/programs/harness/region.h"
#include "uapi/braid_types.h"

#define UNTOUCHED 0x5a

/* Gives the endpoint another libfabric endpoint and queue, which the caller reads. */
static void reopen(struct endpoint *self, enum fi_cq_format format, uint64_t flags)
{
	size_t size = sizeof(self->name);

	must(fi_close(&self->ep->fid));
	must(fi_close(&self->cq->fid));
	must(fi_cq_open(self->domain, &(struct fi_cq_attr){ .format = format }, &self->cq, NULL));
	must(fi_endpoint(self->domain, self->info, &self->ep, NULL));
	must(fi_ep_bind(self->ep, &self->av->fid, 0));
	must(fi_ep_bind(self->ep, &self->cq->fid, FI_TRANSMIT | FI_RECV | flags));
	must(fi_enable(self->ep));
	must(fi_getname(&self->ep->fid, &self->name, &size));
	self->polling = POLL_ONLY;
}

static void check_format(struct endpoint *a, struct endpoint *b, enum fi_cq_format format,
			 size_t size)
{
	struct message message = { .size = SMALL, .tag = 5, .data = 6 };
	struct fi_cq_tagged_entry expected = {
		.flags = FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA, .len = SMALL, .data = 6, .tag = 5
	};
	uint8_t entries[3 * sizeof(expected)];
	struct op *receives[2];

	reopen(b, format, 0);
	for (size_t i = 0; i < 2; i++) {
		receives[i] = post_receive(b, just(message));
		expect_sent(post_send(a, &b->name, message));
	}
	progress();
	memset(entries, UNTOUCHED, sizeof(entries));
	require_equal(fi_cq_read(b->cq, entries, 3), 2);
	for (size_t i = 0; i < 2; i++) {
		expected.op_context = receives[i];
		require(!memcmp(entries + i * size, &expected, size));
	}
	for (size_t i = 2 * size; i < sizeof(entries); i++)
		require_equal(entries[i], UNTOUCHED);
}

PROMISE(every_format_has_its_own_fields_and_size)
{
	struct endpoint *a = endpoint_open(), *b = endpoint_open();

	check_format(a, b, FI_CQ_FORMAT_UNSPEC, sizeof(struct fi_cq_entry));
	check_format(a, b, FI_CQ_FORMAT_CONTEXT, sizeof(struct fi_cq_entry));
	check_format(a, b, FI_CQ_FORMAT_MSG, sizeof(struct fi_cq_msg_entry));
	check_format(a, b, FI_CQ_FORMAT_DATA, sizeof(struct fi_cq_data_entry));
	check_format(a, b, FI_CQ_FORMAT_TAGGED, sizeof(struct fi_cq_tagged_entry));
}

/* Of a send and its receive, both with these flags. */
static size_t count_entries(struct endpoint *self, uint64_t flags, size_t room)
{
	char byte = 0, marker;
	struct iovec piece = { &byte, room };
	struct fi_msg msg = { &piece, NULL, 1, address_of(self, &self->name), NULL, 0 };
	struct fi_msg last = { .addr = msg.addr, .context = &marker };
	size_t count = 0;

	must(fi_recvmsg(self->ep, &msg, flags));
	piece.iov_len = 1;
	must(fi_sendmsg(self->ep, &msg, flags));
	must(fi_recvmsg(self->ep, &last, FI_COMPLETION));
	must(fi_sendmsg(self->ep, &last, FI_COMPLETION | FI_FENCE));
	for (size_t markers = 0; markers < 2; count++)
		markers += next_entry(self->cq).op_context == &marker;
	return count - 2;
}

PROMISE(selective_completion_reports_what_is_asked_for_and_every_failure)
{
	struct endpoint *self = endpoint_open();

	reopen(self, FI_CQ_FORMAT_TAGGED, FI_SELECTIVE_COMPLETION);
	require_equal(count_entries(self, 0, 1), 0);
	require_equal(count_entries(self, FI_COMPLETION, 1), 2);
	require_equal(count_entries(self, 0, 0), 1);
	reopen(self, FI_CQ_FORMAT_TAGGED, 0);
	require_equal(count_entries(self, 0, 1), 2);
}

static struct endpoint *open_with_sources(void)
{
	struct endpoint *endpoint = endpoint_open_with(rma_hints(FI_RMA | FI_SOURCE));

	endpoint->polling = POLL_ONLY;
	return endpoint;
}

static fi_addr_t next_source(struct endpoint *receiver)
{
	struct fi_cq_tagged_entry entry;
	fi_addr_t source;
	ssize_t count;

	while ((count = fi_cq_readfrom(receiver->cq, &entry, 1, &source)) == -FI_EAGAIN)
		progress();
	require_equal(count, 1);
	return source;
}

static fi_addr_t source_of(struct endpoint *sender, struct endpoint *receiver, size_t size)
{
	post_receive(receiver, WANTED(.room = size));
	expect_sent(post_send(sender, &receiver->name, MESSAGE(.size = size)));
	return next_source(receiver);
}

PROMISE(source_is_the_senders_place_while_it_has_one)
{
	struct endpoint *a = endpoint_open(), *b = endpoint_open(), *receiver = open_with_sources();
	fi_addr_t of_a, of_b;

	require_equal(source_of(a, receiver, SMALL), FI_ADDR_NOTAVAIL);
	of_a = address_of(receiver, &a->name);
	of_b = address_of(receiver, &b->name);
	require_equal(source_of(a, receiver, LARGE), of_a);
	require_equal(source_of(b, receiver, SMALL), of_b);
	must(fi_av_remove(receiver->av, &of_a, 1, 0));
	require_equal(address_of(receiver, &receiver->name), of_a);
	require_equal(source_of(a, receiver, SMALL), FI_ADDR_NOTAVAIL);
	require_equal(source_of(b, receiver, LARGE), of_b);
}

PROMISE(peeks_and_remote_data_have_sources_too)
{
	struct endpoint *sender = rma_endpoint_open(), *receiver = open_with_sources();
	struct region region = region_open(receiver, KIB, FI_REMOTE_WRITE);
	fi_addr_t to = address_of(sender, &receiver->name), from;

	expect_sent(post_send(sender, &receiver->name, MESSAGE(.size = SMALL)));
	address_of(receiver, &receiver->name);
	from = address_of(receiver, &sender->name);
	must(fi_trecvmsg(receiver->ep, &(struct fi_msg_tagged){ .addr = FI_ADDR_UNSPEC }, FI_PEEK));
	require_equal(next_source(receiver), from);
	post(fi_inject_writedata(sender->ep, "", 1, 7, to, region.target.address,
				 region.target.key));
	require_equal(next_source(receiver), from);
	region_close(&region);
}

PROMISE(unused_address_costs_at_most_100_bytes_and_hides_no_source)
{
	struct endpoint *sender = endpoint_open(), *receiver = open_with_sources();
	/* One past a doubling is the dearest. */
	const size_t count = (1 << 16) + 1, before = heap_in_use();
	fi_addr_t from = address_of(receiver, &sender->name);

	for (uint32_t i = 1; i < count; i++) {
		struct braid_address other;

		memcpy(&other, &sender->name, sizeof(other));
		other.nonce += i;
		require_equal(fi_av_insert(receiver->av, &other, 1, NULL, 0, NULL), 1);
	}
	require(heap_in_use() - before <= 100 * count);
	require_equal(source_of(sender, receiver, SMALL), from);
}

static void read_truncation(struct endpoint *sender, struct endpoint *receiver, void *entry)
{
	post_receive(receiver, WANTED(.room = 1));
	expect_sent(post_send(sender, &receiver->name, MESSAGE(.size = SMALL)));
	while (fi_cq_read(receiver->cq, NULL, 0) != -FI_EAVAIL)
		progress();
	/* Past the inline wrapper, which in newer headers writes src_addr itself. */
	require_equal(receiver->cq->ops->readerr(receiver->cq, entry, 0), 1);
}

PROMISE(error_has_a_source_only_for_callers_whose_entry_has_room)
{
	struct endpoint *sender = endpoint_open(), *receiver = open_with_sources();
	struct braid_fi_cq_err_entry entry = { .src_addr = UNTOUCHED };
	fi_addr_t from = address_of(receiver, &sender->name);

	/* Set by hand, since an old library lets nobody ask for these. */
	receiver->fabric->api_version = FI_VERSION(1, 19);
	read_truncation(sender, receiver, &entry);
	require_equal(entry.src_addr, UNTOUCHED);
	receiver->fabric->api_version = FI_VERSION(1, 20);
	read_truncation(sender, receiver, &entry);
	require_equal(entry.src_addr, from);
}

PROMISE(reused_error_entry_never_writes_to_text_that_was_lent)
{
	struct endpoint *sender = endpoint_open();
	struct endpoint *first = open_with_sources(), *second = open_with_sources();
	struct fi_cq_err_entry entry = {};
	const void *lent;

	read_truncation(sender, first, &entry);
	lent = entry.err_data;
	endpoint_close(first);
	read_truncation(sender, second, &entry);
	require(entry.err_data && entry.err_data != lent);
}

PROMISE(error_text_names_the_peer_and_the_cause_and_fits_the_callers_buffer)
{
	struct endpoint *sender = endpoint_open(), *receiver = open_with_sources();
	struct fi_cq_err_entry entry = {};
	char name[128], own[8];
	const char *text;

	read_truncation(sender, receiver, &entry);
	text = fi_cq_strerror(receiver->cq, entry.prov_errno, entry.err_data, NULL, 0);
	fi_av_straddr(receiver->av, &sender->name, name, &(size_t){ sizeof(name) });
	*strrchr(name, '/') = '\0';
	require(strstr(text, name + strlen("braid://")));
	require(strstr(text, "longer than the receive buffer"));
	require(strstr(fi_cq_strerror(receiver->cq, entry.prov_errno, NULL, name, sizeof(name)),
		       "longer than the receive buffer"));

	entry = (struct fi_cq_err_entry){ .err_data = own, .err_data_size = sizeof(own) };
	read_truncation(sender, receiver, &entry);
	require(entry.err_data == own && !strcmp(own, "receive"));
	require_equal(entry.err_data_size, sizeof(own));
}
