/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The provider's objects, and the verbs that its files implement.
 *
 * Locks are taken in this order: a CQ's poll_lock, a send queue's lock, a receive queue's lock, the
 * context's lock, a CQ's lock. On a PCI NIC, posting and polling never take the context's lock.
 */
#ifndef BRAID_PROVIDER_VERBS_OBJECTS_H
#define BRAID_PROVIDER_VERBS_OBJECTS_H

#include <errno.h>
#include <pthread.h>

#include "util/list.h"
#include "libbraid/device/ring.h"
#include "provider/verbs/rdma_core.h"
#include "provider/verbs/wr_table.h"

#define BRAID_PORT 1

struct braid_context {
	/* Serialises the calls of the back end, and protects the objects' counts of users. */
	pthread_mutex_t lock;
	struct braid_device *device;
	struct list entry; /* in the process's list of contexts */
	pid_t owner;
	int event_fd; /* the struct braid_event_target.fd of asynchronous events */
	uint32_t timeout_ms; /* FI_BRAID_TIMEOUT */
	bool timeout_is_set;
	bool print_stats;
	bool was_used; /* a QP has reached RTR, so this was more than a probe of the device */
	bool locked_for_fork;
	atomic_uint armed_cqs; /* how many CQs may be about to wake a sleeping thread */
	atomic_uint waiting_posters; /* threads that need the lock to ring a soft NIC's doorbell */
	uint64_t bytes_received[2]; /* the NIC's counter, when the last two writes completed */
	struct braid_qp *qps[BRAID_MAX_QPS]; /* by the NIC's QP number */
};

struct braid_verbs_pd {
	struct ibv_pd ibv;
	struct braid_pd pd;
	uint32_t users;
};

struct braid_ah {
	struct ibv_ah ibv;
	union ibv_gid gid;
};

struct braid_soft_channel {
	struct ibv_comp_channel ibv;
	int writer;
};

struct braid_cq {
	union {
		struct ibv_cq ibv;
		struct ibv_cq_ex ex;
	};
	pthread_mutex_t lock; /* protects the fields down to the blank line */
	struct cq_ring ring;
	bool armed; /* the application has yet to get the event that it asked for */

	uint32_t users;
	pthread_mutex_t poll_lock; /* held from ibv_start_poll() to ibv_end_poll() */
	struct ibv_wc current;
};

/* A QP's own receive queue, or an SRQ's. */
struct receive_queue {
	pthread_mutex_t lock;
	struct braid_verbs_rqe *rqes;
	struct wr_table wrs;
};

struct braid_srq {
	struct ibv_srq ibv;
	struct braid_rings rings;
	struct receive_queue queue;
	uint32_t users;
};

struct braid_qp {
	struct rdma_core_qp core;
	enum braid_qp_type type;
	struct ibv_qp_attr attr; /* as last set; protected by both queues' locks */
	bool sq_sig_all;

	pthread_mutex_t send_lock; /* held from ibv_wr_start() to the end of the batch */
	struct qp_ring ring;
	struct wr_table sends;
	uint32_t staged; /* SQEs that are built, but not yet given to the NIC */
	int batch_error; /* the first failure since ibv_wr_start() */

	struct receive_queue *receives;
	struct receive_queue own_receives; /* with an SRQ, only its lock is used */
};

#define to_pd(pd) container_of(pd, struct braid_verbs_pd, ibv)
#define to_ah(ah) container_of(ah, struct braid_ah, ibv)
#define to_cq(cq) container_of(cq, struct braid_cq, ibv)
#define to_srq(srq) container_of(srq, struct braid_srq, ibv)
#define to_qp(qp) container_of(qp, struct braid_qp, core.ibv)

static inline struct braid_context *to_context(struct ibv_context *context)
{
	return rdma_core_private(context);
}

static inline bool is_soft(const struct braid_context *context)
{
	return !context->device->backend->is_pci;
}

/* This is also true in a forked child, which must not touch a PCI NIC's rings. */
static inline bool is_gone(const struct braid_context *context)
{
	return unlikely(*context->device->gone);
}

/*
 * A program may expect its last sends to leave though it never waits for them. This sends what a soft
 * NIC has held back, before a QP loses its WQEs. The caller holds the context's lock.
 */
static inline void braid_transmit_deferred(struct braid_context *context)
{
	if (is_soft(context))
		device_doorbell(context->device, 0);
}

/* Sets errno and returns NULL, as the verbs that create objects do when they fail. */
static inline void *fail_with(int err)
{
	errno = err;
	return NULL;
}

