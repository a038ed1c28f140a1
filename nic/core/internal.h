/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The NIC's internal objects, and the functions that the files of nic/core/ share.
 *
 * An SQE is a descriptor in a send queue in host memory, and a WQE is the NIC's state for that SQE
 * until its CQE is written. As in InfiniBand, the requester is the side that posts an operation,
 * and the responder is its target.
 */
#ifndef BRAID_NIC_CORE_INTERNAL_H
#define BRAID_NIC_CORE_INTERNAL_H

#include <endian.h>

#include "util/address.h"
#include "util/hash.h"
#include "util/pool.h"
#include "util/quota.h"
#include "util/timer.h"
#include "nic/core/nic.h"
#include "nic/core/mr.h"
#include "nic/transport/transport.h"
#include "uapi/braid_queue.h"

struct cq {
	struct braid_nic *nic;
	uint64_t memory; /* the DMA address of the control block and the ring */
	uint32_t number;
	uint32_t depth;
	uint32_t users; /* how many send and receive queues use this CQ */
	uint32_t produced;
	uint32_t consumed; /* the consumer's index, as last read from host memory */
	uint32_t reserved; /* CQEs reserved for operations in progress */
	uint32_t armed; /* the consumer's arm counter at the last interrupt */
	bool solicited; /* one of its new CQEs is of a solicited receive or of a failure */
	struct list notify_entry;
	struct list waiting; /* completed WQEs that wait for room in the ring */
	struct timer retry;
};

/*
 * A tenant is the set of QPs that share a doorbell page, which the driver gives to one ucontext.
 * Quotas and round-robin scheduling apply per tenant.
 */
struct nic_tenant {
	struct list active_entry;
	struct list active; /* its QPs whose send queues are being polled */
	uint32_t wqe_count;
	uint32_t keepalive_count;
	uint32_t response_count;
	uint32_t mw_count;
};

/* An RQE of a verbs QP that has left its ring. */
struct rqe {
	struct list entry;
	struct braid_verbs_rqe posted; /* a private copy */
};

/* A verbs QP's own receive queue, or an SRQ. */
struct rq {
	uint64_t ring; /* the DMA address of the first RQE */
	uint32_t depth;
	uint32_t consumed;
	uint32_t pd;
	struct list returned; /* the RQEs of aborted operations, which come before the ring's */
	uint32_t returned_count;
	uint32_t held; /* the returned and the claimed RQEs, which never exceed the depth */
	/* The remaining fields are zero except in an SRQ. */
	uint32_t number;
	uint32_t users;
	uint32_t fired; /* the consumer's arm counter at the last limit event */
};

/* What only a verbs QP has. */
struct verbs_qp {
	enum braid_qp_state state;
	struct timer flush;
	struct timer retries_end; /* RC: see awaits_retries() */
	uint64_t retries_end_at; /* or 0 */

	struct list outstanding; /* WQEs that are not yet passed to the CQ, oldest first */
	struct list messages; /* RC: the transport's sequence of requests */
	uint32_t responses_awaited; /* by reads and atomics, for which a fence waits */
	uint32_t sq_psn;
	uint8_t rnr_retry;
	bool has_failed_wqe; /* one of the outstanding WQEs has failed, so no more are started */
	bool notify_drained;

	struct braid_address peer; /* RC: zero until it is connected */
	struct rq *rq;
	struct rq own_rq;
	struct list claimed; /* the RQEs of the incoming operations in progress, oldest first */
	struct list responses; /* RC: the transport's sequence of responses */
	uint32_t rq_psn;
	uint32_t qkey;
	uint32_t access;
	uint64_t rnr_delay;
	uint64_t not_ready_since, not_ready_at; /* the first and last of a run of RNR NAKs, or 0 */
	bool established; /* a request has arrived since the QP entered RTR */
	bool last_wqe_reached;
};

