// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/verbs/hca.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>

#include "tests/harness/pages.h"

#define MAX_DEVICES 8

struct kept {
	void *object;
	int (*destroy)(void *object);
	struct kept *older;
};

static struct kept *newest;

void release(void *object)
{
	struct kept **link = &newest, *kept;

	while (*link && (*link)->object != object)
		link = &(*link)->older;
	kept = *link;
	ASSERT(kept);
	*link = kept->older;
	ASSERT_OK(kept->destroy(object));
	free(kept);
}

static void release_all(void)
{
	while (newest)
		release(newest->object);
}

static void *keep(void *object, int (*destroy)(void *object), const char *kind)
{
	struct kept *kept;

	if (!object)
		fail("cannot make the %s: %s", kind, strerror(errno));
	kept = malloc(sizeof(*kept));
	ASSERT(kept);
	*kept = (struct kept){ object, destroy, newest };
	newest = kept;
	return object;
}

#define DEFINE_KEEP(kind, type, destroy)                  \
	static int destroy_##kind(void *object)           \
	{                                                 \
		return destroy(object);                   \
	}                                                 \
	struct type *keep_##kind(struct type *kind)       \
	{                                                 \
		return keep(kind, destroy_##kind, #kind); \
	}

DEFINE_KEEP(pd, ibv_pd, ibv_dealloc_pd)
DEFINE_KEEP(mr, ibv_mr, ibv_dereg_mr)
DEFINE_KEEP(cq, ibv_cq, ibv_destroy_cq)
DEFINE_KEEP(qp, ibv_qp, ibv_destroy_qp)
DEFINE_KEEP(ah, ibv_ah, ibv_destroy_ah)
DEFINE_KEEP(srq, ibv_srq, ibv_destroy_srq)
DEFINE_KEEP(channel, ibv_comp_channel, ibv_destroy_comp_channel)

static int close_context(void *context)
{
	return ibv_close_device(context);
}

static int free_memory(void *memory)
{
	free(memory);
	return 0;
}

void *memory_new(size_t size)
{
	void *memory = NULL;

	ASSERT(!posix_memalign(&memory, PAGE, size));
	return keep(memset(memory, 0, size), free_memory, "buffer");
}

static struct ibv_context *open_next_device(void)
{
	static int opened;
	struct ibv_device **devices = ibv_get_device_list(NULL), *ours[MAX_DEVICES];
	struct ibv_context *context;
	int count = 0;

	ASSERT(devices);
	for (int i = 0; devices[i] && count < MAX_DEVICES; i++) {
		if (!strncmp(ibv_get_device_name(devices[i]), "braid", strlen("braid")))
			ours[count++] = devices[i];
	}
	ASSERT(count);
	context = keep(ibv_open_device(ours[opened % count]), close_context, "context");
	ibv_free_device_list(devices);
	/* Exit handlers run newest first, so this one precedes any that the provider has set. */
	if (!opened++)
		ASSERT_OK(atexit(release_all));
	return context;
}

struct hca *hca_open(void)
{
	struct hca *hca = memory_new(sizeof(*hca));

	hca->context = open_next_device();
	hca->pd = keep_pd(ibv_alloc_pd(hca->context));
	ASSERT_OK(ibv_query_gid(hca->context, PORT, 0, &hca->gid));
	ASSERT_OK(ibv_query_device(hca->context, &hca->limits));
	return hca;
}

struct ibv_mr *mr_new(struct ibv_pd *pd, size_t size, int access)
{
	return keep_mr(ibv_reg_mr(pd, memory_new(size), size, access));
}

struct ibv_cq *cq_new(struct hca *hca, int depth, struct ibv_comp_channel *channel)
{
	return keep_cq(ibv_create_cq(hca->context, depth, hca, channel, 0));
}

struct ibv_srq *srq_new(struct ibv_pd *pd, uint32_t depth, uint32_t sges)
{
	struct ibv_srq_init_attr init = { .attr = { .max_wr = depth, .max_sge = sges } };

	return keep_srq(ibv_create_srq(pd, &init));
}

struct ibv_ah_attr route_to(const union ibv_gid *gid)
{
	return (struct ibv_ah_attr){ .grh = { .dgid = *gid, .hop_limit = 64 },
				     .is_global = 1,
				     .port_num = PORT };
}

void assert_unwritten(const void *buffer, size_t size)
{
	for (size_t i = 0; i < size; i++) {
		if (((const uint8_t *)buffer)[i])
			fail("byte %zu of %zu was written", i, size);
	}
}

bool has_input(int fd)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, 0) == 1;
}

void set_nonblocking(int fd)
{
	ASSERT_OK(fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK));
}

void expect_async(struct hca *hca, enum ibv_event_type type, const void *element)
{
	struct ibv_async_event event;

	ASSERT_OK(ibv_get_async_event(hca->context, &event));
	ibv_ack_async_event(&event);
	if (event.event_type != type)
		fail("the event is \"%s\", not \"%s\"", ibv_event_type_str(event.event_type),
		     ibv_event_type_str(type));
	ASSERT(!element || element == event.element.qp);
}

void expect_no_async(struct hca *hca)
{
	struct ibv_async_event event;

	if (!has_input(hca->context->async_fd) || ibv_get_async_event(hca->context, &event))
		return;
	ibv_ack_async_event(&event);
	fail("unexpected event \"%s\"", ibv_event_type_str(event.event_type));
}
