// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Fuzzes the PCI function's registers, admin commands and WQEs. The input plays a guest, whose QPs
 * send to each other. After each action of the guest, the device must have written only to pages
 * that belong to a live CQ, SRQ, QP or MR.
 */
#include <endian.h>

#include "tests/fuzz/device_objects.h"
#include "tests/fuzz/input.h"
#include "tests/fuzz/system.h"
#include "uapi/braid_atomic.h"
#include "uapi/braid_queue.h"

#define DEPTH_BITS 4
#define MR_START 0x7f0000000f60ULL
#define MAX_RUNS 8

static struct braid_command blank_command(enum braid_admin_opcode opcode)
{
	return (struct braid_command){ .opcode = htole32(opcode), .bytes = { 0 } };
}

/* Usually returns 0, so that actions tend to involve the same objects. */
static uint32_t choose_index(void)
{
	return input_rarely() ? input_below(OBJECTS) : 0;
}

static struct object *choose(enum kind kind)
{
	return &objects[kind][choose_index()];
}

static __le64 blank_ring(enum kind kind, uint32_t index)
{
	static const uint8_t zeroes[RING_SIZE];
	uint64_t offset = RINGS + (kind * OBJECTS + index) * RING_SIZE;

	guest_write(offset, zeroes, sizeof(zeroes));
	return htole64(offset);
}

static __le32 choose_depth(void)
{
	return htole32(1U << (DEPTH_BITS - input_below(DEPTH_BITS + 1)));
}

static void create_cq(uint32_t index)
{
	struct braid_command command = blank_command(BRAID_ADMIN_CREATE_CQ);

	command.create_cq.memory = blank_ring(CQ, index);
	command.create_cq.depth = choose_depth();
	submit(command, index);
}

static void create_srq(uint32_t index)
{
	struct braid_command command = blank_command(BRAID_ADMIN_CREATE_SRQ);

	command.create_srq.memory = blank_ring(SRQ, index);
	command.create_srq.depth = choose_depth();
	submit(command, index);
}

static bool is_verbs(const struct object *qp)
{
	return qp->command.create_qp.type != htole32(BRAID_QPT_PLAIN);
}

static void move_qp(const struct object *qp, enum braid_qp_state state)
{
	struct braid_command command = blank_command(BRAID_ADMIN_MODIFY_QP);

	command.modify_qp.qp = htole32(qp->handle);
	command.modify_qp.attr = (struct braid_qp_attr){
		.peer = choose(QP)->address,
		.timeout_ms = htole32(SEC / MSEC),
		.rnr_delay_us = htole32(input_length(UINT16_MAX)),
		.rnr_retry = BRAID_RNR_RETRY_FOREVER - input_below(BRAID_RNR_RETRY_FOREVER + 1),
		.access = input_rarely() ? input_below(BRAID_ACCESS_ALL) : BRAID_ACCESS_ALL,
		.state = state,
		.notify_drained = state == BRAID_QPS_SQD,
	};
	submit(command, 0);
}

/* Rarely stops short of RTS. */
static void connect_qp(const struct object *qp)
{
	for (uint32_t state = BRAID_QPS_INIT; state <= BRAID_QPS_RTS && !input_rarely(); state++)
		move_qp(qp, state);
}

/* Any error stops an RC QP, so this usually makes the QP work again. */
static void modify_qp(void)
{
	uint32_t index = choose_index();
	struct object *qp = &objects[QP][index];

	if (input_below(2)) {
		move_qp(qp, input_below(BRAID_QP_STATES));
	} else if (is_verbs(qp)) {
		move_qp(qp, BRAID_QPS_RESET);
		blank_ring(QP, index);
		qp->sends = qp->receives = 0;
		connect_qp(qp);
	}
}

