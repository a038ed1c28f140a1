// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Lists a worker's endpoints and their pending operations as JSON, for braidctl. The output never
 * includes a nonce or a key.
 */
#include <inttypes.h>

#include "libbraid/device/describe.h"
#include "libbraid/msg/endpoint.h"
#include "libbraid/msg/member.h"
#include "libbraid/msg/peer.h"
#include "libbraid/msg/peer_active.h"
#include "libbraid/msg/receive.h"
#include "libbraid/msg/send.h"
#include "libbraid/msg/unexpected.h"
#include "libbraid/msg/worker.h"

/* The most operations of each kind that are listed for one endpoint. */
#define MAX_LISTED 256

enum kind {
	POSTED_RECEIVE,
	UNEXPECTED_MESSAGE,
	UNFINISHED_RECEIVE,
	UNMATCHED_SEND,
	UNDELIVERED_SEND,
	QUEUED_SEND,
	QUEUED_RMA,
	UNACKNOWLEDGED,
	COLLECTIVE,
	KINDS
};

static const char *const kind_names[KINDS] = {
	"posted receive", "unexpected message",	       "unfinished receive",
	"unmatched send", "undelivered send",	       "queued send",
	"queued RMA",	  "unacknowledged operations", "collective",
};

struct listing {
	struct json *json;
	uint64_t counts[KINDS];
};

struct item {
	enum kind kind;
	const struct msg_peer *peer;
	bool tagged, has_data;
	uint64_t tag, ignore, data;
	uint64_t size;
};

static void put_qp(struct json *json, const char *name, const char *nic,
		   const struct braid_address *address)
{
	char text[BRAID_PEER_TEXT + 8];

	snprintf(text, sizeof(text), "%s/%u", nic, le16toh(address->qp));
	json_string(json, name, text);
}

static void put_address(struct json *json, const char *name, const struct braid_address *address)
{
	struct braid_sockaddr nic = address_sockaddr(address);
	char text[BRAID_SOCKADDR_TEXT];

	put_qp(json, name, braid_format_sockaddr(&nic, text), address);
}

/* The value is written as a string, because many JSON readers would round a 64-bit number. */
static void put_bits(struct json *json, const char *name, uint64_t bits)
{
	char text[24];

	snprintf(text, sizeof(text), "0x%" PRIx64, bits);
	json_string(json, name, text);
}

static void list_item(struct listing *listing, struct item item)
{
	struct json *json = listing->json;

	if (listing->counts[item.kind]++ >= MAX_LISTED)
		return;
	json_open(json, NULL, '{');
	json_string(json, "kind", kind_names[item.kind]);
	if (item.peer) {
		put_address(json, "peer", &item.peer->address);
		put_qp(json, "peer_name", msg_peer_text(item.peer), &item.peer->address);
	}
	if (item.tagged)
		put_bits(json, "tag", item.tag);
	if (item.tagged && item.ignore)
		put_bits(json, "ignore", item.ignore);
	if (item.has_data)
		put_bits(json, "data", item.data);
	json_number(json, item.kind == UNACKNOWLEDGED ? "count" : "bytes", item.size);
	json_close(json, '}');
}

static void list_matcher(struct listing *listing, const struct matcher *matcher, bool tagged)
{
	list_for_each(struct msg_receive, receive, &matcher->receives, match.entry)
		list_item(listing, (struct item){ POSTED_RECEIVE, receive->match.pattern.source,
						  tagged, .tag = receive->match.pattern.tag,
						  .ignore = receive->match.pattern.ignore,
						  .size = receive->capacity });
	list_for_each(struct msg_unexp, unexp, &matcher->messages, match.entry)
		list_item(listing, (struct item){ UNEXPECTED_MESSAGE, unexp->match.source, tagged,
						  unexp->envelope.has_data, .tag = unexp->match.tag,
						  .data = unexp->envelope.data,
						  .size = unexp->envelope.length });
}

static void list_send(struct listing *listing, enum kind kind, const struct msg_send *send)
{
	list_item(listing, (struct item){ kind, send->peer, send->flags & MSG_OP_TAGGED,
					  .tag = send->done.tag, .size = send->done.length });
}

