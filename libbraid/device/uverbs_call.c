// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "libbraid/device/uverbs_call.h"

#include <assert.h>
#include <errno.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <string.h>
#include <sys/ioctl.h>

static struct ib_uverbs_attr attribute(uint16_t id, uint16_t size, uint64_t data)
{
	return (struct ib_uverbs_attr){
		.attr_id = id,
		.len = size,
		.flags = UVERBS_ATTR_F_MANDATORY,
		.data = data,
	};
}

struct ib_uverbs_attr braid_uverbs_in(uint16_t id, const void *data, uint16_t size)
{
	uint64_t value = 0;

	if (size > sizeof(value))
		return attribute(id, size, (uintptr_t)data);
	memcpy(&value, data, size);
	return attribute(id, size, value);
}

struct ib_uverbs_attr braid_uverbs_out(uint16_t id, void *data, uint16_t size)
{
	/* Valgrind and the sanitizers do not know that the ioctl initialises this buffer. */
	memset(data, 0, size);
	return attribute(id, size, (uintptr_t)data);
}

struct ib_uverbs_attr braid_uverbs_constant(uint16_t id, uint64_t value)
{
	return attribute(id, sizeof(value), value);
}

struct ib_uverbs_attr braid_uverbs_handle(uint16_t id, uint32_t handle)
{
	return attribute(id, 0, handle);
}

static bool is_omitted(const struct ib_uverbs_attr *attr)
{
	return !attr->flags;
}

int braid_uverbs_call(int fd, uint16_t object, uint16_t method, struct ib_uverbs_attr *attributes,
		      size_t count)
{
	union {
		struct ib_uverbs_ioctl_hdr header;
		char buffer[sizeof(struct ib_uverbs_ioctl_hdr) +
			    BRAID_UVERBS_MAX_ATTRIBUTES * sizeof(*attributes)];
	} call;

	assert(count <= BRAID_UVERBS_MAX_ATTRIBUTES);
	call.header = (struct ib_uverbs_ioctl_hdr){
		.object_id = object,
		.method_id = method,
		.driver_id = RDMA_DRIVER_UNKNOWN,
	};
	for (size_t i = 0; i < count; i++)
		if (!is_omitted(&attributes[i]))
			call.header.attrs[call.header.num_attrs++] = attributes[i];
	call.header.length = sizeof(call.header) + call.header.num_attrs * sizeof(*attributes);
	if (ioctl(fd, RDMA_VERBS_IOCTL, &call))
		return -errno;
	for (size_t i = 0, sent = 0; i < count; i++)
		if (!is_omitted(&attributes[i]))
			attributes[i] = call.header.attrs[sent++];
	return 0;
}
