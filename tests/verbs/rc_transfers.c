// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* What an RC QP does when nothing fails. */
#include <endian.h>
#include <sched.h>

#include "tests/verbs/work.h"

#define LARGE (3 * MIB + 1)

static const size_t sizes[] = { 1, 8, 63, 160, 161, 1024, 1025, 4097, 65537, LARGE };
static struct side *a, *b;

static uint64_t *word_of(struct side *side, size_t index)
{
	return (uint64_t *)side->buffer + index;
}

static void assert_immediate(const struct ibv_wc *wc, enum ibv_wc_opcode opcode, size_t length)
{
	ASSERT_EQUAL(wc->opcode, opcode);
	ASSERT_EQUAL(wc->byte_len, length);
	ASSERT(wc->wc_flags & IBV_WC_WITH_IMM);
	ASSERT_EQUAL(be32toh(wc->imm_data), IMMEDIATE);
}

TEST(sends_of_each_size_arrive_intact)
{
	open_pair(&a, &b, .size = LARGE + SMALL);
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		send_checked(a, b, sizes[i]);
		assert_unwritten(b->buffer + sizes[i], SMALL);
	}
	send_checked(b, a, SMALL);
}

TEST(writes_of_each_size_change_only_their_target)
{
	open_pair(&a, &b, .size = LARGE + 2 * SMALL);
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		struct wr wr = make_wr(a, IBV_WR_RDMA_WRITE, 3, sizes[i]);

		pattern_fill(a->buffer + 3, sizes[i] + SMALL, i);
		ASSERT_EQUAL(run_wr(a, wr, IBV_WC_SUCCESS).opcode, IBV_WC_RDMA_WRITE);
		pattern_require(b->buffer + 3, sizes[i], i);
		assert_unwritten(b->buffer, 3);
		assert_unwritten(b->buffer + 3 + sizes[i], SMALL);
	}
	expect_no_wc(b);
}

TEST(reads_of_each_size_change_only_their_destination)
{
	open_pair(&a, &b, .size = LARGE + 2 * SMALL);
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		struct ibv_wc wc;

		pattern_fill(b->buffer + 3, sizes[i] + SMALL, i);
		wc = run_wr(a, make_wr(a, IBV_WR_RDMA_READ, 3, sizes[i]), IBV_WC_SUCCESS);
		ASSERT_EQUAL(wc.opcode, IBV_WC_RDMA_READ);
		ASSERT_EQUAL(wc.byte_len, sizes[i]);
		pattern_require(a->buffer + 3, sizes[i], i);
		assert_unwritten(a->buffer, 3);
		assert_unwritten(a->buffer + 3 + sizes[i], SMALL);
	}
	expect_no_wc(b);
}

TEST(send_carries_immediate_data)
{
	struct ibv_wc wc;

	open_pair(&a, &b);
	pattern_fill(a->buffer, 5000, 1);
	post_recv(b, 0, BUFFER_SIZE);
	wc = run_wr(a, make_wr(a, IBV_WR_SEND_WITH_IMM, 0, 5000), IBV_WC_SUCCESS);
	ASSERT_EQUAL(wc.opcode, IBV_WC_SEND);
	wc = expect_recv(b, IBV_WC_SUCCESS);
	assert_immediate(&wc, IBV_WC_RECV, 5000);
	pattern_require(b->buffer, 5000, 1);
}

TEST(write_with_immediate_consumes_a_receive_but_not_its_buffer)
{
	struct ibv_wc wc;

	open_pair(&a, &b, .size = SMALL + LARGE);
	pattern_fill(a->buffer + SMALL, LARGE, 1);
	post_recv(b, 0, SMALL);
	post_wr(a, make_wr(a, IBV_WR_RDMA_WRITE_WITH_IMM, SMALL, LARGE));
	wc = expect_recv(b, IBV_WC_SUCCESS);
	assert_immediate(&wc, IBV_WC_RECV_RDMA_WITH_IMM, LARGE);
	pattern_require(b->buffer + SMALL, LARGE, 1);
	assert_unwritten(b->buffer, SMALL);
	ASSERT_EQUAL(expect_send(a, IBV_WC_SUCCESS).opcode, IBV_WC_RDMA_WRITE);
	send_checked(a, b, SMALL);
}

