// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Turns CQEs into work completions, and runs a soft NIC while the application waits for them. */
#include <sched.h>

#include "util/log.h"
#include "util/peer_name.h"
#include "libbraid/device/describe.h"
#include "libbraid/device/soft.h"
#include "provider/verbs/objects.h"
#include "uapi/braid_gid.h"

static never_inline enum ibv_wc_status failure_status(const struct braid_cqe *cqe)
{
	switch (cqe->status) {
	case BRAID_STATUS_FLUSHED:
		return IBV_WC_WR_FLUSH_ERR;
	case BRAID_STATUS_INVALID:
		return IBV_WC_LOC_QP_OP_ERR;
	case BRAID_STATUS_NO_RESOURCES:
		return IBV_WC_GENERAL_ERR;
	case BRAID_STATUS_LOCAL_ACCESS:
		return IBV_WC_LOC_PROT_ERR;
	case BRAID_STATUS_LOCAL_LENGTH:
		return IBV_WC_LOC_LEN_ERR;
	case BRAID_STATUS_REMOTE_ACCESS:
		return IBV_WC_REM_ACCESS_ERR;
	case BRAID_STATUS_REMOTE_JOB:
	case BRAID_STATUS_REMOTE_TOO_LONG:
	case BRAID_STATUS_REMOTE_INVALID:
		return IBV_WC_REM_INV_REQ_ERR;
	case BRAID_STATUS_REMOTE_OPERATION:
		return IBV_WC_REM_OP_ERR;
	case BRAID_STATUS_RNR_EXCEEDED:
		return IBV_WC_RNR_RETRY_EXC_ERR;
	case BRAID_STATUS_REMOTE_GONE:
	case BRAID_STATUS_REMOTE_ABORTED:
		return IBV_WC_RETRY_EXC_ERR;
	default:
		/* The cause is in the network or in the settings, and no status of verbs names it. */
		braid_warn("a WR to %s failed: %s", braid_nic_text(&cqe->peer),
			   device_status_text(cqe->status));
		return IBV_WC_RETRY_EXC_ERR;
	}
}

static never_inline void warn_of_silence(const struct braid_cqe *cqe)
{
	braid_warn(
		"WRs wait for %s, which has been silent for %d s (is it stopped, or cut off by a "
		"link or a firewall?)",
		braid_nic_text(&cqe->peer), BRAID_SILENCE_WARNING_MS / 1000);
}

/* On an RC or UD QP, a CQE also completes the unsignaled WRs before its own. */
static void complete_send(struct braid_qp *qp, uint32_t index, struct ibv_wc *wc)
{
	const struct wr_slot *slot = wr_table_slot(&qp->sends, index);

	wc->wr_id = slot->wr_id;
	wc->opcode = slot->opcode;
	if (wc->opcode == IBV_WC_COMP_SWAP)
		wc->byte_len /= 2; /* the NIC counts both operands */
	wr_table_remove(&qp->sends, index,
			qp->type == BRAID_QPT_SRD ? 1 : wr_table_count_through(&qp->sends, index));
}

static void complete_receive(struct braid_qp *qp, const struct braid_cqe *cqe, struct ibv_wc *wc)
{
	uint32_t index = le32toh(cqe->wr_id);

	wc->wr_id = wr_table_slot(&qp->receives->wrs, index)->wr_id;
	wr_table_remove(&qp->receives->wrs, index, 1);
	wc->opcode = (cqe->flags & BRAID_CQE_KIND_MASK) == BRAID_CQE_IMMEDIATE ?
			     IBV_WC_RECV_RDMA_WITH_IMM :
			     IBV_WC_RECV;
	wc->src_qp = braid_qpn(le16toh(cqe->peer.port), le16toh(cqe->peer.qp));
	if (qp->type == BRAID_QPT_UD && !cqe->status)
		wc->wc_flags |= IBV_WC_GRH;
	if (le64toh(cqe->argument[1]) & BRAID_CQE_WITH_IMMEDIATE) {
		wc->wc_flags |= IBV_WC_WITH_IMM;
		wc->imm_data = htobe32((uint32_t)le64toh(cqe->argument[0]));
	}
}

/* A CQE that was purged has a QP number of zero, and so no QP. */
static struct braid_qp *qp_of(const struct braid_cq *cq, const struct braid_cqe *cqe)
{
	return to_context(cq->ibv.context)->qps[le16toh(cqe->qp) % BRAID_MAX_QPS];
}

/*
 * Returns how many completions it stored. Sets *is_idle if the last was a write's, and left its QP
 * with no WR at all.
 */
