/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * libfabric endpoints for test cases, and the operations posted on them.
 *
 * Each endpoint has its own fabric, domain, AV and CQ. On a guest with several PCI NICs,
 * endpoints are spread over the NICs. One thread can drive both ends of a transfer, because
 * every wait calls progress(), which polls all open endpoints.
 */
#ifndef BRAID_TESTS_HARNESS_ENDPOINT_H
#define BRAID_TESTS_HARNESS_ENDPOINT_H

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

#include "tests/harness/test.h"

#define API_VERSION FI_VERSION(1, 9)
#define MAX_PEERS 16

/* An endpoint's address, from fi_getname(). */
struct name {
	uint8_t bytes[64];
};

/* What progress() does with an endpoint's CQ. */
enum polling {
	POLL_AND_READ, /* makes progress, and completes each entry's struct op */
	POLL_ONLY, /* makes progress, and leaves the entries for the test to read */
	POLL_NEVER /* acts like an application that is not calling the provider */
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
	} peers[MAX_PEERS]; /* the names that address_of() has inserted */
	size_t peer_count;
	enum polling polling;
	bool injects_may_fail; /* progress() then ignores errors that have no context */
	struct op *ops; /* all from op_new(), to be freed with the endpoint */
	struct endpoint *next; /* in the list of open endpoints */
};

/*
 * The context of a posted operation. It lives as long as its endpoint, so that a second
 * completion for one operation is caught.
 */
struct op {
	struct fi_context2 context;
	bool done;
	struct fi_cq_err_entry result; /* result.err is zero for a success */
	char why[160]; /* fi_cq_strerror() of a failure */
	uint8_t *buffer;
	size_t size;
	struct op *next;
};

/*
 * Returns the hints that Open MPI's OFI MTL gives, but leaves the threading level to the
 * provider. If BRAID_TEST_THREAD_DOMAIN is set, they ask for FI_THREAD_DOMAIN. FI_PROVIDER
 * chooses the provider.
 */
struct fi_info *open_mpi_hints(void);

/* Opens and enables an endpoint as Open MPI does, and frees the hints. */
struct endpoint *endpoint_open_with(struct fi_info *hints);
/* Opens an endpoint with open_mpi_hints(). */
struct endpoint *endpoint_open(void);
/* These open an endpoint without fi_enable(), so that the caller can bind more to it. */
struct endpoint *endpoint_prepare(struct fi_info *hints);
struct endpoint *endpoint_prepare_with_cq(struct fi_info *hints, struct fi_cq_attr *cq_attr);
/* Sets the CQ size of the endpoints that are opened from now on. */
void endpoint_use_cq_size(size_t size);
void endpoint_close(struct endpoint *endpoint);
void endpoint_close_all(void);
/*
 * Makes progress() and endpoint_close_all() ignore the endpoints that are open now. A forked
 * child calls this, since those endpoints are its parent's.
 */
void endpoint_forget_all(void);

/*
 * Returns the peer's address in the endpoint's AV, inserting the name on first use. Until then,
 * that peer is an unknown sender to this endpoint.
 */
fi_addr_t address_of(struct endpoint *endpoint, const struct name *name);

/* Polls the CQ of every open endpoint once, and yields the CPU if all were empty. */
void progress(void);
/* Stops progress() from yielding, so that it makes no system call of its own. */
void progress_never_yields(void);

/*
 * Waits for the next entry, success or error, of a CQ that progress() does not read. The CQ
 * must have the tagged format. The result's err is zero for a success.
 */
struct fi_cq_err_entry next_entry(struct fid_cq *cq);

/* Repeats a call, making progress, while it returns -FI_EAGAIN. Then asserts success. */
#define post(call)                                               \
	do {                                                     \
		ssize_t posted;                                  \
		while ((posted = (call)) == -FI_EAGAIN)          \
			progress();                              \
		assert_ok_at(__FILE__, __LINE__, #call, posted); \
	} while (0)

/* Allocates an operation with a buffer of size bytes and guard bytes. Size zero gives none. */
struct op *op_new(struct endpoint *endpoint, size_t size);
/* Waits for the operation to complete. Returns zero or a positive libfabric error. */
int op_wait(struct op *op);
/* Asserts that only the first `written` bytes of the buffer changed, and frees the buffer. */
void op_release(struct op *op, size_t written);

#endif
