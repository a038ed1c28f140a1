// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Posts send WRs. ibv_post_send() and the ibv_wr_*() calls both stage SQEs in the ring, where the
 * NIC does not see them until their flags are stored. The first failure stops the staging.
 */
#include "provider/verbs/objects.h"
#include "uapi/braid_atomic.h"

#define from_ex(qp) container_of(qp, struct braid_qp, core.ex)

#define SENDS (IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM)
#define RMA \
	(IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ)
#define ATOMICS (IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD)

static const struct {
	uint8_t send_op; /* IBV_QP_EX_WITH_* */
	uint8_t opcode; /* enum braid_opcode */
	uint8_t sqe_flags;
	uint8_t wc_opcode;
} operations[] = {
	[IBV_WR_RDMA_WRITE] = { IBV_QP_EX_WITH_RDMA_WRITE, BRAID_OP_WRITE, 0, IBV_WC_RDMA_WRITE },
	[IBV_WR_RDMA_WRITE_WITH_IMM] = { IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM,
					 BRAID_OP_WRITE_IMMEDIATE, 0, IBV_WC_RDMA_WRITE },
	[IBV_WR_SEND] = { IBV_QP_EX_WITH_SEND, BRAID_OP_SEND, 0, IBV_WC_SEND },
	[IBV_WR_SEND_WITH_IMM] = { IBV_QP_EX_WITH_SEND_WITH_IMM, BRAID_OP_SEND, BRAID_SQE_IMMEDIATE,
				   IBV_WC_SEND },
	[IBV_WR_RDMA_READ] = { IBV_QP_EX_WITH_RDMA_READ, BRAID_OP_READ, 0, IBV_WC_RDMA_READ },
	[IBV_WR_ATOMIC_CMP_AND_SWP] = { IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP, BRAID_OP_ATOMIC,
					BRAID_SQE_INLINE, IBV_WC_COMP_SWAP },
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = { IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD, BRAID_OP_ATOMIC,
					  BRAID_SQE_INLINE, IBV_WC_FETCH_ADD },
};

uint64_t braid_send_ops(enum braid_qp_type type)
{
	return SENDS | (type != BRAID_QPT_UD ? RMA : 0) | (type == BRAID_QPT_RC ? ATOMICS : 0);
}

/* Returns NULL, for the caller to return. */
static void *fail(struct braid_qp *qp, int err)
{
	qp->batch_error = qp->batch_error ?: err;
	return NULL;
}

static struct braid_sqe *staged_sqe(const struct braid_qp *qp, uint32_t position)
{
	return &qp->ring.sends[(qp->ring.send_posted + position) & (qp->ring.send_depth - 1)];
}

/* Returns the SQE that is being built, or NULL after a failure. */
static struct braid_sqe *current_sqe(struct braid_qp *qp)
{
	return qp->staged && !qp->batch_error ? staged_sqe(qp, qp->staged - 1) : fail(qp, EINVAL);
}

static struct wr_slot *slot_of(const struct braid_qp *qp, const struct braid_sqe *sqe)
{
	return wr_table_slot(&qp->sends, le32toh(sqe->wr_id));
}

static void begin_batch(struct braid_qp *qp)
{
	pthread_mutex_lock(&qp->send_lock);
	if (is_gone(to_context(qp->core.ibv.context)))
		qp->batch_error = EIO;
	else
		qp->batch_error = qp->attr.qp_state < IBV_QPS_RTS &&
						  braid_qp_state(qp) < IBV_QPS_RTS ?
					  EINVAL :
					  0;
}

static void unstage_from(struct braid_qp *qp, uint32_t position)
{
	while (qp->staged > position)
		wr_table_cancel(&qp->sends, le32toh(staged_sqe(qp, --qp->staged)->wr_id));
}

/* A thread that polls would keep taking the lock again, so it is asked to stand back. */
static void flush_soft(struct braid_context *context, struct braid_qp *qp)
{
	if (pthread_mutex_trylock(&context->lock)) {
		context->waiting_posters++;
		pthread_mutex_lock(&context->lock);
		context->waiting_posters--;
	}
	qp_ring_flush_soon(&qp->ring);
	pthread_mutex_unlock(&context->lock);
}

/* Gives the NIC the staged SQEs, and returns the batch's error. */
static int end_batch(struct braid_qp *qp)
{
	struct braid_context *context = to_context(qp->core.ibv.context);
	int err = qp->batch_error;

	for (; qp->staged; qp->staged--) {
		struct braid_sqe *sqe = staged_sqe(qp, 0);

		qp_ring_post(&qp->ring, sqe, slot_of(qp, sqe)->sqe_flags);
	}
	if (is_soft(context))
		flush_soft(context, qp);
	else
		qp_ring_flush(&qp->ring);
	pthread_mutex_unlock(&qp->send_lock);
	return err;
}

