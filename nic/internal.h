/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The NIC's objects, and what its files offer each other. */
#ifndef BRAID_NIC_INTERNAL_H
#define BRAID_NIC_INTERNAL_H

#include <endian.h>

#include "lib/hash.h"
#include "lib/quota.h"
#include "lib/timer.h"
#include "nic/nic.h"
#include "nic/region.h"
#include "nic/transport/transport.h"
#include "uapi/braid_queue.h"

struct cq {
	struct braid_nic *nic;
	uint64_t memory;
	uint32_t number;
	uint32_t depth;
	uint32_t users; /* queue pairs */
	uint32_t produced;
	uint32_t consumed; /* as last read */
	uint32_t reserved; /* slots promised to operations under way */
	uint32_t armed; /* the value that the last interrupt answered */
	struct list in_fresh;
	struct list waiting; /* requests that have ended, and wait for a slot */
	struct timer retry;
};

/* The queue pairs that share a doorbell page. They share its turns and quotas too. */
struct context {
	struct list in_active;
	struct list active; /* queue pairs whose send rings are being read */
	uint32_t request_count;
	uint32_t response_count;
};

struct qp {
	struct braid_nic *nic;
	struct context *context;
	struct cq *cq;
	uint64_t memory;
	uint64_t nonce;
	uint64_t job_key;
	uint64_t timeout;
	uint32_t pd;
	uint32_t doorbell_page;
	uint16_t number;
	bool halted;

	uint32_t send_depth;
	uint32_t send_consumed;
	struct list in_active;
	uint64_t active_at;
	struct timer retry; /* while its descriptors wait for the NIC to have room */
	struct list requests;
	uint32_t request_count;

	uint32_t receive_depth;
	uint32_t receive_consumed;
	struct list spare_buffers; /* taken from the ring for sends that were then abandoned */
	struct list admissions;
	struct list responses;
};

struct braid_nic {
	struct braid_nic_config config;
	struct braid_transport *transport;
	uint64_t now;
	struct timers timers;
	uint64_t counters[BRAID_COUNTER_COUNT];

	struct regions regions;
	struct cq *cqs[BRAID_MAX_CQS];
	struct qp *qps[BRAID_MAX_QPS];
	uint32_t last_cq, last_qp; /* numbers go round, so that none is soon reused */

	struct context contexts[BRAID_TENANTS];
	struct list active; /* contexts that have an active queue pair */
	struct list fresh; /* completion queues written since interrupts were last considered */

	struct hash_table awaited; /* requests that expect a response, by number */
	uint64_t last_request;
	uint32_t request_count;
	struct hash_table responses; /* by the request that they answer */
	uint64_t hash_seed;
};

/* A message, as the transport's callbacks find it: part of a request or of a response. */
struct outgoing {
	struct braid_message message;
	struct qp *qp;
	struct list in_qp;
	struct span source;
	const uint8_t *inline_data; /* used instead of source, if set */
	void (*done)(struct outgoing *outgoing, unsigned int outcome);
};

#define nic_count(nic, name) ((nic)->counters[BRAID_COUNTER_##name])

/* nic.c */
void nic_address(const struct braid_host *host, uint32_t max_packet, uint16_t qp, uint64_t nonce,
		 struct braid_address *address);

/* cq.c */
enum braid_status cq_create(struct braid_nic *nic, const struct braid_create_cq *command,
			    uint32_t *number);
enum braid_status cq_destroy(struct braid_nic *nic, uint64_t number);
bool cq_reserve(struct qp *qp);
void cq_unreserve(struct qp *qp);
/* As cq_reserve(), but only after the completions that wait, which peers could else starve. */
bool cq_reserve_for_peer(struct qp *qp);
/*
 * Uses up a reservation. Fills in the entry's queue pair and phase. Returns
 * false, with the queue pair halted, if the ring cannot be reached.
 */
bool cq_write(struct qp *qp, struct braid_cqe *cqe);
void cq_wait_for_slot(struct cq *cq, struct list *link);
void cqs_interrupt(struct braid_nic *nic);

/* qp.c */
enum braid_status qp_create(struct braid_nic *nic, const struct braid_create_qp *command,
			    struct braid_address *address);
enum braid_status qp_destroy(struct braid_nic *nic, uint64_t number);
/* For a queue pair whose rings cannot be reached. What is under way runs its course. */
void qp_halt(struct qp *qp);
void qp_activate(struct qp *qp);
/* Starts one turn's worth of the operations that have been posted. Returns whether there were any. */
bool context_poll(struct context *context);
/* Returns false, and stays active, if a descriptor came meanwhile. */
bool context_rest(struct context *context);
/* Copies the next receive descriptor, without consuming it. */
bool qp_peek_receive(struct qp *qp, struct braid_rqe *rqe);

/* request.c */
bool request_has_room(const struct qp *qp);
/* Returns false if memory is short. */
bool request_start(struct qp *qp, const struct braid_sqe *posted);
/* Writes the completions that were waiting, as far as there is room. */
void requests_report(struct cq *cq);
void requests_drop(struct qp *qp);
enum wire_verdict request_admit_response(struct qp *qp, const struct braid_operation *response);
enum wire_verdict request_place_response(struct qp *qp, uint64_t number, uint64_t offset,
					 const void *bytes, size_t length);
void request_answered(struct qp *qp, uint64_t number, enum wire_verdict verdict);

/* admission.c */
enum wire_verdict admission_admit(void *user, const struct braid_sender *sender,
				  const struct braid_operation *operation, void **handle);
enum wire_verdict admission_place(void *user, void *handle, uint64_t offset, const void *bytes,
				  size_t length);
bool admission_finish(void *user, void *handle, bool whole);
void admissions_drop(struct qp *qp);

/* response.c */
enum wire_verdict respond_to_read(struct qp *qp, const struct braid_sender *sender,
				  const struct braid_operation *request);
enum wire_verdict respond_to_atomic(struct qp *qp, const struct braid_sender *sender,
				    const struct braid_operation *request, const void *payload);
bool response_in_hand(struct qp *qp, const struct braid_operation *request);
void responses_drop(struct qp *qp);

#endif
