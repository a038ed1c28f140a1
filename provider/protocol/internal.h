/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * What the files of the message protocol share.
 *
 * Handlers of packets and completions never transmit. They note what is due and
 * call msg_peer_schedule(); the pump then takes one step at a time, each of
 * which posts one descriptor. So nothing that is owed needs a queue of its own.
 */
#ifndef BRAID_PROTOCOL_INTERNAL_H
#define BRAID_PROTOCOL_INTERNAL_H

#include "provider/device/ring.h"
#include "provider/protocol/match.h"
#include "provider/protocol/protocol.h"

#define MSG_SLOTS BRAID_MAX_OPERATIONS
#define MSG_MAX_SEND_BUFFERS 128
/* Unexpected messages up to this long are kept in recycled records. */
#define MSG_SMALL_ARRIVAL 128
/* Less than this is quicker copied than pinned. */
#define MSG_MIN_PINNED (16 * KIB)
/* At most this much is copied for want of a pin; then pinning is tried again. */
#define MSG_MAX_COPIED MIB
/* Bytes, records included, of one peer's messages that are fetched before they are matched. */
#define MSG_MAX_PREFETCHED MIB

struct msg_engine {
	struct braid_device *device;
	struct cq_ring cq;
	struct pinner pinner;
	struct copier copier;
	uint64_t window_size;
	uint64_t offered_bytes; /* pinned by sends that are not known to be matched */
	uint32_t offered_count;
	uint64_t parked_bytes; /* copies of injected buffers */
	struct pool sends;
	struct pool receives;
	struct pool rmas;
	struct pool calls; /* of collectives */
	struct pool small_arrivals;
	struct pool rendezvous;
	struct hash_table watches;
	struct list endpoints;
	uint32_t endpoint_count;
	struct msg_endpoint *by_qp[BRAID_MAX_QPS];
};

/* One pinned mapping of packet-sized buffers: those for receiving, then those for sending. */
struct msg_buffers {
	void *memory;
	struct pin pin;
	uint32_t receive_count;
	uint32_t send_count;
	uint32_t free_count;
	void *free[MSG_MAX_SEND_BUFFERS];
};

/* One descriptor's share of an RMA. With no pin, its bytes are copied. */
struct msg_part {
	uint8_t opcode;
	uint64_t offset;
	uint64_t length; /* at the target */
	uint64_t size; /* of its local bytes */
	uint64_t argument[2];
	uint64_t address; /* of its local bytes, if they are pinned */
	struct pin pin;
	void *spare; /* a pinned buffer of its own, or NULL */
};

/* A descriptor that the NIC has been given. Its index is the descriptor's tag. */
struct msg_slot {
	struct list link; /* endpoint.free_slots, or peer.in_flight for a packet */
	struct msg_peer *peer; /* NULL while free */
	union {
		struct msg_send *send; /* SEND: the eager message that it is part of, if any */
		struct msg_receive *receive; /* READ */
	};
	struct msg_rma *rma; /* if it is a part of one, and then neither of the above */
	struct msg_part part;
	void *buffer;
	uint8_t opcode;
	uint8_t cause;
	bool settled;
	bool debt;
};

struct msg_endpoint {
	struct msg_engine *engine;
	struct list link;
	struct qp_ring qp;
	struct msg_member *member; /* of collectives, or NULL */
	struct msg_reports reports;
	bool stopped; /* the NIC is gone, and every operation has been failed */
	bool refusing; /* new operations: it has stopped, or is about to */
	uint32_t debts; /* sends and replies that closing waits for */

	struct hash_table peers_by_address;
	struct list peers;
	struct list scheduled; /* peers with something to post */
	struct list watched; /* peers that may need probing */
	uint64_t next_probe;
	uint64_t seed;

	struct matcher matchers[2]; /* by whether they are tagged */
	struct list claimed;
	struct hash_table announced; /* sends, by id */
	uint64_t last_id;

