// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* What the aws-ofi-nccl plugin asks for and relies on, between two ranks, without the plugin. */
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "tests/programs/harness/message.h"
#include "tests/programs/harness/pattern.h"
#include "tests/programs/harness/ranks.h"
#include "tests/programs/harness/region.h"

#define ENTRIES 8
#define BOXES 400
/* Enough packets that every kind of fault is certain to strike some, even at 64 KiB a packet. */
#define ROUNDS 160
#define CONSUMED 0xee

/* The plugin's control messages: it takes an entry as soon as its last two bytes are right. */
struct entry {
	uint8_t body[62];
	_Atomic uint16_t sequence;
};

static struct fi_info *common_hints(uint64_t caps)
{
	struct fi_info *hints = fi_allocinfo();

	require(hints);
	hints->caps = caps | FI_MSG | FI_LOCAL_COMM | FI_REMOTE_COMM;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->mr_key_size = 2;
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_ENDPOINT | FI_MR_VIRT_ADDR |
				      FI_MR_ALLOCATED | FI_MR_PROV_KEY |
				      (caps & FI_HMEM ? FI_MR_HMEM : 0);
	return hints;
}

static struct fi_info *sendrecv_hints(uint64_t caps)
{
	struct fi_info *hints = common_hints(caps | FI_TAGGED);

	hints->domain_attr->threading = FI_THREAD_SAFE;
	hints->tx_attr->msg_order = FI_ORDER_SAS;
	hints->rx_attr->msg_order = FI_ORDER_SAS;
	return hints;
}

static struct fi_info *rdma_hints(void)
{
	struct fi_info *hints = common_hints(FI_RMA | FI_HMEM);

	hints->domain_attr->threading = FI_THREAD_COMPLETION;
	hints->domain_attr->cq_data_size = 4;
	return hints;
}

static bool is_answered(uint32_t version, struct fi_info *hints)
{
	struct fi_info *info = NULL;
	int err = fi_getinfo(version, NULL, NULL, 0, hints, &info);

	require(!err || err == -FI_ENODATA);
	if (!err) {
		require_equal(info->caps & hints->caps, hints->caps);
		require(!(info->domain_attr->mr_mode & FI_MR_ENDPOINT));
		require(info->ep_attr->mem_tag_format >> 32);
		require(info->nic->device_attr->name);
		require(!(hints->caps & FI_HMEM) || info->nic->bus_attr->bus_type == FI_BUS_PCI);
	}
	fi_freeinfo(info);
	fi_freeinfo(hints);
	return !err;
}

PROMISE(plugins_hints_are_answered)
{
	const uint32_t versions[] = { FI_VERSION(1, 6), FI_VERSION(1, 18), FI_VERSION(1, 20) };
	struct endpoint *self = endpoint_open();
	bool pci = !strcmp(self->info->domain_attr->name, "braid0");
	struct name peer = swap_names(self);
	struct op *send = post_send(self, &peer, MESSAGE(.size = MEDIUM));

	for (size_t i = 0; i < ARRAY_SIZE(versions) && versions[i] <= fi_version(); i++) {
		require(is_answered(versions[i], sendrecv_hints(0)));
		require_equal(is_answered(versions[i], sendrecv_hints(FI_HMEM | FI_RMA | FI_READ)),
			      pci);
		require_equal(is_answered(versions[i], rdma_hints()), pci);
	}
	expect_message(post_receive(self, WANTED(.room = MEDIUM)), MESSAGE(.size = MEDIUM));
	expect_sent(send);
	meet("end");
}

static void post_control_messages(struct endpoint *self, struct target target)
{
	for (size_t box = 0; box < BOXES; box++) {
		struct op *op = op_new(self, 0);
		struct entry entries[ENTRIES];

		for (size_t i = 0; i < ENTRIES; i++) {
			pattern_fill(entries[i].body, sizeof(entries[i].body), box * ENTRIES + i);
			entries[i].sequence = box + 1;
		}
		post(fi_write(self->ep, entries, sizeof(entries), NULL,
			      address_of(self, &target.owner),
			      target.address + box * sizeof(entries), target.key, op));
		expect_written(op);
	}
}

/* Each entry is overwritten as soon as it is seen, so a second placing would show. */
static void take_control_messages(struct entry *entries)
{
	for (size_t i = 0; i < (size_t)BOXES * ENTRIES; i++) {
		for (size_t spins = 1; entries[i].sequence != i / ENTRIES + 1; spins++) {
			if (spins % 4096 == 0)
				sched_yield();
		}
		pattern_require(entries[i].body, sizeof(entries[i].body), i);
		memset(entries[i].body, CONSUMED, sizeof(entries[i].body));
	}
}

PROMISE(small_writes_appear_in_address_order_and_are_placed_once)
{
	struct endpoint *self = rma_endpoint_open();
	struct region mailbox;
	struct entry *entries;

	if (my_rank() == 0) {
		struct target target;

		look_up(1, "mailbox", &target, sizeof(target));
		post_control_messages(self, target);
		await(1, "taken");
		/* Any resend of the above has its chance while this goes to and fro. */
		for (int i = 0; i < 20; i++)
			must(-op_wait(post_read(self, target, 8)));
		meet("end");
		return;
	}
	mailbox = region_open(self, sizeof(*entries) * BOXES * ENTRIES, REMOTE_ACCESS);
	entries = (void *)mailbox.bytes;
	publish("mailbox", &mailbox.target, sizeof(mailbox.target));
	take_control_messages(entries);
	announce("taken");
	meet("end");
	for (size_t i = 0; i < (size_t)BOXES * ENTRIES; i++) {
		for (size_t j = 0; j < sizeof(entries[i].body); j++)
			require_equal(entries[i].body[j], CONSUMED);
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

static void expect_write_and_flush(struct endpoint *self, struct region *region, uint32_t round)
{
	size_t size = write_sizes[round % ARRAY_SIZE(write_sizes)];
	struct fi_cq_err_entry entry = next_entry(self->cq);
	struct op *flush;

	require_equal(entry.err, 0);
	require(entry.flags & FI_REMOTE_WRITE && entry.flags & FI_REMOTE_CQ_DATA);
	require_equal(entry.data, round);
	require_equal(entry.len, size);
	pattern_require(region->bytes, size, round);

	flush = post_read(self, target_at(region->target, size - 4), 4);
	entry = next_entry(self->cq);
	require(entry.op_context == flush && !entry.err);
	require(!memcmp(flush->buffer, region->bytes + size - 4, 4));
}

/* The ranks take turns, so a second completion would be taken for the next round's. */
PROMISE(write_with_data_completes_once_after_its_bytes_and_a_self_read_flushes)
{
	struct endpoint *self = rma_endpoint_open();
	struct region region = region_open(self, LARGE, REMOTE_ACCESS);
	struct target target;
	char place[16];

	publish("region", &region.target, sizeof(region.target));
	look_up(!my_rank(), "region", &target, sizeof(target));
	if (my_rank())
		self->polling = POLL_ONLY;
	for (uint32_t round = 0; round < ROUNDS; round++) {
		if (my_rank())
			expect_write_and_flush(self, &region, round);
		else
			write_with_data(self, target, round);
		snprintf(place, sizeof(place), "round%u", round);
		meet(place);
	}
	require_equal(fi_cq_read(self->cq, &(struct fi_cq_tagged_entry){}, 1), -FI_EAGAIN);
	region_close(&region);
}