TEST(fetch_and_add_returns_the_old_value_and_wraps)
{
	struct ibv_wc wc;
	struct wr wr;

	open_pair(&a, &b);
	*word_of(b, 1) = 0xfffffffe00000005;
	wr = make_wr(a, IBV_WR_ATOMIC_FETCH_AND_ADD, 8, 8);
	wr.ibv.wr.atomic.compare_add = 0x300000002;
	wc = run_wr(a, wr, IBV_WC_SUCCESS);
	ASSERT_EQUAL(wc.opcode, IBV_WC_FETCH_ADD);
	ASSERT_EQUAL(wc.byte_len, 8);
	ASSERT_EQUAL(*word_of(a, 1), 0xfffffffe00000005);
	ASSERT_EQUAL(*word_of(b, 1), 0x100000007);
	ASSERT_EQUAL(*word_of(b, 0) | *word_of(b, 2), 0);
}

TEST(compare_and_swap_swaps_only_an_equal_value)
{
	const uint64_t old = 0x0102030405060708, new = 0x1112131415161718;
	struct wr wr;

	open_pair(&a, &b);
	*word_of(b, 0) = old;
	wr = make_wr(a, IBV_WR_ATOMIC_CMP_AND_SWP, 0, 8);
	wr.ibv.wr.atomic.swap = new;
	for (int equal = 0; equal < 2; equal++) {
		*word_of(a, 0) = 0;
		wr.ibv.wr.atomic.compare_add = equal ? old : (uint32_t)old;
		ASSERT_EQUAL(run_wr(a, wr, IBV_WC_SUCCESS).opcode, IBV_WC_COMP_SWAP);
		ASSERT_EQUAL(*word_of(a, 0), old);
		ASSERT_EQUAL(*word_of(b, 0), equal ? new : old);
	}
}

TEST(atomics_execute_once_each_and_in_order)
{
	const size_t count = 1000;

	open_pair(&a, &b, .depth = count);
	for (size_t i = 0; i < count; i++) {
		struct wr wr = make_wr(a, IBV_WR_ATOMIC_FETCH_AND_ADD, 8 * i, 8);

		wr.ibv.wr.atomic.remote_addr = a->peer.buffer;
		post_wr(a, wr);
	}
	for (size_t i = 0; i < count; i++) {
		expect_send(a, IBV_WC_SUCCESS);
		ASSERT_EQUAL(*word_of(a, i), i);
	}
	ASSERT_EQUAL(*word_of(b, 0), count);
}

/* InfiniBand does not check the R_Key or address of an empty write or read (C9-88). */
TEST(empty_messages_need_no_sge_and_no_key)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						      IBV_WR_SEND_WITH_IMM,
						      IBV_WR_RDMA_WRITE_WITH_IMM };
	struct ibv_wc wc;

	open_pair(&a, &b);
	send_checked(a, b, 0);
	ASSERT_OK(try_post_scatter(b, NULL, 0));
	ASSERT_OK(try_post_scatter(b, NULL, 0));
	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++) {
		struct wr wr = make_wr(a, opcodes[i], 0, 0);

		wr.ibv.num_sge = 0;
		memset(&wr.ibv.wr, 0, sizeof(wr.ibv.wr));
		run_wr(a, wr, IBV_WC_SUCCESS);
	}
	wc = expect_recv(b, IBV_WC_SUCCESS);
	assert_immediate(&wc, IBV_WC_RECV, 0);
	wc = expect_recv(b, IBV_WC_SUCCESS);
	assert_immediate(&wc, IBV_WC_RECV_RDMA_WITH_IMM, 0);
}

/* A list whose elements are each in an MR of their own, with unused bytes around them. */
struct scattered {
	struct ibv_sge sges[MAX_SGES];
	uint8_t *parts[MAX_SGES];
	size_t length;
};

static struct scattered scatter(struct side *side, const uint32_t lengths[MAX_SGES])
{
	struct scattered list = { 0 };

