/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The PCI function around the NIC: its registers, admin queue, DMA and interrupts. */
#ifndef BRAID_QEMU_FUNCTION_H
#define BRAID_QEMU_FUNCTION_H

#include "nic/nic.h"
#include "qemu-device/config_space.h"
#include "qemu-device/dma.h"

struct function {
	struct braid_nic *nic;
	struct config_space config;

	/* What the client has lent, which a reset leaves alone. */
	struct dma_table dma;
	int vectors
		[BRAID_VECTORS]; /* eventfds, or -1; the client keeps the MSI-X table and masks */

	bool absent; /* pulled from its slot, though the client stays connected */
	enum braid_state state;
	uint32_t admin_low, admin_high;
	uint64_t admin_area; /* those two, as they stood at the start */
	uint32_t commands_done;
};

/* Returns false if memory is short. */
bool function_init(struct function *function, struct braid_network *network);
void function_destroy(struct function *function);

/* A function-level reset. */
void function_reset(struct function *function);
/* Resets it, and gives up all that the client lent. */
void function_unplug(struct function *function);

/* Pulls it from its slot with no warning, or puts it back. Either change resets it. */
void function_set_absent(struct function *function, bool absent);

/* Takes over the descriptor, which may be -1. */
void function_set_vector(struct function *function, enum braid_vector vector, int fd);

/* The caller has checked these ranges. */
void function_write_config(struct function *function, size_t offset, const void *data,
			   size_t length);
uint32_t function_read_register(const struct function *function, size_t offset);
void function_write_register(struct function *function, size_t offset, uint32_t value);
void function_write_doorbell(struct function *function, size_t offset, uint32_t value);

#endif
