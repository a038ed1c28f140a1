/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* PCI configuration space: the header, and the PCI Express and MSI-X capabilities. */
#ifndef BRAID_QEMU_CONFIG_SPACE_H
#define BRAID_QEMU_CONFIG_SPACE_H

#include <linux/pci_regs.h>

#include "util/base.h"
#include "uapi/braid_regs.h"

#define DOORBELLS_SIZE ((uint64_t)BRAID_DOORBELL_PAGES * BRAID_PAGE_SIZE)

struct config_space {
	uint8_t bytes[PCI_CFG_SPACE_EXP_SIZE];
	uint8_t writable[PCI_CFG_SPACE_EXP_SIZE]; /* a mask of each byte's writable bits */
};

void config_reset(struct config_space *config);
/* Makes the space read as all ones and ignore writes, like an empty slot, until the next reset. */
void config_set_absent(struct config_space *config);

/* The caller has checked the range. Returns whether the write asks for a function-level reset. */
bool config_write(struct config_space *config, size_t offset, const uint8_t *data, size_t length);

static inline bool config_allows_dma(const struct config_space *config)
{
	return config->bytes[PCI_COMMAND] & PCI_COMMAND_MASTER;
}

#endif
