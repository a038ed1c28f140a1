// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* What only the PCI device does. */
#include <unistd.h>

#include "tests/harness/pages.h"
#include "tests/verbs/work.h"

#define ROUNDS 100

static struct side *a, *b;

TEST(dmabuf_mr_is_addressed_by_its_iova)
{
	const size_t size = 16 * PAGE, offset = 2 * PAGE, length = 8 * PAGE;
	const uint64_t iova = 0x40000000;
	int file = pages_file(size, MFD_ALLOW_SEALING), dmabuf = pages_dmabuf(file, size);
	uint8_t *memory = pages_map(NULL, size, READ_WRITE, MAP_SHARED, file);
	struct ibv_mr *mr;
	struct wr wr;

	open_pair(&a, &b);
	ASSERT(!ibv_reg_dmabuf_mr(b->hca->pd, offset, size, iova, dmabuf, FULL_ACCESS));
	ASSERT(!ibv_reg_dmabuf_mr(b->hca->pd, offset, length, iova, file, FULL_ACCESS));
	mr = keep_mr(ibv_reg_dmabuf_mr(b->hca->pd, offset, length, iova, dmabuf, FULL_ACCESS));
	close(dmabuf);

	a->peer.buffer = iova;
	a->peer.rkey = mr->rkey;
	pattern_fill(a->buffer, length, 1);
	run_wr(a, make_wr(a, IBV_WR_RDMA_WRITE, 0, length), IBV_WC_SUCCESS);
	pattern_require(memory + offset, length, 1);
	assert_unwritten(memory, offset);

	pattern_fill(memory + offset + 5, length - 5, 2);
	wr = make_wr(b, IBV_WR_RDMA_WRITE, 0, 0);
	wr.sges[0] = (struct ibv_sge){ iova + 5, length - 5, mr->lkey };
	run_wr(b, wr, IBV_WC_SUCCESS);
	pattern_require(a->buffer, length - 5, 2);

	run_wr(a, make_wr(a, IBV_WR_RDMA_WRITE, 1, length), IBV_WC_REM_ACCESS_ERR);
}

/* The test looks for system calls between the two getppid() calls. */
TEST(marked_data_path)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						      IBV_WR_ATOMIC_FETCH_AND_ADD };
	struct side *sender, *receiver;

	open_pair(&a, &b);
	sender = side_new(.hca = a->hca, .type = IBV_QPT_UD);
	receiver = side_new(.hca = b->hca, .type = IBV_QPT_UD, .srq = srq_new(b->hca->pd, 1, 1));
	connect_sides(sender, receiver);
	never_yield();
	getppid();
	for (int round = 0; round < ROUNDS; round++) {
		send_checked(a, b, SMALL);
		send_checked(sender, receiver, SMALL);
		run_wr(a, make_wr(a, opcodes[round % ARRAY_SIZE(opcodes)], 0, 8), IBV_WC_SUCCESS);
	}
	getppid();
}
