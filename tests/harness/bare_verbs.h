/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Adds verbs QPs, SRQs and asynchronous events to bare_device.h. Each function asserts success. */
#ifndef BRAID_TESTS_HARNESS_BARE_VERBS_H
#define BRAID_TESTS_HARNESS_BARE_VERBS_H

#include <infiniband/verbs.h>
#include <rdma/ib_user_verbs.h>

#include "tests/harness/bare_device.h"

/* The cookies of the events of `qp` and `srq`. */
#define QP_COOKIE 0x1122334455667788ULL
#define SRQ_COOKIE 0x8877665544332211ULL

extern int node_fd, async_fd;
extern struct braid_pd pd;
extern struct braid_rings srq;

/* Opens the first NIC's device node. */
int open_node(void);
/* Attaches to that NIC as the verbs provider does, and sets `device`, `pd`, `cq` and the fds. */
void attach_for_verbs(void);

/* These describe queues in `pd`. The QP uses `cq`, and `srq` if that is given. */
struct braid_srq_params srq_params(void);
struct braid_qp_params verbs_params(enum braid_qp_type type, const struct braid_rings *shared);
/* Attaches, creates `srq`, and creates `qp` on it as an RC QP that is connected to itself. */
void open_verbs_queues(void);

/* Moves a QP to the state, with full remote access for this peer, and returns the result. */
int move_qp(struct braid_rings *which, enum braid_qp_state state, const struct braid_address *peer);
/* Moves a QP from RESET through each state up to `last`. */
void connect_qp(struct braid_rings *which, enum braid_qp_state last,
		const struct braid_address *peer);

/* Returns whether an asynchronous event is ready within the time, which may be -1. */
bool has_event(int timeout_ms);
/* Waits for the next asynchronous event. */
struct ib_uverbs_async_event_desc next_event(void);
void expect_event(enum ibv_event_type type, uint64_t cookie);

#endif
