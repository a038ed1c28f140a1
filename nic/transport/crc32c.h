/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef BRAID_CRC32C_H
#define BRAID_CRC32C_H

#include "lib/base.h"

/* CRC-32C (Castagnoli), as in iSCSI, by the fastest means that this processor has. */
uint32_t braid_crc32c(const void *data, size_t length);

/* For tests: each way in which this processor can compute it. The first is portable. */
unsigned int braid_crc32c_methods(void);
uint32_t braid_crc32c_by(unsigned int method, const void *data, size_t length);

#endif
