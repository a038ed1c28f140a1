/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Which NICs a process is offered. */
#ifndef BRAID_DEVICE_SELECT_H
#define BRAID_DEVICE_SELECT_H

#include "provider/device/backend.h"

#define BRAID_MAX_DEVICES 32

struct device_request {
	const char *name; /* "braid0", "soft", "soft:SELECTOR", or NULL for whatever is there */
	const char *faults; /* or NULL */
	bool soft_welcome; /* with no name and no PCI NIC, whether to offer soft ones */
};

/* Returns how many NICs there are, best first, or a negative errno if the request cannot be met. */
int device_select(const struct device_request *request,
		  struct braid_device_info infos[BRAID_MAX_DEVICES], struct braid_error *error);

static inline bool device_is_pci(const struct braid_device_info *info)
{
	return !info->backend->poll;
}

#endif
