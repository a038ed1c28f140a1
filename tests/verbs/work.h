/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Posts WRs and checks their completions, which must come in the order of posting. */
#ifndef BRAID_TESTS_VERBS_WORK_H
#define BRAID_TESTS_VERBS_WORK_H

#include "tests/verbs/side.h"

#define SMALL 64
#define IMMEDIATE 0x01020384
#define GRH_SIZE sizeof(struct ibv_grh)

struct wr {
	struct ibv_send_wr ibv;
	struct ibv_sge sges[MAX_SGES + 1];
};

struct ibv_sge sge_in(const struct ibv_mr *mr, size_t offset, size_t length);

/* Returns a signaled WR to the peer, which uses the same offset in both sides' buffers. */
struct wr make_wr(struct side *side, enum ibv_wr_opcode opcode, size_t offset, size_t length);
/* Returns the result of ibv_post_send(). */
int try_post(struct side *side, struct wr wr);
void post_wr(struct side *side, struct wr wr);
void post_unsignaled(struct side *side, struct wr wr);
/* Posts the WR, and waits for its completion with this status. */
struct ibv_wc run_wr(struct side *side, struct wr wr, enum ibv_wc_status status);

/* These post to the QP's SRQ if it has one. The first returns the verb's result. */
int try_post_scatter(struct side *side, struct ibv_sge *sges, int count);
void post_recv(struct side *side, size_t offset, size_t length);

/* Waiting yields the CPU unless this has been called. */
void never_yield(void);
struct ibv_wc next_wc(struct ibv_cq *cq);
void assert_status(const struct ibv_wc *wc, enum ibv_wc_status status);
struct ibv_wc expect_send(struct side *side, enum ibv_wc_status status);
struct ibv_wc expect_recv(struct side *side, enum ibv_wc_status status);
void expect_no_wc(struct side *side);

/* Sends new data from the start of one buffer to the start of the other, and checks it. */
void send_checked(struct side *from, struct side *to, size_t length);
/*
 * Makes round trips between the sides' NICs on other QPs. A case calls this before it asserts that
 * something has not happened, so that both NICs have had the chance.
 */
void let_nics_run(struct side *a, struct side *b);

#endif