static void create_qp(uint32_t index)
{
	enum braid_qp_type type = input_below(BRAID_QP_TYPES);
	struct braid_command command = blank_command(BRAID_ADMIN_CREATE_QP);

	command.create_qp = (struct braid_create_qp){
		.memory = blank_ring(QP, index),
		.send_depth = choose_depth(),
		.receive_depth = choose_depth(),
		.send_cq = htole32(choose(CQ)->handle),
		.receive_cq = htole32(choose(CQ)->handle),
		.flags = htole32(type == BRAID_QPT_PLAIN && input_below(2) ? BRAID_QP_ORDERED : 0),
		.doorbell_page = htole32(index),
		.timeout_ms = htole32(SEC / MSEC),
		.type = htole32(type),
	};
	if (type != BRAID_QPT_PLAIN && input_below(2)) {
		command.create_qp.srq = htole32(choose(SRQ)->handle);
		command.create_qp.receive_depth = 0;
	}
	submit(command, index);
	if (type != BRAID_QPT_PLAIN)
		connect_qp(&objects[QP][index]);
}

static __le64 write_table(uint32_t index)
{
	uint64_t offset = TABLES + index * sizeof(struct page_table);
	uint64_t first = DATA + 2 * index * BRAID_PAGE_SIZE;
	struct page_table table = { .root = htole64(offset + offsetof(struct page_table, leaf)) };

	for (int i = 0; i < MR_PAGES; i++)
		table.leaf[i] = htole64(first + i * BRAID_PAGE_SIZE + BRAID_PTE_VALID);
	input_rarely_spoil(&table, sizeof(table));
	guest_write(offset, &table, sizeof(table));
	update_mr_pages();
	return htole64(offset);
}

static void reg_mr(uint32_t index)
{
	struct braid_command command = blank_command(BRAID_ADMIN_REG_MR);

	command.reg_mr = (struct braid_reg_mr){
		.start = htole64(MR_START),
		.length = htole64(MR_SIZE),
		.page_table = write_table(index),
		.access = htole32(BRAID_ACCESS_ALL ^ (input_rarely() ? input_below(UINT8_MAX) : 0)),
	};
	if (input_rarely()) {
		command.reg_mr.flags = htole32(BRAID_MR_IOVA | BRAID_MR_CHOSEN_KEY);
		command.reg_mr.iova = htole64(MR_START + input_length(BRAID_PAGE_SIZE));
		command.reg_mr.chosen_key = htole64(choose(MR)->handle + input_below(2));
	}
	submit(command, index);
}

static void (*const creators[KINDS])(uint32_t index) = { create_cq, create_srq, create_qp, reg_mr };

static void create(void)
{
	void (*creator)(uint32_t index) = input_pick(creators);

	creator(input_below(OBJECTS));
}

static void destroy_or_query(void)
{
	static const enum braid_admin_opcode opcodes[] = {
		[CQ] = BRAID_ADMIN_DESTROY_CQ, [SRQ] = BRAID_ADMIN_DESTROY_SRQ,
		[QP] = BRAID_ADMIN_DESTROY_QP, [MR] = BRAID_ADMIN_DEREG_MR,
		BRAID_ADMIN_IDENTIFY,	       BRAID_ADMIN_READ_COUNTERS,
	};
	uint32_t kind = input_below(ARRAY_SIZE(opcodes));
	struct braid_command command = blank_command(opcodes[kind]);

	if (kind < KINDS)
		command.handle = htole64(input_pick(objects[kind]).handle);
	submit(command, 0);
}

static __le64 choose_address(uint64_t length)
{
	return htole64(MR_START + MR_SIZE - length - input_length(MR_SIZE - length));
}

static void post(uint64_t ring, uint32_t depth, uint32_t count, void *descriptor, size_t size)
{
	*(uint8_t *)descriptor |= braid_phase(count, depth) ? BRAID_SQE_PHASE : 0;
	input_rarely_spoil(descriptor, min_u64(size, offsetof(struct braid_sqe, data)));
	guest_write(ring + (count & (depth - 1)) * size, descriptor, size);
}

static __le64 choose_key(const struct object *qp)
{
	const struct object *mr = choose(MR);

	return htole64(is_verbs(qp) ? mr->verbs_key : mr->handle);
}

/* Fills a list of BRAID_MAX_SGES with pieces that add up to the length, and returns how many. */
static uint8_t scatter(void *list, uint64_t length)
{
	struct braid_sge sges[BRAID_MAX_SGES] = { 0 };
	uint32_t count = 1 + input_below(BRAID_MAX_SGES);

	for (uint32_t i = 0; i < count; i++) {
		uint32_t piece = i + 1 < count ? input_length(length) : length;

		sges[i].address = choose_address(piece);
		sges[i].length = htole32(piece);
		sges[i].key = htole32(objects[MR][0].verbs_key);
		length -= piece;
	}
	sges[input_below(count)].key = htole32(choose(MR)->verbs_key);
	input_rarely_spoil(sges, count * sizeof(sges[0]));
	memcpy(list, sges, sizeof(sges));
	return count;
}

