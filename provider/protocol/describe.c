// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* What an engine's endpoints are waiting for, for braidctl. No nonce or key is ever told. */
#include <inttypes.h>

#include "provider/device/describe.h"
#include "provider/protocol/internal.h"

/* Of each kind, for each endpoint. */
#define MOST_LISTED 256

enum kind {
	POSTED_RECEIVE,
	UNEXPECTED_MESSAGE,
	UNFINISHED_RECEIVE,
	UNMATCHED_SEND,
	QUEUED_SEND,
	QUEUED_RMA,
	UNACKNOWLEDGED,
	COLLECTIVE,
	KINDS
};

static const char *const kind_names[KINDS] = {
	"posted receive", "unexpected message", "unfinished receive",	     "unmatched send",
	"queued send",	  "queued RMA",		"unacknowledged operations", "collective",
};

struct listing {
	struct json *json;
	uint64_t counts[KINDS];
};

struct entry {
	enum kind kind;
	const struct msg_peer *peer;
	bool tagged, has_data;
	uint64_t tag, ignore, data;
	uint64_t size;
};

static void put_address(struct json *json, const char *name, const struct braid_address *address)
{
	struct braid_host host = address_host(address);
	char host_text[BRAID_HOST_TEXT], text[BRAID_HOST_TEXT + 8];

	snprintf(text, sizeof(text), "%s/%u", braid_format_host(&host, host_text),
		 le16toh(address->qp));
	json_text(json, name, text);
}

/* As text, since many readers of JSON would round it. */
static void put_bits(struct json *json, const char *name, uint64_t bits)
{
	char text[24];

	snprintf(text, sizeof(text), "0x%" PRIx64, bits);
	json_text(json, name, text);
}

static void list(struct listing *listing, struct entry entry)
{
	struct json *json = listing->json;

	if (listing->counts[entry.kind]++ >= MOST_LISTED)
		return;
	json_open(json, NULL, '{');
	json_text(json, "kind", kind_names[entry.kind]);
	if (entry.peer)
		put_address(json, "peer", &entry.peer->address);
	if (entry.tagged)
		put_bits(json, "tag", entry.tag);
	if (entry.tagged && entry.ignore)
		put_bits(json, "ignore", entry.ignore);
	if (entry.has_data)
		put_bits(json, "data", entry.data);
	json_number(json, entry.kind == UNACKNOWLEDGED ? "count" : "bytes", entry.size);
	json_close(json, '}');
}

static void list_matcher(struct listing *listing, const struct matcher *matcher, bool tagged)
{
	list_for_each(struct msg_receive, receive, &matcher->receives, match.link)
		list(listing, (struct entry){ POSTED_RECEIVE, receive->match.pattern.source, tagged,
					      .tag = receive->match.pattern.tag,
					      .ignore = receive->match.pattern.ignore,
					      .size = receive->capacity });
	list_for_each(struct msg_arrival, arrival, &matcher->messages, match.link)
		list(listing, (struct entry){ UNEXPECTED_MESSAGE, arrival->match.source, tagged,
					      arrival->envelope.has_data, .tag = arrival->match.tag,
					      .data = arrival->envelope.data,
					      .size = arrival->envelope.length });
}

static void list_send(struct listing *listing, enum kind kind, const struct msg_send *send)
{
	list(listing, (struct entry){ kind, send->peer, send->flags & REQUEST_TAGGED,
				      .tag = send->done.tag, .size = send->done.length });
}

static void list_peer(struct listing *listing, const struct msg_peer *peer)
{
	if (peer->slots > peer->probing)
		list(listing,
		     (struct entry){ UNACKNOWLEDGED, peer, .size = peer->slots - peer->probing });
	list_for_each(struct msg_completion, queued, &peer->backlog, link) {
		if (queued->one_sided)
			list(listing, (struct entry){ QUEUED_RMA, peer, .size = queued->length });
		else
			list_send(listing, QUEUED_SEND,
				  container_of(queued, struct msg_send, done));
	}
	if (!peer->rendezvous)
		return;
	list_for_each(struct msg_send, send, &peer->rendezvous->announced, done.link)
		list_send(listing, UNMATCHED_SEND, send);
	list_for_each(struct msg_receive, receive, &peer->rendezvous->fetching, done.link)
		list(listing,
		     (struct entry){ UNFINISHED_RECEIVE, peer, receive->tagged,
				     .tag = receive->done.tag, .size = receive->done.length });
}

static void describe_pending(const struct msg_endpoint *endpoint, struct json *json)
{
	struct listing listing = { .json = json };
	uint64_t unlisted = 0;

	json_open(json, "pending", '[');
	list_matcher(&listing, &endpoint->matchers[true], true);
	list_matcher(&listing, &endpoint->matchers[false], false);
	list_for_each(struct msg_peer, peer, &endpoint->peers, link)
		list_peer(&listing, peer);
	if (endpoint->member)
		list_for_each(struct msg_completion, call, msg_member_calls(endpoint->member), link)
			list(&listing, (struct entry){ COLLECTIVE, .size = call->length });
	json_close(json, ']');
	for (size_t i = 0; i < KINDS; i++)
		unlisted += listing.counts[i] - min_u64(listing.counts[i], MOST_LISTED);
	json_number(json, "unlisted", unlisted);
}

void msg_engine_describe(struct msg_engine *engine, bool pending, struct json *json)
{
	uint32_t unread = 0;

	device_describe(engine->device, json);
	while (unread < engine->cq.depth &&
	       cq_ring_entry(&engine->cq, engine->cq.consumed + unread))
		unread++;
	json_number(json, "unread_events", unread);
	json_open(json, "endpoints", '[');
	list_for_each(struct msg_endpoint, endpoint, &engine->endpoints, link) {
		json_open(json, NULL, '{');
		put_address(json, "address", &endpoint->qp.address);
		if (pending)
			describe_pending(endpoint, json);
		json_close(json, '}');
	}
	json_close(json, ']');
}
