/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* One side of a conversation: a QP with its CQs and a registered buffer. */
#ifndef BRAID_TESTS_VERBS_SIDE_H
#define BRAID_TESTS_VERBS_SIDE_H

#include "tests/verbs/hca.h"

#define BUFFER_SIZE (64 * KIB)
#define QUEUE_DEPTH 64
#define MAX_SGES 7
#define MAX_INLINE 160
#define QKEY 0x11223344

/* Zero in any field gives the default. */
struct side_options {
	struct hca *hca; /* a new one */
	enum ibv_qp_type type; /* RC */
	size_t size; /* BUFFER_SIZE */
	uint32_t depth; /* QUEUE_DEPTH, for both queues */
	struct ibv_cq *send_cq, *recv_cq; /* new ones, which use the channel */
	struct ibv_comp_channel *channel;
	struct ibv_srq *srq;
	uint64_t send_ops; /* any makes it an extended QP */
	bool signal_all;
	/* Takes the place of ibv_create_qp_ex(). */
	struct ibv_qp *(*create)(struct ibv_context *context, struct ibv_qp_init_attr_ex *init);
};

/* What two sides tell each other. */
struct address {
	union ibv_gid gid;
	uint32_t qpn, psn, rkey;
	uint64_t buffer;
};

struct side {
	struct hca *hca;
	struct ibv_qp *qp;
	struct ibv_cq *send_cq, *recv_cq;
	struct ibv_qp_cap cap;
	struct ibv_mr *mr;
	uint8_t *buffer;
	struct address self, peer;
	struct ibv_ah *ah; /* of a datagram QP's peer */
	/* What move_to() sets. A case may change it first. */
	struct ibv_qp_attr attr;
	/* The wr_id of the next WR to post, and of the next to complete. */
	uint64_t send_posted, send_completed, recv_posted, recv_completed;
};

/* Each returns a side whose QP is in RESET. */
#define side_new(...) side_with((struct side_options){ __VA_ARGS__ })
struct side *side_with(struct side_options options);

void set_peer(struct side *side, const struct address *peer);
/* Makes each side the other's peer. */
void introduce(struct side *a, struct side *b);

/* Returns the attributes that the usual move to this state requires. */
int required_mask(enum ibv_qp_type type, enum ibv_qp_state state);
/* Returns the result of ibv_modify_qp(). */
int try_move(struct side *side, enum ibv_qp_state state, int mask);
void move_to(struct side *side, enum ibv_qp_state state);
/* Moves from RESET through INIT and RTR, as far as this state. */
void bring_to(struct side *side, enum ibv_qp_state state);
enum ibv_qp_state state_of(struct side *side);

/* Introduces the sides, and brings both to RTS. */
void connect_sides(struct side *a, struct side *b);
/* Opens and connects two sides, on different NICs, with the same options. */
#define open_pair(a, b, ...) pair_with(a, b, (struct side_options){ __VA_ARGS__ })
void pair_with(struct side **a, struct side **b, struct side_options options);

#endif
