// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Distributions do not ship rdma-core's headers for providers, so this file declares the little of
 * libibverbs's private ABI that Braid needs. It finds the private functions by name, so that one
 * binary serves each release that it knows.
 */
#include "provider/verbs/rdma_core.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "uapi/braid_abi.h"
#include "uapi/braid_regs.h"
#include "util/log.h"
#include "provider/verbs/context.h"

/*
 * The N of each IBVERBS_PRIVATE_N that agrees with this file, which is also the first release of
 * rdma-core to have it. The Makefile reads this line to name each libbraid-rdmavN.so.
 */
#define KNOWN_ABIS 34, 57, 59, 64, 65

/* These exceed the library's table of operations and its struct verbs_context, which both grow. */
#define MAX_OPS 256
#define CONTEXT_ROOM 4096

#define DRIVER_ID_UNKNOWN 0
#define MATCH_PCI 1
#define MR_TYPE_DMABUF 3
#define QP_IS_EXTENDED (1U << 1)

/* struct verbs_match_ent */
struct match {
	void *driver_data;
	uint64_t driver_id;
	uint16_t vendor;
	uint16_t device;
	uint8_t kind;
};

/* struct verbs_device */
struct device {
	struct ibv_device ibv;
	const struct driver *driver;
	atomic_int refcount;
	void *list[2];
	void *sysfs; /* without which libibverbs opens no device node */
	uint64_t core_support;
};

/* struct verbs_device_ops */
struct driver {
	const char *name;
	uint32_t min_kernel_abi;
	uint32_t max_kernel_abi;
	const struct match *matches;
	void *static_providers;
	void *match_device;
	void *(*alloc_context)(struct ibv_device *device, int cmd_fd, void *argument);
	void *import_context;
	struct device *(*alloc_device)(void *sysfs);
	void (*free_device)(struct device *device);
};

/* Each "start" is the address of the library's struct verbs_context, which may exceed ours. */
static struct {
	void *(*alloc_context)(struct ibv_device *device, int cmd_fd, size_t size, uintptr_t offset,
			       uint32_t driver_id);
	void (*set_ops)(void *start, void *const table[MAX_OPS]);
	void (*uninit_context)(void *start);
	size_t context_size;
	size_t qp_mask_word; /* the place of verbs_qp.comp_mask, in 32-bit words */
	/* The index in the library's table of each member of struct rdma_core_ops. */
	uintptr_t slots[sizeof(struct rdma_core_ops) / sizeof(void *)];
	bool is_known;
} library;

#define SLOT(op) library.slots[offsetof(struct rdma_core_ops, op) / sizeof(void *)]

static void *start_of(struct ibv_context *context)
{
	return (char *)(context + 1) - library.context_size;
}

struct ibv_context *rdma_core_alloc_context(struct ibv_device *device, int cmd_fd,
					    const struct rdma_core_ops *ops, size_t private_size)
{
	char *memory = library.alloc_context(device, cmd_fd, CONTEXT_ROOM + private_size,
					     CONTEXT_ROOM - library.context_size,
					     DRIVER_ID_UNKNOWN);
	void *table[MAX_OPS] = { 0 };
	struct ibv_context *context;

	if (!memory)
		return NULL;
	context = (struct ibv_context *)(memory + CONTEXT_ROOM) - 1;
	/* Programs duplicate cmd_fd for ibv_import_device(). No I/O works on this stand-in. */
	if (cmd_fd < 0)
		context->cmd_fd = open("/", O_PATH | O_CLOEXEC);
	/* A null entry keeps the library's default, which fails with EOPNOTSUPP. */
	for (size_t i = 0; i < ARRAY_SIZE(library.slots); i++)
		table[library.slots[i]] = ((void *const *)ops)[i];
	library.set_ops(start_of(context), table);
	return context;
}

void rdma_core_free_context(struct ibv_context *context)
{
	library.uninit_context(start_of(context));
	free((char *)(context + 1) - CONTEXT_ROOM);
}

void rdma_core_set_extended(struct rdma_core_qp *qp)
{
	((uint32_t *)qp)[library.qp_mask_word] |= QP_IS_EXTENDED;
}

/* This is verbs_mr.mr_type. */
void rdma_core_set_dmabuf(struct rdma_core_mr *mr)
{
	*(uint32_t *)mr->reserved = MR_TYPE_DMABUF;
}

static void *open_context(struct ibv_device *device, int cmd_fd, void *argument)
{
	struct ibv_context *context = braid_open_context(device, cmd_fd);

	return context ? start_of(context) : NULL;
}

static struct device *alloc_device(void *sysfs)
{
	return calloc(1, sizeof(struct device));
}

static void free_device(struct device *device)
{
	free(device);
}

static const struct match matches[] = {
	{ .vendor = BRAID_PCI_VENDOR, .device = BRAID_PCI_DEVICE, .kind = MATCH_PCI },
	{ 0 },
};

static const struct driver driver = {
	.name = "braid",
	.min_kernel_abi = BRAID_ABI_VERSION,
	.max_kernel_abi = BRAID_ABI_VERSION,
	.matches = matches,
	.alloc_context = open_context,
	.alloc_device = alloc_device,
	.free_device = free_device,
};

/* Its first reference is never dropped. The paths do not exist, but programs read below them. */
static struct device soft_device = {
	.ibv = {
		.node_type = IBV_NODE_CA,
		.transport_type = IBV_TRANSPORT_IB,
		.name = "braid_soft0",
		.dev_name = "braid_soft0",
		.dev_path = "/sys/class/infiniband_verbs/braid_soft0",
		.ibdev_path = "/sys/class/infiniband/braid_soft0",
	},
	.driver = &driver,
	.refcount = 1,
};

