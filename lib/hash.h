/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* An intrusive hash table that grows with its contents. The caller hashes and compares. */
#ifndef BRAID_LIB_HASH_H
#define BRAID_LIB_HASH_H

#include "lib/base.h"

struct hash_link {
	struct hash_link *next;
	uint64_t hash;
};

struct hash_table {
	struct hash_link **buckets;
	size_t mask;
	size_t count;
};

/* Returns false if memory is short. */
bool hash_init(struct hash_table *table);
void hash_free(struct hash_table *table);

/* Cannot fail: short of memory, the chains just grow longer. */
void hash_insert(struct hash_table *table, struct hash_link *link, uint64_t hash);
void hash_remove(struct hash_table *table, struct hash_link *link);

static inline struct hash_link *hash_skip_to(struct hash_link *link, uint64_t hash)
{
	while (link && link->hash != hash)
		link = link->next;
	return link;
}

/* Declares link, and visits every entry with this hash. */
#define hash_for_each_match(link, table, value)                                      \
	for (struct hash_link *link =                                                \
		     hash_skip_to((table)->buckets[(value) & (table)->mask], value); \
	     link; link = hash_skip_to(link->next, value))

#endif
