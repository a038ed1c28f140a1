// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Tag matching by hash, with a linear search for wildcards. match.h describes the scheme. */
#include "libbraid/msg/match.h"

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

static bool pattern_matches(const struct match_pattern *pattern, const void *source, uint64_t tag)
{
	return !((pattern->tag ^ tag) & ~pattern->ignore) &&
	       (!pattern->source || pattern->source == source);
}

/* The hash is never zero. A collision only merges two rings, whose entries are all compared. */
static uint64_t hash_of(const struct matcher *matcher, const void *source, uint64_t tag)
{
	uint64_t hash = mix64((tag & ~matcher->unhashed_bits) ^ matcher->seed);

	return (source ? mix64(hash + (uintptr_t)source) : hash) | 1ULL << 63;
}

struct match_key *match_key_oldest(const struct hash_table *table, uint64_t hash)
{
	struct hash_node *node = hash_skip_to(table->buckets[hash & table->mask], hash);

	return node ? container_of(node, struct match_key, oldest) : NULL;
}

struct match_key *match_key_next(const struct match_key *key)
{
	struct match_key *next = container_of(key->ring.next, struct match_key, ring);

	return next->oldest.hash ? NULL : next;
}

static void ring_join(struct list *ring, struct match_key *key)
{
	key->oldest.hash = 0;
	list_append(ring, &key->ring);
}

void match_key_insert(struct hash_table *table, struct match_key *key, uint64_t hash)
{
	struct match_key *oldest = match_key_oldest(table, hash);

	if (oldest) {
		ring_join(&oldest->ring, key);
	} else {
		list_init(&key->ring);
		hash_insert(table, &key->oldest, hash);
	}
}

never_inline void match_key_remove(struct hash_table *table, struct match_key *key)
{
	if (key->oldest.hash) {
		struct match_key *next = match_key_next(key);

		hash_remove(table, &key->oldest);
		if (next)
			hash_insert(table, &next->oldest, key->oldest.hash);
	}
	list_remove(&key->ring);
}

static bool is_indexed(const struct match_key *key)
{
	return key->ring.next;
}

static void unindex(struct hash_table *table, struct match_key *key)
{
	if (is_indexed(key))
		match_key_remove(table, key);
	key->ring.next = NULL;
}

static struct match_receive *receive_at(struct list *entry)
{
	return container_of(entry, struct match_receive, entry);
}

static struct match_message *message_at(struct list *entry)
{
	return container_of(entry, struct match_message, entry);
}

/* The receives that are not indexed yet are the newest ones. */
static void index_receives(struct matcher *matcher)
{
	struct list *all = &matcher->receives, *entry = all;

	while (entry->prev != all && !is_indexed(&receive_at(entry->prev)->key))
		entry = entry->prev;
	for (; entry != all; entry = entry->next) {
		struct match_receive *receive = receive_at(entry);
		const struct match_pattern *pattern = &receive->pattern;

		if (pattern->ignore & ~matcher->unhashed_bits)
			ring_join(&matcher->wildcards, &receive->key);
		else
			match_key_insert(&matcher->exact_receives, &receive->key,
					 hash_of(matcher, pattern->source, pattern->tag));
	}
}

static void index_messages(struct matcher *matcher)
{
	struct list *all = &matcher->messages, *entry = all;

	while (entry->prev != all && !is_indexed(&message_at(entry->prev)->by_tag))
		entry = entry->prev;
	for (; entry != all; entry = entry->next) {
		struct match_message *message = message_at(entry);

		match_key_insert(&matcher->messages_by_tag, &message->by_tag,
				 hash_of(matcher, NULL, message->tag));
		match_key_insert(&matcher->messages_by_source, &message->by_source,
				 hash_of(matcher, message->source, message->tag));
	}
}

static void unindex_message(struct matcher *matcher, struct match_message *message)
{
	if (is_indexed(&message->by_tag))
		match_key_remove(&matcher->messages_by_source, &message->by_source);
	unindex(&matcher->messages_by_tag, &message->by_tag);
}

/* Each call adds at least one bit, so there are at most MAX_UNHASHED_BITS calls. */
static never_inline void change_hash(struct matcher *matcher, uint64_t unhashed_bits)
{
	list_for_each(struct match_receive, receive, &matcher->receives, entry)
		unindex(&matcher->exact_receives, &receive->key);
	list_for_each(struct match_message, message, &matcher->messages, entry)
		unindex_message(matcher, message);
	matcher->unhashed_bits = unhashed_bits;
}