static uint8_t sqe_flags(const struct braid_qp *qp, unsigned int send_flags)
{
	bool is_signaled = qp->sq_sig_all || send_flags & IBV_SEND_SIGNALED;

	return (is_signaled ? 0 : BRAID_SQE_UNSIGNALED | BRAID_SQE_DELAY_ACK) |
	       (send_flags & IBV_SEND_SOLICITED ? BRAID_SQE_SOLICITED : 0) |
	       (send_flags & IBV_SEND_FENCE ? BRAID_SQE_FENCE : 0);
}

/* Returns the new SQE, which has no data and no destination yet, or NULL. */
static struct braid_sqe *stage(struct braid_qp *qp, enum ibv_wr_opcode opcode, uint64_t wr_id,
			       unsigned int send_flags)
{
	uint8_t flags = sqe_flags(qp, send_flags);
	struct braid_sqe *sqe;
	struct wr_slot *slot;

	/* SRD completes in any order, so no later CQE could stand for an unsignaled WR. */
	if (qp->batch_error || (unsigned int)opcode >= ARRAY_SIZE(operations) ||
	    !(operations[opcode].send_op & braid_send_ops(qp->type)) ||
	    (qp->type == BRAID_QPT_SRD && flags & BRAID_SQE_UNSIGNALED))
		return fail(qp, EINVAL);
	if (wr_table_count(&qp->sends) == qp->sends.size)
		return fail(qp, ENOMEM);
	sqe = staged_sqe(qp, qp->staged++);
	memset(&sqe->opcode, 0,
	       offsetof(struct braid_sqe, data) - offsetof(struct braid_sqe, opcode));
	sqe->opcode = operations[opcode].opcode;
	sqe->wr_id = htole32(wr_table_add(&qp->sends, wr_id));
	slot = slot_of(qp, sqe);
	slot->opcode = operations[opcode].wc_opcode;
	slot->sqe_flags = flags | operations[opcode].sqe_flags;
	return sqe;
}

/* The fields that an opcode has no use for are ignored. */
static void set_remote(struct braid_sqe *sqe, uint32_t rkey, uint64_t address, __be32 imm_data)
{
	if (!sqe)
		return;
	sqe->remote_key = htole64(rkey);
	sqe->remote_address = htole64(address);
	sqe->argument[0] = htole64(be32toh(imm_data));
}

/* A fetch-and-add has no comparand. */
static void set_atomic(struct braid_sqe *sqe, uint32_t rkey, uint64_t address, uint64_t operand,
		       const uint64_t *comparand)
{
	const __le64 operands[] = { htole64(operand), htole64(comparand ? *comparand : 0) };

	if (!sqe)
		return;
	set_remote(sqe, rkey, address, 0);
	sqe->argument[0] =
		htole64(BRAID_ATOMIC(comparand ? BRAID_ATOMIC_SWAP_IF_EQUAL : BRAID_REDUCE_SUM,
				     BRAID_UINT64) |
			BRAID_ATOMIC_FETCH);
	sqe->length = htole64(comparand ? sizeof(operands) : sizeof(operand));
	memcpy(sqe->data, operands, sizeof(operands));
}

static void set_ud_addr(struct ibv_qp_ex *ex, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey)
{
	struct braid_qp *qp = from_ex(ex);
	struct braid_sqe *sqe = ah && qp->type != BRAID_QPT_RC ? current_sqe(qp) : fail(qp, EINVAL);

	if (!sqe)
		return;
	sqe->destination = braid_peer_address(qp, &to_ah(ah)->gid, qpn);
	sqe->argument[1] = htole64(qkey);
}

static void set_sge_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_sge *list)
{
	struct braid_qp *qp = from_ex(ex);
	struct braid_sqe *sqe = count <= BRAID_MAX_SGES ? current_sqe(qp) : fail(qp, EINVAL);

	if (!sqe)
		return;
	if (sqe->opcode == BRAID_OP_ATOMIC && (count != 1 || list->length < sizeof(uint64_t))) {
		fail(qp, EINVAL);
	} else if (count == 1) {
		sqe->local_address = htole64(list->addr);
		sqe->local_key = htole64(list->lkey);
		if (sqe->opcode != BRAID_OP_ATOMIC)
			sqe->length = htole64(list->length);
	} else {
		sqe->num_sge = count;
		sqe->length = htole64(copy_sges((struct braid_sge *)sqe->data, list, count));
	}
}

static void set_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t address, uint32_t length)
{
	set_sge_list(ex, 1, &(struct ibv_sge){ address, length, lkey });
}

static bool takes_inline_data(const struct braid_sqe *sqe)
{
	return sqe->opcode != BRAID_OP_READ && sqe->opcode != BRAID_OP_ATOMIC;
}

static void append_inline_data(struct ibv_qp_ex *ex, void *bytes, size_t length)
{
	struct braid_qp *qp = from_ex(ex);
	struct braid_sqe *sqe = current_sqe(qp);

	if (!sqe || !takes_inline_data(sqe) ||
	    !range_fits(le64toh(sqe->length), length, BRAID_MAX_INLINE)) {
		fail(qp, EINVAL);
		return;
	}
	if (length)
		memcpy(sqe->data + le64toh(sqe->length), bytes, length);
	sqe->length = htole64(le64toh(sqe->length) + length);
	slot_of(qp, sqe)->sqe_flags |= BRAID_SQE_INLINE;
}

