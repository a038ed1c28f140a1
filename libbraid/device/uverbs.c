// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The PCI back end. It creates and destroys braid.ko's verbs objects with the kernel's uverbs ioctls,
 * without libibverbs. This file has the ucontext and PDs.
 */
#include "libbraid/device/uverbs.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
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
#include "libbraid/device/uverbs_device.h"

/* The fixed inode number of the initial user namespace (PROC_USER_INIT_INO). */
#define INITIAL_USER_NAMESPACE 0xeffffffdU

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

int uverbs_cannot(struct uverbs *uverbs, const char *what, int err, struct braid_error *error)
{
	return braid_fail(error, err, "%s: cannot %s: %s", uverbs->info.name, what, explain(err));
}

int uverbs_map(struct uverbs *uverbs, const struct braid_abi_mapping *mapping, int protection,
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

static int create_context(struct uverbs *uverbs, uint32_t features_required)
{
	struct braid_abi_context_request request = {
		.abi_version = BRAID_ABI_VERSION,
		.features_supported = BRAID_FEATURES_SUPPORTED,
		.features_required = BRAID_FEATURES_REQUIRED | features_required,
	};
	struct ib_uverbs_attr attributes[] = {
		IN(UVERBS_ATTR_UHW_IN, request),
		OUT(UVERBS_ATTR_UHW_OUT, uverbs->context),
	};
	int err = CALL(uverbs, UVERBS_OBJECT_DEVICE, UVERBS_METHOD_GET_CONTEXT, attributes);

	if (!err)
		err = uverbs_map(uverbs, &uverbs->context.doorbell, PROT_WRITE, &uverbs->doorbell);
	if (!err)
		err = uverbs_map(uverbs, &uverbs->context.status, PROT_READ,
				 (void **)&uverbs->status);
	return err;
}

/*
 * PDs, completion channels and MRs have no ioctl method for creation, so they are created with the
 * older write() commands, through UVERBS_METHOD_INVOKE_WRITE.
 */
static int uverbs_alloc_pd(struct braid_device *device, struct braid_pd *pd)
{
	struct ib_uverbs_alloc_pd command = { 0 };
	struct ib_uverbs_alloc_pd_resp response;
	struct ib_uverbs_attr attributes[] = {
		braid_uverbs_constant(UVERBS_ATTR_WRITE_CMD, IB_USER_VERBS_CMD_ALLOC_PD),
		IN(UVERBS_ATTR_CORE_IN, command),
		OUT(UVERBS_ATTR_CORE_OUT, response),
	};
	int err = CALL(to_uverbs(device), UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE,
		       attributes);

	pd->handle = response.pd_handle;
	return err;
}

static void uverbs_dealloc_pd(struct braid_device *device, struct braid_pd *pd)
{
	struct ib_uverbs_attr attributes[] = {
		braid_uverbs_handle(UVERBS_ATTR_DESTROY_PD_HANDLE, pd->handle),
	};

	CALL(to_uverbs(device), UVERBS_OBJECT_PD, UVERBS_METHOD_PD_DESTROY, attributes);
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

static int create_async_file(struct uverbs *uverbs, int *fd)
{
	struct ib_uverbs_attr attributes[] = {
		braid_uverbs_handle(UVERBS_ATTR_ASYNC_EVENT_ALLOC_FD_HANDLE, 0),
	};
	int err = CALL(uverbs, UVERBS_OBJECT_ASYNC_EVENT, UVERBS_METHOD_ASYNC_EVENT_ALLOC,
		       attributes);

	if (!err)
		*fd = (int)attributes[0].data;
	return err;
}

static void close_fds(struct uverbs *uverbs)
{
	close_fd(&uverbs->channel);
	if (uverbs->owns_fd)
		close_fd(&uverbs->fd);
	uverbs->fd = -1;
}

static void uverbs_close(struct braid_device *device)
{
	struct uverbs *uverbs = to_uverbs(device);

	if (uverbs->status)
		munmap(uverbs->status, uverbs->context.status.size);
	if (uverbs->doorbell)
		munmap(uverbs->doorbell, uverbs->context.doorbell.size);
	close_fds(uverbs);
	free(uverbs);
}

static void uverbs_fork_child(struct braid_device *device)
{
	static const __le32 gone = 1;
	struct uverbs *uverbs = to_uverbs(device);

	close_fds(uverbs);
	/* The mappings were not inherited, and the child may since have used their addresses. */
	uverbs->status = NULL;
	uverbs->doorbell = NULL;
	device->gone = &gone;
}

static int open_node(struct uverbs *uverbs, struct braid_error *error)
{
	char path[sizeof(BRAID_UVERBS_NODES) + sizeof(uverbs->info.node)];
	int err;

	snprintf(path, sizeof(path), BRAID_UVERBS_NODES "/%s", uverbs->info.node);
	uverbs->fd = open(path, O_RDWR | O_CLOEXEC);
	if (uverbs->fd < 0)
		return braid_uverbs_node_error(&uverbs->info, errno, error);
	err = create_context(uverbs, 0);
	if (err)
		return uverbs_cannot(uverbs, "open a context", err, error);
	err = uverbs_alloc_pd(&uverbs->device, &uverbs->pd);
	if (err)
		return uverbs_cannot(uverbs, "make a protection domain", err, error);
	err = create_channel(uverbs);
	if (err)
		return uverbs_cannot(uverbs, "make a completion channel", err, error);
	return 0;
}

static struct braid_device *finish_opening(struct uverbs *uverbs)
{
	uverbs->device = (struct braid_device){
		.backend = &braid_uverbs_backend,
		.doorbell = uverbs->doorbell,
		.gone = &uverbs->status->gone,
		.interrupt_fd = uverbs->channel,
		.pin_limit = pin_limit(),
	};
	return &uverbs->device;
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
	uverbs->owns_fd = true;
	err = open_node(uverbs, error);
	if (err) {
		uverbs_close(&uverbs->device);
		return err;
	}
	*device = finish_opening(uverbs);
	braid_log(BRAID_LOG_INFO, "opened %s at PCI %s, as %s", info->name, info->pci.slot,
		  info->node);
	return 0;
}

static int open_for_verbs(struct uverbs *uverbs, int *async_fd, struct braid_error *error)
{
	int err = create_context(uverbs, BRAID_FEATURE_VERBS);

	if (err)
		return uverbs_cannot(uverbs, "open a context for verbs", err, error);
	err = create_async_file(uverbs, async_fd);
	if (err)
		return uverbs_cannot(uverbs, "make an asynchronous event file", err, error);
	return 0;
}

int braid_uverbs_attach(int fd, const char *name, struct braid_device **device, int *async_fd,
			struct braid_error *error)
{
	struct uverbs *uverbs = calloc(1, sizeof(*uverbs));
	int err;

	if (!uverbs)
		return braid_fail(error, -ENOMEM, "%s: cannot open it: out of memory", name);
	snprintf(uverbs->info.name, sizeof(uverbs->info.name), "%s", name);
	uverbs->fd = fd;
	uverbs->channel = -1;
	uverbs->pd.handle = UINT32_MAX; /* the kernel refuses it, whereas zero may be a real PD */
	err = open_for_verbs(uverbs, async_fd, error);
	if (err) {
		uverbs_close(&uverbs->device);
		return err;
	}
	*device = finish_opening(uverbs);
	return 0;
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
	.alloc_pd = uverbs_alloc_pd,
	.dealloc_pd = uverbs_dealloc_pd,
	.create_cq = uverbs_create_cq,
	.destroy_cq = uverbs_destroy_cq,
	.create_qp = uverbs_create_qp,
	.destroy_qp = uverbs_destroy_qp,
	.modify_qp = uverbs_modify_qp,
	.create_srq = uverbs_create_srq,
	.destroy_srq = uverbs_destroy_srq,
	.reg_mr = uverbs_reg_mr,
	.reg_dmabuf_mr = uverbs_reg_dmabuf_mr,
	.dereg_mr = uverbs_dereg_mr,
	.read_counters = uverbs_read_counters,
};
