/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Lends ranges of memory to the NIC. Every registration that the provider makes goes through here. */
#ifndef BRAID_DEVICE_PIN_H
#define BRAID_DEVICE_PIN_H

#include "provider/device/backend.h"

struct pinner {
	struct braid_device *device;
	uint64_t pinned; /* bytes, in whole pages */
};

/* All zeroes while it holds nothing. */
struct pin {
	struct braid_region region;
	uint64_t size; /* what it counts against the limit */
};

/* Returns 0, or the errors of braid_backend.create_region. length is not zero. */
int pin_acquire(struct pinner *pinner, const void *start, size_t length, uint32_t access,
		struct pin *pin);
/* Harmless on a pin that holds nothing. */
void pin_release(struct pinner *pinner, struct pin *pin);

/* What pinning this range would count against the limit. */
uint64_t pin_size(const void *start, size_t length);

static inline uint64_t pin_room(const struct pinner *pinner)
{
	return pinner->device->pin_limit - pinner->pinned;
}

#endif
