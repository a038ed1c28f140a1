/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The fixture of the device and vfio fuzz targets: braid-nic's PCI function, and guest memory in
 * which stray writes by the device are detected.
 */
#ifndef BRAID_FUZZ_GUEST_H
#define BRAID_FUZZ_GUEST_H

#include "qemu-device/function.h"

/* A set of pages is a uint64_t, with one bit for each page. */
#define GUEST_PAGES 63
#define GUEST_SIZE (GUEST_PAGES * BRAID_PAGE_SIZE)
#define ALL_PAGES UINT64_MAX

extern struct function function;
extern int guest_file;
extern const uint8_t *guest_memory;

/* Creates the function on a link that drops every packet, and zeroes the guest's memory. */
void guest_start(void);
void guest_stop(void);
void guest_run_nic(void);

/* Writes to memory as the guest. A range outside the guest's memory is ignored. */
void guest_write(uint64_t offset, const void *bytes, size_t length);
/* Returns the set of pages that a range touches. */
uint64_t guest_pages(uint64_t offset, uint64_t length);
/* Asserts that the device has written only to these pages since the last check. */
void guest_check_writes(uint64_t pages);

#endif
