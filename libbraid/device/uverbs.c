// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The PCI back end. It creates and destroys braid.ko's verbs objects (ucontext, PD, CQ, QP and MR)
 * with the kernel's uverbs ioctls, without libibverbs.
 */
#include "libbraid/device/uverbs.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/ib_user_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/log.h"
#include "util/system.h"
#include "libbraid/device/uverbs_call.h"
#include "uapi/braid_abi.h"

/* The fixed inode number of the initial user namespace (PROC_USER_INIT_INO). */
#define INITIAL_USER_NAMESPACE 0xeffffffdU

#define IN(id, variable) braid_uverbs_in(id, &(variable), sizeof(variable))
#define OUT(id, variable) braid_uverbs_out(id, &(variable), sizeof(variable))
#define CALL(uverbs, object, method, attributes) \
	braid_uverbs_call((uverbs)->fd, object, method, attributes, ARRAY_SIZE(attributes))

struct uverbs {
	struct braid_device device;
	struct braid_device_info info;
	int fd;
	int channel; /* the completion channel */
	uint32_t pd;
	struct braid_abi_context_reply context;
	void *doorbell;
	struct braid_abi_status *status;
};

static struct uverbs *to_uverbs(struct braid_device *device)
{
	return container_of(device, struct uverbs, device);
}

static const char *explain(int err)
{
	switch (err) {
	case -EIO:
		return "the NIC was reset, was removed or stopped answering (see dmesg)";
	case -ENOSPC:
		return "the NIC is full, or this user has its share of it (rdma res shows who has what)";
	case -EAGAIN:
		return "the rdma cgroup's limit is reached (raise rdma.max)";
	case -EACCES:
		return "another process opened it (a child must open its own)";
	case -EPROTO:
		return "braid.ko has another ABI version (install both from one release)";
	case -EOPNOTSUPP:
		return "braid.ko, the NIC or this provider lacks a feature that another requires "
		       "(dmesg says which to upgrade)";
	default:
		return strerror(-err);
	}
}

static int cannot(struct uverbs *uverbs, const char *what, int err, struct braid_error *error)
{
	return braid_fail(error, err, "%s: cannot %s: %s", uverbs->info.name, what, explain(err));
}

static int map(struct uverbs *uverbs, const struct braid_abi_mapping *mapping, int protection,
	       void **memory)
{
	void *address = mmap(NULL, mapping->size, protection, MAP_SHARED, uverbs->fd,
			     (off_t)mapping->offset);

	/* explain() blames EAGAIN on the rdma cgroup, but from mmap() it means a lack of memory. */
	if (address == MAP_FAILED)
		return errno == EAGAIN ? -ENOMEM : -errno;
	*memory = address;
	return 0;
}

/* CAP_IPC_LOCK lifts the locked-memory limit only in the initial user namespace. */
static bool has_cap_ipc_lock(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };
	struct stat namespace;

	if (syscall(SYS_capget, &header, sets) ||
	    !(sets[CAP_TO_INDEX(CAP_IPC_LOCK)].effective & CAP_TO_MASK(CAP_IPC_LOCK)))
		return false;
	return stat("/proc/self/ns/user", &namespace) || namespace.st_ino == INITIAL_USER_NAMESPACE;
}

static uint64_t pin_limit(void)
{
	struct rlimit limit;

	if (has_cap_ipc_lock() || getrlimit(RLIMIT_MEMLOCK, &limit) ||
	    limit.rlim_cur == RLIM_INFINITY)
		return UINT64_MAX;
	return limit.rlim_cur;
}

static int create_context(struct uverbs *uverbs)
{
	struct braid_abi_context_request request = {
		.abi_version = BRAID_ABI_VERSION,
		.features_supported = BRAID_FEATURES_SUPPORTED,
		.features_required = BRAID_FEATURES_REQUIRED,
	};
	struct ib_uverbs_attr attributes[] = {
		IN(UVERBS_ATTR_UHW_IN, request),
		OUT(UVERBS_ATTR_UHW_OUT, uverbs->context),
	};
	int err = CALL(uverbs, UVERBS_OBJECT_DEVICE, UVERBS_METHOD_GET_CONTEXT, attributes);

	if (!err)
		err = map(uverbs, &uverbs->context.doorbell, PROT_WRITE, &uverbs->doorbell);
	if (!err)
		err = map(uverbs, &uverbs->context.status, PROT_READ, (void **)&uverbs->status);
	return err;
}

