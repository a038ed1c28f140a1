/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* What the provider needs of libibverbs's private ABI, which rdma_core.c alone knows. */
#ifndef BRAID_PROVIDER_VERBS_RDMA_CORE_H
#define BRAID_PROVIDER_VERBS_RDMA_CORE_H

#include <infiniband/verbs.h>
#include <stdbool.h>

/* The verbs that Braid offers. libibverbs fails the others with EOPNOTSUPP. */
struct rdma_core_ops {
	void (*free_context)(struct ibv_context *context);
	int (*query_device_ex)(struct ibv_context *context,
			       const struct ibv_query_device_ex_input *input,
			       struct ibv_device_attr_ex *attr, size_t attr_size);
	int (*query_port)(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr);

	struct ibv_pd *(*alloc_pd)(struct ibv_context *context);
	int (*dealloc_pd)(struct ibv_pd *pd);
	struct ibv_mr *(*reg_mr)(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				 int access);
	struct ibv_mr *(*reg_dmabuf_mr)(struct ibv_pd *pd, uint64_t offset, size_t length,
					uint64_t iova, int fd, int access);
	int (*dereg_mr)(struct ibv_mr *mr);
	struct ibv_ah *(*create_ah)(struct ibv_pd *pd, struct ibv_ah_attr *attr);
	int (*destroy_ah)(struct ibv_ah *ah);

	struct ibv_cq *(*create_cq)(struct ibv_context *context, int cqe,
				    struct ibv_comp_channel *channel, int comp_vector);
	struct ibv_cq_ex *(*create_cq_ex)(struct ibv_context *context,
					  struct ibv_cq_init_attr_ex *attr);
	int (*destroy_cq)(struct ibv_cq *cq);
	int (*poll_cq)(struct ibv_cq *cq, int count, struct ibv_wc *wc);
	int (*req_notify_cq)(struct ibv_cq *cq, int solicited_only);
	void (*cq_event)(struct ibv_cq *cq);

	struct ibv_srq *(*create_srq)(struct ibv_pd *pd, struct ibv_srq_init_attr *attr);
	struct ibv_srq *(*create_srq_ex)(struct ibv_context *context,
					 struct ibv_srq_init_attr_ex *attr);
	int (*modify_srq)(struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask);
	int (*query_srq)(struct ibv_srq *srq, struct ibv_srq_attr *attr);
	int (*destroy_srq)(struct ibv_srq *srq);
	int (*post_srq_recv)(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);

	struct ibv_qp *(*create_qp)(struct ibv_pd *pd, struct ibv_qp_init_attr *attr);
	struct ibv_qp *(*create_qp_ex)(struct ibv_context *context,
				       struct ibv_qp_init_attr_ex *attr);
	int (*modify_qp)(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask);
	int (*query_qp)(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask,
			struct ibv_qp_init_attr *init_attr);
	int (*destroy_qp)(struct ibv_qp *qp);
	int (*post_send)(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
	int (*post_recv)(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
};

/* libibverbs keeps private fields after these public objects. They must start as zeroes. */
struct rdma_core_mr {
	struct ibv_mr ibv;
	uint64_t reserved[4];
};

struct rdma_core_qp {
	union {
		struct ibv_qp ibv;
		struct ibv_qp_ex ex;
	};
	uint64_t reserved[16]; /* a later libibverbs also has a longer struct ibv_qp_ex */
};

/* Makes ibv_qp_to_qp_ex() accept the QP. */
void rdma_core_set_extended(struct rdma_core_qp *qp);
/* Tells ibv_dereg_mr() that the MR's address is an offset, with no fork protection to undo. */
void rdma_core_set_dmabuf(struct rdma_core_mr *mr);

/* Returns braid_soft0, or NULL if this libibverbs was refused. */
struct ibv_device *rdma_core_soft_device(void);
/* Takes the reference that ibv_free_device_list() drops. */
void rdma_core_hold_device(struct ibv_device *device);

/*
 * Allocates a context with private_size zeroed bytes for the provider, aligned as by malloc().
 * cmd_fd is -1 for the soft NIC. On failure this closes cmd_fd, sets errno and returns NULL.
 */
struct ibv_context *rdma_core_alloc_context(struct ibv_device *device, int cmd_fd,
					    const struct rdma_core_ops *ops, size_t private_size);
/* Also closes the context's cmd_fd and async_fd. */
void rdma_core_free_context(struct ibv_context *context);

static inline void *rdma_core_private(struct ibv_context *context)
{
	return context + 1;
}

#endif