	for (int i = 0; i < MAX_SGES; i++) {
		struct ibv_mr *mr = mr_new(side->hca->pd, lengths[i] + 2, IBV_ACCESS_LOCAL_WRITE);

		list.sges[i] = sge_in(mr, 1, lengths[i]);
		list.parts[i] = (uint8_t *)mr->addr + 1;
		list.length += lengths[i];
	}
	return list;
}

static void fill_list(const struct scattered *list, uint64_t seed)
{
	uint8_t *flat = memory_new(list->length);

	pattern_fill(flat, list->length, seed);
	for (int i = 0; i < MAX_SGES; flat += list->sges[i++].length)
		memcpy(list->parts[i], flat, list->sges[i].length);
}

/* Asserts that the list holds so many bytes of the pattern, and nothing else. */
static void require_list(const struct scattered *list, size_t length, uint64_t seed)
{
	uint8_t *flat = memory_new(list->length), *at = flat;

	for (int i = 0; i < MAX_SGES; at += list->sges[i++].length) {
		memcpy(at, list->parts[i], list->sges[i].length);
		ASSERT(!list->parts[i][-1] && !list->parts[i][list->sges[i].length]);
	}
	pattern_require(flat, length, seed);
	assert_unwritten(flat + length, list->length - length);
}

static struct wr list_wr(enum ibv_wr_opcode opcode, const struct scattered *list)
{
	struct wr wr = make_wr(a, opcode, 0, 0);

	memcpy(wr.sges, list->sges, sizeof(list->sges));
	wr.ibv.num_sge = MAX_SGES;
	return wr;
}

static const uint32_t short_parts[MAX_SGES] = { 1, 2, 3, 5, 8, 13, 21 };
static const uint32_t long_parts[MAX_SGES] = { 1, 70000, 0, 7, 4096, 100001, 9 };
static const uint32_t other_parts[MAX_SGES] = { 30, 3, 150000, 1, 0, 30000, 5 };

TEST(send_gathers_and_receive_scatters)
{
	open_pair(&a, &b);
	for (int i = 0; i < 2; i++) {
		struct scattered from = scatter(a, i ? long_parts : short_parts);
		struct scattered to = scatter(b, other_parts);

		fill_list(&from, i);
		ASSERT_OK(try_post_scatter(b, to.sges, MAX_SGES));
		run_wr(a, list_wr(IBV_WR_SEND, &from), IBV_WC_SUCCESS);
		ASSERT_EQUAL(expect_recv(b, IBV_WC_SUCCESS).byte_len, from.length);
		require_list(&to, from.length, i);
	}
}

TEST(write_gathers_and_read_scatters)
{
	open_pair(&a, &b, .size = MIB);
	for (int i = 0; i < 2; i++) {
		struct scattered from = scatter(a, i ? long_parts : short_parts);
		struct scattered to = scatter(a, i ? long_parts : short_parts);

		fill_list(&from, i);
		run_wr(a, list_wr(IBV_WR_RDMA_WRITE, &from), IBV_WC_SUCCESS);
		pattern_require(b->buffer, from.length, i);
		run_wr(a, list_wr(IBV_WR_RDMA_READ, &to), IBV_WC_SUCCESS);
		require_list(&to, to.length, i);
	}
}

/* Posts inline data from the stack, with no key, and overwrites it at once. */
static void post_inline(enum ibv_wr_opcode opcode, size_t offset, size_t length)
{
	struct wr wr = make_wr(a, opcode, offset, 0);
	uint8_t data[MAX_INLINE];

	pattern_fill(data, length, offset);
	wr.sges[0] = (struct ibv_sge){ (uintptr_t)data, length / 3, 0 };
	wr.sges[1] = (struct ibv_sge){ (uintptr_t)data + length / 3, length - length / 3, 0 };
	wr.ibv.num_sge = 2;
	wr.ibv.send_flags |= IBV_SEND_INLINE;
	post_wr(a, wr);
	explicit_bzero(data, sizeof(data));
}

