// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "lib/hash.h"

#include <stdlib.h>

#define FIRST_BUCKETS 16

bool hash_init(struct hash_table *table)
{
	table->buckets = calloc(FIRST_BUCKETS, sizeof(struct hash_link *));
	table->mask = FIRST_BUCKETS - 1;
	table->count = 0;
	return table->buckets;
}

void hash_free(struct hash_table *table)
{
	free(table->buckets);
}

static void push(struct hash_link **bucket, struct hash_link *link)
{
	link->next = *bucket;
	*bucket = link;
}

static void grow(struct hash_table *table)
{
	size_t mask = table->mask * 2 + 1;
	struct hash_link **buckets = calloc(mask + 1, sizeof(struct hash_link *));

	if (!buckets)
		return;
	for (size_t i = 0; i <= table->mask; i++) {
		for (struct hash_link *link = table->buckets[i], *next; link; link = next) {
			next = link->next;
			push(&buckets[link->hash & mask], link);
		}
	}
	free(table->buckets);
	table->buckets = buckets;
	table->mask = mask;
}

void hash_insert(struct hash_table *table, struct hash_link *link, uint64_t hash)
{
	if (table->count++ > table->mask)
		grow(table);
	link->hash = hash;
	push(&table->buckets[hash & table->mask], link);
}

void hash_remove(struct hash_table *table, struct hash_link *link)
{
	struct hash_link **at = &table->buckets[link->hash & table->mask];

	while (*at != link)
		at = &(*at)->next;
	*at = link->next;
	table->count--;
}