	struct msg_buffers buffers;
	struct list free_slots;
	uint32_t free_slot_count; /* those on the list, and those never used */
	uint32_t slots_ever_used; /* the rest are untouched, and so take no memory */
	struct msg_slot slots[MSG_SLOTS];
};

/* The eager message whose fragments are arriving. It has a receive or an arrival, or is none. */
struct msg_assembly {
	struct msg_receive *receive;
	struct msg_arrival *arrival;
	uint32_t offset;
	uint32_t length;
};

/*
 * The announced messages between an endpoint and one peer. Few peers have any at
 * a time, so it lasts only from the first until the pump finds that none is left.
 */
struct msg_rendezvous {
	/* To the peer. */
	struct list announced; /* in order of id */
	struct list pulled; /* those of announced that owe an answer */
	struct list aborts;
	uint32_t abort_count;

	/* From it. */
	uint32_t unmatched; /* announcements */
	uint32_t fetch_count;
	uint32_t prefetched; /* bytes of memory */
	struct list fetching;
	struct list fetches_due; /* those of fetching that have a step to take */
	struct list fetches_waiting; /* for a place among fetching */
	struct list prefetchable; /* unmatched announcements, oldest first */
};

/* Another endpoint, from first use until this one closes. */
struct msg_peer {
	struct hash_link by_address;
	struct braid_address address;
	struct msg_endpoint *endpoint;
	struct list link;
	struct list schedule_link;
	struct list watch_link;
	struct msg_rendezvous *rendezvous; /* or NULL */

	/* Packets to it. */
	uint32_t next_number;
	uint32_t packets; /* on in_flight */
	uint32_t slots;
	uint32_t buffers;
	struct list in_flight;

	/* Packets from it. */
	struct list early;
	uint32_t expected;

	/* Credit, counted mod 2^32: ours with it, then its with us. */
	uint32_t spent;
	uint32_t returned;
	uint32_t its_spent;
	uint32_t its_held; /* by unexpected messages */
	uint32_t its_returned; /* as last told */

	/* Messages and RMA to it. */
	struct list backlog;
	uint32_t backlog_count;
	uint32_t unfinished; /* the backlog, and those that have left it but not ended */

	/* Messages from it. */
	struct msg_assembly assembly;
	uint64_t last_id; /* that it announced */
	uint32_t directed; /* receives that are posted for it alone */

	/* After a failure, nothing is posted until all slots have settled and a skip has gone. */
	bool failed : 1;
	bool skip_due : 1; /* even if nothing else is to be sent */
	bool probe_due : 1;
	bool probing : 1;
	bool answered : 1; /* ever, which the NIC forgets in a long pause */
	bool reminder_due : 1; /* any packet will do */
	uint8_t gap_cause; /* why a packet that no skip has yet followed was lost */
	uint16_t probes; /* since it has owed a move */
	uint32_t failures; /* since the last success */
	uint64_t skip_id; /* last_id at the failure */
};
static_assert(sizeof(struct msg_peer) <= 264, "the documented cost of an idle peer");

struct msg_send {
	struct msg_completion done; /* linked on peer.backlog or rendezvous.announced, or nowhere */
	struct msg_peer *peer;
	struct vector buffer;
	void *copy; /* of an injected message that could not go at once */
	uint64_t offset; /* of the next byte to transmit */
	uint32_t flags; /* enum msg_request_flags */
	uint32_t packets; /* eager ones in flight */

	/* Once announced. */
	struct hash_link by_id; /* its hash is the id */
	struct list pull_link;
	uint64_t pull_end;
	bool pull_copy;
	bool copying; /* the bytes up to pull_end are known to be readable */
	bool offered; /* the window rode on the announcement, and no pull has come */
	struct pin window;
};
static_assert(sizeof(struct msg_send) <= 328, "the documented cost of a send");

