// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The tables that NCCL and RCCL look up, one for each version of their interfaces. */
#include "provider/nccl/collnet.h"
#include "provider/nccl/comm.h"
#include "provider/nccl/log.h"
#include "provider/nccl/mr.h"
#include "provider/nccl/plugin.h"
#include "provider/nccl/request.h"
#include "provider/nccl/transfer.h"

#define EXPORTED __attribute__((visibility("default")))
#define NAME "Braid"
/* This is a power of two below MAX_MESSAGE. NCCL splits what is longer. */
#define MAX_REQUEST (1024 * MIB)
#define MAX_PARTS 16

static enum nccl_result init_v10(nccl_logger *logger, void *profiler)
{
	return plugin_init(logger);
}

/* The rails serve all of a process's communicators, so a context holds nothing. */
static enum nccl_result init_collnet_v11(void **context, uint64_t id, nccl_logger *logger)
{
	*context = rails;
	return plugin_init(logger);
}

static enum nccl_result init_v11(void **context, uint64_t id, void *config, nccl_logger *logger,
				 void *profiler)
{
	return init_collnet_v11(context, id, logger);
}

static enum nccl_result finalize(void *context)
{
	return NCCL_SUCCESS;
}

/* NCCL describes the traffic to come, which changes nothing here. */
static enum nccl_result set_attributes(void *context, void *attributes)
{
	return NCCL_SUCCESS;
}

static enum nccl_result devices(int *count)
{
	*count = NCCL_DEVICES;
	return NCCL_SUCCESS;
}

/* With no PCI path, NCCL takes the device to be equally near to every GPU. */
#define PROPERTIES_V7                                                               \
	.name = plugin_device_name(device), .guid = device, .pointer_kinds = kinds, \
	.link = { .speed_mbps = plugin_speed_mbps(),                                \
		  .max_comms = MAX_COMMS,                                           \
		  .max_grouped_receives = MAX_GROUPED_RECEIVES }
#define PROPERTIES_V9 \
	PROPERTIES_V7, .merged_count = 1, .max_send = MAX_REQUEST, .max_collective = MAX_REQUEST