/* Returns whether the hash now leaves out all that the pattern ignores. */
static bool widen_unhashed_bits(struct matcher *matcher, const struct match_pattern *pattern)
{
	uint64_t bits = matcher->unhashed_bits | pattern->ignore;

	if (likely(bits == matcher->unhashed_bits))
		return true;
	if (__builtin_popcountll(bits) > MAX_UNHASHED_BITS)
		return false;
	change_hash(matcher, bits);
	return true;
}

void matcher_add_receive(struct matcher *matcher, struct match_receive *receive)
{
	widen_unhashed_bits(matcher, &receive->pattern);
	receive->sequence = matcher->sequence++;
	receive->key.ring.next = NULL;
	list_append(&matcher->receives, &receive->entry);
}

void matcher_remove_receive(struct matcher *matcher, struct match_receive *receive)
{
	list_remove(&receive->entry);
	unindex(&matcher->exact_receives, &receive->key);
}

static struct match_receive *find_exact(const struct matcher *matcher, const void *directed,
					const void *source, uint64_t tag)
{
	uint64_t hash = hash_of(matcher, directed, tag);

	for (struct match_key *key = match_key_oldest(&matcher->exact_receives, hash); key;
	     key = match_key_next(key)) {
		struct match_receive *receive = container_of(key, struct match_receive, key);

		if (pattern_matches(&receive->pattern, source, tag))
			return receive;
	}
	return NULL;
}

static never_inline struct match_receive *look_up_receive(struct matcher *matcher,
							  const void *source, uint64_t tag)
{
	struct match_receive *best, *any_source;

	index_receives(matcher);
	best = find_exact(matcher, source, source, tag);
	any_source = find_exact(matcher, NULL, source, tag);
	if (any_source && (!best || any_source->sequence < best->sequence))
		best = any_source;
	list_for_each(struct match_receive, wildcard, &matcher->wildcards, key.ring) {
		if (best && best->sequence < wildcard->sequence)
			break;
		if (pattern_matches(&wildcard->pattern, source, tag))
			return wildcard;
	}
	return best;
}

struct match_receive *matcher_find_receive(struct matcher *matcher, const void *source,
					   uint64_t tag)
{
	struct match_receive *oldest = list_first(&matcher->receives, struct match_receive, entry);

	if (!oldest || pattern_matches(&oldest->pattern, source, tag))
		return oldest;
	return look_up_receive(matcher, source, tag);
}

void matcher_add_message(struct matcher *matcher, struct match_message *message)
{
	message->by_tag.ring.next = NULL;
	list_append(&matcher->messages, &message->entry);
}

void matcher_remove_message(struct matcher *matcher, struct match_message *message)
{
	list_remove(&message->entry);
	unindex_message(matcher, message);
}

static struct match_message *look_up_message(const struct matcher *matcher,
					     const struct match_pattern *pattern)
{
	const struct hash_table *table = pattern->source ? &matcher->messages_by_source :
							   &matcher->messages_by_tag;
	uint64_t hash = hash_of(matcher, pattern->source, pattern->tag);

	for (struct match_key *key = match_key_oldest(table, hash); key;
	     key = match_key_next(key)) {
		struct match_message *message =
			pattern->source ? container_of(key, struct match_message, by_source) :
					  container_of(key, struct match_message, by_tag);

		if (pattern_matches(pattern, message->source, message->tag))
			return message;
	}
	return NULL;
}

static never_inline struct match_message *search_messages(struct matcher *matcher,
							  const struct match_pattern *pattern)
{
	if (widen_unhashed_bits(matcher, pattern)) {
		index_messages(matcher);
		return look_up_message(matcher, pattern);
	}
	list_for_each(struct match_message, message, &matcher->messages, entry) {
		if (pattern_matches(pattern, message->source, message->tag))
			return message;
	}
	return NULL;
}

struct match_message *matcher_find_message(struct matcher *matcher,
					   const struct match_pattern *pattern)
{
	struct match_message *oldest = list_first(&matcher->messages, struct match_message, entry);

	if (!oldest || pattern_matches(pattern, oldest->source, oldest->tag))
		return oldest;
	return search_messages(matcher, pattern);
}
