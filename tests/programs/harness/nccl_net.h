/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The ABI of ncclNetPlugin_v6 in a Neuron build of aws-ofi-nccl, as far as the tests use it. */
#ifndef BRAID_TESTS_NCCL_NET_H
#define BRAID_TESTS_NCCL_NET_H

#include <stddef.h>

#define NCCL_HOST_MEMORY 1
#define NCCL_HANDLE_SIZE 128
#define NCCL_LEVEL_INFO 3

typedef void nccl_logger(int level, unsigned long subsystems, const char *file, int line,
			 const char *format, ...);

/* Each returns zero for success. One that cannot go on yet succeeds, and gives NULL. */
struct nccl_net {
	const char *name;
	int (*init)(nccl_logger *logger);
	int (*finish)(void);
	int (*count_devices)(int *count);
	void *get_properties;
	int (*listen)(int device, void *handle, void **listener);
	int (*connect)(int device, void *handle, void **sender);
	int (*accept)(void *listener, void **receiver);
	int (*register_memory)(void *end, void *start, size_t size, int kind, void **region);
	void *register_dmabuf;
	int (*deregister)(void *end, void *region);
	int (*send)(void *sender, void *start, int size, int tag, void *region, void **request);
	int (*receive)(void *receiver, int count, void **starts, int *sizes, int *tags,
		       void **regions, void **request);
	int (*flush)(void *receiver, int count, void **starts, int *sizes, void **regions,
		     void **request);
	int (*test)(void *request, int *done, int *sizes);
	int (*close_sender)(void *sender);
	int (*close_receiver)(void *receiver);
	int (*close_listener)(void *listener);
};

#endif
