// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "util/hash.h"

#include <stdlib.h>

#define INITIAL_BUCKETS 16

bool hash_init(struct hash_table *table)
{
	table->buckets = calloc(INITIAL_BUCKETS, sizeof(struct hash_node *));
	table->mask = INITIAL_BUCKETS - 1;
	table->count = 0;
	return table->buckets;
}

void hash_free(struct hash_table *table)
{
	free(table->buckets);
}

static void push(struct hash_node **bucket, struct hash_node *node)
{
	node->next = *bucket;
	*bucket = node;
}

static void grow(struct hash_table *table)
{
	size_t mask = table->mask * 2 + 1;
	struct hash_node **buckets = calloc(mask + 1, sizeof(struct hash_node *));

	if (!buckets)
		return;
	for (size_t i = 0; i <= table->mask; i++) {
		for (struct hash_node *node = table->buckets[i], *next; node; node = next) {
			next = node->next;
			push(&buckets[node->hash & mask], node);
		}
	}
	free(table->buckets);
	table->buckets = buckets;
	table->mask = mask;
}

void hash_insert(struct hash_table *table, struct hash_node *node, uint64_t hash)
{
	if (table->count++ > table->mask)
		grow(table);
	node->hash = hash;
	push(&table->buckets[hash & table->mask], node);
}

void hash_remove(struct hash_table *table, struct hash_node *node)
{
	struct hash_node **at = &table->buckets[node->hash & table->mask];

	while (*at != node)
		at = &(*at)->next;
	*at = node->next;
	table->count--;
}