/*
 * PDs, completion channels and MRs have no ioctl method for creation, so they are created with the
 * older write() commands, through UVERBS_METHOD_INVOKE_WRITE.
 */
static int create_pd(struct uverbs *uverbs)
{
	struct ib_uverbs_alloc_pd command = { 0 };
	struct ib_uverbs_alloc_pd_resp response;
	struct ib_uverbs_attr attributes[] = {
		braid_uverbs_constant(UVERBS_ATTR_WRITE_CMD, IB_USER_VERBS_CMD_ALLOC_PD),
		IN(UVERBS_ATTR_CORE_IN, command),
		OUT(UVERBS_ATTR_CORE_OUT, response),
	};
	int err = CALL(uverbs, UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE, attributes);

	uverbs->pd = response.pd_handle;
	return err;
}

/* The RDMA core opens the channel's descriptor with O_CLOEXEC. */
static int create_channel(struct uverbs *uverbs)
{
	struct ib_uverbs_create_comp_channel command = { 0 };
	struct ib_uverbs_create_comp_channel_resp response;
	struct ib_uverbs_attr attributes[] = {
		braid_uverbs_constant(UVERBS_ATTR_WRITE_CMD, IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL),
		IN(UVERBS_ATTR_CORE_IN, command),
		OUT(UVERBS_ATTR_CORE_OUT, response),
	};
	int err = CALL(uverbs, UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE, attributes);

	if (err)
		return err;
	uverbs->channel = (int)response.fd;
	return fcntl(uverbs->channel, F_SETFL, O_NONBLOCK) ? -errno : 0;
}

static void uverbs_close(struct braid_device *device)
{
	struct uverbs *uverbs = to_uverbs(device);

	if (uverbs->status)
		munmap(uverbs->status, uverbs->context.status.size);
	if (uverbs->doorbell)
		munmap(uverbs->doorbell, uverbs->context.doorbell.size);
	close_fd(&uverbs->channel);
	close_fd(&uverbs->fd);
	free(uverbs);
}

static void uverbs_fork_child(struct braid_device *device)
{
	static const __le32 gone = 1;
	struct uverbs *uverbs = to_uverbs(device);

	close_fd(&uverbs->channel);
	close_fd(&uverbs->fd);
	/* The mappings were not inherited, and the child may since have used their addresses. */
	uverbs->status = NULL;
	uverbs->doorbell = NULL;
	device->gone = &gone;
}

static int attach(struct uverbs *uverbs, struct braid_error *error)
{
	char path[sizeof(BRAID_UVERBS_NODES) + sizeof(uverbs->info.node)];
	int err;

	snprintf(path, sizeof(path), BRAID_UVERBS_NODES "/%s", uverbs->info.node);
	uverbs->fd = open(path, O_RDWR | O_CLOEXEC);
	if (uverbs->fd < 0)
		return braid_uverbs_node_error(&uverbs->info, errno, error);
	err = create_context(uverbs);
	if (err)
		return cannot(uverbs, "open a context", err, error);
	err = create_pd(uverbs);
	if (err)
		return cannot(uverbs, "make a protection domain", err, error);
	err = create_channel(uverbs);
	if (err)
		return cannot(uverbs, "make a completion channel", err, error);
	return 0;
}

static int uverbs_open(const struct braid_device_info *info, const char *faults,
		       struct braid_device **device, struct braid_error *error)
{
	struct uverbs *uverbs;
	int err;

	if (faults && *faults)
		return braid_fail(error, -EINVAL,
				  "%s: FI_BRAID_FAULTS is for the soft NIC (unset it, and give "
				  "--faults to braid-cluster or braid-nic)",
				  info->name);
	uverbs = calloc(1, sizeof(*uverbs));
	if (!uverbs)
		return braid_fail(error, -ENOMEM, "%s: cannot open it: out of memory", info->name);
	uverbs->info = *info;
	uverbs->channel = -1;
	err = attach(uverbs, error);
	if (err) {
		uverbs_close(&uverbs->device);
		return err;
	}
	uverbs->device = (struct braid_device){
		.backend = &braid_uverbs_backend,
		.doorbell = uverbs->doorbell,
		.gone = &uverbs->status->gone,
		.interrupt_fd = uverbs->channel,
		.pin_limit = pin_limit(),
	};
	*device = &uverbs->device;
	braid_log(BRAID_LOG_INFO, "opened %s at PCI %s, as %s", info->name, info->pci.slot,
		  info->node);
	return 0;
}

