// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The contents of CQ entries: formats, source addresses and errors. */
#include <string.h>

#include "provider/libfabric/compat.h"
#include "tests/harness/heap.h"
#include "tests/harness/message.h"
#include "tests/harness/region.h"
#include "util/peer_name.h"

#define UNTOUCHED 0x5a

/* Replaces the fid_ep and CQ with new ones of this format. progress() will not read the CQ. */
static void reopen(struct endpoint *self, enum fi_cq_format format, uint64_t flags)
{
	size_t size = sizeof(self->name);

	ASSERT_OK(fi_close(&self->ep->fid));
	ASSERT_OK(fi_close(&self->cq->fid));
	ASSERT_OK(fi_cq_open(self->domain, &(struct fi_cq_attr){ .format = format }, &self->cq,
			     NULL));
	ASSERT_OK(fi_endpoint(self->domain, self->info, &self->ep, NULL));
	ASSERT_OK(fi_ep_bind(self->ep, &self->av->fid, 0));
	ASSERT_OK(fi_ep_bind(self->ep, &self->cq->fid, FI_TRANSMIT | FI_RECV | flags));
	ASSERT_OK(fi_enable(self->ep));
	ASSERT_OK(fi_getname(&self->ep->fid, &self->name, &size));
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
	ASSERT_EQUAL(fi_cq_read(b->cq, entries, 3), 2);
	for (size_t i = 0; i < 2; i++) {
		expected.op_context = receives[i];
		ASSERT(!memcmp(entries + i * size, &expected, size));
	}
	for (size_t i = 2 * size; i < sizeof(entries); i++)
		ASSERT_EQUAL(entries[i], UNTOUCHED);
}

TEST(every_format_has_its_own_fields_and_size)
{
	struct endpoint *a = endpoint_open(), *b = endpoint_open();

	check_format(a, b, FI_CQ_FORMAT_UNSPEC, sizeof(struct fi_cq_entry));
	check_format(a, b, FI_CQ_FORMAT_CONTEXT, sizeof(struct fi_cq_entry));
	check_format(a, b, FI_CQ_FORMAT_MSG, sizeof(struct fi_cq_msg_entry));
	check_format(a, b, FI_CQ_FORMAT_DATA, sizeof(struct fi_cq_data_entry));
	check_format(a, b, FI_CQ_FORMAT_TAGGED, sizeof(struct fi_cq_tagged_entry));
}

/* Returns how many entries come before the one whose context is the marker. */
static size_t count_entries_before(struct endpoint *endpoint, const void *marker)
{
	size_t count = 0;

	while (next_entry(endpoint->cq).op_context != marker)
		count++;
	return count;
}

/* Posts a one-byte send and its receive with these flags, and counts the CQ entries of both. */
static size_t count_entries(struct endpoint *a, struct endpoint *b, uint64_t flags,
			    size_t receive_size)
{
	char byte = 0, marker;
	struct iovec iov = { &byte, receive_size };
	struct fi_msg msg = { &iov, NULL, 1, FI_ADDR_UNSPEC, NULL, 0 };
	struct fi_msg last = { .addr = FI_ADDR_UNSPEC, .context = &marker };

	ASSERT_OK(fi_recvmsg(b->ep, &msg, flags));
	ASSERT_OK(fi_recvmsg(b->ep, &last, FI_COMPLETION));
	iov.iov_len = 1;
	msg.addr = last.addr = address_of(a, &b->name);
	ASSERT_OK(fi_sendmsg(a->ep, &msg, flags));
	ASSERT_OK(fi_sendmsg(a->ep, &last, FI_COMPLETION | FI_FENCE));
	return count_entries_before(a, &marker) + count_entries_before(b, &marker);
}

TEST(selective_completion_reports_what_is_asked_for_and_every_failure)
{
	struct endpoint *a = endpoint_open(), *b = endpoint_open();

	reopen(a, FI_CQ_FORMAT_TAGGED, FI_SELECTIVE_COMPLETION);
	reopen(b, FI_CQ_FORMAT_TAGGED, FI_SELECTIVE_COMPLETION);
	ASSERT_EQUAL(count_entries(a, b, 0, 1), 0);
	ASSERT_EQUAL(count_entries(a, b, FI_COMPLETION, 1), 2);
	ASSERT_EQUAL(count_entries(a, b, 0, 0), 1);
	reopen(a, FI_CQ_FORMAT_TAGGED, 0);
	reopen(b, FI_CQ_FORMAT_TAGGED, 0);
	ASSERT_EQUAL(count_entries(a, b, 0, 1), 2);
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
	ASSERT_EQUAL(count, 1);
	return source;
}

/* Sends a message, and returns the source address that fi_cq_readfrom() gives for it. */
static fi_addr_t source_of(struct endpoint *sender, struct endpoint *receiver, size_t size)
{
	post_receive(receiver, WANTED(.size = size));
	expect_sent(post_send(sender, &receiver->name, MESSAGE(.size = size)));
	return next_source(receiver);
}