static int read_cqes(struct braid_cq *cq, int room, struct ibv_wc *wcs, bool *is_idle)
{
	const struct braid_cqe *cqe;
	int count = 0;

	pthread_mutex_lock(&cq->lock);
	for (; count < room && (cqe = cq_ring_peek(&cq->ring)); cq_ring_consume(&cq->ring)) {
		uint8_t kind = cqe->flags & BRAID_CQE_KIND_MASK;
		struct braid_qp *qp = qp_of(cq, cqe);
		struct ibv_wc *wc = &wcs[count];

		if (unlikely(kind == BRAID_CQE_SILENCE))
			warn_of_silence(cqe);
		if (unlikely(kind == BRAID_CQE_SILENCE || !qp))
			continue;
		*wc = (struct ibv_wc){
			.status = unlikely(cqe->status) ? failure_status(cqe) : IBV_WC_SUCCESS,
			.vendor_err = cqe->status,
			.byte_len = (uint32_t)le64toh(cqe->length),
			.qp_num = qp->core.ibv.qp_num,
		};
		if (kind == BRAID_CQE_SEND_QUEUE)
			complete_send(qp, le32toh(cqe->wr_id), wc);
		else
			complete_receive(qp, cqe, wc);
		*is_idle = wc->opcode == IBV_WC_RDMA_WRITE && !wr_table_count(&qp->sends) &&
			   !wr_table_count(&qp->receives->wrs);
		count++;
	}
	pthread_mutex_unlock(&cq->lock);
	return count;
}

/*
 * Takes the context's lock if this thread should run the soft NIC. An application that has armed a CQ
 * may go to sleep after any poll, so it leaves the NIC to the progress thread, which would take
 * milliseconds to notice that polling has stopped.
 */
static bool lock_soft_nic(struct braid_context *context)
{
	return !context->armed_cqs && !context->waiting_posters &&
	       !pthread_mutex_trylock(&context->lock);
}

/* Runs the soft NIC, and adds to the count of completions in wcs, as read_cqes() does. */
static int run_soft_nic(struct braid_cq *cq, int room, struct ibv_wc *wcs, int count, bool *is_idle)
{
	struct braid_context *context = to_context(cq->ibv.context);
	struct braid_device *device = context->device;
	bool transmit_deferred;

	if (!lock_soft_nic(context)) {
		if (!count)
			sched_yield(); /* the thread that runs the NIC may need this CPU */
		return count;
	}
	transmit_deferred = device->backend->poll(device);
	count += read_cqes(cq, room - count, wcs + count, is_idle);
	if (transmit_deferred)
		device->backend->doorbell(device, 0, count > 0);
	pthread_mutex_unlock(&context->lock);
	return count;
}

/*
 * An application that exchanges writes with a peer, and has no completion left to poll for, is
 * about to spin on its memory. The peer's next write then needs the progress thread at once. A reply
 * may arrive just before or just after our own write completes, so this looks back two completions.
 */
static void hand_over_if_written_to(struct braid_context *context)
{
	struct braid_device *device = context->device;
	uint64_t counters[BRAID_COUNTER_COUNT], *received = context->bytes_received;

	pthread_mutex_lock(&context->lock);
	if (!device->backend->read_counters(device, counters)) {
		if (counters[BRAID_COUNTER_bytes_received] != received[1])
			device->backend->start_async_progress(device);
		received[1] = received[0];
		received[0] = counters[BRAID_COUNTER_bytes_received];
	}
	pthread_mutex_unlock(&context->lock);
}

int braid_poll_cq(struct ibv_cq *ibv, int room, struct ibv_wc *wcs)
{
	struct braid_context *context = to_context(ibv->context);
	struct braid_cq *cq = to_cq(ibv);
	bool is_idle = false;
	int count;

	if (is_gone(context))
		return -EIO;
	count = read_cqes(cq, room, wcs, &is_idle);
	if (!is_soft(context))
		return count;
	/*
	 * The progress thread batches no WRs. If it always had a CQE ready, no poll would ever take
	 * the NIC back from it.
	 */
	if (!count || (!is_idle && braid_soft_is_async(context->device)))
		count = run_soft_nic(cq, room, wcs, count, &is_idle);
	if (is_idle)
		hand_over_if_written_to(context);
	return count;
}

/* An SRQ outlives the QP, so the WRs that the QP's receives took must leave its table. */
static void purge(struct braid_cq *cq, struct braid_qp *qp)
{
	struct braid_cqe *cqe;

	pthread_mutex_lock(&cq->lock);
	for (uint32_t i = 0;
	     i < cq->ring.depth && (cqe = cq_ring_entry(&cq->ring, cq->ring.consumed + i)); i++) {
		uint8_t kind = cqe->flags & BRAID_CQE_KIND_MASK;

		if (qp_of(cq, cqe) == qp &&
		    (kind == BRAID_CQE_RECEIVE || kind == BRAID_CQE_IMMEDIATE))
			wr_table_remove(&qp->receives->wrs, le32toh(cqe->wr_id), 1);
	}
	cq_ring_disown(&cq->ring, qp->ring.rings.number);
	pthread_mutex_unlock(&cq->lock);
}

void braid_purge_cqes(struct braid_qp *qp)
{
	if (is_gone(to_context(qp->core.ibv.context)))
		return;
	purge(to_cq(qp->core.ibv.send_cq), qp);
	purge(to_cq(qp->core.ibv.recv_cq), qp);
}