struct qp {
	struct braid_nic *nic;
	struct nic_tenant *tenant;
	struct cq *send_cq;
	struct cq *receive_cq;
	uint64_t memory;
	uint64_t nonce; /* tells this QP from earlier ones with the same number */
	uint64_t job_key; /* only QPs with the same key can communicate */
	uint64_t timeout;
	enum braid_qp_type type;
	uint32_t flags; /* BRAID_QP_* */
	uint32_t pd;
	uint32_t doorbell_page;
	uint16_t number;
	bool halted; /* the error state: one of its rings was unreachable */
	bool shut_down; /* BRAID_OP_SHUTDOWN was posted, so new operations are NAKed */
	struct wqe *shutdown_wqe; /* that WQE, while it waits for the QP's responses to finish */

	uint32_t send_depth;
	uint32_t send_consumed;
	struct list active_entry;
	uint64_t active_at; /* when the QP was activated or last had an SQE */
	struct timer retry; /* runs while SQEs wait for the tenant's WQE quota */
	struct list wqes;
	uint32_t wqe_count;
	uint32_t keepalive_count; /* keep-alive WQEs, which wqe_count does not include */
	struct list mws;
	uint32_t mw_count;

	uint32_t receive_depth;
	uint32_t receive_consumed;
	struct list spare_rqes; /* rx_ops that hold an RQE whose send was rejected or aborted */
	struct list rx_ops; /* incoming operations in progress */
	struct list responses;
	struct verbs_qp verbs;
	/* With BRAID_QP_ANY_RQE, a stack of up to receive_depth RQEs that have left the ring. */
	uint32_t stacked;
	struct braid_rqe stack[];
};

struct braid_nic {
	struct braid_nic_config config;
	struct braid_transport *transport;
	uint64_t now;
	struct timers timers;
	uint64_t counters[BRAID_COUNTER_COUNT];

	struct mr_table mrs;
	struct cq *cqs[BRAID_MAX_CQS];
	struct qp *qps[BRAID_MAX_QPS];
	struct rq *srqs[BRAID_MAX_SRQS];
	/* Numbers are allocated cyclically, to delay their reuse. */
	uint32_t last_cq, last_qp, last_srq;
	uint32_t srq_count;

	struct nic_tenant tenants[BRAID_TENANTS];
	struct list active; /* the tenants that have an active QP */
	struct list notify_list; /* CQs with new CQEs, which may need an interrupt */

	struct hash_table awaiting_response; /* WQEs of reads and fetching atomics, by request ID */
	uint64_t last_request_id;
	uint32_t wqe_count;
	uint32_t keepalive_count;
	struct hash_table responses; /* by QP, requester and request ID */
	struct hash_table mws; /* by QP and key */
	uint64_t mws_freed; /* while this stays the same, an MW needs no new lookup */
	struct hash_table sequences; /* by QP and peer */
	uint64_t hash_seed;

	/* The pools need no limits, because the quotas and the transport bound their objects. */
	struct pool wqe_pool, rx_op_pool, response_pool, mw_pool, rqe_pool;
	struct pool datagram_pool; /* for rx_op.datagram */
};

/* An outgoing transport message with the source of its payload. WQEs and responses embed one. */
struct tx_op {
	struct braid_message message;
	struct qp *qp;
	struct list qp_entry;
	struct sge source;
	uint64_t mw_key; /* if not zero, source may be read only while this MW is bound */
	uint64_t mws_freed; /* the NIC's count when that MW was last seen to be bound */
	const uint8_t *inline_data; /* used instead of source, if set */
	void (*done)(struct tx_op *op, enum transport_status status);
};

struct wqe {
	struct tx_op op; /* op.source is also the buffer that receives a response */
	struct braid_sqe sqe; /* a private copy */
	enum braid_status status;
	struct list cq_entry;
	struct timer keepalive;
	bool counts_as_keepalive;

	/*
	 * Zero unless a response is expected. IDs are never reused, so a late response matches
	 * nothing.
	 */
	uint64_t request_id;
	uint64_t response_length;
	struct hash_node node;

	/* Set while the WQE of an ordered QP waits for its own completion or for an earlier one's. */
	struct wqe_sequence *sequence;
	struct list sequence_entry; /* in that sequence, or in verbs_qp.outstanding */
	bool completed;
};

/*
 * An incoming operation, from admission until it finishes. Reads and keep-alives are handled
 * entirely at admission, so their handle is NULL.
 */
