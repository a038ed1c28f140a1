/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * AV sets and collective groups.
 *
 * An endpoint joins a group explicitly with fi_join_collective(). It joins an implicit group when
 * it first passes an AV set's own address to a collective call. An implicit group has no join
 * event, and is left when its set changes or closes, or when the endpoint closes.
 */
#ifndef BRAID_PROVIDER_LIBFABRIC_GROUP_H
#define BRAID_PROVIDER_LIBFABRIC_GROUP_H

#include <rdma/fi_collective.h>

#include "provider/libfabric/objects.h"
#include "libbraid/msg/collective.h"

struct braid_fi_av_set {
	struct fid_av_set fid;
	struct braid_fi_av *av;
	struct list av_entry;
	fi_addr_t address; /* what fi_av_set_addr() returns */
	struct list groups; /* the implicit groups of this set, one for each endpoint */
	uint64_t comm_key; /* a digest of fi_av_set_attr.comm_key, or zero */
	fi_addr_t *members; /* indexed by rank */
	size_t count, capacity;
	uint64_t *present; /* a bitmap of the members, indexed by fi_addr_t */
	size_t words; /* the length of the bitmap */
};

struct braid_fi_group {
	struct fid_mc fid;
	struct braid_fi_ep *ep;
	struct hash_node node; /* in the endpoint's table, hashed by fid.fi_addr */
	struct list set_entry, ep_entry; /* used only by an implicit group */
	struct coll_group *group;
	uint32_t rank;
	uint32_t count; /* of members */
	struct braid_address *names; /* the members' addresses, indexed by rank */
	struct braid_fi_event *event; /* NULL once the join has completed */
	fi_addr_t members[]; /* indexed by rank */
};

/* This bit is set in the address of an AV set, and clear in that of an explicit group. */
#define BRAID_SET_ADDRESS (1ULL << 62)

/* The caller of these functions holds the domain's lock. */

/*
 * Finds the group at a collective address, and joins an implicit one on its first use. Returns
 * -FI_EINVAL if the address is unknown.
 */
int braid_fi_group_get(struct braid_fi_ep *ep, fi_addr_t address, struct braid_fi_group **group);
/* Leaves the set's implicit groups, because the set is closing or its members are changing. */
void braid_fi_set_leave_groups(struct braid_fi_av_set *set);

#endif