struct msg_rma {
	struct msg_completion done; /* linked on peer.backlog, or nowhere */
	struct msg_peer *peer;
	struct vector buffer;
	struct msg_window targets[MSG_MAX_TARGETS];
	void *copy; /* an atomic's payload, or an injected write that could not go at once */
	uint64_t atomic; /* BRAID_ATOMIC() */
	uint64_t notice; /* for the target once all is done, or zero */
	uint64_t counted_key; /* that the write with the notice must bear, or zero */
	uint64_t offset; /* of the next part */
	uint64_t copy_end; /* up to here the buffer is copied, and known to be there */
	uint32_t flags; /* enum msg_request_flags */
	uint32_t parts; /* that the NIC holds */
	uint8_t opcode;
	bool reads; /* bytes come back */
};
static_assert(sizeof(struct msg_rma) <= 368, "the documented cost of an RMA operation");

enum msg_fetch_state {
	MSG_FETCH_DUE,
	MSG_FETCH_PULLING,
	MSG_FETCH_READING,
};

enum msg_receive_kind {
	MSG_RECEIVE_PLAIN,
	MSG_RECEIVE_DISCARD,
	MSG_RECEIVE_MULTI, /* is never given a message itself */
	MSG_RECEIVE_CARVED, /* out of one of those */
	MSG_RECEIVE_PREFETCH, /* the endpoint's own */
};

struct msg_receive {
	struct msg_completion done; /* on rendezvous.fetching or .fetches_waiting, or nowhere */
	struct vector buffer;
	uint64_t capacity;
	struct msg_peer *peer; /* once matched */
	struct msg_receive *carved_from;
	enum msg_receive_kind kind;
	bool tagged; /* once matched */
	union {
		struct {
			struct match_receive match;
			struct {
				uint64_t used;
				uint64_t min_room;
				uint32_t unended; /* receives carved out of it */
				bool retired;
			} multi;
		};
		struct {
			struct list due_link;
			enum msg_fetch_state state;
			uint64_t id;
			uint64_t offset; /* bytes that have arrived */
			struct msg_window window; /* starts at offset */
			uint64_t read_length;
			uint64_t writable_end; /* chunks are known to be safe up to here */
			struct pin pin;
		} fetch;
	};
};
static_assert(sizeof(struct msg_receive) <= 360, "the documented cost of a receive");

enum msg_prefetch_stage {
	MSG_PREFETCH_NONE,
	MSG_PREFETCH_ALLOWED,
	MSG_PREFETCH_BEGUN,
};

union msg_prefetch_state {
	struct list link; /* ALLOWED: on rendezvous.prefetchable */
	struct msg_prefetch *prefetch; /* BEGUN */
};

/* What a message's first packet says about it. */
struct msg_envelope {
	uint64_t length;
	uint64_t data;
	uint64_t id; /* zero if it is eager */
	bool tagged;
	bool has_data;
	bool has_window;
	uint8_t cause; /* why an eager one will never be whole */
	uint8_t prefetch; /* enum msg_prefetch_stage */
};

/* A message that no receive has taken yet. */
struct msg_arrival {
	union {
		struct match_message match;
		struct {
			struct list link;
			const void *context;
		} claim; /* leaves the match's source and tag alone */
	};
	struct msg_envelope envelope;
	uint64_t rest[]; /* eager data, a struct msg_window or a union msg_prefetch_state */
};
static_assert(sizeof(struct msg_arrival) == 128, "the documented cost of an announcement");

/* A packet to transmit. Its data is length bytes of buffer, from offset. */
struct msg_outgoing {
	enum msg_type type;
	uint8_t flags;
	bool awaited; /* somebody wants its completion soon */
	bool debt;
	const void *body;
	size_t body_size;
	const struct vector *buffer;
	uint64_t offset;
	size_t length;
	struct msg_send *send; /* to be told when it has settled */
};

