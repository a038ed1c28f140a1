// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The switch's quotas for each remote NIC, which it identifies by IP address and port. Also the
 * tombstones that record groups which failed to form.
 */
#include "collective/switch/internal.h"

/*
 * A NIC must leave free this many times what it holds, so a member's NIC gets at most a quarter of
 * a resource. A lower switch stands for many NICs, so it gets up to half, which is more than any
 * one NIC can take at that switch.
 */
#define MEMBER_RESERVE 3
#define SWITCH_RESERVE 1

static const uint32_t totals[RESOURCE_COUNT] = {
	[RESOURCE_GROUPS] = SWITCH_MAX_GROUPS,
	[RESOURCE_RANKS] = SWITCH_MAX_RANKS,
	[RESOURCE_CHILDREN] = SWITCH_MAX_TOTAL_CHILDREN,
	[RESOURCE_REFUSALS] = SWITCH_MAX_REFUSALS,
};

struct tombstone {
	struct hash_node node;
	struct list switch_entry, peer_entry;
	struct peer *peer;
	struct coll_id id;
	struct coll_failure failure;
};

static uint64_t hash_host(const struct braid_switch *self, const struct braid_sockaddr *host)
{
	uint64_t words[2];

	memcpy(words, &host->ip, sizeof(words));
	return mix64(mix64(mix64(self->config.seed ^ words[0]) ^ words[1]) ^ host->port);
}

/* Returns NULL if out of memory. */
static struct peer *peer_find_or_create(struct braid_switch *self,
					const struct braid_sockaddr *host)
{
	uint64_t hash = hash_host(self, host);
	struct peer *peer;

	hash_for_each_match(node, &self->peers, hash) {
		peer = container_of(node, struct peer, node);
		if (braid_sockaddr_equal(&peer->host, host))
			return peer;
	}
	peer = calloc(1, sizeof(*peer));
	if (peer) {
		peer->host = *host;
		list_init(&peer->tombstones);
		hash_insert(&self->peers, &peer->node, hash);
	}
	return peer;
}

static void peer_free_if_unused(struct braid_switch *self, struct peer *peer)
{
	for (size_t i = 0; i < RESOURCE_COUNT; i++) {
		if (peer->held[i])
			return;
	}
	if (peer->tombstone_count)
		return;
	hash_remove(&self->peers, &peer->node);
	free(peer);
}

struct peer *peer_charge(struct braid_switch *self, const struct message *message,
			 enum resource resource, uint32_t amount)
{
	uint64_t reserve = message->header.flags & COLL_RELAYED ? SWITCH_RESERVE : MEMBER_RESERVE;
	struct braid_sockaddr host = address_sockaddr(message->from);
	struct peer *peer = peer_find_or_create(self, &host);

	if (!peer)
		return NULL;
	if (self->used[resource] + amount + reserve * (peer->held[resource] + amount) >
	    totals[resource]) {
		peer_free_if_unused(self, peer);
		return NULL;
	}
	peer->held[resource] += amount;
	self->used[resource] += amount;
	return peer;
}

void peer_uncharge(struct braid_switch *self, struct peer *peer, enum resource resource,
		   uint32_t amount)
{
	peer->held[resource] -= amount;
	self->used[resource] -= amount;
	peer_free_if_unused(self, peer);
}

static void tombstone_free(struct braid_switch *self, struct tombstone *tombstone)
{
	hash_remove(&self->tombstones_by_id, &tombstone->node);
	list_remove(&tombstone->switch_entry);
	list_remove(&tombstone->peer_entry);
	tombstone->peer->tombstone_count--;
	peer_free_if_unused(self, tombstone->peer);
	free(tombstone);
}

/* A NIC at its limit loses its own oldest tombstone, so it cannot evict those of other NICs. */
void tombstone_add(struct braid_switch *self, const struct braid_sockaddr *creator,
		   const struct coll_id *id, struct coll_failure failure)
{
	struct tombstone *tombstone = malloc(sizeof(*tombstone));
	struct peer *peer = tombstone ? peer_find_or_create(self, creator) : NULL;

	if (!peer) {
		free(tombstone);
		return;
	}
	*tombstone = (struct tombstone){ .peer = peer, .id = *id, .failure = failure };
	hash_insert(&self->tombstones_by_id, &tombstone->node, hash_id(self, id));
	list_append(&self->tombstones, &tombstone->switch_entry);
	list_append(&peer->tombstones, &tombstone->peer_entry);
	if (++peer->tombstone_count > SWITCH_MAX_PEER_TOMBSTONES)
		tombstone_free(self,
			       container_of(peer->tombstones.next, struct tombstone, peer_entry));
	else if (self->tombstones_by_id.count > SWITCH_MAX_TOMBSTONES)
		tombstone_free(self,
			       container_of(self->tombstones.next, struct tombstone, switch_entry));
}

struct coll_failure tombstone_find(const struct braid_switch *self, const struct coll_id *id)
{
	uint64_t hash = hash_id(self, id);

	hash_for_each_match(node, &self->tombstones_by_id, hash) {
		const struct tombstone *tombstone = container_of(node, struct tombstone, node);

		if (coll_same_id(&tombstone->id, id))
			return tombstone->failure;
	}
	return (struct coll_failure){ .status = COLL_OK };
}

void tombstones_free(struct braid_switch *self)
{
	list_for_each(struct tombstone, tombstone, &self->tombstones, switch_entry)
		tombstone_free(self, tombstone);
}
