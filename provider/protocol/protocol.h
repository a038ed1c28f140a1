/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Ordered, matched messages of any size, over a NIC that offers unordered
 * datagrams and reads. Knows nothing of libfabric.
 *
 * An engine is an open NIC, and has endpoints. The caller serialises all calls
 * on an engine, its endpoints and their completions. Functions that return an
 * int return 0 or a negative errno.
 */
#ifndef BRAID_PROTOCOL_PROTOCOL_H
#define BRAID_PROTOCOL_PROTOCOL_H

#include "lib/address.h"
#include "lib/json.h"
#include "provider/device/pin.h"
#include "provider/protocol/completion.h"
#include "provider/protocol/vector.h"
#include "provider/protocol/wire.h"

#define MSG_MAX_LENGTH (1ULL << 47)
#define MSG_MAX_INJECT (8 * KIB)
/* An engine's sends, and likewise its receives and its RMA, until their completions are freed. */
#define MSG_MAX_OPERATIONS MSG_MAX_UNMATCHED
/* Sends and RMA to one peer that wait for their turn on the NIC. */
#define MSG_MAX_BACKLOG 4096
#define MSG_MAX_TARGETS 4
#define MSG_MAX_ATOMIC (4 * KIB)
#define MSG_MAX_PEERS (1U << 20)

struct msg_engine;
struct msg_endpoint;

enum msg_request_flags {
	REQUEST_TAGGED = 0x01,
	REQUEST_REPORT = 0x02, /* complete on success too; a failure always does */
	REQUEST_WITH_DATA = 0x04, /* send: hand data to the receiver */
	REQUEST_INJECT = 0x08, /* send: the buffer is the caller's again on return */
	REQUEST_AWAIT_MATCH = 0x10, /* send: complete only once it is matched */
	REQUEST_MORE = 0x20, /* send: another follows, so the doorbell can wait */
	REQUEST_PEEK = 0x40, /* receive: only look */
	REQUEST_CLAIM =
		0x80, /* with PEEK, reserve the message for context; alone, receive that one */
	REQUEST_DISCARD = 0x100, /* with PEEK or CLAIM: drop the message */
	REQUEST_READ = 0x200, /* RMA: a read, or an atomic that fetches */
	REQUEST_FENCE = 0x400, /* send, RMA: wait until all earlier ones to this peer have ended */
	REQUEST_HASTY = 0x800, /* send: complete once the buffer is free, whatever happens next */
	REQUEST_MULTI = 0x1000, /* receive, untagged and of one piece: take message after message */
};

/* A range of a peer's memory. */
struct msg_window {
	uint64_t address;
	uint64_t length;
	uint64_t key;
};

struct msg_request {
	const struct iovec *pieces;
	size_t piece_count; /* at most VECTOR_MAX_PIECES */
	uint64_t length; /* of all pieces; at most MSG_MAX_LENGTH, or MSG_MAX_INJECT */
	struct dmabuf *dmabuf; /* that some pieces stand in for, or NULL */
	const struct msg_window *targets; /* RMA: at least length bytes in all */
	size_t target_count; /* at most MSG_MAX_TARGETS */
	const void *payload; /* makes RMA an atomic: its operands, and then any comparands */
	uint64_t atomic; /* BRAID_ATOMIC() */
	struct msg_counts *counts; /* where to count it when it ends, or NULL */
	const struct braid_address *peer; /* a receive's may be NULL, for any */
	uint64_t tag;
	uint64_t ignore;
	void *place; /* MULTI: what the poster calls the buffer's start */
	uint64_t min_room; /* MULTI: with less than this left, it takes no more */
	uint64_t data;
	void *context;
	uint64_t label;
	uint32_t flags; /* enum msg_request_flags */
};

/* Where an endpoint tells of what ends. All that has no place here is dropped. */
struct msg_reports {
	struct list *sends; /* and RMA */
	struct list *receives; /* and peers' CQ data, with one of these labels */
	uint64_t write_label;
	uint64_t atomic_label;
	struct msg_counts *remote_reads;
	struct msg_counts *remote_writes;
	/* Gives a sender's number in the directory, or MSG_NO_SOURCE. May be NULL. */
	uint64_t (*find_source)(const void *directory, const struct braid_address *sender);
	const void *directory;
};

/* Counts the writes to one region, by peers who were given its key with MSG_KEY_COUNTED. */
struct msg_watch {
	struct hash_link by_index;
	struct msg_counts *writes;
};

int msg_engine_open(const struct braid_device_info *info, const char *faults,
		    struct msg_engine **opened, struct braid_error *error);
/* Its endpoints must be closed, and its completions freed. */
void msg_engine_close(struct msg_engine *engine);
/* Stills the NIC across a fork(), or lets it go on. */
void msg_engine_hold(struct msg_engine *engine, bool held);
/* For a forked child: cuts the engine off from the parent's NIC, which it then takes for gone. */
void msg_engine_forget(struct msg_engine *engine);
/* Moves every endpoint along. Returns whether the NIC had any news. */
bool msg_engine_progress(struct msg_engine *engine);
/* The same, but leaves the running of a soft NIC to its own thread. */
bool msg_engine_collect(struct msg_engine *engine);
/* Asks for an interrupt at the NIC's next news, and collects what came before. */
void msg_engine_arm(struct msg_engine *engine);
int msg_engine_interrupt_fd(const struct msg_engine *engine);
/* Posts what has been put off. Returns when to collect, even if no interrupt has come. */
uint64_t msg_engine_rest(struct msg_engine *engine);
struct pinner *msg_engine_pinner(struct msg_engine *engine);
struct copier *msg_engine_copier(struct msg_engine *engine);
/* Adds to an object what there is to tell of the NIC and the endpoints. It changes nothing. */
void msg_engine_describe(struct msg_engine *engine, bool pending, struct json *json);
int msg_engine_counters(struct msg_engine *engine, uint64_t counters[BRAID_COUNTER_COUNT]);

void msg_region_watch(struct msg_engine *engine, struct msg_watch *watch, uint64_t key);
void msg_region_unwatch(struct msg_engine *engine, struct msg_watch *watch);

int msg_endpoint_open(struct msg_engine *engine, uint64_t job_key, uint32_t timeout_ms,
		      struct msg_endpoint **opened, struct braid_error *error);
const struct braid_address *msg_endpoint_address(const struct msg_endpoint *endpoint);
void msg_endpoint_report_to(struct msg_endpoint *endpoint, const struct msg_reports *reports);
/* Whether closing now would lose an injected message, or a reply that a peer waits for. */
bool msg_endpoint_indebted(const struct msg_endpoint *endpoint);
/* Drops all operations, without completions. Their buffers are untouched from then on. */
void msg_endpoint_close(struct msg_endpoint *endpoint);

/* -EAGAIN clears with progress and by freeing completions. */
int msg_send(struct msg_endpoint *endpoint, const struct msg_request *request);
int msg_receive(struct msg_endpoint *endpoint, const struct msg_request *request);
/* A read, write or atomic. */
int msg_rma(struct msg_endpoint *endpoint, const struct msg_request *request);
/* Cancels a receive with that context, if one is still unmatched. */
void msg_cancel(struct msg_endpoint *endpoint, const void *context);

#endif
