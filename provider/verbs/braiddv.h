/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Braid's direct verbs: the scalable reliable datagram (SRD) QP. See braiddv(7). */
#ifndef INFINIBAND_BRAIDDV_H
#define INFINIBAND_BRAIDDV_H

#include <infiniband/verbs.h>
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

enum braiddv_qp_driver_type {
	BRAIDDV_QP_DRIVER_TYPE_SRD,
};

struct braiddv_qp_init_attr {
	uint64_t comp_mask; /* must be zero */
	uint32_t driver_qp_type; /* enum braiddv_qp_driver_type */
	uint32_t reserved;
};

/* Returns whether the context is that of a Braid device. */
bool braiddv_is_supported(struct ibv_context *context);

/* attr->qp_type must be IBV_QPT_DRIVER, and inlen is sizeof(*braid_attr). */
struct ibv_qp *braiddv_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr,
				    struct braiddv_qp_init_attr *braid_attr, uint32_t inlen);

#ifdef __cplusplus
}
#endif

#endif
