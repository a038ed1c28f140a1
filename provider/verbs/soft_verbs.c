// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/verbs/soft_verbs.h"

#include "provider/verbs/context.h"
#include "provider/verbs/rdma_core.h"

const struct braid_soft_verbs braid_soft_verbs = {
	.device = rdma_core_soft_device,
	.hold_device = rdma_core_hold_device,
	.find_nic = braid_find_soft_nic,
	.query_gid = braid_query_soft_gid,
	.create_channel = braid_create_soft_channel,
	.destroy_channel = braid_destroy_soft_channel,
};