/* A packet that has arrived, whose body is known to be whole, and nothing else. */
struct msg_incoming {
	uint8_t flags;
	const void *body;
	const void *data;
	size_t length;
};

enum msg_verdict {
	MSG_TAKEN,
	MSG_REFUSED, /* no honest peer sends this */
	MSG_NO_MEMORY, /* nothing has changed; offer it again later */
};

/* completion.c. peer may be NULL. */
void msg_complete_at(struct list *queue, struct msg_completion *completion);
/* The same, but first notes the peer that a failure is news of. */
void msg_complete(struct list *queue, struct msg_completion *completion,
		  const struct msg_peer *peer);

/* endpoint.c */
void msg_endpoint_stop(struct msg_endpoint *endpoint, uint8_t cause);

/* buffers.c. rivals is how many endpoints have buffers from this pinner already. */
int msg_buffers_create(struct msg_buffers *buffers, struct pinner *pinner, uint32_t rivals,
		       struct braid_error *error);
void msg_buffers_destroy(struct msg_buffers *buffers, struct pinner *pinner);

/* peer.c */
int msg_peer_get(struct msg_endpoint *endpoint, const struct braid_address *address,
		 struct msg_peer **found);
void msg_peer_free(struct msg_peer *peer);
void msg_peer_fail(struct msg_peer *peer, uint8_t cause);
void msg_peer_watch(struct msg_peer *peer);
void msg_probe_watched(struct msg_endpoint *endpoint);

/* rendezvous.c. Opening makes sure that the peer has one, and returns false if memory is short. */
bool msg_rendezvous_open(struct msg_peer *peer);
/* Gives it back if it holds nothing. */
void msg_rendezvous_trim(struct msg_peer *peer);

/* pump.c */
/* Finds the peer of a send or RMA, if its backlog has room. */
int msg_peer_for_request(struct msg_endpoint *endpoint, const struct msg_request *request,
			 struct msg_peer **peer);
void msg_peer_enqueue(struct msg_peer *peer, struct msg_completion *operation, uint32_t flags);
/* Completes what msg_peer_enqueue() was given. */
void msg_peer_finish(struct msg_peer *peer, struct msg_completion *operation);
void msg_backlog_fail(struct msg_peer *peer, uint8_t cause);
void msg_peer_pump(struct msg_peer *peer);
void msg_endpoint_pump(struct msg_endpoint *endpoint);

/* transmit.c. Each of those that post needs msg_can_post(). */
bool msg_can_post(struct msg_peer *peer);
bool msg_has_buffer(const struct msg_peer *peer);
size_t msg_data_room(const struct msg_peer *peer, size_t body_size, uint64_t wanted);
void msg_transmit(struct msg_peer *peer, const struct msg_outgoing *packet);
void msg_post_read(struct msg_receive *receive, uint64_t to);
void msg_post_part(struct msg_rma *rma, const struct msg_part *part,
		   const struct msg_window *target);
void msg_post_probe(struct msg_peer *peer);
void msg_slot_settle(struct msg_slot *slot, uint8_t cause);

/* inbound.c. Returns false if memory is short; the same packet must then be offered again. */
bool msg_packet_arrived(struct msg_endpoint *endpoint, const struct braid_address *from,
			const void *packet, size_t size);
void msg_early_free(struct msg_peer *peer);

/* collective.c: what the engine and the endpoint do for their member, as for themselves. */
void msg_member_take(struct msg_member *member, const struct braid_cqe *cqe);
void msg_member_tend(struct msg_member *member);
uint64_t msg_member_deadline(const struct msg_member *member);
const struct list *msg_member_calls(const struct msg_member *member);
bool msg_member_indebted(const struct msg_member *member);
void msg_member_stop(struct msg_member *member);
void msg_member_forget(struct msg_member *member);
void msg_member_close(struct msg_endpoint *endpoint);

