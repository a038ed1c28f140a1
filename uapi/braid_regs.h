/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The PCI function: identity, BARs, registers and interrupts. */
#ifndef BRAID_REGS_H
#define BRAID_REGS_H

#include "braid_types.h"

/* From the range that QEMU's pci-ids.rst leaves to experimental devices. */
#define BRAID_PCI_VENDOR 0x1af4
#define BRAID_PCI_DEVICE 0x10f8

/* Both are 64-bit memory BARs, and take aligned 32-bit accesses. */
#define BRAID_BAR_REGS 0
#define BRAID_BAR_DOORBELLS 2

#define BRAID_REGS_SIZE 0x4000
#define BRAID_MSIX_TABLE 0x2000
#define BRAID_MSIX_PBA 0x3000

/*
 * The doorbell BAR has one page for each user context. Writing a queue pair's
 * number to the start of its context's page makes the NIC read its send ring.
 */
#define BRAID_DOORBELL_PAGES 256

enum braid_reg {
	BRAID_REG_VERSION = 0x00, /* read: BRAID_DEVICE_VERSION */
	BRAID_REG_STATE = 0x04, /* read: enum braid_state; all ones once the NIC is gone */
	BRAID_REG_CONTROL = 0x08, /* write: enum braid_control */
	BRAID_REG_ADMIN_LOW = 0x10, /* DMA address of struct braid_admin_area, page aligned */
	BRAID_REG_ADMIN_HIGH = 0x14,
	BRAID_REG_ADMIN_DOORBELL = 0x18, /* write: commands posted since the start, mod 2^32 */
};

enum braid_state {
	BRAID_STATE_RESET = 0, /* holds no object, and touches no host memory */
	BRAID_STATE_RUNNING = 1,
	BRAID_STATE_FAILED = 2, /* the admin queue was misused; only a reset helps */
};

enum braid_control {
	BRAID_CONTROL_RESET = 1, /* done when BRAID_REG_STATE reads BRAID_STATE_RESET */
	BRAID_CONTROL_START = 2, /* takes the admin area's address and starts running */
};

enum braid_vector {
	BRAID_VECTOR_ADMIN, /* a response was written */
	BRAID_VECTOR_COMPLETION, /* a byte of braid_admin_area.cq_events was set */
	BRAID_VECTORS
};

#endif
