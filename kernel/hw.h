/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The PCI function and its registers: enabling it, and starting and resetting the NIC. */
#ifndef BRAID_HW_H
#define BRAID_HW_H

#include <linux/pci.h>

#include "uapi/braid_regs.h"

struct braid_hw {
	struct pci_dev *pdev;
	void __iomem *regs;
	u32 features; /* those that both the NIC and this driver support */
	u32 features_required; /* those that either of them requires */
};

/* Enables the PCI function and resets the NIC. Refuses a NIC of another device version. */
int braid_hw_open(struct braid_hw *hw, struct pci_dev *pdev);
void braid_hw_close(struct braid_hw *hw);

/* Enables bus mastering and starts the NIC, with its admin queue at this DMA address. */
int braid_hw_start(struct braid_hw *hw, dma_addr_t admin_area);

/* Returns true if the NIC reports BRAID_STATE_FAILED. */
bool braid_hw_failed(struct braid_hw *hw);

/* Returns true if the NIC is now known to do no more DMA, because it is reset or absent. */
bool braid_hw_reset(struct braid_hw *hw);

#endif
