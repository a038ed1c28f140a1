/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Opens Braid's verbs devices, and answers for the soft NIC what the kernel does for a PCI one. */
#ifndef BRAID_PROVIDER_VERBS_CONTEXT_H
#define BRAID_PROVIDER_VERBS_CONTEXT_H

#include <infiniband/verbs.h>
#include <stdbool.h>

/* Opens a PCI NIC, or a new soft NIC if cmd_fd is negative. Returns NULL and sets errno. */
struct ibv_context *braid_open_context(struct ibv_device *device, int cmd_fd);
bool braid_is_context(struct ibv_context *context);

/* Returns whether the FI_BRAID_ variables select a soft NIC, and if so gives its node GUID. */
bool braid_find_soft_nic(__be64 *guid);

/* These three take only contexts and channels of the soft NIC. */
void braid_query_soft_gid(struct ibv_context *context, union ibv_gid *gid);
struct ibv_comp_channel *braid_create_soft_channel(struct ibv_context *context);
int braid_destroy_soft_channel(struct ibv_comp_channel *ibv);

#endif