static uint8_t choose_opcode(const struct object *qp)
{
	static const uint8_t verbs[] = { BRAID_OP_SEND, BRAID_OP_WRITE, BRAID_OP_WRITE_IMMEDIATE,
					 BRAID_OP_READ, BRAID_OP_ATOMIC };

	if (!is_verbs(qp) || input_rarely())
		return BRAID_OP_SEND + input_below(BRAID_OP_LOCAL_INV);
	return qp->command.create_qp.type == htole32(BRAID_QPT_UD) ? BRAID_OP_SEND :
								     input_pick(verbs);
}

static void add_verbs_options(struct braid_sqe *sqe)
{
	sqe->flags |= input_below(UINT8_MAX + 1) & (BRAID_SQE_UNSIGNALED | BRAID_SQE_SOLICITED |
						    BRAID_SQE_FENCE | BRAID_SQE_IMMEDIATE);
	if (!(sqe->flags & BRAID_SQE_INLINE) && input_below(2))
		sqe->num_sge = scatter(sqe->data, le64toh(sqe->length));
	if (sqe->opcode == BRAID_OP_ATOMIC)
		sqe->remote_address &= htole64(~(sizeof(uint64_t) - 1));
}

static void ring_doorbell(const struct object *qp)
{
	size_t page = le32toh(qp->command.create_qp.doorbell_page) % BRAID_DOORBELL_PAGES;

	function_write_doorbell(&function, page * BRAID_PAGE_SIZE, qp->handle);
}

static void post_send(void)
{
	struct object *qp = choose(QP);
	const struct braid_create_qp *rings = &qp->command.create_qp;
	struct braid_sqe sqe = {
		.flags = input_rarely() ? BRAID_SQE_INLINE | BRAID_SQE_DELAY_ACK : 0,
		.opcode = choose_opcode(qp),
		.destination = choose(QP)->address,
		.local_key = choose_key(qp),
		.remote_key = choose_key(qp),
	};
	uint64_t length = sqe.opcode == BRAID_OP_KEEPALIVE ? 0 : input_length(MR_SIZE);

	if (sqe.opcode == BRAID_OP_ATOMIC) {
		length = 2 * sizeof(uint64_t) * input_length(BRAID_MAX_ATOMIC / sizeof(uint64_t));
		sqe.argument[0] = htole64(BRAID_ATOMIC(input_below(BRAID_ATOMIC_OPS), 0));
		sqe.argument[0] |= htole64(BRAID_ATOMIC(0, input_below(BRAID_ATOMIC_TYPES)));
		sqe.argument[0] |= htole64(input_below(2) * BRAID_ATOMIC_FETCH);
	}
	sqe.length = htole64(length);
	sqe.local_address = choose_address(length);
	sqe.remote_address = choose_address(length);
	memset(sqe.data, (int)input_below(UINT8_MAX + 1), sizeof(sqe.data));
	if (is_verbs(qp))
		add_verbs_options(&sqe);
	post(le64toh(rings->memory) + BRAID_RING_OFFSET, le32toh(rings->send_depth), qp->sends++,
	     &sqe, sizeof(sqe));
	ring_doorbell(qp);
}

static void post_verbs_rqe(uint64_t ring, uint32_t depth, uint32_t count, uint64_t length)
{
	struct braid_verbs_rqe rqe = { 0 };

	rqe.num_sge = scatter(rqe.sges, length);
	post(ring, depth, count, &rqe, sizeof(rqe));
}

static void post_shared_receive(uint64_t length)
{
	struct object *srq = choose(SRQ);
	const struct braid_create_srq *ring = &srq->command.create_srq;
	struct braid_srq_control control = { .armed = htole32(input_below(2)) };

	post_verbs_rqe(le64toh(ring->memory) + BRAID_RING_OFFSET, le32toh(ring->depth),
		       srq->receives++, length);
	control.limit = htole32(input_rarely() ? input_word() : 1);
	guest_write(le64toh(ring->memory), &control, offsetof(struct braid_srq_control, fired));
}

