/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The ABI of ncclNetPlugin_v6 in a Neuron build of aws-ofi-nccl, as far as the tests use it. */
#ifndef BRAID_TESTS_NCCL_NCCL_NET_H
#define BRAID_TESTS_NCCL_NCCL_NET_H

#include <stddef.h>

#define NCCL_HOST_MEMORY 1
#define NCCL_HANDLE_SIZE 128
#define NCCL_LEVEL_INFO 3

typedef void nccl_logger(int level, unsigned long subsystems, const char *file, int line,
			 const char *format, ...);

/*
 * Each function returns zero for success. One that would block succeeds, and sets its output to
 * NULL.
 */
struct nccl_net {
	const char *name;
	int (*init)(nccl_logger *logger);
	int (*fini)(void);
	int (*devices)(int *count);
	void *getProperties;
	int (*listen)(int device, void *handle, void **listen_comm);
	int (*connect)(int device, void *handle, void **send_comm);
	int (*accept)(void *listen_comm, void **recv_comm);
	int (*regMr)(void *comm, void *data, size_t size, int type, void **mr);
	void *regMrDmaBuf;
	int (*deregMr)(void *comm, void *mr);
	int (*isend)(void *send_comm, void *data, int size, int tag, void *mr, void **request);
	int (*irecv)(void *recv_comm, int count, void **buffers, int *sizes, int *tags, void **mrs,
		     void **request);
	int (*iflush)(void *recv_comm, int count, void **buffers, int *sizes, void **mrs,
		      void **request);
	int (*test)(void *request, int *done, int *sizes);
	int (*closeSend)(void *send_comm);
	int (*closeRecv)(void *recv_comm);
	int (*closeListen)(void *listen_comm);
};

#endif
