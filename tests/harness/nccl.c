// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/harness/nccl.h"

#include <dlfcn.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct nccl_net_v11 net;
struct nccl_collnet_v11 collnet;
int nccl_version;
char last_warning[512];

static const void *net_table, *collnet_table;

#define NET(version) ((const struct nccl_net_v##version *)net_table)
#define COLLNET(version) ((const struct nccl_collnet_v##version *)collnet_table)

static __attribute__((format(printf, 5, 6))) void log_line(int level, unsigned long subsystems,
							   const char *file, int line,
							   const char *format, ...)
{
	char text[sizeof(last_warning)];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	printf("%s %s\n", level == NCCL_LOG_WARN ? "WARN" : "INFO", text);
	fflush(stdout);
	if (level == NCCL_LOG_WARN)
		memcpy(last_warning, text, sizeof(text));
}

static enum nccl_result old_listen(void *context, int device, void *handle, void **listener)
{
	return NET(7)->listen(device, handle, listener);
}

static enum nccl_result old_connect(void *context, int device, void *handle, void **comm,
				    void **offload)
{
	return nccl_version == 10 ? NET(10)->connect(device, NULL, handle, comm, offload) :
				    NET(7)->connect(device, handle, comm, offload);
}

static enum nccl_result old_reg_mr(void *comm, void *data, size_t size, int kind, void **mr)
{
	return NET(7)->reg_mr(comm, data, (int)size, kind, mr);
}

static enum nccl_result old_isend(void *comm, void *data, size_t size, int tag, void *mr,
				  void *profile, void **request)
{
	return nccl_version == 9 ? NET(9)->isend(comm, data, size, tag, mr, request) :
				   NET(7)->isend(comm, data, (int)size, tag, mr, request);
}

static enum nccl_result old_irecv(void *comm, int count, void **data, size_t *sizes, int *tags,
				  void **mrs, void **profiles, void **request)
{
	int narrow[8];

	for (int i = 0; i < count; i++)
		narrow[i] = (int)sizes[i];
	return nccl_version == 9 ? NET(9)->irecv(comm, count, data, sizes, tags, mrs, request) :
				   NET(7)->irecv(comm, count, data, narrow, tags, mrs, request);
}

/* Every version has the same calls in the same places, as far as version 7 goes. */
static enum nccl_result load_net(void)
{
	void *context;

	memcpy(&net, net_table, nccl_version < 11 ? sizeof(struct nccl_net_v7) : sizeof(net));
	if (nccl_version >= 11)
		return net.init(&context, 1, NULL, log_line, NULL);
	net.listen = old_listen;
	net.connect = old_connect;
	if (nccl_version == 10)
		return NET(10)->init(log_line, NULL);
	net.isend = old_isend;
	net.irecv = old_irecv;
	if (nccl_version == 7)
		net.reg_mr = old_reg_mr;
	return NET(7)->init(log_line);
}

static enum nccl_result old_collnet_listen(void *context, int device, void *handle, void **listener)
{
	return COLLNET(7)->listen(device, handle, listener);
}

static enum nccl_result old_collnet_reg_mr(void *comm, void *data, size_t size, int kind, void **mr)
{
	return COLLNET(7)->reg_mr(comm, data, (int)size, kind, mr);
}

static enum nccl_result old_allreduce(void *comm, void *source, void *result, size_t count,
				      enum nccl_type type, enum nccl_op op, void *source_mr,
				      void *result_mr, void **request)
{
	return COLLNET(7)->iallreduce(comm, source, result, (int)count, type, op, source_mr,
				      result_mr, request);
}

static void narrow_parts(const struct nccl_part_v9 *parts, int count, struct nccl_part_v8 *narrow)
{
	for (int i = 0; i < count; i++)
		narrow[i] = (struct nccl_part_v8){ parts[i].mr, parts[i].data, parts[i].size };
}

static enum nccl_result old_allgather(void *comm, void *source, int count,
				      struct nccl_part_v9 parts[], size_t rank_size, size_t offset,
				      size_t size, void *mr, void **request)
{
	struct nccl_part_v8 narrow[2];

	narrow_parts(parts, count, narrow);
	return COLLNET(8)->iallgather(comm, source, count, narrow, rank_size, offset, size, mr,
				      request);
}

static enum nccl_result old_reduce_scatter(void *comm, int count, struct nccl_part_v9 parts[],
					   void *result, size_t rank_size, size_t offset,
					   size_t size, enum nccl_type type, enum nccl_op op,
					   void *mr, void **request)
{
	struct nccl_part_v8 narrow[2];

	narrow_parts(parts, count, narrow);
	return COLLNET(8)->ireducescatter(comm, count, narrow, result, rank_size, offset, size,
					  type, op, mr, request);
}

static enum nccl_result load_collnet(void)
{
	void *context;

	memcpy(&collnet, collnet_table,
	       nccl_version == 7 ? sizeof(struct nccl_collnet_v7) :
	       nccl_version < 11 ? sizeof(struct nccl_collnet_v8) :
				   sizeof(collnet));
	if (nccl_version >= 11)
		return collnet.init(&context, 1, log_line);
	collnet.listen = old_collnet_listen;
	if (nccl_version <= 8) {
		collnet.iallreduce = old_allreduce;
		collnet.iallgather = nccl_version == 8 ? old_allgather : NULL;
		collnet.ireducescatter = nccl_version == 8 ? old_reduce_scatter : NULL;
	}
	if (nccl_version == 7) {
		collnet.reg_mr = old_collnet_reg_mr;
		collnet.iflush = COLLNET(7)->iflush;
		collnet.test = COLLNET(7)->test;
		collnet.close = COLLNET(7)->close;
		collnet.close_listen = COLLNET(7)->close_listen;
	}
	return COLLNET(7)->init(log_line);
}

static const void *find_table(void *library, const char *prefix)
{
	char name[64];
	void *table;

	snprintf(name, sizeof(name), "%s_v%d", prefix, nccl_version);
	table = dlsym(library, name);
	if (!table)
		fail("the plugin has no %s", name);
	return table;
}

enum nccl_result nccl_load(void)
{
	void *library = dlopen(getenv("NCCL_PLUGIN") ?: "", RTLD_NOW | RTLD_LOCAL);

	if (!library)
		fail("%s", dlerror());
	nccl_version = (int)strtol(getenv("NCCL_INTERFACE") ?: "12", NULL, 10);
	net_table = find_table(library, "ncclNetPlugin");
	collnet_table = find_table(library, "ncclCollNetPlugin");
	return load_net() ?: load_collnet();
}

/* The structure has its version's exact size, so ASan catches a write beyond it. */
#define READ_PROPERTIES(version)                                              \
	({                                                                    \
		struct nccl_properties_v##version all;                        \
		ASSERT_OK(net.properties(0, &all));                           \
		(struct properties){ all.name, all.pointer_kinds, all.link }; \
	})

struct properties nccl_properties(void)
{
	switch (nccl_version) {
	case 7:
		return READ_PROPERTIES(7);
	case 8:
		return READ_PROPERTIES(8);
	case 9:
	case 10:
		return READ_PROPERTIES(9);
	case 11:
		return READ_PROPERTIES(11);
	default:
		return READ_PROPERTIES(12);
	}
}

enum nccl_result nccl_wait(enum nccl_result (*test)(void *, int *, int *), void *request,
			   int *sizes)
{
	enum nccl_result result;
	int done;

	ASSERT(request);
	while (!(result = test(request, &done, sizes)) && !done)
		sched_yield();
	return result;
}
