// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/protocol/match.h"

#define MAX_UNHASHED_BITS 6

bool matcher_init(struct matcher *matcher, uint64_t seed)
{
	list_init(&matcher->receives);
	list_init(&matcher->wildcards);
	list_init(&matcher->messages);
	matcher->seed = seed;
	return hash_init(&matcher->exact_receives) && hash_init(&matcher->messages_by_tag) &&
	       hash_init(&matcher->messages_by_source);
}

void matcher_free(struct matcher *matcher)
{
	hash_free(&matcher->exact_receives);
	hash_free(&matcher->messages_by_tag);
	hash_free(&matcher->messages_by_source);
}

static bool fits(const struct match_pattern *pattern, const void *source, uint64_t tag)
{
	return !((pattern->tag ^ tag) & ~pattern->ignore) &&
	       (!pattern->source || pattern->source == source);
}

/* Never zero. A collision only merges two rings, whose entries are all checked anyway. */
static uint64_t hash_of(const struct matcher *matcher, const void *source, uint64_t tag)
{
	uint64_t hash = mix64((tag & ~matcher->unhashed_bits) ^ matcher->seed);

	return (source ? mix64(hash + (uintptr_t)source) : hash) | 1ULL << 63;
}

static struct match_key *ring_oldest(const struct hash_table *table, uint64_t hash)
{
	struct hash_link *link = hash_skip_to(table->buckets[hash & table->mask], hash);

	return link ? container_of(link, struct match_key, oldest) : NULL;
}

static struct match_key *ring_younger(const struct match_key *key)
{
	struct match_key *next = container_of(key->ring.next, struct match_key, ring);

	return next->oldest.hash ? NULL : next;
}

static void ring_join(struct list *ring, struct match_key *key)
{
	key->oldest.hash = 0;
	list_append(ring, &key->ring);
}

static void key_insert(struct hash_table *table, struct match_key *key, uint64_t hash)
{
	struct match_key *oldest = ring_oldest(table, hash);

	if (oldest) {
		ring_join(&oldest->ring, key);
	} else {
		list_init(&key->ring);
		hash_insert(table, &key->oldest, hash);
	}
}

static void key_remove(struct hash_table *table, struct match_key *key)
{
	if (key->oldest.hash) {
		struct match_key *heir = ring_younger(key);

		hash_remove(table, &key->oldest);
		if (heir)
			hash_insert(table, &heir->oldest, key->oldest.hash);
	}
	list_remove(&key->ring);
}

static void index_receive(struct matcher *matcher, struct match_receive *receive)
{
	const struct match_pattern *pattern = &receive->pattern;

	if (pattern->ignore & ~matcher->unhashed_bits)
		ring_join(&matcher->wildcards, &receive->key);
	else
		key_insert(&matcher->exact_receives, &receive->key,
			   hash_of(matcher, pattern->source, pattern->tag));
}

static void index_message(struct matcher *matcher, struct match_message *message)
{
	key_insert(&matcher->messages_by_tag, &message->by_tag,
		   hash_of(matcher, NULL, message->tag));
	key_insert(&matcher->messages_by_source, &message->by_source,
		   hash_of(matcher, message->source, message->tag));
}

static void unindex_message(struct matcher *matcher, struct match_message *message)
{
	key_remove(&matcher->messages_by_tag, &message->by_tag);
	key_remove(&matcher->messages_by_source, &message->by_source);
}

/* Each time adds a bit at least, so this happens MAX_UNHASHED_BITS times at most. */
static void rehash(struct matcher *matcher, uint64_t unhashed_bits)
{
	list_for_each(struct match_receive, receive, &matcher->receives, link)
		key_remove(&matcher->exact_receives, &receive->key);
	list_for_each(struct match_message, message, &matcher->messages, link)
		unindex_message(matcher, message);
	matcher->unhashed_bits = unhashed_bits;
	list_for_each(struct match_receive, receive, &matcher->receives, link)
		index_receive(matcher, receive);
	list_for_each(struct match_message, message, &matcher->messages, link)
		index_message(matcher, message);
}

/* Returns whether the hash now leaves out all that the pattern ignores. */
static bool accommodate(struct matcher *matcher, const struct match_pattern *pattern)
{
	uint64_t bits = matcher->unhashed_bits | pattern->ignore;

	if (likely(bits == matcher->unhashed_bits))
		return true;
	if (__builtin_popcountll(bits) > MAX_UNHASHED_BITS)
		return false;
	rehash(matcher, bits);
	return true;
}

void matcher_add_receive(struct matcher *matcher, struct match_receive *receive)
{
	accommodate(matcher, &receive->pattern);
	receive->sequence = matcher->sequence++;
	list_append(&matcher->receives, &receive->link);
	index_receive(matcher, receive);
}

void matcher_remove_receive(struct matcher *matcher, struct match_receive *receive)
{
	list_remove(&receive->link);
	key_remove(&matcher->exact_receives, &receive->key);
}

static struct match_receive *find_exact(const struct matcher *matcher, const void *directed,
					const void *source, uint64_t tag)
{
	uint64_t hash = hash_of(matcher, directed, tag);

	for (struct match_key *key = ring_oldest(&matcher->exact_receives, hash); key;
	     key = ring_younger(key)) {
		struct match_receive *receive = container_of(key, struct match_receive, key);

		if (fits(&receive->pattern, source, tag))
			return receive;
	}
	return NULL;
}

struct match_receive *matcher_find_receive(const struct matcher *matcher, const void *source,
					   uint64_t tag)
{
	struct match_receive *best = find_exact(matcher, source, source, tag);
	struct match_receive *open = find_exact(matcher, NULL, source, tag);

	if (open && (!best || open->sequence < best->sequence))
		best = open;
	list_for_each(struct match_receive, wildcard, &matcher->wildcards, key.ring) {
		if (best && best->sequence < wildcard->sequence)
			break;
		if (fits(&wildcard->pattern, source, tag))
			return wildcard;
	}
	return best;
}

void matcher_add_message(struct matcher *matcher, struct match_message *message)
{
	list_append(&matcher->messages, &message->link);
	index_message(matcher, message);
}

void matcher_remove_message(struct matcher *matcher, struct match_message *message)
{
	list_remove(&message->link);
	unindex_message(matcher, message);
}

static struct match_message *look_up_message(const struct matcher *matcher,
					     const struct match_pattern *pattern)
{
	const struct hash_table *table = pattern->source ? &matcher->messages_by_source :
							   &matcher->messages_by_tag;
	uint64_t hash = hash_of(matcher, pattern->source, pattern->tag);

	for (struct match_key *key = ring_oldest(table, hash); key; key = ring_younger(key)) {
		struct match_message *message =
			pattern->source ? container_of(key, struct match_message, by_source) :
					  container_of(key, struct match_message, by_tag);

		if (fits(pattern, message->source, message->tag))
			return message;
	}
	return NULL;
}

struct match_message *matcher_find_message(struct matcher *matcher,
					   const struct match_pattern *pattern)
{
	if (list_empty(&matcher->messages))
		return NULL;
	if (accommodate(matcher, pattern))
		return look_up_message(matcher, pattern);
	list_for_each(struct match_message, message, &matcher->messages, link) {
		if (fits(pattern, message->source, message->tag))
			return message;
	}
	return NULL;
}
