// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "libbraid/runtime/group_id.h"

#include <errno.h>

#define MAX_MEMBER_LISTS 65536

/* Counts the joins of one list of members, so that each join makes a different group. */
struct join_seq {
	struct hash_node node; /* hashed by the digest of the members */
	struct join_seq *next;
	uint64_t joins;
};

bool group_ids_init(struct group_ids *ids)
{
	ids->first = NULL;
	return hash_init(&ids->join_seqs);
}

void group_ids_destroy(struct group_ids *ids)
{
	for (struct join_seq *seq = ids->first, *next; seq; seq = next) {
		next = seq->next;
		free(seq);
	}
	hash_free(&ids->join_seqs);
}

static struct join_seq *find_or_add_seq(struct group_ids *ids, uint64_t digest)
{
	struct join_seq *seq;

	hash_for_each_match(node, &ids->join_seqs, digest)
		return container_of(node, struct join_seq, node);
	seq = ids->join_seqs.count < MAX_MEMBER_LISTS ? calloc(1, sizeof(*seq)) : NULL;
	if (seq) {
		seq->next = ids->first;
		ids->first = seq;
		hash_insert(&ids->join_seqs, &seq->node, digest);
	}
	return seq;
}

static uint64_t digest_members(const struct coll_join *join, uint64_t seed)
{
	for (uint32_t rank = 0; rank < join->members; rank++)
		seed = mix64(address_hash(&join->names[rank], seed));
	return seed;
}

int group_ids_join(struct group_ids *ids, struct msg_endpoint *endpoint, struct coll_join *join,
		   uint64_t job_key, uint64_t comm_key, struct coll_group **group)
{
	uint64_t digest = digest_members(join, job_key);
	struct join_seq *seq = comm_key ? NULL : find_or_add_seq(ids, digest);
	uint64_t instance = seq ? seq->joins + 1 : comm_key;
	int err;

	if (!instance)
		return -ENOSPC;
	join->id = (struct coll_id){ { htole64(digest_members(join, digest ^ instance)),
				       htole64(digest) } };
	err = msg_join(endpoint, join, group);
	/* A join that failed here was not seen by the other members, so it does not count. */
	if (!err && seq)
		seq->joins++;
	return err;
}
