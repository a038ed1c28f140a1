/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* What the provider's library exports for the front, which loads it on demand. */
#ifndef BRAID_PROVIDER_VERBS_SOFT_VERBS_H
#define BRAID_PROVIDER_VERBS_SOFT_VERBS_H

#include <infiniband/verbs.h>
#include <stdbool.h>

/* context.h and rdma_core.h describe these. */
struct braid_soft_verbs {
	struct ibv_device *(*device)(void);
	void (*hold_device)(struct ibv_device *device);
	bool (*find_nic)(__be64 *guid);
	void (*query_gid)(struct ibv_context *context, union ibv_gid *gid);
	struct ibv_comp_channel *(*create_channel)(struct ibv_context *context);
	int (*destroy_channel)(struct ibv_comp_channel *channel);
};

extern const struct braid_soft_verbs braid_soft_verbs __attribute__((visibility("default")));

#endif