struct ibv_device *rdma_core_soft_device(void)
{
	return library.is_known ? &soft_device.ibv : NULL;
}

void rdma_core_hold_device(struct ibv_device *device)
{
	atomic_fetch_add(&container_of(device, struct device, ibv)->refcount, 1);
}

/* Each public field of the probe holds one more than the index of its operation. */
static bool read_slots(const struct verbs_context *probe)
{
#define INDEX(field) ((uintptr_t)probe->field - 1)
#define EXTENDED(op) SLOT(op) = INDEX(op)
#define INLINE(op) SLOT(op) = INDEX(context.ops.op)
#define COMPAT(op) SLOT(op) = INDEX(context.ops._compat_##op)
	EXTENDED(query_device_ex);
	EXTENDED(create_srq_ex);
	EXTENDED(create_qp_ex);
	INLINE(poll_cq);
	INLINE(req_notify_cq);
	INLINE(post_srq_recv);
	INLINE(post_send);
	INLINE(post_recv);
	COMPAT(alloc_pd);
	COMPAT(dealloc_pd);
	COMPAT(reg_mr);
	COMPAT(dereg_mr);
	COMPAT(create_ah);
	COMPAT(destroy_ah);
	COMPAT(create_cq);
	COMPAT(destroy_cq);
	COMPAT(cq_event);
	COMPAT(create_srq);
	COMPAT(modify_srq);
	COMPAT(query_srq);
	COMPAT(destroy_srq);
	COMPAT(create_qp);
	COMPAT(modify_qp);
	COMPAT(query_qp);
	COMPAT(destroy_qp);

	/* These have no public field. The table is sorted by name, so they lie beside ones that do. */
	SLOT(free_context) = INDEX(free_dm) - 1;
	SLOT(query_port) = SLOT(query_device_ex) + 2;
	SLOT(create_cq_ex) = SLOT(create_cq) + 1;
	SLOT(reg_dmabuf_mr) = INDEX(reg_dm_mr) + 1;

	for (size_t i = 0; i < ARRAY_SIZE(library.slots); i++) {
		if (library.slots[i] >= MAX_OPS)
			return false;
	}
	return INDEX(ibv_create_flow) == SLOT(create_cq_ex) + 1 &&
	       SLOT(reg_mr) == SLOT(reg_dmabuf_mr) + 1;
}

/*
 * The order of the table changes even within one IBVERBS_PRIVATE_N. The library copies most entries
 * to public fields of the context, so a scratch context that is given 1, 2, 3 and so on shows it.
 */
static bool probe_context(void)
{
	void **start = library.alloc_context(&soft_device.ibv, -1, CONTEXT_ROOM, 0,
					     DRIVER_ID_UNKNOWN);
	void *table[MAX_OPS], **word = start;
	struct verbs_context *probe;
	bool understood;

	if (!start)
		return false;
	/* struct verbs_context grows at its front. It ends with an ibv_context, whose device is first. */
	while (*word != &soft_device.ibv)
		word++;
	probe = container_of((struct ibv_context *)word, struct verbs_context, context);
	library.context_size = probe->sz;

	for (uintptr_t i = 0; i < MAX_OPS; i++)
		table[i] = (void *)(i + 1);
	library.set_ops(start, table);
	understood = read_slots(probe);
	library.uninit_context(start);
	free(start);
	return understood;
}

/* The private fields follow struct ibv_qp_ex, which grows with each new kind of work request. */
static bool probe_qp(void)
{
	struct rdma_core_qp qp = { 0 };

	for (size_t i = 0; i < sizeof(qp) / sizeof(uint32_t); i++) {
		library.qp_mask_word = i;
		rdma_core_set_extended(&qp);
		if (ibv_qp_to_qp_ex(&qp.ibv))
			return true;
	}
	return false;
}

/* The real name of the file ends with rdma-core's release, as in libibverbs.so.1.14.44.0. */
static void refuse_library(void)
{
	char path[PATH_MAX];
	Dl_info info;

	if (!dladdr(ibv_open_device, &info) || !realpath(info.dli_fname, path))
		snprintf(path, sizeof(path), "this libibverbs");
	braid_warn(
		"verbs programs will find no Braid device, because Braid " BRAID_VERSION
		" does not know the private ABI of %s (use rdma-core 34 to 65, or a later Braid)",
		path);
}

__attribute__((constructor)) static void register_driver(void)
{
	static const int abis[] = { KNOWN_ABIS };
	void (*add_driver)(const struct driver *driver) = NULL;

	for (size_t i = 0; i < ARRAY_SIZE(abis) && !add_driver; i++) {
		char name[40];

		snprintf(name, sizeof(name), "verbs_register_driver_%d", abis[i]);
		add_driver = dlsym(RTLD_DEFAULT, name);
	}
	library.alloc_context = dlsym(RTLD_DEFAULT, "_verbs_init_and_alloc_context");
	library.set_ops = dlsym(RTLD_DEFAULT, "verbs_set_ops");
	library.uninit_context = dlsym(RTLD_DEFAULT, "verbs_uninit_context");
	library.is_known = add_driver && library.alloc_context && library.set_ops &&
			   library.uninit_context && probe_context() && probe_qp();
	if (library.is_known)
		add_driver(&driver);
	else
		refuse_library();
}
