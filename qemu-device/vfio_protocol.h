/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The messages of vfio-user 0.0, in host byte order: see docs/interop/vfio-user.rst in QEMU. */
#ifndef BRAID_QEMU_VFIO_PROTOCOL_H
#define BRAID_QEMU_VFIO_PROTOCOL_H

#include <assert.h>
#include <linux/vfio.h>
#include <stdint.h>

/* This server's limits. MAX_DATA must fit all of configuration space, which QEMU reads at once. */
#define VFIO_USER_MAX_DATA 4096
#define VFIO_USER_MAX_FDS 8

enum vfio_user_command {
	VFIO_USER_VERSION = 1,
	VFIO_USER_DMA_MAP = 2,
	VFIO_USER_DMA_UNMAP = 3,
	VFIO_USER_DEVICE_GET_INFO = 4,
	VFIO_USER_DEVICE_GET_REGION_INFO = 5,
	VFIO_USER_DEVICE_GET_IRQ_INFO = 7,
	VFIO_USER_DEVICE_SET_IRQS = 8,
	VFIO_USER_REGION_READ = 9,
	VFIO_USER_REGION_WRITE = 10,
	VFIO_USER_DEVICE_RESET = 13,
};

#define VFIO_USER_TYPE_MASK 0x0f
#define VFIO_USER_TYPE_COMMAND 0x00
#define VFIO_USER_TYPE_REPLY 0x01
#define VFIO_USER_NO_REPLY 0x10
#define VFIO_USER_ERROR 0x20

struct vfio_user_header {
	uint16_t id;
	uint16_t command;
	uint32_t size; /* of the whole message */
	uint32_t flags;
	uint32_t error;
};
static_assert(sizeof(struct vfio_user_header) == 16, "vfio-user");

struct vfio_user_version {
	uint16_t major;
	uint16_t minor;
	char json[VFIO_USER_MAX_DATA]; /* optional; ends with a NUL */
};

struct vfio_user_dma_map {
	uint32_t argsz;
	uint32_t flags; /* VFIO_DMA_MAP_FLAG_* */
	uint64_t offset; /* in the file */
	uint64_t address;
	uint64_t size;
};
static_assert(sizeof(struct vfio_user_dma_map) == 32, "vfio-user");

/* This flag is not in the specification, but QEMU sends it as it would to the kernel's VFIO. */
#define VFIO_USER_UNMAP_ALL 0x2

struct vfio_user_dma_unmap {
	uint32_t argsz;
	uint32_t flags;
	uint64_t address;
	uint64_t size;
};
static_assert(sizeof(struct vfio_user_dma_unmap) == 24, "vfio-user");

struct vfio_user_device_info {
	uint32_t argsz;
	uint32_t flags; /* VFIO_DEVICE_FLAGS_* */
	uint32_t regions;
	uint32_t irqs;
};

struct vfio_user_irq_set {
	uint32_t argsz;
	uint32_t flags; /* VFIO_IRQ_SET_* */
	uint32_t index;
	uint32_t start;
	uint32_t count;
};

struct vfio_user_access {
	uint64_t offset;
	uint32_t region;
	uint32_t count;
	uint8_t data[VFIO_USER_MAX_DATA];
};

union vfio_user_payload {
	struct vfio_user_version version;
	struct vfio_user_dma_map map;
	struct vfio_user_dma_unmap unmap;
	struct vfio_user_device_info device;
	struct vfio_region_info region;
	struct vfio_irq_info irq;
	struct vfio_user_irq_set irq_set;
	struct vfio_user_access access;
};

struct vfio_user_message {
	struct vfio_user_header header;
	union vfio_user_payload payload;
};

#endif
