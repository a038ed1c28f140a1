// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The PCI back end's MRs. */
#include "libbraid/device/uverbs_device.h"

#include <errno.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/ib_user_verbs.h>

/* The RDMA core requires local write access on any MR that allows remote writes or atomics. */
static uint32_t verbs_access(uint32_t access)
{
	uint32_t writes = BRAID_ACCESS_LOCAL_WRITE | BRAID_ACCESS_REMOTE_WRITE |
			  BRAID_ACCESS_REMOTE_ATOMIC;

	return (access & writes ? IB_UVERBS_ACCESS_LOCAL_WRITE : 0) |
	       (access & BRAID_ACCESS_REMOTE_READ ? IB_UVERBS_ACCESS_REMOTE_READ : 0) |
	       (access & BRAID_ACCESS_REMOTE_WRITE ? IB_UVERBS_ACCESS_REMOTE_WRITE : 0) |
	       (access & BRAID_ACCESS_REMOTE_ATOMIC ? IB_UVERBS_ACCESS_REMOTE_ATOMIC : 0);
}

/* Maps the kernel's errors to those that braid_backend.reg_mr promises. */
static int mr_error(int err)
{
	switch (err) {
	case -EPERM: /* a locked-memory limit of zero */
		return -ENOMEM;
	case -EAGAIN: /* the rdma cgroup's limit */
		return -ENOSPC;
	case -EOPNOTSUPP: /* pages that cannot be pinned long-term, such as DAX */
		return -EFAULT;
	default:
		return err;
	}
}

void uverbs_dereg_mr(struct braid_device *device, struct braid_mr *mr)
{
	struct ib_uverbs_attr attributes[] = {
		braid_uverbs_handle(UVERBS_ATTR_DESTROY_MR_HANDLE, mr->handle),
	};

	CALL(to_uverbs(device), UVERBS_OBJECT_MR, UVERBS_METHOD_MR_DESTROY, attributes);
}

/* Describes a new MR, with its 64-bit key. If that cannot be had, the MR is deregistered. */
static int query_mr(struct uverbs *uverbs, uint32_t handle, uint32_t verbs_key, struct braid_mr *mr)
{
	struct braid_mr created = { .verbs_key = verbs_key, .handle = handle };
	struct ib_uverbs_attr attributes[] = {
		braid_uverbs_handle(BRAID_ATTR_QUERY_MR_HANDLE, handle),
		OUT(BRAID_ATTR_QUERY_MR_KEY, created.key),
	};
	int err = CALL(uverbs, UVERBS_OBJECT_MR, BRAID_METHOD_QUERY_MR, attributes);

	if (err)
		uverbs_dereg_mr(&uverbs->device, &created);
	else
		*mr = created;
	return err;
}

int uverbs_reg_mr(struct braid_device *device, const void *start, size_t length, uint32_t access,
		  const struct braid_mr_options *options, struct braid_mr *mr)
{
	struct uverbs *uverbs = to_uverbs(device);
	struct ib_uverbs_reg_mr command = {
		.start = (uintptr_t)start,
		.length = length,
		.hca_va = (uintptr_t)start,
		.pd_handle = uverbs_pd_handle(uverbs, options ? options->pd : NULL),
		.access_flags = verbs_access(access),
	};
	struct braid_abi_mr_request request = { 0 };
	struct ib_uverbs_reg_mr_resp response;
	struct ib_uverbs_attr attributes[] = {
		braid_uverbs_constant(UVERBS_ATTR_WRITE_CMD, IB_USER_VERBS_CMD_REG_MR),
		IN(UVERBS_ATTR_CORE_IN, command),
		OUT(UVERBS_ATTR_CORE_OUT, response),
		IN(UVERBS_ATTR_UHW_IN, request),
	};
	int err;

	if (options && options->on_demand)
		return -EOPNOTSUPP;
	/* The RDMA core refuses an IOVA, even zero, whose offset in a page is not the start's. */
	if (options && options->has_iova && options->iova)
		command.hca_va = options->iova;
	else if (options && options->has_iova)
		command.access_flags |= IB_UVERBS_ACCESS_ZERO_BASED;
	if (options && options->has_chosen_key)
		request = (struct braid_abi_mr_request){ .comp_mask = BRAID_ABI_MR_CHOSEN_KEY,
							 .chosen_key = options->chosen_key };
	err = CALL(uverbs, UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE, attributes);
	if (!err)
		err = query_mr(uverbs, response.mr_handle, response.rkey, mr);
	if (err)
		return mr_error(err);
	mr->mr_valid = &uverbs->status->mr_valid[mr->key & BRAID_KEY_INDEX_MASK];
	return 0;
}

int uverbs_reg_dmabuf_mr(struct braid_device *device, const struct braid_pd *pd, int fd,
			 uint64_t offset, size_t length, uint64_t address, uint32_t access,
			 struct braid_mr *mr)
{
	struct uverbs *uverbs = to_uverbs(device);
	uint32_t flags = verbs_access(access), lkey, rkey;
	struct ib_uverbs_attr attributes[] = {
		braid_uverbs_handle(UVERBS_ATTR_REG_DMABUF_MR_HANDLE, 0),
		braid_uverbs_handle(UVERBS_ATTR_REG_DMABUF_MR_PD_HANDLE,
				    uverbs_pd_handle(uverbs, pd)),
		braid_uverbs_constant(UVERBS_ATTR_REG_DMABUF_MR_OFFSET, offset),
		braid_uverbs_constant(UVERBS_ATTR_REG_DMABUF_MR_LENGTH, length),
		braid_uverbs_constant(UVERBS_ATTR_REG_DMABUF_MR_IOVA, address),
		IN(UVERBS_ATTR_REG_DMABUF_MR_FD, fd),
		IN(UVERBS_ATTR_REG_DMABUF_MR_ACCESS_FLAGS, flags),
		OUT(UVERBS_ATTR_REG_DMABUF_MR_RESP_LKEY, lkey),
		OUT(UVERBS_ATTR_REG_DMABUF_MR_RESP_RKEY, rkey),
	};
	int err = CALL(uverbs, UVERBS_OBJECT_MR, UVERBS_METHOD_REG_DMABUF_MR, attributes);

	return mr_error(err ?: query_mr(uverbs, attributes[0].data, rkey, mr));
}
