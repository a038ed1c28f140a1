/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* What the two targets for braid-nic share: its PCI function, and a guest's memory to watch. */
#ifndef BRAID_FUZZ_GUEST_H
#define BRAID_FUZZ_GUEST_H

#include "qemu-device/function.h"

/* Sets of pages are the bits of a uint64_t. */
#define GUEST_PAGES 48
#define GUEST_SIZE (GUEST_PAGES * BRAID_PAGE_SIZE)
#define ALL_PAGES UINT64_MAX

extern struct function function;
extern int guest_file;
extern const uint8_t *guest_memory;

/* The function gets a network that loses everything, and the guest's memory is zeroed. */
void guest_start(void);
void guest_stop(void);
void guest_run_nic(void);

/* Does nothing outside the guest's memory. */
void guest_write(uint64_t offset, const void *bytes, size_t length);
uint64_t guest_pages(uint64_t offset, uint64_t length);
/* Since the last check, the device has changed none but these. */
void guest_check_writes(uint64_t pages);

#endif
