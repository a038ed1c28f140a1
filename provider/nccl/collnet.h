/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* CollNet: NCCL's collectives through braid-switch. Every function takes the plugin's lock. */
#ifndef BRAID_PROVIDER_NCCL_COLLNET_H
#define BRAID_PROVIDER_NCCL_COLLNET_H

#include "provider/nccl/abi.h"

/* There is no device without FI_BRAID_SWITCH, and NCCL then uses its ring. */
enum nccl_result collnet_devices(int *count);
enum nccl_result collnet_listen(void *bytes, void **listener);
/* This blocks. It fails on all ranks alike if the switch is down or full, or is lost meanwhile. */
enum nccl_result collnet_connect(void *handles[], int ranks, int rank, void *listener,
				 void **connected);
enum nccl_result collnet_close(void *closing);
/* If an unfinished collective uses the MR, it fails, and so do all others of the communicator. */
enum nccl_result collnet_deregister(void *comm, void *mr);

enum nccl_result collnet_reduce_support(enum nccl_type type, enum nccl_op op, int *supported);
enum nccl_result collnet_allreduce(void *comm, void *source, void *result, size_t count,
				   enum nccl_type type, enum nccl_op op, void *source_mr,
				   void *result_mr, void **submitted);
/*
 * These two act on a window of all ranks' blocks laid end to end, whose bytes the parts hold. The
 * other buffer starts with the first byte of the window that is in this rank's own block.
 */
enum nccl_result collnet_allgather(void *comm, void *source, int count, struct nccl_part_v9 parts[],
				   size_t rank_size, size_t offset, size_t size, void *source_mr,
				   void **request);
enum nccl_result collnet_reduce_scatter(void *comm, int count, struct nccl_part_v9 parts[],
					void *result, size_t rank_size, size_t offset, size_t size,
					enum nccl_type type, enum nccl_op op, void *result_mr,
					void **request);

#endif