static int map_rings(struct uverbs *uverbs, const struct braid_abi_mapping *mapping,
		     struct braid_rings *rings)
{
	rings->size = mapping->size;
	return map(uverbs, mapping, PROT_READ | PROT_WRITE, &rings->memory);
}

static void unmap_rings(struct uverbs *uverbs, struct braid_rings *rings)
{
	if (rings->memory && uverbs->fd >= 0)
		munmap(rings->memory, rings->size);
}

/* Destroying can fail only after the device's removal, which has destroyed every object. */
static void uverbs_destroy_cq(struct braid_device *device, struct braid_rings *cq)
{
	struct ib_uverbs_destroy_cq_resp response;
	struct ib_uverbs_attr attributes[] = {
		braid_uverbs_handle(UVERBS_ATTR_DESTROY_CQ_HANDLE, cq->handle),
		OUT(UVERBS_ATTR_DESTROY_CQ_RESP, response),
	};

	CALL(to_uverbs(device), UVERBS_OBJECT_CQ, UVERBS_METHOD_CQ_DESTROY, attributes);
	unmap_rings(to_uverbs(device), cq);
}

static int uverbs_create_cq(struct braid_device *device, uint32_t depth,
			    const struct braid_event_target *events, struct braid_rings *cq,
			    struct braid_error *error)
{
	struct uverbs *uverbs = to_uverbs(device);
	uint32_t vector = 0, granted_depth;
	struct braid_abi_cq_reply reply;
	struct ib_uverbs_attr attributes[] = {
		braid_uverbs_handle(UVERBS_ATTR_CREATE_CQ_HANDLE, 0),
		IN(UVERBS_ATTR_CREATE_CQ_CQE, depth),
		IN(UVERBS_ATTR_CREATE_CQ_COMP_VECTOR, vector),
		braid_uverbs_handle(UVERBS_ATTR_CREATE_CQ_COMP_CHANNEL, uverbs->channel),
		braid_uverbs_constant(UVERBS_ATTR_CREATE_CQ_USER_HANDLE, 0),
		OUT(UVERBS_ATTR_CREATE_CQ_RESP_CQE, granted_depth),
		OUT(UVERBS_ATTR_UHW_OUT, reply),
	};
	int err = CALL(uverbs, UVERBS_OBJECT_CQ, UVERBS_METHOD_CQ_CREATE, attributes);

	if (err)
		return cannot(uverbs, "make a completion queue", err, error);
	*cq = (struct braid_rings){ .number = reply.number, .handle = attributes[0].data };
	err = map_rings(uverbs, &reply.rings, cq);
	if (err) {
		uverbs_destroy_cq(device, cq);
		return cannot(uverbs, "map a completion queue", err, error);
	}
	return 0;
}

static void uverbs_destroy_qp(struct braid_device *device, struct braid_rings *qp)
{
	struct ib_uverbs_destroy_qp_resp response;
	struct ib_uverbs_attr attributes[] = {
		braid_uverbs_handle(UVERBS_ATTR_DESTROY_QP_HANDLE, qp->handle),
		OUT(UVERBS_ATTR_DESTROY_QP_RESP, response),
	};

	CALL(to_uverbs(device), UVERBS_OBJECT_QP, UVERBS_METHOD_QP_DESTROY, attributes);
	unmap_rings(to_uverbs(device), qp);
}

