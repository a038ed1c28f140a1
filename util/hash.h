/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * An intrusive, chained hash table that grows with its contents. The caller computes the hashes and
 * compares the keys.
 */
#ifndef BRAID_UTIL_HASH_H
#define BRAID_UTIL_HASH_H

#include "util/base.h"

struct hash_node {
	struct hash_node *next;
	uint64_t hash;
};

struct hash_table {
	struct hash_node **buckets;
	size_t mask;
	size_t count;
};

/* Returns false if memory is short. */
bool hash_init(struct hash_table *table);
void hash_free(struct hash_table *table);

/* Insertion cannot fail: if there is no memory for more buckets, the chains grow longer. */
void hash_insert(struct hash_table *table, struct hash_node *node, uint64_t hash);
void hash_remove(struct hash_table *table, struct hash_node *node);

static inline struct hash_node *hash_skip_to(struct hash_node *node, uint64_t hash)
{
	while (node && node->hash != hash)
		node = node->next;
	return node;
}

/* Declares node, and visits every entry that has this hash. */
#define hash_for_each_match(node, table, value)                                      \
	for (struct hash_node *node =                                                \
		     hash_skip_to((table)->buckets[(value) & (table)->mask], value); \
	     node; node = hash_skip_to(node->next, value))

#endif