static void list_peer(struct listing *listing, const struct msg_peer *peer)
{
	if (peer->usage.wqes)
		list_item(listing, (struct item){ UNACKNOWLEDGED, peer, .size = peer->usage.wqes });
	list_for_each(struct msg_completion, queued, &peer->sched.backlog, entry) {
		if (queued->one_sided)
			list_item(listing,
				  (struct item){ QUEUED_RMA, peer, .size = queued->length });
		else
			list_send(listing, QUEUED_SEND,
				  container_of(queued, struct msg_send, done));
	}
	if (!peer->active)
		return;
	list_for_each(struct msg_send, send, &peer->active->rndv_sends, done.entry)
		list_send(listing, UNMATCHED_SEND, send);
	list_for_each(struct msg_send, send, &peer->active->unacked, done.entry)
		list_send(listing, UNDELIVERED_SEND, send);
	list_for_each(struct msg_receive, receive, &peer->active->rndv_receives, done.entry)
		list_item(listing,
			  (struct item){ UNFINISHED_RECEIVE, peer, receive->tagged,
					 .tag = receive->done.tag, .size = receive->done.length });
}

static void describe_pending(const struct msg_endpoint *endpoint, struct json *json)
{
	struct listing listing = { .json = json };
	uint64_t unlisted = 0;

	json_open(json, "pending", '[');
	list_matcher(&listing, &endpoint->matchers[true], true);
	list_matcher(&listing, &endpoint->matchers[false], false);
	list_for_each(struct msg_peer, peer, &endpoint->peers, entry)
		list_peer(&listing, peer);
	if (endpoint->member)
		list_for_each(struct msg_completion, call, msg_member_calls(endpoint->member),
			      entry)
			list_item(&listing, (struct item){ COLLECTIVE, .size = call->length });
	json_close(json, ']');
	for (size_t i = 0; i < KINDS; i++)
		unlisted += listing.counts[i] - min_u64(listing.counts[i], MAX_LISTED);
	json_number(json, "unlisted", unlisted);
}

/* braidctl joins these with the peers of a NIC, which knows nothing of processes. */
static void describe_names(const struct msg_endpoint *endpoint, struct json *json)
{
	char text[BRAID_PEER_TEXT];
	size_t listed = 0;

	json_open(json, "peer_names", '[');
	list_for_each(struct msg_peer, peer, &endpoint->peers, entry) {
		const struct braid_process *process = msg_find_process(endpoint, &peer->address);
		struct braid_sockaddr nic = address_sockaddr(&peer->address);

		if (!process)
			continue;
		if (listed++ == BRAID_MAX_PEERS_LISTED)
			break;
		json_open(json, NULL, '{');
		json_string(json, "address", braid_format_sockaddr(&nic, text));
		json_string(json, "host", braid_format_host(&nic.ip, process, text));
		json_string(json, "name", braid_format_peer(&nic, process, text));
		json_close(json, '}');
	}
	json_close(json, ']');
}

/* A worker that has never had a local peer shows nothing. */
static void describe_shm(const struct msg_worker *worker, struct json *json)
{
	const uint64_t *counters = worker->shm.counters;

	if (!msg_shm_has_peers(&worker->shm) && !counters[MSG_COUNTER_shm_peers] &&
	    !counters[MSG_COUNTER_shm_packets_received] && !counters[MSG_COUNTER_shm_rma_served])
		return;
	json_open(json, "shm_counters", '{');
	for (size_t i = 0; i < MSG_SHM_COUNTER_COUNT; i++)
		json_number(json, msg_shm_counter_names[i], counters[i]);
	json_close(json, '}');
}

void msg_worker_describe(struct msg_worker *worker, bool pending, struct json *json)
{
	uint32_t unread = 0;

	device_describe(worker->device, json);
	describe_shm(worker, json);
	while (unread < worker->cq.depth &&
	       cq_ring_entry(&worker->cq, worker->cq.consumed + unread))
		unread++;
	json_number(json, "unread_events", unread);
	json_open(json, "endpoints", '[');
	list_for_each(struct msg_endpoint, endpoint, &worker->endpoints, entry) {
		json_open(json, NULL, '{');
		put_address(json, "address", &endpoint->client.ring.address);
		json_boolean(json, "encrypted",
			     endpoint->client.ring.address.features & BRAID_ADDRESS_ENCRYPTED);
		if (pending)
			describe_pending(endpoint, json);
		else
			describe_names(endpoint, json);
		json_close(json, '}');
	}
	json_close(json, ']');
}