TEST(inline_data_is_copied_when_it_is_posted)
{
	open_pair(&a, &b);
	for (size_t length = 1; length <= MAX_INLINE; length += 53) {
		size_t sent = 3 * length * MAX_INLINE / 2, written = sent + MAX_INLINE;

		post_inline(IBV_WR_SEND_WITH_IMM, sent, length);
		post_inline(IBV_WR_RDMA_WRITE, written, length);
		post_recv(b, sent, MAX_INLINE);
		expect_send(a, IBV_WC_SUCCESS);
		expect_send(a, IBV_WC_SUCCESS);
		ASSERT_EQUAL(expect_recv(b, IBV_WC_SUCCESS).byte_len, length);
		pattern_require(b->buffer + sent, length, sent);
		pattern_require(b->buffer + written, length, written);
	}
}

TEST(signaled_wr_frees_the_slots_of_earlier_unsignaled_ones)
{
	open_pair(&a, &b);
	for (int round = 0; round < 5; round++) {
		size_t last = a->cap.max_send_wr - 1;

		pattern_fill(a->buffer, BUFFER_SIZE, round);
		for (size_t i = 0; i < last; i++)
			post_unsignaled(a, make_wr(a, IBV_WR_RDMA_WRITE, i * SMALL, SMALL));
		run_wr(a, make_wr(a, IBV_WR_RDMA_WRITE, last * SMALL, SMALL), IBV_WC_SUCCESS);
		pattern_require(b->buffer, (last + 1) * SMALL, round);
		expect_no_wc(a);
	}
}

TEST(sq_sig_all_signals_every_wr)
{
	open_pair(&a, &b, .signal_all = true);
	post_unsignaled(a, make_wr(a, IBV_WR_RDMA_WRITE, 0, SMALL));
	ASSERT_EQUAL(expect_send(a, IBV_WC_SUCCESS).opcode, IBV_WC_RDMA_WRITE);
}

TEST(fenced_send_carries_what_an_earlier_read_fetched)
{
	const size_t size = 256 * KIB;

	open_pair(&a, &b, .size = 2 * size);
	for (int round = 0; round < 10; round++) {
		struct wr wr = make_wr(a, IBV_WR_SEND, 0, size);

		pattern_fill(b->buffer, size, round);
		post_recv(b, size, size);
		post_unsignaled(a, make_wr(a, IBV_WR_RDMA_READ, 0, size));
		wr.ibv.send_flags |= IBV_SEND_FENCE;
		run_wr(a, wr, IBV_WC_SUCCESS);
		expect_recv(b, IBV_WC_SUCCESS);
		pattern_require(b->buffer + size, size, round);
	}
}

#define ORDER_ROUNDS 20
#define ORDER_SLOT (32 * KIB)

/* Long and short messages alternate, since a short one overtakes most easily. */
static size_t mixed_length(size_t index)
{
	return index % 2 ? 1 + index : ORDER_SLOT - index;
}

TEST(sends_arrive_in_order)
{
	open_pair(&a, &b, .size = QUEUE_DEPTH * ORDER_SLOT);
	for (size_t round = 0; round < ORDER_ROUNDS; round++) {
		for (size_t i = 0; i < QUEUE_DEPTH; i++) {
			pattern_fill(a->buffer + i * ORDER_SLOT, mixed_length(i), round << 8 | i);
			post_recv(b, i * ORDER_SLOT, ORDER_SLOT);
			post_wr(a, make_wr(a, IBV_WR_SEND, i * ORDER_SLOT, mixed_length(i)));
		}
		for (size_t i = 0; i < QUEUE_DEPTH; i++) {
			ASSERT_EQUAL(expect_recv(b, IBV_WC_SUCCESS).byte_len, mixed_length(i));
			pattern_require(b->buffer + i * ORDER_SLOT, mixed_length(i),
					round << 8 | i);
			expect_send(a, IBV_WC_SUCCESS);
		}
	}
}