struct rx_op {
	struct qp *qp; /* NULL once the QP has dropped the operation */
	struct list qp_entry;
	struct braid_sender sender;
	struct braid_operation operation; /* from the first frame to arrive */
	struct sge target;

	struct braid_rqe buffer; /* on a plain QP, the RQE that a send has taken */
	bool buffer_failed;
	struct rqe *rqe; /* on an RC or SRD QP, the RQE that the operation has taken */
	uint8_t *datagram; /* on a UD QP, the GRH and the payload until all of it has arrived */
};

static inline bool consumes_cqe(const struct braid_operation *operation)
{
	return operation->type == WIRE_SEND || operation->type == WIRE_WRITE_IMMEDIATE;
}

static inline bool is_verbs(const struct qp *qp)
{
	return unlikely(qp->type != BRAID_QPT_PLAIN);
}

/* Describes a buffer that a WQE of the QP, or a peer's operation on it, names by this key. */
static inline struct sge qp_sge(const struct qp *qp, uint64_t key, uint64_t address,
				uint32_t access)
{
	const struct mr_table *mrs = &qp->nic->mrs;

	if (unlikely(qp->flags & BRAID_QP_VERBS_KEYS))
		key = mr_table_resolve_verbs_key(mrs, is_verbs(qp) ? (uint32_t)key : key);
	else if (unlikely(mrs->chosen_keys.count))
		key = mr_table_resolve_chosen_key(mrs, qp->pd, key);
	return (struct sge){ .key = key, .address = address, .pd = qp->pd, .access = access };
}

#define nic_count(nic, name) ((nic)->counters[BRAID_COUNTER_##name])

/* nic.c */
/* These give the address of a QP on another NIC, and on this one. */
void sender_address(const struct braid_sender *sender, uint16_t qp, uint64_t nonce,
		    struct braid_address *address);
void nic_address(const struct braid_nic *nic, uint16_t qp, uint64_t nonce,
		 struct braid_address *address);
/* Hands the message to the transport. Returns false if the tenant has no room for another peer. */
bool tx_op_submit(struct tx_op *op);

/* cq.c */
enum braid_status cq_create(struct braid_nic *nic, const struct braid_create_cq *command,
			    uint32_t *number);
enum braid_status cq_destroy(struct braid_nic *nic, uint64_t number);
/* Reserves one CQE in one of the QP's CQs. Returns false if the CQ is full. */
bool cq_reserve(struct cq *cq, struct qp *qp);
void cq_unreserve(struct cq *cq);
/* Like cq_reserve(), but completed WQEs get their CQEs first, so that peers cannot starve them. */
bool cq_reserve_for_peer(struct cq *cq, struct qp *qp);
/*
 * Writes a reserved CQE, filling in its QP number and phase bit. If the ring is unreachable, halts
 * the QP and returns false.
 */
bool cq_write(struct cq *cq, struct qp *qp, struct braid_cqe *cqe);
/* Writes the CQE of a completed WQE, now or as soon as the CQ has room. */
void cq_complete_wqe(struct cq *cq, struct list *entry);
/* Raises an interrupt for each armed CQ that has new CQEs. */
void cq_notify_all(struct braid_nic *nic);

/* qp.c */
enum braid_status qp_create(struct braid_nic *nic, const struct braid_create_qp *command,
			    struct braid_address *address);
/* Returns the QP that an unresolved address with this nonce names, or NULL. */
struct qp *qp_resolve(const struct braid_nic *nic, uint64_t nonce);
enum braid_status qp_destroy(struct braid_nic *nic, uint64_t number);
/* Stops a QP whose rings are unreachable. Operations that have already started continue. */
void qp_halt(struct qp *qp);
/* Stores a field of the QP's control block, or halts the QP. */
#define qp_store_control(qp, field, value) \
	qp_store(qp, (qp)->memory + offsetof(struct braid_qp_control, field), value)
void qp_store(struct qp *qp, uint64_t address, uint32_t value);
/*
 * Returns the entry with this count of the ring at this DMA address if it is posted, or else NULL.
 * The entry is still in host memory, so the caller must copy it before validating it.
 */
