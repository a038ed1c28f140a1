// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The front adds braid_soft0 to libibverbs's devices. It replaces only the calls that go to sysfs or
 * the kernel without asking the provider, and passes them on for every other device.
 *
 * This library must come before libibverbs in the search order. Usually the libibverbs.so.1 that
 * braid-run puts on LD_LIBRARY_PATH sees to that: it has no code, and depends on this library and
 * then on the system's. A program that brings its own libibverbs gets this library by LD_PRELOAD.
 * It may thus be in any process, so it links only the C library and does nothing until it is called.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/base.h"
#include "provider/verbs/front/ucx.h"
#include "provider/verbs/soft_verbs.h"
#include "uapi/braid_verbs.h"

#define EXPORT __attribute__((visibility("default")))
#define REAL(name) ((__typeof__(name) *)dlsym(real_library(), #name))

#define PORT 1
#define DEFAULT_PKEY 0xffff
#define SYSFS_GID_TYPE_IB_ROCE_V1 0

/* The installed headers lack this call, but ibv_devinfo, perftest and pyverbs make it. */
int ibv_query_gid_type(struct ibv_context *context, uint8_t port, unsigned int index, int *type);

static const struct braid_soft_verbs *provider;
static struct ibv_device *_Atomic soft_device;
static _Atomic __be64 soft_guid;

/*
 * The name libibverbs.so.1 may be Braid's, and RTLD_NEXT misses a library that was opened with
 * RTLD_LOCAL. The real library is the one that has a call which the front does not replace.
 */
static void *real_library(void)
{
	static void *_Atomic real;
	void *named;
	Dl_info info;

	if (real)
		return real;
	named = dlopen("libibverbs.so.1", RTLD_NOW);
	if (named && dladdr(dlsym(named, "ibv_open_device"), &info))
		real = dlopen(info.dli_fname, RTLD_NOW | RTLD_NOLOAD);
	return real;
}

/* Loading the provider also registers its driver, so a PCI device needs no driver file. */
static void load_provider(void)
{
	char *path = NULL;
	void *library;
	Dl_info info;

	if (!dladdr(load_provider, &info) ||
	    asprintf(&path, "%.*s../../" BRAID_VERBS_SONAME,
		     (int)(basename(info.dli_fname) - info.dli_fname), info.dli_fname) < 0)
		return;
	library = dlopen(path, RTLD_NOW);
	free(path);
	provider = library ? dlsym(library, "braid_soft_verbs") : NULL;
	if (provider)
		soft_device = provider->device();
	else
		fprintf(stderr, "braid: cannot load the verbs provider: %s (install Braid again)\n",
			dlerror());
}

static bool is_soft(const struct ibv_context *context)
{
	return context->device == soft_device;
}

static bool is_in_library(const void *address, const char *prefix)
{
	Dl_info info;

	return dladdr(address, &info) && !strncmp(basename(info.dli_fname), prefix, strlen(prefix));
}

/*
 * Some libraries open every device as they start, and can use none that the kernel lacks. Opening a
 * soft NIC would cost each libfabric job time and a UDP port. libibverbs itself lists devices for
 * ibv_import_device(), which would crash on this one. NCCL, which PyTorch may contain, prefers any
 * verbs device to sockets, and so would change its network unasked.
 */
static bool is_hidden_from(const void *caller)
{
	static const char *const libraries[] = {
		"libfabric.so",	    "librdmacm.so",    "libibverbs.so", "libefa-fi.so",
		"libpsm3-fi.so",    "libverbs-fi.so",  "libnccl.so",	"librccl.so",
		"libtorch_cuda.so", "libtorch_hip.so",
	};

	for (size_t i = 0; i < ARRAY_SIZE(libraries); i++) {
		if (is_in_library(caller, libraries[i]))
			return true;
	}
	return false;
}

static bool find_soft_device(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	__be64 guid;

	pthread_once(&once, load_provider);
	if (!soft_device || !provider->find_nic(&guid))
		return false;
	soft_guid = guid;
	return true;
}

/* The soft NIC goes first, because that is the device which programs take by default. */
EXPORT struct ibv_device **ibv_get_device_list(int *num_devices)
{
	const void *caller = __builtin_return_address(0);
	struct ibv_device **real, **list;
	int real_count = 0;

	if (num_devices)
		*num_devices = 0;
	if (!real_library()) {
		errno = ENOSYS;
		return NULL;
	}
	if (is_hidden_from(caller) || !find_soft_device())
		return REAL(ibv_get_device_list)(num_devices);
	if (is_in_library(caller, "libuct_ib"))
		ucx_supply_device_node(caller, soft_device->dev_name);

	/* This fails if the kernel has no RDMA. */
	real = REAL(ibv_get_device_list)(&real_count);
	list = reallocarray(real, real_count + 2, sizeof(struct ibv_device *));
	if (!list) {
		if (real)
			REAL(ibv_free_device_list)(real);
		errno = ENOMEM;
		return NULL;
	}
	memmove(list + 1, list, real_count * sizeof(struct ibv_device *));
	list[0] = soft_device;
	list[real_count + 1] = NULL;
	provider->hold_device(soft_device);
	if (num_devices)
		*num_devices = real_count + 1;
	return list;
}

