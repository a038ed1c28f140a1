/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Tag matching: finds the oldest posted receive that matches a message, and the oldest unexpected
 * message that matches a receive. Most matches are with the oldest entry, so that is tried first.
 * Entries are hashed by tag and source only once such a try has failed.
 *
 * MPI libraries keep a few protocol bits in every tag, and ignore them in every receive. The hash
 * therefore leaves out the bits that receives ignore, as long as those are few. Only a receive that
 * ignores more is a wildcard, which needs a linear search.
 */
#ifndef BRAID_LIBBRAID_MSG_MATCH_H
#define BRAID_LIBBRAID_MSG_MATCH_H

#include "util/hash.h"
#include "util/list.h"

/* Entries with one hash form a ring in order of age, and the oldest is in the table. */
struct match_key {
	struct hash_node oldest; /* its hash is zero in all the others */
	struct list ring; /* in a matcher, ring.next is NULL until the entry is indexed */
};

struct match_pattern {
	const void *source; /* or NULL for any */
	uint64_t tag;
	uint64_t ignore;
};

struct match_receive {
	struct list entry;
	struct match_key key;
	struct match_pattern pattern;
	uint64_t sequence;
};

struct match_message {
	struct list entry;
	struct match_key by_tag;
	struct match_key by_source;
	const void *source;
	uint64_t tag;
};

struct matcher {
	struct list receives; /* all of them, oldest first */
	/* The receives that cannot be hashed, oldest first. */
	struct list wildcards;
	struct hash_table exact_receives;
	struct list messages; /* all of them, oldest first */
	struct hash_table messages_by_tag;
	struct hash_table messages_by_source;
	uint64_t unhashed_bits;
	uint64_t sequence;
	uint64_t seed;
};

/* A hash must not be zero. The first two return NULL if there is no such entry. */
struct match_key *match_key_oldest(const struct hash_table *table, uint64_t hash);
struct match_key *match_key_next(const struct match_key *key);
void match_key_insert(struct hash_table *table, struct match_key *key, uint64_t hash);
void match_key_remove(struct hash_table *table, struct match_key *key);

/* The matcher must be zeroed. Returns false if memory is short; free it either way. */
bool matcher_init(struct matcher *matcher, uint64_t seed);
void matcher_free(struct matcher *matcher);

void matcher_add_receive(struct matcher *matcher, struct match_receive *receive);
void matcher_remove_receive(struct matcher *matcher, struct match_receive *receive);
struct match_receive *matcher_find_receive(struct matcher *matcher, const void *source,
					   uint64_t tag);

void matcher_add_message(struct matcher *matcher, struct match_message *message);
void matcher_remove_message(struct matcher *matcher, struct match_message *message);
struct match_message *matcher_find_message(struct matcher *matcher,
					   const struct match_pattern *pattern);

#endif
