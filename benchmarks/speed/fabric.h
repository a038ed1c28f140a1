/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* RDM endpoints on the first provider that $FI_PROVIDER offers. Any failure ends the program. */
#ifndef BRAID_BENCHMARKS_SPEED_FABRIC_H
#define BRAID_BENCHMARKS_SPEED_FABRIC_H

#include <err.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

#include "benchmarks/speed/backend.h"

#define CHECK(call) check(call, #call)

/* Repeats a call while it gives -FI_EAGAIN. */
#define RETRY(endpoint, call)                           \
	do {                                            \
		ssize_t posted;                         \
                                                        \
		while ((posted = (call)) == -FI_EAGAIN) \
			fabric_progress(endpoint);      \
		check(posted, #call);                   \
	} while (0)

struct fabric_domain {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
};

struct fabric_endpoint {
	struct fid_ep *ep;
	struct fid_cq *cq;
	fi_addr_t peer;
	ssize_t outstanding;
	struct fi_context2 contexts[2 * BACKEND_MAX_WINDOW];
};

static inline ssize_t check(ssize_t result, const char *call)
{
	if (result < 0)
		errx(1, "%s: %s", call, fi_strerror((int)-result));
	return result;
}

static inline void fabric_progress(struct fabric_endpoint *endpoint)
{
	struct fi_cq_entry entries[BACKEND_MAX_WINDOW];
	ssize_t count = fi_cq_read(endpoint->cq, entries, BACKEND_MAX_WINDOW);

	if (count != -FI_EAGAIN)
		endpoint->outstanding -= check(count, "fi_cq_read");
}

static inline void fabric_wait_for_all(struct fabric_endpoint *endpoint)
{
	while (endpoint->outstanding)
		fabric_progress(endpoint);
}

void fabric_domain_open(struct fabric_domain *domain, uint64_t caps, enum fi_threading threading,
			enum fi_progress progress);
void fabric_domain_close(struct fabric_domain *domain);
/* The endpoint's peer is itself, or else the other rank's. */
void fabric_endpoint_open(const struct fabric_domain *domain, struct fabric_endpoint *endpoint,
			  int to_itself);
void fabric_endpoint_close(struct fabric_endpoint *endpoint);

#endif