EXPORT __be64 ibv_get_device_guid(struct ibv_device *device)
{
	return device == soft_device ? soft_guid : REAL(ibv_get_device_guid)(device);
}

/* The port has one GID and one P_Key. Returns 0, or -1 with errno set. */
static int check_index(uint32_t port, uint32_t index)
{
	if (port == PORT && !index)
		return 0;
	errno = EINVAL;
	return -1;
}

EXPORT int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
	if (!is_soft(context))
		return REAL(ibv_query_gid)(context, port, index, gid);
	if (check_index(port, index))
		return -1;
	provider->query_gid(context, gid);
	return 0;
}

EXPORT int ibv_query_gid_type(struct ibv_context *context, uint8_t port, unsigned int index,
			      int *type)
{
	if (!is_soft(context))
		return REAL(ibv_query_gid_type)(context, port, index, type);
	if (check_index(port, index))
		return -1;
	*type = SYSFS_GID_TYPE_IB_ROCE_V1;
	return 0;
}

EXPORT int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index,
			     struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
	if (!is_soft(context))
		return REAL(_ibv_query_gid_ex)(context, port, index, entry, flags, entry_size);
	if (check_index(port, index) || flags || entry_size < sizeof(*entry))
		return EINVAL;
	memset(entry, 0, entry_size);
	entry->port_num = PORT;
	entry->gid_type = IBV_GID_TYPE_IB;
	provider->query_gid(context, &entry->gid);
	return 0;
}

EXPORT ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
				    size_t max_entries, uint32_t flags, size_t entry_size)
{
	if (!is_soft(context))
		return REAL(_ibv_query_gid_table)(context, entries, max_entries, flags, entry_size);
	if (!max_entries || _ibv_query_gid_ex(context, PORT, 0, entries, flags, entry_size))
		return -EINVAL;
	return 1;
}

EXPORT int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey)
{
	if (!is_soft(context))
		return REAL(ibv_query_pkey)(context, port, index, pkey);
	if (check_index(port, index))
		return -1;
	*pkey = htobe16(DEFAULT_PKEY);
	return 0;
}

/* A soft context's cmd_fd is the only kind that is open with O_PATH. */
EXPORT struct ibv_context *ibv_import_device(int cmd_fd)
{
	int flags = fcntl(cmd_fd, F_GETFL);

	if (flags < 0 || !(flags & O_PATH))
		return REAL(ibv_import_device)(cmd_fd);
	errno = EOPNOTSUPP;
	return NULL;
}

EXPORT struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	return is_soft(context) ? provider->create_channel(context) :
				  REAL(ibv_create_comp_channel)(context);
}

EXPORT int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	return is_soft(channel->context) ? provider->destroy_channel(channel) :
					   REAL(ibv_destroy_comp_channel)(channel);
}

/*
 * The real versions of the remaining calls use the queries above. They do not reach the front's if
 * libibverbs was linked with -Bsymbolic-functions, as Ubuntu's is.
 */

EXPORT int ibv_get_pkey_index(struct ibv_context *context, uint8_t port, __be16 pkey)
{
	if (!is_soft(context))
		return REAL(ibv_get_pkey_index)(context, port, pkey);
	if (pkey == htobe16(DEFAULT_PKEY))
		return check_index(port, 0);
	errno = ENOENT;
	return -1;
}

EXPORT int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port, struct ibv_wc *wc,
			       struct ibv_grh *grh, struct ibv_ah_attr *attr)
{
	union ibv_gid own;
	uint32_t word;

	if (!is_soft(context) || !(wc->wc_flags & IBV_WC_GRH))
		return REAL(ibv_init_ah_from_wc)(context, port, wc, grh, attr);
	word = be32toh(grh->version_tclass_flow);
	if (word >> 28 != 6 || grh->next_hdr != BRAID_GRH_NEXT_HEADER) {
		errno = EPROTONOSUPPORT;
		return -1;
	}
	provider->query_gid(context, &own);
	if (port != PORT || memcmp(own.raw, grh->dgid.raw, sizeof(own.raw))) {
		errno = EINVAL;
		return -1;
	}
	*attr = (struct ibv_ah_attr){
		.grh = { .dgid = grh->sgid,
			 .flow_label = word & 0xfffff,
			 .hop_limit = grh->hop_limit,
			 .traffic_class = word >> 20 & 0xff },
		.dlid = wc->slid,
		.sl = wc->sl,
		.src_path_bits = wc->dlid_path_bits,
		.is_global = 1,
		.port_num = port,
	};
	return 0;
}

EXPORT struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc,
					    struct ibv_grh *grh, uint8_t port)
{
	struct ibv_ah_attr attr;

	if (!is_soft(pd->context))
		return REAL(ibv_create_ah_from_wc)(pd, wc, grh, port);
	if (ibv_init_ah_from_wc(pd->context, port, wc, grh, &attr))
		return NULL;
	return REAL(ibv_create_ah)(pd, &attr);
}