/* park.c. Parking points the buffer at a copy, and returns that, or NULL if memory is short. */
bool msg_can_park(const struct msg_engine *engine, size_t length);
void *msg_park(struct msg_engine *engine, struct vector *buffer, size_t length);
void msg_unpark(struct msg_engine *engine, void *copy, size_t length);

/* send.c. A step returns false if it has to wait for a buffer, or for memory. */
bool msg_send_step(struct msg_peer *peer);
void msg_send_packet_settled(struct msg_send *send, uint8_t cause);
void msg_send_end(struct msg_send *send, uint8_t cause);

/* rma.c */
bool msg_rma_step(struct msg_rma *rma);
void msg_part_settled(struct msg_rma *rma, struct msg_part *part, const void *copied,
		      uint8_t cause);
void msg_rma_end(struct msg_rma *rma, uint8_t cause);
void msg_part_fill(const struct msg_rma *rma, const struct msg_part *part, void *room);

/* notice.c */
uint64_t msg_counted_key(const struct msg_request *request);
uint64_t msg_notice_for(const struct msg_request *request);
bool msg_notice_arrived(struct msg_endpoint *endpoint, const struct braid_cqe *cqe);

/* serve.c: the sender's half of a rendezvous. Announcing needs the peer's to be open. */
void msg_announce(struct msg_send *send, const struct wire_envelope *envelope, uint8_t flags);
bool msg_serve_step(struct msg_peer *peer);
void msg_abort_step(struct msg_peer *peer);
enum msg_verdict msg_on_pull(struct msg_peer *peer, const struct msg_incoming *packet);
enum msg_verdict msg_on_finish(struct msg_peer *peer, const struct msg_incoming *packet);
void msg_announced_fail(struct msg_peer *peer, uint64_t last_id, uint8_t cause);

/* receive.c. Accepting gives a receive its message; window is read if the envelope has one. */
void msg_receive_accept(struct msg_receive *receive, struct msg_peer *peer, uint64_t tag,
			const struct msg_envelope *envelope, const struct msg_window *window);
void msg_receive_end(struct msg_receive *receive, uint8_t cause);
/* Takes a posted receive out of its matcher. */
void msg_receive_unpost(struct matcher *matcher, struct msg_receive *receive);
/* Those for this peer alone, or all if it is NULL. */
void msg_posted_fail(struct msg_endpoint *endpoint, const struct msg_peer *peer, uint8_t cause);

/* multi.c. Retiring needs a buffer that is posted. Carving returns NULL if memory is short. */
bool msg_multi_takes(const struct msg_receive *multi, uint64_t length);
struct msg_receive *msg_multi_carve(struct msg_endpoint *endpoint, struct msg_receive *multi,
				    uint64_t length);
void msg_multi_retire(struct msg_endpoint *endpoint, struct msg_receive *multi, uint8_t cause);
void msg_carved_complete(struct msg_receive *receive);

/* prefetch.c. Delivering needs one that has begun. Forgetting needs it not to be under way. */
void msg_prefetch_offer(struct msg_arrival *arrival);
void msg_prefetch_more(struct msg_peer *peer);
void msg_prefetch_ended(struct msg_receive *receive);
void msg_prefetch_deliver(struct msg_arrival *arrival, struct msg_receive *receive);
void msg_prefetch_forget(struct msg_arrival *arrival);

/* arrival.c */
enum msg_verdict msg_on_eager(struct msg_peer *peer, const struct msg_incoming *packet);
enum msg_verdict msg_on_fragment(struct msg_peer *peer, const struct msg_incoming *packet);
enum msg_verdict msg_on_announce(struct msg_peer *peer, const struct msg_incoming *packet);
void msg_arrival_deliver(struct msg_arrival *arrival, struct msg_receive *receive);
void msg_assembly_fail(struct msg_peer *peer, uint8_t cause);
void msg_arrivals_free(struct msg_endpoint *endpoint);

