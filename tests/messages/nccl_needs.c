// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The hints and the ordering guarantees that the aws-ofi-nccl plugin relies on, checked between
 * two ranks without the plugin.
 */
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "tests/harness/message.h"
#include "tests/harness/pattern.h"
#include "tests/harness/oob.h"
#include "tests/harness/region.h"

#define ENTRIES 8
#define MESSAGES 400
/* Enough that every kind of injected fault hits some packet, even at 64 KiB a packet. */
#define ROUNDS 160
#define CONSUMED 0xee

/*
 * A control message is ENTRIES of these. The plugin polls the last two bytes of an entry, and
 * uses the entry as soon as they hold the sequence number that it expects.
 */
struct entry {
	uint8_t body[62];
	_Atomic uint16_t sequence;
};

static struct fi_info *common_hints(uint64_t caps)
{
	struct fi_info *hints = fi_allocinfo();

	ASSERT(hints);
	hints->caps = caps | FI_MSG | FI_LOCAL_COMM | FI_REMOTE_COMM;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->mr_key_size = 2;
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_ENDPOINT | FI_MR_VIRT_ADDR |
				      FI_MR_ALLOCATED | FI_MR_PROV_KEY |
				      (caps & FI_HMEM ? FI_MR_HMEM : 0);
	return hints;
}

/* The hints of the plugin's SENDRECV protocol. */
static struct fi_info *sendrecv_hints(uint64_t caps)
{
	struct fi_info *hints = common_hints(caps | FI_TAGGED);

	hints->domain_attr->threading = FI_THREAD_SAFE;
	hints->tx_attr->msg_order = FI_ORDER_SAS;
	hints->rx_attr->msg_order = FI_ORDER_SAS;
	return hints;
}

/* The hints of the plugin's RDMA protocol. */
static struct fi_info *rdma_hints(void)
{
	struct fi_info *hints = common_hints(FI_RMA | FI_HMEM);

	hints->domain_attr->threading = FI_THREAD_COMPLETION;
	hints->domain_attr->cq_data_size = 4;
	return hints;
}

static bool getinfo_succeeds(uint32_t version, struct fi_info *hints)
{
	struct fi_info *info = NULL;
	int err = fi_getinfo(version, NULL, NULL, 0, hints, &info);

	ASSERT(!err || err == -FI_ENODATA);
	if (!err) {
		ASSERT_EQUAL(info->caps & hints->caps, hints->caps);
		ASSERT(!(info->domain_attr->mr_mode & FI_MR_ENDPOINT));
		ASSERT(info->ep_attr->mem_tag_format >> 32);
		ASSERT(info->nic->device_attr->name);
		ASSERT(!(hints->caps & FI_HMEM) || info->nic->bus_attr->bus_type == FI_BUS_PCI);
	}
	fi_freeinfo(info);
	fi_freeinfo(hints);
	return !err;
}

TEST(getinfo_accepts_the_plugins_hints)
{
	const uint32_t versions[] = { FI_VERSION(1, 6), FI_VERSION(1, 18), FI_VERSION(1, 20) };
	struct endpoint *self = endpoint_open();
	bool pci = !strcmp(self->info->domain_attr->name, "braid0");
	struct name peer = swap_names(self);
	struct op *send = post_send(self, &peer, MESSAGE(.size = MEDIUM));

	for (size_t i = 0; i < ARRAY_SIZE(versions) && versions[i] <= fi_version(); i++) {
		ASSERT(getinfo_succeeds(versions[i], sendrecv_hints(0)));
		ASSERT_EQUAL(getinfo_succeeds(versions[i],
					      sendrecv_hints(FI_HMEM | FI_RMA | FI_READ)),
			     pci);
		ASSERT_EQUAL(getinfo_succeeds(versions[i], rdma_hints()), pci);
	}
	expect_message(post_receive(self, WANTED(.size = MEDIUM)), MESSAGE(.size = MEDIUM));
	expect_sent(send);
	meet("end");
}

static void post_control_messages(struct endpoint *self, struct target target)
{
	for (size_t n = 0; n < MESSAGES; n++) {
		struct op *op = op_new(self, 0);
		struct entry entries[ENTRIES];

		for (size_t i = 0; i < ENTRIES; i++) {
			pattern_fill(entries[i].body, sizeof(entries[i].body), n * ENTRIES + i);
			entries[i].sequence = n + 1;
		}
		post(fi_write(self->ep, entries, sizeof(entries), NULL,
			      address_of(self, &target.owner), target.address + n * sizeof(entries),
			      target.key, op));
		expect_written(op);
	}
}

