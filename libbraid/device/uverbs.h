/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The PCI back end: declarations shared by uverbs.c and uverbs_list.c. */
#ifndef BRAID_LIBBRAID_DEVICE_UVERBS_H
#define BRAID_LIBBRAID_DEVICE_UVERBS_H

#include "libbraid/device/backend.h"

extern const struct braid_backend braid_uverbs_backend;

#define BRAID_UVERBS_NODES "/dev/infiniband"

/* Explains why opening the NIC's device node failed with the errno cause. Returns -cause. */
int braid_uverbs_node_error(const struct braid_device_info *info, int cause,
			    struct braid_error *error);

#endif
