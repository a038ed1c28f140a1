/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The PCI function that wraps the NIC: its registers, admin queue, DMA and MSI-X interrupts. */
#ifndef BRAID_QEMU_FUNCTION_H
#define BRAID_QEMU_FUNCTION_H

#include "nic/core/nic.h"
#include "qemu-device/config_space.h"
#include "qemu-device/dma.h"

struct function {
	struct braid_nic *nic;
	struct config_space config;

	/* The vfio-user client (QEMU) provides the DMA regions and vectors. A reset keeps them. */
	struct dma_table dma;
	int vectors[BRAID_VECTORS]; /* eventfds, or -1; QEMU emulates the MSI-X table */

	bool absent; /* surprise-removed, although the client stays connected */
	enum braid_state state;
	uint32_t features; /* BRAID_REG_FEATURES_ENABLED */
	uint32_t admin_low, admin_high;
	uint64_t admin_area; /* the two above, latched when the driver started the device */
	uint32_t commands_done;
};

/* Returns false if memory is short. */
bool function_init(struct function *function, struct braid_link *link,
		   const struct braid_cipher *cipher);
void function_destroy(struct function *function);

/* Performs a function-level reset (FLR). */
void function_reset(struct function *function);
/* Resets the function, and drops the client's DMA regions and vectors. */
void function_detach(struct function *function);

/* Emulates surprise removal, or reinsertion. Either change resets the function. */
void function_set_absent(struct function *function, bool absent);

/* Takes ownership of the eventfd, which may be -1. */
void function_set_vector(struct function *function, enum braid_vector vector, int fd);

/* Accesses by the guest. The caller has checked that they are within the region. */
void function_write_config(struct function *function, size_t offset, const void *data,
			   size_t length);
uint32_t function_read_register(const struct function *function, size_t offset);
void function_write_register(struct function *function, size_t offset, uint32_t value);
void function_write_doorbell(struct function *function, size_t offset, uint32_t value);

#endif