/* Returns the depth of the smallest ring that holds this many entries. */
static inline uint32_t ring_depth(uint32_t entries)
{
	return entries > 1 ? 1U << (32 - __builtin_clz(entries - 1)) : 1;
}

/* context.c */
/* Warns of a back end's failure, since errno cannot name the cause. Returns the errno for it. */
int braid_report(int err, const struct braid_error *error);
/* Waits until the application has acknowledged the events that it has read. */
void braid_wait_for_acks(pthread_mutex_t *mutex, pthread_cond_t *cond, const uint32_t *acked,
			 const struct braid_rings *destroyed);

/* process.c */
void braid_process_add(struct braid_context *context);
/* Also prints the NIC's counters for FI_BRAID_STATS, if the context was used. */
void braid_process_remove(struct braid_context *context);

/* query.c */
int braid_query_device_ex(struct ibv_context *context,
			  const struct ibv_query_device_ex_input *input,
			  struct ibv_device_attr_ex *attr, size_t attr_size);
int braid_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr);

/* memory.c */
struct ibv_pd *braid_alloc_pd(struct ibv_context *ibv);
int braid_dealloc_pd(struct ibv_pd *ibv);
struct ibv_mr *braid_reg_mr(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
			    int access);
struct ibv_mr *braid_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova,
				   int fd, int access);
int braid_dereg_mr(struct ibv_mr *ibv);
/* Turns IBV_ACCESS_* flags into BRAID_ACCESS_* flags, and ignores those that have none. */
uint32_t braid_access(unsigned int access);

/* ah.c */
bool braid_ah_attr_is_valid(const struct ibv_ah_attr *attr);
/* Returns the address of the QP with this GID and QPN, as the given QP must name it. */
struct braid_address braid_peer_address(const struct braid_qp *qp, const union ibv_gid *gid,
					uint32_t qpn);
struct ibv_ah *braid_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr);
int braid_destroy_ah(struct ibv_ah *ah);

/* cq.c */
struct ibv_cq *braid_create_cq(struct ibv_context *ibv, int cqe, struct ibv_comp_channel *channel,
			       int comp_vector);
int braid_destroy_cq(struct ibv_cq *ibv);
int braid_req_notify_cq(struct ibv_cq *ibv, int solicited_only);
void braid_cq_event(struct ibv_cq *ibv);

/* cq_ex.c */
struct ibv_cq_ex *braid_create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr);

/* poll.c */
int braid_poll_cq(struct ibv_cq *ibv, int room, struct ibv_wc *wc);
/* Removes the unread CQEs of a QP that the NIC has destroyed or reset. */
void braid_purge_cqes(struct braid_qp *qp);

/* qp.c */
struct ibv_qp *braid_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr);
struct ibv_qp *braid_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr);
int braid_destroy_qp(struct ibv_qp *ibv);

/* qp_state.c */
int braid_modify_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask);
int braid_query_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask,
		   struct ibv_qp_init_attr *init_attr);
/* Returns the state as the NIC has it, which an error may have changed. */
enum ibv_qp_state braid_qp_state(const struct braid_qp *qp);
/* Returns how long the QP's peers may be silent, given these attributes. */
uint32_t braid_qp_timeout_ms(const struct braid_qp *qp, const struct ibv_qp_attr *attr);

/* send.c */
/* Returns the IBV_QP_EX_WITH_* flags of the operations that a type of QP offers. */
uint64_t braid_send_ops(enum braid_qp_type type);
int braid_post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
/* Installs the ibv_wr_*() calls. */
void braid_qp_set_wr_ops(struct ibv_qp_ex *qp);

/* receive.c */
int braid_post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
int braid_post_srq_recv(struct ibv_srq *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);

/* srq.c */
struct ibv_srq *braid_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init);
struct ibv_srq *braid_create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr);
int braid_modify_srq(struct ibv_srq *ibv, struct ibv_srq_attr *attr, int mask);
int braid_query_srq(struct ibv_srq *ibv, struct ibv_srq_attr *attr);
int braid_destroy_srq(struct ibv_srq *ibv);

/* Copies a WR's scatter list in the NIC's format, and returns its length in bytes. */
static inline uint64_t copy_sges(struct braid_sge *to, const struct ibv_sge *from, size_t count)
{
	uint64_t length = 0;

	for (size_t i = 0; i < count; i++) {
		to[i] = (struct braid_sge){ htole64(from[i].addr), htole32(from[i].length),
					    htole32(from[i].lkey) };
		length += from[i].length;
	}
	return length;
}

#endif
