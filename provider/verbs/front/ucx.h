/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Gets the soft NIC past UCX's check for a device node. */
#ifndef BRAID_PROVIDER_VERBS_FRONT_UCX_H
#define BRAID_PROVIDER_VERBS_FRONT_UCX_H

/* caller is an address in UCX's libuct_ib, and name is the soft device's dev_name. */
void ucx_supply_device_node(const void *caller, const char *name);

#endif
