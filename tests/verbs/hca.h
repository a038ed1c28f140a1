/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Opens verbs devices and makes their simpler objects. Failures fail the test. */
#ifndef BRAID_TESTS_VERBS_HCA_H
#define BRAID_TESTS_VERBS_HCA_H

#include <errno.h>
#include <infiniband/verbs.h>
#include <string.h>

#include "tests/harness/pattern.h"
#include "tests/harness/test.h"

#define PORT 1
#define REMOTE_ACCESS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)
#define FULL_ACCESS (IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS)

/* Asserts that a verb returns NULL and sets errno to the error. */
#define ASSERT_REFUSED(call, error) (errno = 0, ASSERT(!(call)), ASSERT_EQUAL(errno, error))

struct hca {
	struct ibv_context *context;
	struct ibv_pd *pd;
	union ibv_gid gid;
	struct ibv_device_attr limits;
};

/*
 * Each call opens another NIC, so that packets cross the link. Every context of the soft device is
 * a NIC of its own, and a guest's PCI devices are taken in turn.
 */
struct hca *hca_open(void);

/*
 * These keep an object until release() or the end of the process, which destroys the newest first
 * and asserts success. The functions in these headers keep whatever they make.
 */
struct ibv_pd *keep_pd(struct ibv_pd *pd);
struct ibv_mr *keep_mr(struct ibv_mr *mr);
struct ibv_cq *keep_cq(struct ibv_cq *cq);
struct ibv_qp *keep_qp(struct ibv_qp *qp);
struct ibv_ah *keep_ah(struct ibv_ah *ah);
struct ibv_srq *keep_srq(struct ibv_srq *srq);
struct ibv_comp_channel *keep_channel(struct ibv_comp_channel *channel);
void release(void *object);

/* Returns zeroed memory that is kept, and starts on a page boundary. */
void *memory_new(size_t size);
struct ibv_mr *mr_new(struct ibv_pd *pd, size_t size, int access);
struct ibv_cq *cq_new(struct hca *hca, int depth, struct ibv_comp_channel *channel);
struct ibv_srq *srq_new(struct ibv_pd *pd, uint32_t depth, uint32_t sges);
struct ibv_ah_attr route_to(const union ibv_gid *gid);

void assert_unwritten(const void *buffer, size_t size);
bool has_input(int fd);
void set_nonblocking(int fd);

/* Waits for the next asynchronous event, which must be this one about this QP or SRQ. */
void expect_async(struct hca *hca, enum ibv_event_type type, const void *element);
void expect_no_async(struct hca *hca);

#endif
