/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The binary interface of NCCL's and RCCL's network plugins, in versions 7 (NCCL 2.19) to 12 (2.30).
 * A structure is named for the first version that has its layout. A call that would block succeeds,
 * and sets its output to NULL.
 */
#ifndef BRAID_PROVIDER_NCCL_ABI_H
#define BRAID_PROVIDER_NCCL_ABI_H

#include <assert.h>
#include <stddef.h>
#include <stdint.h>

#define NCCL_HANDLE_SIZE 128
#define NCCL_MAX_REQUESTS 32 /* that NCCL has outstanding on one communicator */

#define NCCL_PTR_HOST 0x1
#define NCCL_PTR_DMABUF 0x4

#define NCCL_LOG_WARN 2
#define NCCL_LOG_INFO 3
#define NCCL_LOG_NET 0x11 /* the subsystems INIT and NET */

enum nccl_result {
	NCCL_SUCCESS = 0,
	NCCL_SYSTEM_ERROR = 2,
	NCCL_INVALID_ARGUMENT = 4,
	NCCL_INVALID_USAGE = 5,
	NCCL_REMOTE_ERROR = 6,
};

enum nccl_op {
	NCCL_SUM,
	NCCL_PRODUCT,
	NCCL_MAX,
	NCCL_MIN,
	NCCL_OPS
};

enum nccl_type {
	NCCL_INT8,
	NCCL_UINT8,
	NCCL_INT32,
	NCCL_UINT32,
	NCCL_INT64,
	NCCL_UINT64,
	NCCL_FLOAT16,
	NCCL_FLOAT32,
	NCCL_FLOAT64,
	NCCL_BFLOAT16,
	NCCL_FLOAT8_E4M3,
	NCCL_FLOAT8_E5M2,
	NCCL_TYPES
};

typedef void nccl_logger(int level, unsigned long subsystems, const char *file, int line,
			 const char *format, ...);

/* Later versions insert fields after the first of these parts, and append others. */
#define NCCL_PROPERTIES_START \
	const char *name;     \
	const char *pci_path; \
	uint64_t guid;        \
	int pointer_kinds /* NCCL_PTR_* */

struct nccl_link_properties {
	int speed_mbps;
	int port;
	float latency_us;
	int max_comms;
	int max_grouped_receives;
	int offload_type, offload_version;
};

struct nccl_properties_v7 {
	NCCL_PROPERTIES_START;
	struct nccl_link_properties link;
};

struct nccl_properties_v8 {
	NCCL_PROPERTIES_START;
	int registration_is_global;
	struct nccl_link_properties link;
};

#define NCCL_PROPERTIES_V9(max_merged)    \
	NCCL_PROPERTIES_START;            \
	int registration_is_global;       \
	int forces_flush;                 \
	struct nccl_link_properties link; \
	int merged_count;                 \
	int merged[max_merged];           \
	size_t max_send, max_collective

struct nccl_properties_v9 {
	NCCL_PROPERTIES_V9(4);
};

struct nccl_properties_v11 {
	NCCL_PROPERTIES_V9(4);
	int max_multi_request;
};

struct nccl_properties_v12 {
	NCCL_PROPERTIES_V9(8);
	int max_multi_request;
	int16_t rail, plane;
};

/* The calls that have the same place and type in several versions of the net interface. */
#define NCCL_DEVICE_CALLS                        \
	enum nccl_result (*devices)(int *count); \
	enum nccl_result (*properties)(int device, void *properties)

#define NCCL_MR_CALLS(size_type)                                                                 \
	enum nccl_result (*reg_mr)(void *comm, void *data, size_type size, int kind, void **mr); \
	enum nccl_result (*reg_dmabuf)(void *comm, void *data, size_t size, int kind,            \
				       uint64_t offset, int fd, void **mr);                      \
	enum nccl_result (*dereg_mr)(void *comm, void *mr)

#define NCCL_NET_END                                                                           \
	enum nccl_result (*iflush)(void *comm, int count, void **data, int *sizes, void **mrs, \
				   void **request);                                            \
	enum nccl_result (*test)(void *request, int *done, int *sizes);                        \
	enum nccl_result (*close_send)(void *comm);                                            \
	enum nccl_result (*close_recv)(void *comm);                                            \
	enum nccl_result (*close_listen)(void *comm);                                          \
	void *get_device_mr, *irecv_consumed /* for offload to the GPU */

#define NCCL_NET_V7(mr_size_type, size_type)                                                 \
	const char *name;                                                                    \
	enum nccl_result (*init)(nccl_logger * logger);                                      \
	NCCL_DEVICE_CALLS;                                                                   \
	enum nccl_result (*listen)(int device, void *handle, void **listener);               \
	enum nccl_result (*connect)(int device, void *handle, void **comm, void **offload);  \
	enum nccl_result (*accept)(void *listener, void **comm, void **offload);             \
	NCCL_MR_CALLS(mr_size_type);                                                         \
	enum nccl_result (*isend)(void *comm, void *data, size_type size, int tag, void *mr, \
				  void **request);                                           \
	enum nccl_result (*irecv)(void *comm, int count, void **data, size_type sizes[],     \
				  int *tags, void **mrs, void **request);                    \
	NCCL_NET_END

struct nccl_net_v7 {
	NCCL_NET_V7(int, int);
};

struct nccl_net_v8 {
	NCCL_NET_V7(size_t, int);
};

struct nccl_net_v9 {
	NCCL_NET_V7(size_t, size_t);
	void *merge_devices;
};