TEST(later_writes_reads_and_sends_see_earlier_writes)
{
	const size_t size = 128 * KIB;

	open_pair(&a, &b, .size = 3 * size);
	for (size_t round = 0; round < 5 * ORDER_ROUNDS; round++) {
		struct wr second = make_wr(a, IBV_WR_RDMA_WRITE, size, SMALL);
		struct wr read = make_wr(a, IBV_WR_RDMA_READ, 2 * size, size);

		pattern_fill(a->buffer, 2 * size, round);
		second.ibv.wr.rdma.remote_addr = a->peer.buffer + size - SMALL;
		read.ibv.wr.rdma.remote_addr = a->peer.buffer;
		post_recv(b, 0, 0);
		post_wr(a, make_wr(a, IBV_WR_RDMA_WRITE, 0, size));
		post_wr(a, second);
		post_wr(a, read);
		post_wr(a, make_wr(a, IBV_WR_SEND, 0, 0));

		expect_recv(b, IBV_WC_SUCCESS);
		pattern_require(b->buffer, size - SMALL, round);
		ASSERT(!memcmp(b->buffer + size - SMALL, a->buffer + size, SMALL));
		for (int i = 0; i < 4; i++)
			expect_send(a, IBV_WC_SUCCESS);
		ASSERT(!memcmp(a->buffer + 2 * size, b->buffer, size));
	}
}

/* Programs such as ib_write_lat poll their memory, and call no verb meanwhile. */
TEST(write_needs_no_call_at_its_target)
{
	open_pair(&a, &b);
	for (uint8_t round = 1; round < 20; round++) {
		memset(a->buffer, round, SMALL);
		post_wr(a, make_wr(a, IBV_WR_RDMA_WRITE, 0, SMALL));
		while (__atomic_load_n(&b->buffer[SMALL - 1], __ATOMIC_ACQUIRE) != round)
			sched_yield();
		expect_send(a, IBV_WC_SUCCESS);
		ASSERT(!memcmp(a->buffer, b->buffer, SMALL));
	}
}

TEST(full_queues_refuse_wrs_until_completions_are_polled)
{
	struct ibv_sge sge;
	struct wr wr;

	open_pair(&a, &b, .depth = 5);
	wr = make_wr(a, IBV_WR_SEND, 0, SMALL);
	sge = sge_in(b->mr, 0, SMALL);
	for (uint32_t i = 0; i < b->cap.max_recv_wr; i++)
		post_recv(b, 0, SMALL);
	ASSERT_EQUAL(try_post_scatter(b, &sge, 1), ENOMEM);
	for (uint32_t i = 0; i < a->cap.max_send_wr; i++)
		post_wr(a, wr);
	ASSERT_EQUAL(try_post(a, wr), ENOMEM);

	expect_send(a, IBV_WC_SUCCESS);
	expect_recv(b, IBV_WC_SUCCESS);
	ASSERT_OK(try_post_scatter(b, &sge, 1));
	ASSERT_OK(try_post(a, wr));
}

TEST(queues_of_the_largest_size_can_be_filled)
{
	struct hca *hca = hca_open();
	uint32_t depth = hca->limits.max_qp_wr;

	a = side_new(.hca = hca, .depth = depth);
	b = side_new(.depth = depth);
	connect_sides(a, b);
	for (uint32_t i = 0; i < depth; i++) {
		post_recv(b, 0, SMALL);
		post_wr(a, make_wr(a, IBV_WR_SEND, 0, SMALL));
	}
	for (uint32_t i = 0; i < depth; i++) {
		expect_send(a, IBV_WC_SUCCESS);
		expect_recv(b, IBV_WC_SUCCESS);
	}
}

TEST(full_cq_holds_completions_back_and_loses_none)
{
	const uint32_t count = 512;
	struct hca *first = hca_open(), *second = hca_open();

	a = side_new(.hca = first, .depth = count, .send_cq = cq_new(first, 1, NULL));
	b = side_new(.hca = second, .depth = count, .recv_cq = cq_new(second, 1, NULL));
	connect_sides(a, b);
	ASSERT(a->send_cq->cqe < (int)count);
	for (uint32_t i = 0; i < count; i++) {
		post_recv(b, 0, SMALL);
		post_wr(a, make_wr(a, IBV_WR_SEND, 0, SMALL));
	}
	let_nics_run(a, b);
	for (uint32_t i = 0; i < count; i++) {
		expect_recv(b, IBV_WC_SUCCESS);
		expect_send(a, IBV_WC_SUCCESS);
	}
	expect_no_async(first);
	expect_no_async(second);
}