TEST(source_is_the_senders_av_index_while_it_has_one)
{
	struct endpoint *a = endpoint_open(), *b = endpoint_open(), *receiver = open_with_sources();
	fi_addr_t of_a, of_b;

	ASSERT_EQUAL(source_of(a, receiver, SMALL), FI_ADDR_NOTAVAIL);
	of_a = address_of(receiver, &a->name);
	of_b = address_of(receiver, &b->name);
	ASSERT_EQUAL(source_of(a, receiver, LARGE), of_a);
	ASSERT_EQUAL(source_of(b, receiver, SMALL), of_b);
	ASSERT_OK(fi_av_remove(receiver->av, &of_a, 1, 0));
	ASSERT_EQUAL(address_of(receiver, &receiver->name), of_a);
	ASSERT_EQUAL(source_of(a, receiver, SMALL), FI_ADDR_NOTAVAIL);
	ASSERT_EQUAL(source_of(b, receiver, LARGE), of_b);
}

TEST(peeks_and_remote_data_have_sources_too)
{
	struct endpoint *sender = rma_endpoint_open(), *receiver = open_with_sources();
	struct region region = region_open(receiver, KIB, FI_REMOTE_WRITE);
	fi_addr_t to = address_of(sender, &receiver->name), from;

	expect_sent(post_send(sender, &receiver->name, MESSAGE(.size = SMALL)));
	address_of(receiver, &receiver->name);
	from = address_of(receiver, &sender->name);
	ASSERT_OK(fi_trecvmsg(receiver->ep, &(struct fi_msg_tagged){ .addr = FI_ADDR_UNSPEC },
			      FI_PEEK));
	ASSERT_EQUAL(next_source(receiver), from);
	post(fi_inject_writedata(sender->ep, "", 1, 7, to, region.target.address,
				 region.target.key));
	ASSERT_EQUAL(next_source(receiver), from);
	region_close(&region);
}

TEST(unused_address_costs_at_most_100_bytes_and_hides_no_source)
{
	struct endpoint *sender = endpoint_open(), *receiver = open_with_sources();
	/* The cost for each address peaks just after the tables double. */
	const size_t count = (1 << 16) + 1, before = heap_in_use();
	fi_addr_t from = address_of(receiver, &sender->name);

	for (uint32_t i = 1; i < count; i++) {
		struct braid_name other;

		memcpy(&other, &sender->name, sizeof(other));
		other.address.nonce += i;
		ASSERT_EQUAL(fi_av_insert(receiver->av, &other, 1, NULL, 0, NULL), 1);
	}
	ASSERT(heap_in_use() - before <= 100 * count);
	ASSERT_EQUAL(source_of(sender, receiver, SMALL), from);
}

/* Causes an FI_ETRUNC error at the receiver, and reads it into the entry. */
static void read_truncation(struct endpoint *sender, struct endpoint *receiver, void *entry)
{
	post_receive(receiver, WANTED(.size = 1));
	expect_sent(post_send(sender, &receiver->name, MESSAGE(.size = SMALL)));
	while (fi_cq_read(receiver->cq, NULL, 0) != -FI_EAVAIL)
		progress();
	/* Bypass fi_cq_readerr(), which in newer headers writes src_addr itself. */
	ASSERT_EQUAL(receiver->cq->ops->readerr(receiver->cq, entry, 0), 1);
}

TEST(error_entry_has_a_source_only_from_api_1_20)
{
	struct endpoint *sender = endpoint_open(), *receiver = open_with_sources();
	struct braid_fi_cq_err_entry entry = { .src_addr = UNTOUCHED };
	fi_addr_t from = address_of(receiver, &sender->name);

	/* The version is set directly, since an old libfabric refuses to open with it. */
	receiver->fabric->api_version = FI_VERSION(1, 19);
	read_truncation(sender, receiver, &entry);
	ASSERT_EQUAL(entry.src_addr, UNTOUCHED);
	receiver->fabric->api_version = FI_VERSION(1, 20);
	read_truncation(sender, receiver, &entry);
	ASSERT_EQUAL(entry.src_addr, from);
}

TEST(reused_error_entry_never_writes_to_err_data_of_a_closed_cq)
{
	struct endpoint *sender = endpoint_open();
	struct endpoint *first = open_with_sources(), *second = open_with_sources();
	struct fi_cq_err_entry entry = {};
	const void *provider_text;

	read_truncation(sender, first, &entry);
	provider_text = entry.err_data;
	endpoint_close(first);
	read_truncation(sender, second, &entry);
	ASSERT(entry.err_data && entry.err_data != provider_text);
}

TEST(error_text_names_the_peer_and_the_cause_and_fits_the_callers_buffer)
{
	struct endpoint *sender = endpoint_open(), *receiver = open_with_sources();
	struct fi_cq_err_entry entry = {};
	char name[128], own_text[8];
	const char *text;

	read_truncation(sender, receiver, &entry);
	text = fi_cq_strerror(receiver->cq, entry.prov_errno, entry.err_data, NULL, 0);
	fi_av_straddr(receiver->av, &sender->name, name, &(size_t){ sizeof(name) });
	*strrchr(name, '/') = '\0';
	ASSERT(strstr(text, name + strlen("braid://")));
	ASSERT(strstr(text, "longer than the receive buffer"));
	ASSERT(strstr(fi_cq_strerror(receiver->cq, entry.prov_errno, NULL, name, sizeof(name)),
		      "longer than the receive buffer"));

	entry = (struct fi_cq_err_entry){ .err_data = own_text, .err_data_size = sizeof(own_text) };
	read_truncation(sender, receiver, &entry);
	ASSERT(entry.err_data == own_text && !strcmp(own_text, "receive"));
	ASSERT_EQUAL(entry.err_data_size, sizeof(own_text));
}