#define NCCL_NET_V10_END                                                                        \
	enum nccl_result (*accept)(void *listener, void **comm, void **offload);                \
	NCCL_MR_CALLS(size_t);                                                                  \
	enum nccl_result (*isend)(void *comm, void *data, size_t size, int tag, void *mr,       \
				  void *profile, void **request);                               \
	enum nccl_result (*irecv)(void *comm, int count, void **data, size_t *sizes, int *tags, \
				  void **mrs, void **profiles, void **request);                 \
	NCCL_NET_END;                                                                           \
	void *merge_devices

struct nccl_net_v10 {
	const char *name;
	enum nccl_result (*init)(nccl_logger *logger, void *profiler);
	NCCL_DEVICE_CALLS;
	enum nccl_result (*listen)(int device, void *handle, void **listener);
	enum nccl_result (*connect)(int device, void *config, void *handle, void **comm,
				    void **offload);
	NCCL_NET_V10_END;
};

/* Version 12 differs only in its properties. */
struct nccl_net_v11 {
	const char *name;
	enum nccl_result (*init)(void **context, uint64_t id, void *config, nccl_logger *logger,
				 void *profiler);
	NCCL_DEVICE_CALLS;
	enum nccl_result (*listen)(void *context, int device, void *handle, void **listener);
	enum nccl_result (*connect)(void *context, int device, void *handle, void **comm,
				    void **offload);
	NCCL_NET_V10_END;
	enum nccl_result (*finalize)(void *context);
	enum nccl_result (*set_attributes)(void *context, void *attributes);
};

/* A part of the window of an allgather or a reduce-scatter. */
struct nccl_part_v8 {
	void *mr;
	void *data;
	uint32_t size;
};

struct nccl_part_v9 {
	void *mr;
	void *data;
	size_t size;
};

#define NCCL_COLLNET_START(mr_size_type, count_type)                                              \
	enum nccl_result (*connect)(void *handles[], int ranks, int rank, void *listener,         \
				    void **comm);                                                 \
	enum nccl_result (*reduce_support)(enum nccl_type type, enum nccl_op op, int *supported); \
	NCCL_MR_CALLS(mr_size_type);                                                              \
	enum nccl_result (*iallreduce)(void *comm, void *source, void *result, count_type count,  \
				       enum nccl_type type, enum nccl_op op, void *source_mr,     \
				       void *result_mr, void **request)

#define NCCL_COLLNET_WINDOWS(part_type)                                                            \
	enum nccl_result (*iallgather)(void *comm, void *source, int count, part_type parts[],     \
				       size_t rank_size, size_t offset, size_t size,               \
				       void *source_mr, void **request);                           \
	enum nccl_result (*ireducescatter)(void *comm, int count, part_type parts[], void *result, \
					   size_t rank_size, size_t offset, size_t size,           \
					   enum nccl_type type, enum nccl_op op, void *result_mr,  \
					   void **request)

#define NCCL_COLLNET_END                                                                        \
	enum nccl_result (*iflush)(void *comm, void *data, int size, void *mr, void **request); \
	enum nccl_result (*test)(void *request, int *done, int *size);                          \
	enum nccl_result (*close)(void *comm);                                                  \
	enum nccl_result (*close_listen)(void *comm)

#define NCCL_COLLNET_V7_INIT                            \
	const char *name;                               \
	enum nccl_result (*init)(nccl_logger * logger); \
	NCCL_DEVICE_CALLS;                              \
	enum nccl_result (*listen)(int device, void *handle, void **listener)

struct nccl_collnet_v7 {
	NCCL_COLLNET_V7_INIT;
	NCCL_COLLNET_START(int, int);
	NCCL_COLLNET_END;
};

struct nccl_collnet_v8 {
	NCCL_COLLNET_V7_INIT;
	NCCL_COLLNET_START(size_t, int);
	NCCL_COLLNET_WINDOWS(struct nccl_part_v8);
	NCCL_COLLNET_END;
};

/* Version 10 is the same. */
struct nccl_collnet_v9 {
	NCCL_COLLNET_V7_INIT;
	NCCL_COLLNET_START(size_t, size_t);
	NCCL_COLLNET_WINDOWS(struct nccl_part_v9);
	NCCL_COLLNET_END;
	void *merge_devices;
};

/* Version 12 differs only in its properties. */
struct nccl_collnet_v11 {
	const char *name;
	enum nccl_result (*init)(void **context, uint64_t id, nccl_logger *logger);
	NCCL_DEVICE_CALLS;
	enum nccl_result (*listen)(void *context, int device, void *handle, void **listener);
	NCCL_COLLNET_START(size_t, size_t);
	NCCL_COLLNET_WINDOWS(struct nccl_part_v9);
	NCCL_COLLNET_END;
	void *merge_devices;
	enum nccl_result (*finalize)(void *context);
};

/* These sizes were taken from NCCL 2.30's headers, on a 64-bit machine. */
static_assert(sizeof(struct nccl_properties_v7) == 56 && sizeof(struct nccl_properties_v8) == 64 &&
		      sizeof(struct nccl_properties_v9) == 104 &&
		      sizeof(struct nccl_properties_v11) == 112 &&
		      sizeof(struct nccl_properties_v12) == 128,
	      "NCCL's ABI");
static_assert(sizeof(struct nccl_net_v7) == 152 && sizeof(struct nccl_net_v8) == 152 &&
		      sizeof(struct nccl_net_v9) == 160 && sizeof(struct nccl_net_v10) == 160 &&
		      sizeof(struct nccl_net_v11) == 176,
	      "NCCL's ABI");
static_assert(sizeof(struct nccl_collnet_v7) == 120 && sizeof(struct nccl_collnet_v8) == 136 &&
		      sizeof(struct nccl_collnet_v9) == 144 &&
		      sizeof(struct nccl_collnet_v11) == 152,
	      "NCCL's ABI");

#endif