TEST(list_is_posted_up_to_its_first_bad_wr)
{
	struct ibv_send_wr *bad;
	struct wr wrs[3];

	open_pair(&a, &b);
	pattern_fill(a->buffer, 3 * SMALL, 1);
	for (int i = 0; i < 3; i++) {
		wrs[i] = make_wr(a, IBV_WR_RDMA_WRITE, i * SMALL, SMALL);
		wrs[i].ibv.wr_id = a->send_posted;
		wrs[i].ibv.sg_list = wrs[i].sges;
		wrs[i].ibv.next = i < 2 ? &wrs[i + 1].ibv : NULL;
	}
	wrs[1].ibv.num_sge = a->cap.max_send_sge + 1;
	ASSERT_EQUAL(ibv_post_send(a->qp, &wrs[0].ibv, &bad), EINVAL);
	ASSERT(bad == &wrs[1].ibv);
	a->send_posted++;
	expect_send(a, IBV_WC_SUCCESS);
	run_wr(a, make_wr(a, IBV_WR_RDMA_READ, 0, 0), IBV_WC_SUCCESS);
	pattern_require(b->buffer, SMALL, 1);
	assert_unwritten(b->buffer + SMALL, 2 * SMALL);
}

TEST(malformed_wrs_are_refused_and_leave_the_qp_working)
{
	struct ibv_sge sges[MAX_SGES + 1] = { 0 };
	struct wr wr;

	open_pair(&a, &b);
	wr = make_wr(a, IBV_WR_SEND, 0, a->cap.max_inline_data + 1);
	wr.ibv.send_flags |= IBV_SEND_INLINE;
	ASSERT(try_post(a, wr));
	ASSERT(try_post(a, make_wr(a, IBV_WR_TSO, 0, SMALL)));
	ASSERT(try_post(a, make_wr(a, IBV_WR_BIND_MW, 0, SMALL)));
	ASSERT(try_post(a, make_wr(a, IBV_WR_SEND_WITH_INV, 0, SMALL)));
	ASSERT_EQUAL(try_post_scatter(b, sges, MAX_SGES + 1), EINVAL);
	send_checked(a, b, SMALL);
}

TEST(iova_replaces_the_address_for_both_keys)
{
	static const uint64_t iovas[] = { 0, 0x7000, 0xffff800000000000 };

	open_pair(&a, &b);
	for (size_t i = 0; i < ARRAY_SIZE(iovas); i++) {
		struct ibv_mr *local =
			keep_mr(ibv_reg_mr_iova2(a->hca->pd, a->buffer, BUFFER_SIZE, iovas[i], 0));
		struct ibv_mr *remote =
			keep_mr(ibv_reg_mr_iova2(b->hca->pd, b->buffer, BUFFER_SIZE, iovas[i],
						 FULL_ACCESS | IBV_ACCESS_RELAXED_ORDERING));
		struct wr wr = make_wr(a, IBV_WR_RDMA_WRITE, 0, 0);

		pattern_fill(a->buffer + 100, 9000, i);
		wr.sges[0] = (struct ibv_sge){ iovas[i] + 100, 9000, local->lkey };
		wr.ibv.wr.rdma.remote_addr = iovas[i] + 5000;
		wr.ibv.wr.rdma.rkey = remote->rkey;
		run_wr(a, wr, IBV_WC_SUCCESS);
		pattern_require(b->buffer + 5000, 9000, i);
	}
}

TEST(qps_that_share_a_cq_are_told_apart)
{
	struct hca *first = hca_open(), *second = hca_open();
	struct ibv_cq *cq = cq_new(second, QUEUE_DEPTH, NULL);
	struct side *senders[8], *receivers[8];

	for (size_t i = 0; i < ARRAY_SIZE(senders); i++) {
		senders[i] = side_new(.hca = first);
		receivers[i] = side_new(.hca = second, .send_cq = cq, .recv_cq = cq);
		connect_sides(senders[i], receivers[i]);
	}
	for (size_t i = 0; i < ARRAY_SIZE(senders); i++) {
		send_checked(senders[i], receivers[i], SMALL);
		send_checked(receivers[i], senders[i], SMALL);
	}
}
