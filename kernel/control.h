/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The NIC's registers: its version, starting it and resetting it. */
#ifndef BRAID_CONTROL_H
#define BRAID_CONTROL_H

#include <linux/pci.h>

#include "uapi/braid_regs.h"

struct braid_function {
	struct pci_dev *pci;
	void __iomem *regs;
};

/* Enables the PCI function, and refuses a NIC of another version. */
int braid_function_open(struct braid_function *function, struct pci_dev *pci);
void braid_function_close(struct braid_function *function);

int braid_function_start(struct braid_function *function, dma_addr_t admin_area);

bool braid_function_failed(struct braid_function *function);

/* Returns whether the NIC is now known to touch no memory, being reset or absent. */
bool braid_function_reset(struct braid_function *function);

#endif