static int uverbs_create_qp(struct braid_device *device, const struct braid_qp_params *params,
			    struct braid_rings *qp, struct braid_address *address,
			    struct braid_error *error)
{
	struct uverbs *uverbs = to_uverbs(device);
	struct ib_uverbs_qp_cap granted, wanted = {
		.max_send_wr = params->send_depth,
		.max_recv_wr = params->receive_depth,
	};
	struct braid_abi_qp_request request = {
		.job_key = params->job_key,
		.timeout_ms = params->timeout_ms,
		.flags = params->flags,
		.nonce = params->nonce,
	};
	struct braid_abi_qp_reply reply;
	uint32_t number;
	struct ib_uverbs_attr attributes[] = {
		braid_uverbs_handle(UVERBS_ATTR_CREATE_QP_HANDLE, 0),
		braid_uverbs_handle(UVERBS_ATTR_CREATE_QP_PD_HANDLE, uverbs->pd),
		braid_uverbs_handle(UVERBS_ATTR_CREATE_QP_SEND_CQ_HANDLE, params->cq->handle),
		braid_uverbs_handle(UVERBS_ATTR_CREATE_QP_RECV_CQ_HANDLE,
				    (params->receive_cq ?: params->cq)->handle),
		braid_uverbs_constant(UVERBS_ATTR_CREATE_QP_USER_HANDLE, 0),
		braid_uverbs_constant(UVERBS_ATTR_CREATE_QP_TYPE, IB_UVERBS_QPT_DRIVER),
		IN(UVERBS_ATTR_CREATE_QP_CAP, wanted),
		IN(UVERBS_ATTR_UHW_IN, request),
		OUT(UVERBS_ATTR_CREATE_QP_RESP_CAP, granted),
		OUT(UVERBS_ATTR_CREATE_QP_RESP_QP_NUM, number),
		OUT(UVERBS_ATTR_UHW_OUT, reply),
	};
	int err = CALL(uverbs, UVERBS_OBJECT_QP, UVERBS_METHOD_QP_CREATE, attributes);

	if (err)
		return cannot(uverbs, "make a queue pair", err, error);
	*qp = (struct braid_rings){ .number = number, .handle = attributes[0].data };
	err = map_rings(uverbs, &reply.rings, qp);
	if (err) {
		uverbs_destroy_qp(device, qp);
		return cannot(uverbs, "map a queue pair", err, error);
	}
	*address = reply.address;
	return 0;
}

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

static void uverbs_dereg_mr(struct braid_device *device, struct braid_mr *mr)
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

static int uverbs_reg_mr(struct braid_device *device, const void *start, size_t length,
			 uint32_t access, const struct braid_mr_options *options,
			 struct braid_mr *mr)
{
	struct uverbs *uverbs = to_uverbs(device);
	struct ib_uverbs_reg_mr command = {
		.start = (uintptr_t)start,
		.length = length,
		.hca_va = (uintptr_t)start,
		.pd_handle = uverbs->pd,
		.access_flags = verbs_access(access) |
				(options && options->has_iova && !options->iova ?
					 IB_UVERBS_ACCESS_ZERO_BASED :
					 0),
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

static int uverbs_reg_dmabuf_mr(struct braid_device *device, const struct braid_pd *pd, int fd,
				uint64_t offset, size_t length, uint64_t address, uint32_t access,
				struct braid_mr *mr)
{
	struct uverbs *uverbs = to_uverbs(device);
	uint32_t flags = verbs_access(access), lkey, rkey;
	struct ib_uverbs_attr attributes[] = {
		braid_uverbs_handle(UVERBS_ATTR_REG_DMABUF_MR_HANDLE, 0),
		braid_uverbs_handle(UVERBS_ATTR_REG_DMABUF_MR_PD_HANDLE, uverbs->pd),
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

static int uverbs_read_counters(struct braid_device *device, uint64_t counters[BRAID_COUNTER_COUNT])
{
	struct ib_uverbs_attr attributes[] = {
		braid_uverbs_out(BRAID_ATTR_COUNTERS, counters,
				 BRAID_COUNTER_COUNT * sizeof(*counters)),
	};

	return CALL(to_uverbs(device), UVERBS_OBJECT_DEVICE, BRAID_METHOD_READ_COUNTERS,
		    attributes);
}

const struct braid_backend braid_uverbs_backend = {
	.is_pci = true,
	.open = uverbs_open,
	.close = uverbs_close,
	.fork_child = uverbs_fork_child,
	.create_cq = uverbs_create_cq,
	.destroy_cq = uverbs_destroy_cq,
	.create_qp = uverbs_create_qp,
	.destroy_qp = uverbs_destroy_qp,
	.reg_mr = uverbs_reg_mr,
	.reg_dmabuf_mr = uverbs_reg_dmabuf_mr,
	.dereg_mr = uverbs_dereg_mr,
	.read_counters = uverbs_read_counters,
};
