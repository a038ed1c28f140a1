/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Chooses the NICs that a process is offered, from FI_BRAID_DEVICE and FI_BRAID_FAULTS. */
#ifndef BRAID_LIBBRAID_DEVICE_SELECT_H
#define BRAID_LIBBRAID_DEVICE_SELECT_H

#include "libbraid/device/backend.h"

#define BRAID_MAX_DEVICES 32

struct device_request {
	/* "braid0", "soft" or "soft:LIST". NULL, "" and "any" select whatever is there. */
	const char *name;
	const char *faults; /* a fault specification, or NULL */
	bool allow_soft; /* offer soft NICs if no name is given and there is no PCI NIC */
};

/* Lists the NICs, best first. Returns their number, or a negative errno if none can serve. */
int device_select(const struct device_request *request,
		  struct braid_device_info infos[BRAID_MAX_DEVICES], struct braid_error *error);

static inline bool device_is_pci(const struct braid_device_info *info)
{
	return info->backend->is_pci;
}

#endif
