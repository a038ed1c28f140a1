/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The PCI back end: what its two halves, finding NICs and using them, share. */
#ifndef BRAID_DEVICE_UVERBS_H
#define BRAID_DEVICE_UVERBS_H

#include "provider/device/backend.h"

extern const struct braid_backend braid_uverbs_backend;

#define BRAID_UVERBS_NODES "/dev/infiniband"

/* Says why the NIC's node cannot be opened, given the errno, and returns that negated. */
int braid_uverbs_node_error(const struct braid_device_info *info, int cause,
			    struct braid_error *error);

#endif
