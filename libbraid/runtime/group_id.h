/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The id by which the switch knows a collective group. Every member computes the same id without
 * communicating, from the members' addresses in rank order and the job key. Nobody who lacks an
 * address or the key can compute it.
 *
 * Groups with the same members are told apart by a communicator key from the application. Without
 * one they are told apart by the order of joining, which all members must then keep to.
 */
#ifndef BRAID_LIBBRAID_RUNTIME_GROUP_ID_H
#define BRAID_LIBBRAID_RUNTIME_GROUP_ID_H

#include "libbraid/msg/collective.h"
#include "util/hash.h"

/* How often one endpoint has joined each list of members without a communicator key. */
struct group_ids {
	struct hash_table join_seqs;
	struct join_seq *first; /* chains them all, for freeing */
};

/* Returns false if memory is short. */
bool group_ids_init(struct group_ids *ids);
void group_ids_destroy(struct group_ids *ids);

/*
 * Computes join->id from the addresses in *join, and calls msg_join(). comm_key is zero if there is
 * none. Returns as msg_join() does, or -ENOSPC if the endpoint has joined too many member lists.
 */
int group_ids_join(struct group_ids *ids, struct msg_endpoint *endpoint, struct coll_join *join,
		   uint64_t job_key, uint64_t comm_key, struct coll_group **group);

#endif
