/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The CRC-32C (Castagnoli) checksum, as in iSCSI. */
#ifndef BRAID_NIC_TRANSPORT_CRC32C_H
#define BRAID_NIC_TRANSPORT_CRC32C_H

#include "util/base.h"

/* Uses the fastest implementation that this CPU supports. */
uint32_t braid_crc32c(const void *data, size_t length);
/*
 * Copies the bytes, and extends a CRC over the copy, even if the source changes meanwhile. The CRC of
 * no bytes is zero.
 */
uint32_t braid_crc32c_copy(uint32_t crc, void *to, const void *from, size_t length);
/* Does the same for a destination that will not stay in the cache, and avoids reading it first. */
uint32_t braid_crc32c_stream(uint32_t crc, void *to, const void *from, size_t length);

/* For tests: count and call the implementations that this CPU supports. Number 0 is portable. */
unsigned int braid_crc32c_implementations(void);
uint32_t braid_crc32c_by(unsigned int implementation, const void *data, size_t length);

#endif