const void *qp_peek_ring(struct qp *qp, uint64_t ring, uint32_t depth, uint32_t count, size_t size);
/* Starts polling the QP's send queue. */
void qp_activate(struct qp *qp);
/* Starts up to one quantum of the tenant's posted SQEs. Returns whether it started any. */
bool tenant_poll(struct nic_tenant *tenant);
/* Announces slower polling to the tenant's QPs. Returns false if an SQE was posted meanwhile. */
bool tenant_prepare_wait(struct nic_tenant *tenant);
/* Consumes and copies the RQE for the next SEND. Returns false if none is posted. */
bool qp_take_rqe(struct qp *qp, struct braid_rqe *rqe);

/* requester.c */
bool wqe_has_room(const struct qp *qp);
/* Copies and starts an SQE. Returns false, leaving the SQE unconsumed, if memory is short. */
bool wqe_start(struct qp *qp, const struct braid_sqe *posted);
/* Hands a prepared WQE to the transport, or completes it if that has no room. */
void wqe_submit(struct wqe *wqe);
void wqe_complete(struct wqe *wqe, enum braid_status status);
/* Detaches the WQE from the transport, from its timer and from any response. */
void wqe_cancel(struct wqe *wqe);
/* Frees a completed WQE, and lets the QP start another. */
void wqe_retire(struct wqe *wqe);
/* Checks the WQE, and builds its message. */
enum braid_status wqe_prepare(struct wqe *wqe);
/* Writes CQEs for the WQEs on cq->waiting, until the CQ is full. */
void wqes_write_cqes(struct cq *cq);
/* Writes a CQE that warns of a silent peer. Returns false if the CQ is full. */
bool wqe_warn(struct tx_op *op, enum transport_status status);
/* Completes a waiting BRAID_OP_SHUTDOWN if the QP has no responses left to send. */
void wqe_finish_shutdown(struct qp *qp);
void wqes_drop(struct qp *qp);
/* These four handle an incoming response to one of the QP's reads or fetching atomics. */
enum transport_status wqe_admit_response(struct qp *qp, const struct braid_sender *sender,
					 const struct braid_operation *response);
enum transport_status wqe_place_response(struct qp *qp, uint64_t request_id, uint64_t offset,
					 const void *bytes, size_t length);
/* Returns the buffer for the response, or NULL if its WQE has ended. */
const struct sge *wqe_response_buffer(struct qp *qp, uint64_t request_id);
void wqe_response_done(struct qp *qp, uint64_t request_id, enum transport_status status);

/* wqe_sequence.c */
/*
 * Appends a WQE of an ordered QP to the sequence for its destination. The WQE is submitted in its
 * turn, unless its status is already an error.
 */
void wqe_sequence_post(struct wqe *wqe, enum braid_status status);
/* Called when such a WQE completes. Passes it on to the CQ once all earlier ones have completed. */
void wqe_sequence_complete(struct wqe *wqe);
/* Takes a WQE out of its sequence, because its QP is being destroyed. */
void wqe_sequence_drop(struct wqe *wqe);
/*
 * These put a UD WQE's message in order with the others to its destination, and take it out once the
 * transport has let go of it. The first returns false if memory is short.
 */
bool wqe_sequence_join(struct wqe *wqe);
void wqe_sequence_leave(struct wqe *wqe);

/* verbs_qp.c */
/* Sets up a new verbs QP. srq may be NULL. */
void verbs_qp_init(struct qp *qp, struct rq *srq);
/* Undoes that, after the QP's operations have been dropped. */
void verbs_qp_destroy(struct qp *qp);
enum braid_status verbs_qp_modify(struct braid_nic *nic, const struct braid_modify_qp *command);
/* Moves the QP to SQE or ERR. It is flushed later, so any callback of the transport may do this. */
void verbs_qp_fail(struct qp *qp, enum braid_qp_state state);
/* Flushes the RQEs that were posted in the error state. */
void verbs_qp_doorbell(struct qp *qp);
/* Called when the QP has no outstanding WQE left. */
void verbs_qp_drained(struct qp *qp);
void verbs_qp_event(const struct qp *qp, enum braid_event event);