static void post_receive(void)
{
	struct object *qp = choose(QP);
	const struct braid_create_qp *rings = &qp->command.create_qp;
	uint64_t ring = le64toh(rings->memory) +
			braid_receive_ring_offset(le32toh(rings->send_depth));
	uint64_t length = MR_SIZE - input_length(MR_SIZE);

	if (rings->srq) {
		post_shared_receive(length);
	} else if (is_verbs(qp)) {
		post_verbs_rqe(ring, le32toh(rings->receive_depth), qp->receives++, length);
		ring_doorbell(qp);
	} else {
		struct braid_rqe rqe = {
			.length = htole64(length),
			.address = choose_address(length),
			.key = choose_key(qp),
		};

		post(ring, le32toh(rings->receive_depth), qp->receives++, &rqe, sizeof(rqe));
	}
}

static void consume(void)
{
	struct object *cq = choose(CQ);
	struct braid_cq_control control = { .armed = htole32(input_below(2)) };

	cq->receives += input_rarely() ? input_word() : 1;
	control.solicited_only = htole32(input_rarely());
	control.consumed = htole32(cq->receives);
	guest_write(le64toh(cq->command.create_cq.memory), &control, sizeof(control));
}

/* Writes a random word somewhere in the rings or the data. */
static void scribble(void)
{
	uint64_t word = input_word();

	guest_write(RINGS + input_below(GUEST_SIZE - RINGS), &word, sizeof(word));
}

static void write_register(void)
{
	size_t offset = input_below(BRAID_REG_ADMIN_DOORBELL / sizeof(__le32) + 2) * sizeof(__le32);
	uint32_t value = input_word();

	function_read_register(&function, offset);
	function_write_register(&function, offset, value);
	/* These registers may run admin commands that submit() has not tracked. */
	if (offset == BRAID_REG_CONTROL || offset == BRAID_REG_ADMIN_DOORBELL)
		lose_track();
}

static void write_config(void)
{
	uint64_t word = input_word();
	size_t length = 1 + input_below(sizeof(word));

	function_write_config(&function, input_length(PCI_CFG_SPACE_EXP_SIZE - length), &word,
			      length);
}

static void ring_any_doorbell(void)
{
	size_t offset = input_length(DOORBELLS_SIZE / sizeof(__le32) - 1) * sizeof(__le32);

	function_write_doorbell(&function, offset, input_word());
}

static void rewrite_table(void)
{
	write_table(choose_index());
}

/* These actions tend to stop the device, so together they are as likely as one other action. */
static void disrupt(void)
{
	static void (*const actions[])(void) = {
		write_register, write_config, ring_any_doorbell, rewrite_table,
		remap,		restart,      destroy_or_query,	 destroy_or_query,
	};

	input_pick(actions)();
}

static void run(void)
{
	uint64_t time = input_time();

	for (uint32_t runs = 1 + input_below(MAX_RUNS); runs; runs--) {
		guest_run_nic();
		system_now += time;
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static void (*const actions[])(void) = {
		post_send, post_send, post_send, post_receive, consume,	  run,		run,
		run,	   create,    scribble,	 disrupt,      modify_qp, post_receive,
	};
	struct braid_response response;

	input_open(data, size);
	guest_start();
	map_memory();
	/* Fill the data with non-zero words, because a stray copy of zeroes would go unnoticed. */
	for (uint64_t offset = DATA; offset < GUEST_SIZE; offset += BRAID_PAGE_SIZE / 16)
		guest_write(offset, &(uint64_t){ mix64(offset) }, sizeof(uint64_t));
	restart();
	for (int kind = 0; kind < KINDS; kind++)
		creators[kind](0);
	check();
	input_play(actions, ARRAY_SIZE(actions), check);

	function_reset(&function);
	check();
	guest_run_nic();
	braid_nic_admin(function.nic,
			&(struct braid_command){ .opcode = htole32(BRAID_ADMIN_READ_COUNTERS),
						 .bytes = { 0 } },
			&response);
	assert(!response.status && !response.counters[BRAID_COUNTER_live_cqs] &&
	       !response.counters[BRAID_COUNTER_live_qps] &&
	       !response.counters[BRAID_COUNTER_live_regions]);
	guest_stop();
	return 0;
}