/* fetch.c: the receiver's half of a rendezvous. window may be NULL. */
void msg_fetch_start(struct msg_receive *receive, uint64_t id, const struct msg_window *window);
void msg_fetch_step(struct msg_peer *peer);
void msg_read_settled(struct msg_receive *receive, uint8_t cause);
enum msg_verdict msg_on_window(struct msg_peer *peer, const struct msg_incoming *packet);
enum msg_verdict msg_on_chunk(struct msg_peer *peer, const struct msg_incoming *packet);
enum msg_verdict msg_on_abort(struct msg_peer *peer, const struct msg_incoming *packet);
void msg_fetches_fail(struct msg_peer *peer, uint8_t cause);

static inline void msg_completion_init(struct msg_completion *completion, struct pool *pool,
				       const struct msg_request *request)
{
	list_init(&completion->link);
	completion->pool = pool;
	completion->dmabuf = request->dmabuf;
	if (unlikely(completion->dmabuf))
		completion->dmabuf->borrowers++;
	completion->context = request->context;
	completion->label = request->label;
	completion->length = 0;
	completion->overflow = 0;
	completion->tag = request->tag;
	completion->data = 0;
	completion->source = MSG_NO_SOURCE;
	completion->place = request->place;
	completion->has_data = false;
	completion->releases = false;
	completion->one_sided = false;
	completion->fenced = request->flags & REQUEST_FENCE;
	completion->counts = request->counts;
	completion->wanted = request->flags & REQUEST_REPORT;
	completion->cause = 0;
}

/* Whether part of a message can be copied. A short one is spared the system call, and trusted. */
static inline bool msg_can_copy(const struct msg_completion *message, const struct vector *buffer,
				uint64_t offset, uint64_t end, bool write)
{
	return message->length < MSG_MIN_PINNED ||
	       vector_usable(buffer, offset, end - offset, write);
}

/* After a failure a peer, or a NIC that was only stalled, may yet use the key, so that ends. */
static inline void msg_unpin(struct msg_engine *engine, struct pin *pin, uint8_t cause)
{
	if (unlikely(cause))
		pin_revoke(&engine->pinner, pin);
	else
		pin_release(&engine->pinner, pin);
}

static inline uint64_t msg_source(const struct msg_reports *reports,
				  const struct braid_address *sender)
{
	return reports->find_source ? reports->find_source(reports->directory, sender) :
				      MSG_NO_SOURCE;
}

static inline void *msg_buffer(const struct msg_buffers *buffers, uint32_t index)
{
	return buffers->memory + index * MSG_MAX_PACKET;
}

static inline void msg_post_buffer(struct msg_endpoint *endpoint, uint32_t index)
{
	qp_ring_post_receive(&endpoint->qp, msg_buffer(&endpoint->buffers, index), MSG_MAX_PACKET,
			     endpoint->buffers.pin.region.key, index);
}

static inline void msg_peer_schedule(struct msg_peer *peer)
{
	if (list_empty(&peer->schedule_link))
		list_append(&peer->endpoint->scheduled, &peer->schedule_link);
}

static inline struct msg_peer *msg_sender_of(const struct msg_arrival *arrival)
{
	return (struct msg_peer *)arrival->match.source;
}

static inline bool msg_assembling(const struct msg_peer *peer)
{
	return peer->assembly.receive || peer->assembly.arrival;
}

static inline uint32_t msg_eager_cost(uint64_t length)
{
	return length + MSG_EAGER_OVERHEAD;
}

/* Credit rides on every packet, and gets one of its own once there is this much to return. */
static inline bool msg_credit_due(const struct msg_peer *peer)
{
	return peer->its_spent - peer->its_held - peer->its_returned >= MSG_CREDIT / 4;
}

static inline struct msg_window msg_window_from_wire(const struct wire_window *window)
{
	return (struct msg_window){ le64toh(window->address), le64toh(window->length),
				    le64toh(window->key) };
}

#endif
