/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Endpoints, each with a domain of its own, and the operations posted on them. */
#ifndef BRAID_TESTS_ENDPOINT_H
#define BRAID_TESTS_ENDPOINT_H

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

#include "tests/programs/harness/promise.h"

#define API_VERSION FI_VERSION(1, 9)
#define MAX_PEERS 16

struct name {
	uint8_t bytes[64];
};

/* What progress() does with an endpoint's completion queue. */
enum polling {
	POLL_AND_READ,
	POLL_ONLY,
	POLL_NEVER
};

struct endpoint {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	struct name name;

	struct {
		struct name name;
		fi_addr_t address;
	} peers[MAX_PEERS];
	size_t peer_count;
	enum polling polling;
	struct op *ops;
	struct endpoint *next;
};

/* An operation's context. It lasts as long as its endpoint, so a second completion is caught. */
struct op {
	struct fi_context2 context;
	bool done;
	struct fi_cq_err_entry result; /* err is zero for a success */
	char why[160]; /* of a failure */
	uint8_t *buffer;
	size_t size;
	struct op *next;
};

/* What Open MPI's OFI MTL asks for. FI_PROVIDER chooses the provider. */
struct fi_info *open_mpi_hints(void);

/* Sets up as Open MPI does. The first frees the hints; the second uses Open MPI's. */
struct endpoint *endpoint_open_with(struct fi_info *hints);
struct endpoint *endpoint_open(void);
/* Stops short of fi_enable(), so that more can be bound. */
struct endpoint *endpoint_prepare(struct fi_info *hints);
struct endpoint *endpoint_prepare_with_cq(struct fi_info *hints, struct fi_cq_attr *cq_attr);
/* Sets the size of the completion queues of endpoints that are opened from now on. */
void endpoint_use_cq_size(size_t size);
void endpoint_close(struct endpoint *endpoint);
void endpoint_close_all(void);
/* For a forked child: progress() and endpoint_close_all() leave those open so far alone. */
void endpoint_forget_all(void);

/* Inserts the name on first use, so until then its owner is an unknown sender. */
fi_addr_t address_of(struct endpoint *endpoint, const struct name *name);

/* Reads the completion queue of every open endpoint once. */
void progress(void);
/* Makes progress() keep the processor when it finds nothing, and so make no system call. */
void progress_never_yields(void);

/* Waits for an entry of a tagged queue that progress() does not read. err is zero for a success. */
struct fi_cq_err_entry next_entry(struct fid_cq *cq);

/* Makes a call until it stops returning -FI_EAGAIN, and requires success. */
#define post(call)                                          \
	do {                                                \
		ssize_t posted;                             \
		while ((posted = (call)) == -FI_EAGAIN)     \
			progress();                         \
		must_at(__FILE__, __LINE__, #call, posted); \
	} while (0)

/* Has a buffer of size bytes, which is NULL if that is zero, followed by guard bytes. */
struct op *op_new(struct endpoint *endpoint, size_t size);
/* Waits for the completion, and returns its error: zero or positive. */
int op_wait(struct op *op);
/* Requires that nothing was written beyond the first bytes of the buffer, and frees it. */
void op_release(struct op *op, size_t written);

#endif
