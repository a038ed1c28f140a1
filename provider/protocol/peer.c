// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Peers: finding them, watching those that are waited for, and giving up on them. */
#include <errno.h>
#include <time.h>

#include "provider/protocol/internal.h"

#define PROBE_INTERVAL SEC
/* After so many failures in a row, the skip waits for other traffic, either way. */
#define MAX_UNPROMPTED_SKIPS 3

static void peer_init(struct msg_peer *peer)
{
	peer->next_number = MSG_FIRST_NUMBER;
	peer->expected = MSG_FIRST_NUMBER;
	list_init(&peer->schedule_link);
	list_init(&peer->watch_link);
	list_init(&peer->in_flight);
	list_init(&peer->early);
	list_init(&peer->backlog);
}

/* Makes the peer if it is new. -ENOSPC: there are MSG_MAX_PEERS already. */
int msg_peer_get(struct msg_endpoint *endpoint, const struct braid_address *address,
		 struct msg_peer **found)
{
	uint64_t hash = address_hash(address, endpoint->seed);
	struct msg_peer *peer;

	hash_for_each_match(link, &endpoint->peers_by_address, hash) {
		*found = container_of(link, struct msg_peer, by_address);
		if (same_address(&(*found)->address, address))
			return 0;
	}
	if (endpoint->peers_by_address.count == MSG_MAX_PEERS)
		return -ENOSPC;
	peer = calloc(1, sizeof(*peer));
	if (!peer)
		return -ENOMEM;
	peer->address = *address;
	peer->endpoint = endpoint;
	peer_init(peer);
	hash_insert(&endpoint->peers_by_address, &peer->by_address, hash);
	list_append(&endpoint->peers, &peer->link);
	*found = peer;
	return 0;
}

/* Only as its endpoint closes, once all operations have failed. */
void msg_peer_free(struct msg_peer *peer)
{
	msg_early_free(peer);
	msg_rendezvous_trim(peer);
	free(peer);
}

static bool means_nothing_can_come(uint8_t cause)
{
	switch (cause) {
	case BRAID_STATUS_UNREACHABLE:
	case BRAID_STATUS_WRONG_VERSION:
	case BRAID_STATUS_NEVER_ANSWERED:
	case BRAID_STATUS_STOPPED_ANSWERING:
	case BRAID_STATUS_REMOTE_GONE:
	case BRAID_STATUS_REMOTE_JOB:
		return true;
	default:
		return false;
	}
}

/*
 * Fails all that depends on the peer, but for what the NIC still holds, which
 * ends as its slots settle. The peer may only be cut off for a while, so it is
 * told with a skip, and later operations try it afresh.
 */
void msg_peer_fail(struct msg_peer *peer, uint8_t cause)
{
	peer->failed = true;
	peer->probe_due = false;
	peer->reminder_due = false;
	peer->skip_id = peer->last_id;
	peer->skip_due = ++peer->failures <= MAX_UNPROMPTED_SKIPS &&
			 cause != BRAID_STATUS_REMOTE_GONE;
	/* The skip will return all credit, so that alone must not prompt one. */
	peer->its_returned = peer->its_spent - peer->its_held;

	msg_announced_fail(peer, UINT64_MAX, cause);
	msg_backlog_fail(peer, cause);
	msg_assembly_fail(peer, cause);
	msg_fetches_fail(peer, cause);
	if (peer->directed && means_nothing_can_come(cause))
		msg_posted_fail(peer->endpoint, peer, cause);
	msg_peer_schedule(peer);
}

/* Unlike the fine clock, this one is a plain load under every hypervisor and emulator. */
static uint64_t coarse_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
	return (uint64_t)now.tv_sec * SEC + (uint64_t)now.tv_nsec;
}

/* Call when an operation starts to wait for the peer's next move. */
void msg_peer_watch(struct msg_peer *peer)
{
	struct msg_endpoint *endpoint = peer->endpoint;

	if (!list_empty(&peer->watch_link))
		return;
	if (list_empty(&endpoint->watched))
		endpoint->next_probe = coarse_now() + PROBE_INTERVAL;
	peer->probes = 0;
	list_append(&endpoint->watched, &peer->watch_link);
}

static bool owes_a_move(const struct msg_peer *peer)
{
	const struct msg_rendezvous *rendezvous = peer->rendezvous;

	if (rendezvous && (!list_empty(&rendezvous->announced) || rendezvous->fetch_count))
		return true;
	return msg_assembling(peer);
}

/*
 * The NIC answers probes even if its endpoint has given up on us, and on saying so.
 * A packet prompts that skip. It also takes a buffer from a peer that is merely
 * busy, so such reminders come ever more seldom.
 */
static void probe(struct msg_peer *peer)
{
	peer->probe_due = true;
	peer->probes = owes_a_move(peer) ? peer->probes + 1 : 0;
	if (__builtin_popcount(peer->probes) == 1)
		peer->reminder_due = true;
	msg_peer_schedule(peer);
}

void msg_probe_watched(struct msg_endpoint *endpoint)
{
	uint64_t now = coarse_now();

	if (now < endpoint->next_probe)
		return;
	endpoint->next_probe = now + PROBE_INTERVAL;
	list_for_each(struct msg_peer, peer, &endpoint->watched, watch_link) {
		if (!owes_a_move(peer) && !peer->directed)
			list_remove(&peer->watch_link);
		else if (!peer->probing)
			probe(peer);
	}
}
