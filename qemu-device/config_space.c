// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "qemu-device/config_space.h"

#include <string.h>

#define CLASS_NETWORK_OTHER 0x0280
#define SUBSYSTEM_QEMU 0x1100

/* The offsets of the capabilities. */
#define EXPRESS 0x40
#define MSIX 0x80

#define BAR(index) (PCI_BASE_ADDRESS_0 + 4 * (index))
#define BAR_ADDRESS_BITS(size) (~((uint64_t)(size)-1))

#define EXPRESS_VERSION 2
#define DEVICE_CONTROL_BITS                                                                       \
	(PCI_EXP_DEVCTL_CERE | PCI_EXP_DEVCTL_NFERE | PCI_EXP_DEVCTL_FERE | PCI_EXP_DEVCTL_URRE | \
	 PCI_EXP_DEVCTL_PAYLOAD | PCI_EXP_DEVCTL_READRQ)

/* The reset value and writable bits of each register. Unlisted ones are read-only zeroes. */
static const struct field {
	uint16_t offset;
	uint16_t size;
	uint64_t value;
	uint64_t writable;
} fields[] = {
	{ PCI_VENDOR_ID, 2, BRAID_PCI_VENDOR, 0 },
	{ PCI_DEVICE_ID, 2, BRAID_PCI_DEVICE, 0 },
	{ PCI_COMMAND, 2, 0,
	  PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER | PCI_COMMAND_PARITY | PCI_COMMAND_SERR |
		  PCI_COMMAND_INTX_DISABLE },
	{ PCI_STATUS, 2, PCI_STATUS_CAP_LIST, 0 },
	{ PCI_REVISION_ID, 1, BRAID_DEVICE_VERSION, 0 },
	{ PCI_CLASS_DEVICE, 2, CLASS_NETWORK_OTHER, 0 },
	{ PCI_CACHE_LINE_SIZE, 1, 0, 0xff },
	{ BAR(BRAID_BAR_REGS), 8, PCI_BASE_ADDRESS_MEM_TYPE_64, BAR_ADDRESS_BITS(BRAID_REGS_SIZE) },
	{ BAR(BRAID_BAR_DOORBELLS), 8, PCI_BASE_ADDRESS_MEM_TYPE_64,
	  BAR_ADDRESS_BITS(DOORBELLS_SIZE) },
	{ PCI_SUBSYSTEM_VENDOR_ID, 2, BRAID_PCI_VENDOR, 0 },
	{ PCI_SUBSYSTEM_ID, 2, SUBSYSTEM_QEMU, 0 },
	{ PCI_CAPABILITY_LIST, 1, EXPRESS, 0 },
	{ PCI_INTERRUPT_LINE, 1, 0, 0xff },

	{ EXPRESS + PCI_CAP_LIST_ID, 1, PCI_CAP_ID_EXP, 0 },
	{ EXPRESS + PCI_CAP_LIST_NEXT, 1, MSIX, 0 },
	{ EXPRESS + PCI_EXP_FLAGS, 2, EXPRESS_VERSION | PCI_EXP_TYPE_ENDPOINT << 4, 0 },
	{ EXPRESS + PCI_EXP_DEVCAP, 4, PCI_EXP_DEVCAP_RBER | PCI_EXP_DEVCAP_FLR, 0 },
	{ EXPRESS + PCI_EXP_DEVCTL, 2, PCI_EXP_DEVCTL_READRQ_512B, DEVICE_CONTROL_BITS },
	/* The PCIe link's speed and width are made up. LNKCAP and LNKSTA encode the width alike. */
	{ EXPRESS + PCI_EXP_LNKCAP, 4, PCI_EXP_LNKCAP_SLS_16_0GB | PCI_EXP_LNKSTA_NLW_X8, 0 },
	{ EXPRESS + PCI_EXP_LNKSTA, 2, PCI_EXP_LNKSTA_CLS_16_0GB | PCI_EXP_LNKSTA_NLW_X8, 0 },

	{ MSIX + PCI_CAP_LIST_ID, 1, PCI_CAP_ID_MSIX, 0 },
	{ MSIX + PCI_MSIX_FLAGS, 2, BRAID_VECTORS - 1,
	  PCI_MSIX_FLAGS_ENABLE | PCI_MSIX_FLAGS_MASKALL },
	{ MSIX + PCI_MSIX_TABLE, 4, BRAID_MSIX_TABLE | BRAID_BAR_REGS, 0 },
	{ MSIX + PCI_MSIX_PBA, 4, BRAID_MSIX_PBA | BRAID_BAR_REGS, 0 },
};

void config_reset(struct config_space *config)
{
	memset(config, 0, sizeof(*config));
	for (const struct field *field = fields; field < fields + ARRAY_SIZE(fields); field++) {
		for (unsigned int i = 0; i < field->size; i++) {
			config->bytes[field->offset + i] = field->value >> (8 * i);
			config->writable[field->offset + i] = field->writable >> (8 * i);
		}
	}
}

void config_set_absent(struct config_space *config)
{
	memset(config->bytes, UINT8_MAX, sizeof(config->bytes));
	memset(config->writable, 0, sizeof(config->writable));
}

bool config_write(struct config_space *config, size_t offset, const uint8_t *data, size_t length)
{
	const size_t reset_byte = EXPRESS + PCI_EXP_DEVCTL + 1;

	for (size_t i = 0; i < length; i++) {
		uint8_t mask = config->writable[offset + i];

		config->bytes[offset + i] = (config->bytes[offset + i] & ~mask) | (data[i] & mask);
	}
	return reset_byte - offset < length &&
	       data[reset_byte - offset] & (PCI_EXP_DEVCTL_BCR_FLR >> 8);
}