static void set_inline_data_list(struct ibv_qp_ex *ex, size_t count,
				 const struct ibv_data_buf *list)
{
	for (size_t i = 0; i < count; i++)
		append_inline_data(ex, list[i].addr, list[i].length);
}

static void stage_wr(struct braid_qp *qp, const struct ibv_send_wr *wr)
{
	struct braid_sqe *sqe = stage(qp, wr->opcode, wr->wr_id, wr->send_flags);
	struct ibv_qp_ex *ex = &qp->core.ex;

	/* A WR keeps the datagram's address and the remote buffer in one union. */
	if (!sqe || (qp->type != BRAID_QPT_RC && sqe->opcode != BRAID_OP_SEND)) {
		fail(qp, EINVAL);
		return;
	}
	if (wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP)
		set_atomic(sqe, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr, wr->wr.atomic.swap,
			   &wr->wr.atomic.compare_add);
	else if (wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		set_atomic(sqe, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
			   wr->wr.atomic.compare_add, NULL);
	else
		set_remote(sqe, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr, wr->imm_data);
	if (qp->type != BRAID_QPT_RC)
		set_ud_addr(ex, wr->wr.ud.ah, wr->wr.ud.remote_qpn, wr->wr.ud.remote_qkey);
	if (!(wr->send_flags & IBV_SEND_INLINE) || !takes_inline_data(sqe)) {
		set_sge_list(ex, wr->num_sge, wr->sg_list);
		return;
	}
	for (int i = 0; i < wr->num_sge; i++)
		append_inline_data(ex, (void *)(uintptr_t)wr->sg_list[i].addr,
				   wr->sg_list[i].length);
}

int braid_post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	struct braid_qp *qp = to_qp(ibv);

	begin_batch(qp);
	for (; wr; wr = wr->next) {
		uint32_t position = qp->staged;

		stage_wr(qp, wr);
		if (unlikely(qp->batch_error)) {
			unstage_from(qp, position);
			*bad = wr;
			break;
		}
	}
	return end_batch(qp);
}

static struct braid_sqe *stage_ex(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode)
{
	return stage(from_ex(ex), opcode, ex->wr_id, ex->wr_flags);
}

static void wr_send(struct ibv_qp_ex *ex)
{
	stage_ex(ex, IBV_WR_SEND);
}

static void wr_send_imm(struct ibv_qp_ex *ex, __be32 imm_data)
{
	set_remote(stage_ex(ex, IBV_WR_SEND_WITH_IMM), 0, 0, imm_data);
}

static void wr_rdma_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address)
{
	set_remote(stage_ex(ex, IBV_WR_RDMA_WRITE), rkey, address, 0);
}

static void wr_rdma_write_imm(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address,
			      __be32 imm_data)
{
	set_remote(stage_ex(ex, IBV_WR_RDMA_WRITE_WITH_IMM), rkey, address, imm_data);
}

static void wr_rdma_read(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address)
{
	set_remote(stage_ex(ex, IBV_WR_RDMA_READ), rkey, address, 0);
}

static void wr_atomic_cmp_swp(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address,
			      uint64_t compare, uint64_t swap)
{
	set_atomic(stage_ex(ex, IBV_WR_ATOMIC_CMP_AND_SWP), rkey, address, swap, &compare);
}

static void wr_atomic_fetch_add(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address, uint64_t add)
{
	set_atomic(stage_ex(ex, IBV_WR_ATOMIC_FETCH_AND_ADD), rkey, address, add, NULL);
}

static void wr_start(struct ibv_qp_ex *ex)
{
	begin_batch(from_ex(ex));
}

static void wr_abort(struct ibv_qp_ex *ex)
{
	unstage_from(from_ex(ex), 0);
	end_batch(from_ex(ex));
}

static int wr_complete(struct ibv_qp_ex *ex)
{
	if (from_ex(ex)->batch_error)
		unstage_from(from_ex(ex), 0);
	return end_batch(from_ex(ex));
}

void braid_qp_set_wr_ops(struct ibv_qp_ex *qp)
{
	qp->wr_start = wr_start;
	qp->wr_complete = wr_complete;
	qp->wr_abort = wr_abort;
	qp->wr_send = wr_send;
	qp->wr_send_imm = wr_send_imm;
	qp->wr_rdma_write = wr_rdma_write;
	qp->wr_rdma_write_imm = wr_rdma_write_imm;
	qp->wr_rdma_read = wr_rdma_read;
	qp->wr_atomic_cmp_swp = wr_atomic_cmp_swp;
	qp->wr_atomic_fetch_add = wr_atomic_fetch_add;
	qp->wr_set_ud_addr = set_ud_addr;
	qp->wr_set_sge = set_sge;
	qp->wr_set_sge_list = set_sge_list;
	qp->wr_set_inline_data = append_inline_data;
	qp->wr_set_inline_data_list = set_inline_data_list;
}