/* verbs_requester.c */
/* Returns whether the QP's state and any fence let it start an SQE with these flags. */
bool verbs_may_start(const struct qp *qp, uint8_t flags);
void verbs_wqe_start(struct wqe *wqe);
void verbs_wqe_complete(struct wqe *wqe);
/* Cancels the outstanding WQEs, and completes them with BRAID_STATUS_FLUSHED. */
void verbs_retries_end(struct timer *timer);
void verbs_wqes_flush(struct qp *qp);

/* verbs_responder.c, which wraps the functions of responder.c for a verbs QP */
enum transport_status verbs_admit(struct qp *qp, const struct braid_sender *sender,
				  const struct braid_operation *operation, struct rx_op **admitted);
enum transport_status verbs_place(struct rx_op *op, uint64_t offset, const void *bytes,
				  size_t length);
bool verbs_finish(struct rx_op *op, bool complete);
/* Takes and returns the status of a request that no CQE reports. A bad one fails an RC QP. */
enum transport_status verbs_fail_if_bad(struct qp *qp, const struct braid_operation *request,
					enum transport_status status);
/* Completes the RQEs of the QP's own receive queue as flushed. Returns false if the CQ is full. */
bool verbs_rqes_flush(struct qp *qp);

/* rq.c */
void rq_init(struct rq *rq, uint64_t ring, uint32_t depth, uint32_t pd);
/* Forgets the RQEs that have left the ring, and starts again at the ring's first. */
void rq_reset(struct braid_nic *nic, struct rq *rq);
/* Moves the next RQE to the end of the QP's claimed list. Returns NULL if none is posted. */
struct rqe *rq_claim(struct qp *qp);
/* Makes a claimed RQE the next one of its queue again. */
void rq_return(struct qp *qp, struct rqe *rqe);
/* Frees a claimed RQE, whose CQE has been written. */
void rq_release(struct qp *qp, struct rqe *rqe);
enum braid_status srq_create(struct braid_nic *nic, const struct braid_create_srq *command,
			     uint32_t *number);
enum braid_status srq_destroy(struct braid_nic *nic, uint64_t number);

/* mw.c */
extern const size_t mw_size;
enum braid_status mw_bind(struct qp *qp, const struct braid_sqe *sqe);
enum braid_status mw_invalidate(struct qp *qp, uint64_t key);
/* Returns whether the operation's MW is still bound. */
bool mw_is_bound(struct tx_op *op);
/* If one of the QP's MWs allows this read, rewrites the SGE to name the underlying MR. */
bool mw_translate(const struct qp *qp, uint64_t key, struct sge *sge, uint64_t length);
void mws_drop(struct qp *qp);

/* responder.c, which implements the transport's callbacks for incoming operations */
/* These two do for a QP of any type what is common to all, and take no plain QP's send. */
enum transport_status responder_admit(struct qp *qp, const struct braid_sender *sender,
				      const struct braid_operation *operation,
				      struct rx_op **admitted);
enum transport_status responder_place(struct rx_op *op, uint64_t offset, const void *bytes,
				      size_t length);
/* Returns a new rx_op, with a CQE reserved if it needs one, or NULL if there is no room. */
struct rx_op *rx_op_alloc(struct qp *qp, const struct braid_operation *operation);
enum transport_status rx_op_admit(void *user, const struct braid_sender *sender,
				  const struct braid_operation *operation, void **handle);
enum transport_status rx_op_place(void *user, void *handle, uint64_t offset, const void *bytes,
				  size_t length);
void *rx_op_map_target(void *user, void *handle, uint64_t offset, size_t *length);
bool rx_op_finish(void *user, void *handle, bool complete);
void rx_ops_drop(struct qp *qp);

/* response.c */
extern const size_t response_size;
enum transport_status respond_to_read(struct qp *qp, const struct braid_sender *sender,
				      const struct braid_operation *request);
enum transport_status respond_to_atomic(struct qp *qp, const struct braid_sender *sender,
					const struct braid_operation *request, const void *payload);
/* Returns whether the QP is still sending the response to this request ID. */
bool response_is_outstanding(struct qp *qp, const struct braid_sender *sender,
			     const struct braid_operation *request);
void responses_drop(struct qp *qp);

#endif
