/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The NIC as a PCI Express function with MSI-X and FLR: its IDs, BARs, registers and interrupts.
 *
 * To start the NIC, enable bus mastering, reset the NIC, write the features to enable and the address
 * of a zeroed struct braid_admin_area, write BRAID_CONTROL_START, and check that the state is
 * BRAID_STATE_RUNNING. As in virtio, the driver enables those of the offered features that it knows,
 * and the NIC uses no others. It fails to start if one is not offered, or a required one is missing.
 */
#ifndef BRAID_REGS_H
#define BRAID_REGS_H

#include "braid_types.h"

/* These IDs are from the range that QEMU's pci-ids.rst leaves to experimental devices. */
#define BRAID_PCI_VENDOR 0x1af4
#define BRAID_PCI_DEVICE 0x10f8

/* Both are 64-bit memory BARs, and take aligned 32-bit accesses. */
#define BRAID_BAR_REGS 0
#define BRAID_BAR_DOORBELLS 2

/* The size of the register BAR, and the offsets of the MSI-X structures in it. */
#define BRAID_REGS_SIZE 0x4000
#define BRAID_MSIX_TABLE 0x2000
#define BRAID_MSIX_PBA 0x3000

/*
 * The doorbell BAR has one page for each tenant, which is a ucontext in the driver. Writing a QP's
 * number to the start of the page that the QP was created with makes the NIC read its send queue. A
 * write to any other page is ignored.
 */
#define BRAID_DOORBELL_PAGES 256

enum braid_reg {
	BRAID_REG_VERSION = 0x00, /* read: BRAID_DEVICE_VERSION */
	BRAID_REG_STATE = 0x04, /* read: enum braid_state; all ones once the NIC is gone */
	BRAID_REG_CONTROL = 0x08, /* write: enum braid_control */
	BRAID_REG_ADMIN_LOW = 0x10, /* DMA address of struct braid_admin_area, page aligned */
	BRAID_REG_ADMIN_HIGH = 0x14,
	BRAID_REG_ADMIN_DOORBELL = 0x18, /* write: commands posted since the start, mod 2^32 */
	BRAID_REG_FEATURES_OFFERED = 0x20, /* read */
	BRAID_REG_FEATURES_REQUIRED = 0x24, /* read */
	BRAID_REG_FEATURES_ENABLED = 0x28, /* write, before BRAID_CONTROL_START */
};

enum braid_state {
	BRAID_STATE_RESET = 0, /* has no objects, and accesses no host memory */
	BRAID_STATE_RUNNING = 1,
	/* The admin queue overflowed or is unreachable by DMA; only a reset leaves this state. */
	BRAID_STATE_FAILED = 2,
};

enum braid_control {
	/*
	 * Destroys every object, and is done when BRAID_REG_STATE reads BRAID_STATE_RESET. Counters
	 * and transport state survive, so that peers are told that their QPs are gone.
	 */
	BRAID_CONTROL_RESET = 1,
	BRAID_CONTROL_START = 2, /* latches the admin area's address and starts the NIC */
};

/* The MSI-X vectors. */
enum braid_vector {
	/*
	 * A response was written, or the NIC has failed. A failed NIC raises this vector again at
	 * each admin doorbell.
	 */
	BRAID_VECTOR_ADMIN,
	BRAID_VECTOR_COMPLETION, /* cq_events or async_pending was set in the admin area */
	BRAID_VECTORS
};

#endif
