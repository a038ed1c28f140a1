/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Sends and receives. The first two take the plugin's lock. */
#ifndef BRAID_PROVIDER_NCCL_TRANSFER_H
#define BRAID_PROVIDER_NCCL_TRANSFER_H

#include "provider/nccl/abi.h"

enum nccl_result transfer_send(void *comm, void *data, size_t size, int tag, void *mr,
			       void **request);
enum nccl_result transfer_receive(void *receiver, int count, void **data, size_t *sizes, int *tags,
				  void **mrs, void **posted);
void transfer_write_arrived(uint64_t data, uint64_t length);

#endif
