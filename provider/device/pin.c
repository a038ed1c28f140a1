// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/device/pin.h"

#include <errno.h>
#include <unistd.h>

uint64_t pin_size(const void *start, size_t length)
{
	uint64_t page_mask = (uint64_t)getpagesize() - 1;

	return (((uintptr_t)start & page_mask) + length + page_mask) & ~page_mask;
}

int pin_acquire(struct pinner *pinner, const void *start, size_t length, uint32_t access,
		struct pin *pin)
{
	struct braid_device *device = pinner->device;
	uint64_t size = pin_size(start, length);
	int err;

	if (size > pin_room(pinner))
		return -ENOMEM;
	err = device->backend->create_region(device, start, length, access, &pin->region);
	if (err)
		return err;
	pin->size = size;
	pinner->pinned += size;
	return 0;
}

void pin_release(struct pinner *pinner, struct pin *pin)
{
	if (!pin->size)
		return;
	pinner->device->backend->destroy_region(pinner->device, &pin->region);
	pinner->pinned -= pin->size;
	*pin = (struct pin){};
}
