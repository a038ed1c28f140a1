/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The libfabric objects of collectives. */
#ifndef BRAID_FABRIC_GROUP_H
#define BRAID_FABRIC_GROUP_H

#include <rdma/fi_collective.h>

#include "provider/fabric/objects.h"
#include "provider/protocol/collective.h"

struct braid_fi_av_set {
	struct fid_av_set fid;
	struct braid_fi_av *av;
	uint64_t key; /* a digest of the comm_key, or zero */
	fi_addr_t *members;
	size_t count, room;
	uint64_t *present; /* a bit for each address */
	size_t words;
};

struct braid_fi_group {
	struct fid_mc fid;
	struct braid_fi_ep *ep;
	struct hash_link by_address;
	struct coll_group *group;
	uint32_t rank;
	uint32_t count;
	/* These two only until the join has ended. */
	struct braid_address *names;
	struct braid_fi_event *event;
	fi_addr_t members[];
};

/* NULL if the endpoint has no such group. The caller has the lock. */
struct braid_fi_group *braid_fi_group_find(const struct braid_fi_ep *ep, fi_addr_t address);

#endif