/*
 * Each entry is overwritten once it is seen, so a duplicate that the NIC
 * placed again would show.
 */
static void poll_control_messages(struct entry *entries)
{
	for (size_t i = 0; i < (size_t)MESSAGES * ENTRIES; i++) {
		for (size_t spins = 1; entries[i].sequence != i / ENTRIES + 1; spins++) {
			if (spins % 4096 == 0)
				sched_yield();
		}
		pattern_require(entries[i].body, sizeof(entries[i].body), i);
		memset(entries[i].body, CONSUMED, sizeof(entries[i].body));
	}
}

TEST(small_writes_appear_in_address_order_and_are_placed_once)
{
	struct endpoint *self = rma_endpoint_open();
	struct region mailbox;
	struct entry *entries;

	if (my_rank() == 0) {
		struct target target;

		look_up(1, "mailbox", &target, sizeof(target));
		post_control_messages(self, target);
		await(1, "taken");
		/* These round trips give any retransmission of the writes time to arrive. */
		for (int i = 0; i < 20; i++)
			ASSERT_OK(-op_wait(post_read(self, target, 8)));
		meet("end");
		return;
	}
	mailbox = region_open(self, sizeof(*entries) * MESSAGES * ENTRIES, REMOTE_ACCESS);
	entries = (void *)mailbox.bytes;
	publish("mailbox", &mailbox.target, sizeof(mailbox.target));
	poll_control_messages(entries);
	announce("taken");
	meet("end");
	for (size_t i = 0; i < (size_t)MESSAGES * ENTRIES; i++) {
		for (size_t j = 0; j < sizeof(entries[i].body); j++)
			ASSERT_EQUAL(entries[i].body[j], CONSUMED);
	}
	region_close(&mailbox);
}

static const size_t write_sizes[] = { 8, MEDIUM, 100 * KIB, LARGE };

static void write_with_data(struct endpoint *self, struct target target, uint32_t round)
{
	struct op *op = op_new(self, write_sizes[round % ARRAY_SIZE(write_sizes)]);

	pattern_fill(op->buffer, op->size, round);
	post(fi_writedata(self->ep, op->buffer, op->size, NULL, round,
			  address_of(self, &target.owner), target.address, target.key, op));
	expect_written(op);
}

/* The plugin flushes an incoming write by reading its last bytes through the local NIC. */
static void expect_write_and_flush(struct endpoint *self, struct region *region, uint32_t round)
{
	size_t size = write_sizes[round % ARRAY_SIZE(write_sizes)];
	struct fi_cq_err_entry entry = next_entry(self->cq);
	struct op *flush;

	ASSERT_EQUAL(entry.err, 0);
	ASSERT(entry.flags & FI_REMOTE_WRITE && entry.flags & FI_REMOTE_CQ_DATA);
	ASSERT_EQUAL(entry.data, round);
	ASSERT_EQUAL(entry.len, size);
	pattern_require(region->bytes, size, round);

	flush = post_read(self, target_at(region->target, size - 4), 4);
	entry = next_entry(self->cq);
	ASSERT(entry.op_context == flush && !entry.err);
	ASSERT(!memcmp(flush->buffer, region->bytes + size - 4, 4));
}

/* The ranks synchronize after each round, so a duplicate completion would fail the next round. */
TEST(write_with_data_completes_once_after_its_bytes_and_a_self_read_flushes)
{
	struct endpoint *self = rma_endpoint_open();
	struct region region = region_open(self, LARGE, REMOTE_ACCESS);
	struct target target;
	char key[16];

	publish("region", &region.target, sizeof(region.target));
	look_up(!my_rank(), "region", &target, sizeof(target));
	if (my_rank())
		self->polling = POLL_ONLY;
	for (uint32_t round = 0; round < ROUNDS; round++) {
		if (my_rank())
			expect_write_and_flush(self, &region, round);
		else
			write_with_data(self, target, round);
		snprintf(key, sizeof(key), "round%u", round);
		meet(key);
	}
	ASSERT_EQUAL(fi_cq_read(self->cq, &(struct fi_cq_tagged_entry){}, 1), -FI_EAGAIN);
	region_close(&region);
}