/* CollNet takes only host memory, because the CPU copies a rank's own block of an allgather. */
#define DEFINE_PROPERTIES(version, ...)                                                           \
	static enum nccl_result describe_v##version(int device, void *to, int kinds)              \
	{                                                                                         \
		if (device < 0 || device >= NCCL_DEVICES)                                         \
			return nccl_fail(NCCL_INVALID_ARGUMENT, "there is no device %d", device); \
		*(struct nccl_properties_v##version *)to =                                        \
			(struct nccl_properties_v##version){ __VA_ARGS__ };                       \
		return NCCL_SUCCESS;                                                              \
	}                                                                                         \
	static enum nccl_result net_properties_v##version(int device, void *to)                   \
	{                                                                                         \
		return describe_v##version(                                                       \
			device, to,                                                               \
			NCCL_PTR_HOST | (plugin_takes_dmabufs() ? NCCL_PTR_DMABUF : 0));          \
	}                                                                                         \
	static enum nccl_result collnet_properties_v##version(int device, void *to)               \
	{                                                                                         \
		return describe_v##version(device, to, NCCL_PTR_HOST);                            \
	}

DEFINE_PROPERTIES(7, PROPERTIES_V7)
DEFINE_PROPERTIES(8, PROPERTIES_V7)
DEFINE_PROPERTIES(9, PROPERTIES_V9)
DEFINE_PROPERTIES(11, PROPERTIES_V9, .max_multi_request = 1)
DEFINE_PROPERTIES(12, PROPERTIES_V9, .max_multi_request = 1, .rail = -1, .plane = -1)

static enum nccl_result listen_v7(int device, void *bytes, void **listener)
{
	struct nccl_handle handle;
	enum nccl_result result = comm_listen(&handle, listener);

	if (!result)
		memcpy(bytes, &handle, sizeof(handle));
	return result;
}

static enum nccl_result listen_v11(void *context, int device, void *handle, void **listener)
{
	return listen_v7(device, handle, listener);
}

static enum nccl_result connect_v7(int device, void *handle, void **comm, void **offload)
{
	return comm_connect(handle, comm);
}

static enum nccl_result connect_v10(int device, void *config, void *handle, void **comm,
				    void **offload)
{
	return comm_connect(handle, comm);
}

static enum nccl_result connect_v11(void *context, int device, void *handle, void **comm,
				    void **offload)
{
	return comm_connect(handle, comm);
}

static enum nccl_result accept_v7(void *listener, void **comm, void **offload)
{
	return comm_accept(listener, comm);
}

static enum nccl_result reg_mr_v7(void *comm, void *data, int size, int kind, void **mr)
{
	return mr_register(comm, data, size, kind, mr);
}

static enum nccl_result isend_v7(void *comm, void *data, int size, int tag, void *mr,
				 void **request)
{
	return transfer_send(comm, data, size, tag, mr, request);
}

static enum nccl_result isend_v10(void *comm, void *data, size_t size, int tag, void *mr,
				  void *profile, void **request)
{
	return transfer_send(comm, data, size, tag, mr, request);
}

static enum nccl_result irecv_v7(void *comm, int count, void **data, int sizes[], int *tags,
				 void **mrs, void **request)
{
	size_t wide[MAX_GROUPED_RECEIVES];

	for (int i = 0; i < count && i < MAX_GROUPED_RECEIVES; i++)
		wide[i] = sizes[i];
	return transfer_receive(comm, count, data, wide, tags, mrs, request);
}

static enum nccl_result irecv_v10(void *comm, int count, void **data, size_t *sizes, int *tags,
				  void **mrs, void **profiles, void **request)
{
	return transfer_receive(comm, count, data, sizes, tags, mrs, request);
}

/* All memory that the NICs reach is RAM, in which data is visible before its CQE. */
static enum nccl_result iflush(void *comm, int count, void **data, int *sizes, void **mrs,
			       void **request)
{
	*request = NULL;
	return NCCL_SUCCESS;
}

#define MR_CALLS(reg, dereg) .reg_mr = (reg), .reg_dmabuf = mr_register_dmabuf, .dereg_mr = (dereg)
#define NET(version, reg)                                                                          \
	.name = NAME, .devices = devices, .properties = net_properties_v##version,                 \
	.accept = accept_v7, MR_CALLS(reg, mr_deregister), .iflush = iflush, .test = request_test, \
	.close_send = comm_close, .close_recv = comm_close, .close_listen = comm_close
#define NET_V7_CALLS .init = plugin_init, .listen = listen_v7, .connect = connect_v7
#define NET_V11_CALLS                                                                       \
	.init = init_v11, .listen = listen_v11, .connect = connect_v11, .isend = isend_v10, \
	.irecv = irecv_v10, .finalize = finalize, .set_attributes = set_attributes

/* NCCL declares these tables writable, so they are not const. */
EXPORTED struct nccl_net_v7 ncclNetPlugin_v7 = { NET(7, reg_mr_v7), NET_V7_CALLS, .isend = isend_v7,
						 .irecv = irecv_v7 };
EXPORTED struct nccl_net_v8 ncclNetPlugin_v8 = { NET(8, mr_register), NET_V7_CALLS,
						 .isend = isend_v7, .irecv = irecv_v7 };
EXPORTED struct nccl_net_v9 ncclNetPlugin_v9 = { NET(9, mr_register), NET_V7_CALLS,
						 .isend = transfer_send,
						 .irecv = transfer_receive };
EXPORTED struct nccl_net_v10 ncclNetPlugin_v10 = { NET(9, mr_register), .init = init_v10,
						   .listen = listen_v7, .connect = connect_v10,
						   .isend = isend_v10,	.irecv = irecv_v10 };
EXPORTED struct nccl_net_v11 ncclNetPlugin_v11 = { NET(11, mr_register), NET_V11_CALLS };
EXPORTED struct nccl_net_v11 ncclNetPlugin_v12 = { NET(12, mr_register), NET_V11_CALLS };

static enum nccl_result collnet_listen_v7(int device, void *handle, void **listener)
{
	return collnet_listen(handle, listener);
}

static enum nccl_result collnet_listen_v11(void *context, int device, void *handle, void **listener)
{
	return collnet_listen(handle, listener);
}

static enum nccl_result allreduce_v7(void *comm, void *source, void *result, int count,
				     enum nccl_type type, enum nccl_op op, void *source_mr,
				     void *result_mr, void **request)
{
	return collnet_allreduce(comm, source, result, count, type, op, source_mr, result_mr,
				 request);
}

static enum nccl_result widen(const struct nccl_part_v8 *parts, int count,
			      struct nccl_part_v9 wide[MAX_PARTS])
{
	if (count > MAX_PARTS)
		return nccl_fail(NCCL_INVALID_ARGUMENT, "a window has over %d parts", MAX_PARTS);
	for (int i = 0; i < count; i++)
		wide[i] = (struct nccl_part_v9){ parts[i].mr, parts[i].data, parts[i].size };
	return NCCL_SUCCESS;
}

static enum nccl_result allgather_v8(void *comm, void *source, int count,
				     struct nccl_part_v8 parts[], size_t rank_size, size_t offset,
				     size_t size, void *source_mr, void **request)
{
	struct nccl_part_v9 wide[MAX_PARTS];

	return widen(parts, count, wide) ?:
		       collnet_allgather(comm, source, count, wide, rank_size, offset, size,
					 source_mr, request);
}

static enum nccl_result reduce_scatter_v8(void *comm, int count, struct nccl_part_v8 parts[],
					  void *result, size_t rank_size, size_t offset,
					  size_t size, enum nccl_type type, enum nccl_op op,
					  void *result_mr, void **request)
{
	struct nccl_part_v9 wide[MAX_PARTS];

	return widen(parts, count, wide) ?:
		       collnet_reduce_scatter(comm, count, wide, result, rank_size, offset, size,
					      type, op, result_mr, request);
}

static enum nccl_result collnet_flush(void *comm, void *data, int size, void *mr, void **request)
{
	return iflush(comm, 1, &data, &size, &mr, request);
}

#define COLLNET(version, reg)                                                                  \
	.name = NAME, .devices = collnet_devices, .properties = collnet_properties_v##version, \
	.connect = collnet_connect, .reduce_support = collnet_reduce_support,                  \
	MR_CALLS(reg, collnet_deregister), .iflush = collnet_flush, .test = request_test,      \
	.close = collnet_close, .close_listen = comm_close
#define COLLNET_V7_START .init = plugin_init, .listen = collnet_listen_v7
#define COLLNET_V11_START \
	.init = init_collnet_v11, .listen = collnet_listen_v11, .finalize = finalize
#define COLLNET_V9_CALLS                                                  \
	.iallreduce = collnet_allreduce, .iallgather = collnet_allgather, \
	.ireducescatter = collnet_reduce_scatter

EXPORTED struct nccl_collnet_v7 ncclCollNetPlugin_v7 = { COLLNET(7, reg_mr_v7), COLLNET_V7_START,
							 .iallreduce = allreduce_v7 };
EXPORTED struct nccl_collnet_v8 ncclCollNetPlugin_v8 = { COLLNET(8, mr_register), COLLNET_V7_START,
							 .iallreduce = allreduce_v7,
							 .iallgather = allgather_v8,
							 .ireducescatter = reduce_scatter_v8 };
EXPORTED struct nccl_collnet_v9 ncclCollNetPlugin_v9 = { COLLNET(9, mr_register), COLLNET_V7_START,
							 COLLNET_V9_CALLS };
EXPORTED struct nccl_collnet_v9 ncclCollNetPlugin_v10 = { COLLNET(9, mr_register), COLLNET_V7_START,
							  COLLNET_V9_CALLS };
EXPORTED struct nccl_collnet_v11 ncclCollNetPlugin_v11 = { COLLNET(11, mr_register),
							   COLLNET_V11_START, COLLNET_V9_CALLS };
EXPORTED struct nccl_collnet_v11 ncclCollNetPlugin_v12 = { COLLNET(12, mr_register),
							   COLLNET_V11_START, COLLNET_V9_CALLS };
