/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Builds and issues an RDMA_VERBS_IOCTL, which invokes a method of an object with attributes. */
#ifndef BRAID_LIBBRAID_DEVICE_UVERBS_CALL_H
#define BRAID_LIBBRAID_DEVICE_UVERBS_CALL_H

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>

#include "util/base.h"

#define BRAID_UVERBS_MAX_ATTRIBUTES 16

/* Stands for an optional attribute that the call leaves out. */
#define BRAID_UVERBS_OMITTED ((struct ib_uverbs_attr){ 0 })

/* Up to 8 bytes are copied into the attribute. Longer data must stay valid until the call. */
struct ib_uverbs_attr braid_uverbs_in(uint16_t id, const void *data, uint16_t size);
struct ib_uverbs_attr braid_uverbs_out(uint16_t id, void *data, uint16_t size);
struct ib_uverbs_attr braid_uverbs_constant(uint16_t id, uint64_t value);
/* If the method creates the object, the kernel returns its handle in the attribute's data. */
struct ib_uverbs_attr braid_uverbs_handle(uint16_t id, uint32_t handle);

/* Returns 0 or a negative errno. */
int braid_uverbs_call(int fd, uint16_t object, uint16_t method, struct ib_uverbs_attr *attributes,
		      size_t count);

#endif
