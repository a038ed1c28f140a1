/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The message layer: ordered, tag-matched messages of any size, RMA and atomics, over a NIC that
 * offers reliable unordered datagrams and RDMA, and over shared memory between peers on one host.
 * It knows nothing of libfabric.
 *
 * A worker is an open NIC, and has endpoints. This layer takes no lock: the caller serialises all
 * calls on a worker, its endpoints and their completions. Functions that return an int return 0 or
 * a negative errno.
 */
#ifndef BRAID_LIBBRAID_MSG_MSG_H
#define BRAID_LIBBRAID_MSG_MSG_H

#include "util/json.h"
#include "util/peer_name.h"
#include "libbraid/device/mr_cache.h"
#include "libbraid/msg/completion.h"
#include "libbraid/msg/iov.h"
#include "libbraid/msg/wire.h"

#define MSG_MAX_LENGTH (1ULL << 47)
#define MSG_MAX_INJECT (8 * KIB)
/* A worker has this many each of sends, receives and RMA, until their completions are freed. */
#define MSG_MAX_OPERATIONS MSG_MAX_UNMATCHED
/* The most sends and RMA operations to one peer that may wait to be posted. */
#define MSG_MAX_BACKLOG 4096
#define MSG_MAX_TARGETS 4
#define MSG_MAX_ATOMIC (4 * KIB)
#define MSG_MAX_PEERS (1U << 20)

struct msg_worker;
struct msg_endpoint;

enum msg_op_flags {
	MSG_OP_TAGGED = 0x01,
	MSG_OP_SIGNALED = 0x02, /* complete on success too; a failure always does */
	MSG_OP_CQ_DATA = 0x04, /* send: hand data to the receiver */
	MSG_OP_INJECT = 0x08, /* send: the buffer is the caller's again on return */
	MSG_OP_MATCH_COMPLETE = 0x10, /* send: complete only once it is matched */
	MSG_OP_MORE = 0x20, /* send: another follows, so the doorbell can wait */
	MSG_OP_PEEK = 0x40, /* receive: look for a message without taking it */
	MSG_OP_CLAIM = 0x80, /* with PEEK, reserve the message for context; alone, receive it */
	MSG_OP_DISCARD = 0x100, /* with PEEK or CLAIM: drop the message */
	MSG_OP_READ = 0x200, /* RMA: a read, or an atomic that fetches */
	MSG_OP_FENCE = 0x400, /* send, RMA: wait until all earlier ones to this peer have ended */
	MSG_OP_INJECT_COMPLETE = 0x800, /* send: complete once the buffer can be reused */
	MSG_OP_MULTI_RECV = 0x1000, /* untagged receive, one iovec: take many messages */
	MSG_OP_DELIVERY_COMPLETE = 0x2000, /* send: complete only once the peer has handled it */
	/* send with no counter: it may complete once it is copied, and go on as an inject */
	MSG_OP_BUFFERED = 0x4000,
};

/* An endpoint passes through these in order. */
enum msg_state {
	MSG_OPEN,
	MSG_DRAINING, /* it delivers the operations that nobody waits for, such as injects */
	MSG_SHUTTING_DOWN, /* SHUTDOWN is posted, so the QP accepts nothing more */
	MSG_SHUT_DOWN, /* it has handled all that arrived, and so knows all its peers */
	MSG_SAYING_GOODBYE,
	MSG_CLOSED,
};

/* A worker's counters of the traffic that bypasses its NIC. */
#define MSG_SHM_COUNTERS(X)                                              \
	X(shm_peers) /* channels that have been opened to local peers */ \
	X(shm_packets_sent)                                              \
	X(shm_packets_received)                                          \
	X(shm_rma_served) /* RMA segments and atomics from peers */      \
	X(shm_bytes_sent) /* payload, by any means */                    \
	X(shm_bytes_received)                                            \
	X(shm_bytes_attached) /* what this process copied by CMA */

enum msg_shm_counter {
#define MSG_COUNTER_ENUM(name) MSG_COUNTER_##name,
	MSG_SHM_COUNTERS(MSG_COUNTER_ENUM)
#undef MSG_COUNTER_ENUM
	MSG_SHM_COUNTER_COUNT
};

extern const char *const msg_shm_counter_names[MSG_SHM_COUNTER_COUNT];

/* A range of a peer's memory. */
struct msg_rma_iov {
	uint64_t address;
	uint64_t length;
	uint64_t key;
};

struct msg_op_args {
	const struct iovec *iov;
	size_t iov_count; /* at most MSG_IOV_LIMIT */
	uint64_t length; /* at most MSG_MAX_LENGTH, or MSG_MAX_INJECT for an inject */
	struct dmabuf *dmabuf; /* whose placeholder addresses iov may use, or NULL */
	/* RMA, on an endpoint without shared memory: the key of an MR whose IOVAs iov has, or zero. */
	uint64_t local_key;
	const struct msg_rma_iov *targets; /* RMA: at least length bytes in all */
	size_t target_count; /* at most MSG_MAX_TARGETS */
	const void *payload; /* for an atomic: its operands, and then any comparands */
	uint64_t atomic; /* BRAID_ATOMIC() */
	struct msg_counts *counts; /* where to count it when it ends, or NULL */
	const struct braid_address *peer; /* may be unresolved; NULL in a receive from any source */
	uint64_t tag;
	uint64_t ignore;
	void *buf; /* MULTI_RECV: the buffer's address, as completions report it */
	uint64_t min_multi_recv; /* MULTI_RECV: the buffer is released with less than this left */
	uint64_t data;
	void *context;
	uint64_t cq_flags;
	uint32_t flags; /* enum msg_op_flags */
};

/* The kinds of operation that a peer executes in the order of posting, among one another. */
enum msg_order {
	MSG_ORDER_ATOMICS = 0x1,
	MSG_ORDER_RMA = 0x2,
	MSG_ORDER_SENDS = 0x4, /* a send follows the others, but they need not follow it */
};

struct msg_endpoint_config {
	uint64_t job_key;
	uint32_t timeout_ms;
	uint32_t order; /* enum msg_order */
	uint64_t nonce; /* zero for a random one */
};

/* The CQs, counters and address vector (AV) of an endpoint. Any of them may be NULL. */
struct msg_bindings {
	struct list *sends; /* also gets the completions of RMA and collectives */
	struct list *receives; /* also gets remote CQ data, with one of the next two flags */
	uint64_t write_cq_flags;
	uint64_t atomic_cq_flags;
	struct msg_counts *remote_reads;
	struct msg_counts *remote_writes;
	/* If not NULL, untagged messages go to this endpoint's receives, and count in the next field. */
	struct msg_endpoint *srx;
	struct msg_counts *srx_receives;
	/* The keys are the applications' own, so MSG_ADDRESS_COUNTED replaces MSG_KEY_COUNTED. */
	bool chosen_keys;
	/* If not zero, a peer that sends anything but one-packet messages with this tag is failed. */
	uint64_t only_tag;
	bool is_connected; /* a directed receive fails once its source is gone, even if that closed */
	bool reports_unknown_sources; /* with_sources gives MSG_UNKNOWN_SOURCE, and the address */
	bool with_sources; /* receive completions report the sender's index in the AV */
	bool selective; /* selective completion: the reader may expect a context in each */
	/* Returns a peer's index in the AV, or MSG_NO_SOURCE. If it is NULL, no peer is freed. */
	uint64_t (*find_source)(const void *av, const struct braid_address *sender);
	/* Returns what is known of the process at an address, or NULL. */
	const struct braid_process *(*find_process)(const void *av,
						    const struct braid_address *address);
	const void *av;
};

/* Counts the writes to one MR by peers that were given its key with MSG_KEY_COUNTED. */
struct msg_mr_counter {
	struct hash_node by_index;
	struct msg_counts *writes;
};

int msg_worker_open(const struct braid_device_info *info, const char *faults,
		    struct msg_worker **opened, struct braid_error *error);
/* The worker's endpoints must be closed, and its completions freed. */
void msg_worker_close(struct msg_worker *worker);
/* Locks the NIC before fork(), and unlocks it afterwards. */
void msg_worker_fork_lock(struct msg_worker *worker, bool held);
/* Call this if the process exits with the worker open: see braid_backend.linger. */
void msg_worker_flush_acks(struct msg_worker *worker);
/* Detaches a forked child from the parent's NIC. The worker then treats the NIC as gone. */
void msg_worker_fork_child(struct msg_worker *worker);
/* Makes progress on every endpoint. Returns whether any packet or CQE arrived. */
bool msg_worker_progress(struct msg_worker *worker);
/* Does the same, but leaves a soft NIC to be run by its own thread. */
bool msg_worker_poll_cq(struct msg_worker *worker);
/* Arms the CQ for an interrupt, and handles the CQEs that came before that. */
void msg_worker_arm(struct msg_worker *worker);
int msg_worker_interrupt_fd(const struct msg_worker *worker);
/* Posts deferred work before a sleep. Returns when to poll even if no interrupt has come. */
uint64_t msg_worker_prepare_wait(struct msg_worker *worker);
/*
 * start() is called, from within a call on the worker, when msg_worker_needs_progress() turns true.
 * That means that the application no longer waits for some operations, which only further progress
 * can deliver.
 */
void msg_worker_set_async(struct msg_worker *worker, void (*start)(void *context), void *context);
/* Any thread may call these two at any time. The second counts the rounds of progress. */
bool msg_worker_needs_progress(const struct msg_worker *worker);
uint32_t msg_worker_polls(const struct msg_worker *worker);
/* Lets the endpoints that are bound to this AV free the peer, once it is gone. */
void msg_worker_address_removed(struct msg_worker *worker, const void *av,
				const struct braid_address *address);
/* Calls msg_endpoint_shut_down() on every endpoint. */
void msg_worker_shut_down(struct msg_worker *worker);
/* Returns the earliest state among the endpoints that have been shut down. */
enum msg_state msg_worker_state(const struct msg_worker *worker);
struct mr_cache *msg_worker_mr_cache(struct msg_worker *worker);
struct hmem_copy *msg_worker_hmem_copy(struct msg_worker *worker);
/* Adds the state of the NIC and the endpoints to an open JSON object. It changes nothing. */
void msg_worker_describe(struct msg_worker *worker, bool pending, struct json *json);
/* Names the peer of a failed operation, with what any of the worker's endpoints knows of it. */
const char *msg_worker_format_peer(const struct msg_worker *worker,
				   const struct braid_address *address, char text[BRAID_PEER_TEXT]);
int msg_worker_counters(struct msg_worker *worker, uint64_t counters[BRAID_COUNTER_COUNT]);

/*
 * Lets the worker's endpoints reach peers on this host through shared memory. Returns whether it
 * can. The caller must then watch msg_worker_shm_fd(), even while the application computes.
 */
bool msg_worker_open_shm(struct msg_worker *worker);
/* Undoes that, if it has succeeded. No endpoint may be open. */
void msg_worker_close_shm(struct msg_worker *worker);
/* Returns a descriptor that is readable while local peers need progress, or -1. */
int msg_worker_shm_fd(const struct msg_worker *worker);
/* Makes the next progress handle that descriptor. Any thread may call these three at any time. */
void msg_worker_note_shm_events(struct msg_worker *worker);
bool msg_worker_has_shm_events(const struct msg_worker *worker);
const uint64_t *msg_worker_shm_counters(const struct msg_worker *worker);

void msg_mr_counter_add(struct msg_worker *worker, struct msg_mr_counter *counter, uint64_t key);
void msg_mr_counter_remove(struct msg_worker *worker, struct msg_mr_counter *counter);

/* Fails with -EADDRINUSE if the nonce is well known, and the NIC has such a QP already. */
int msg_endpoint_open(struct msg_worker *worker, const struct msg_endpoint_config *config,
		      struct msg_endpoint **opened, struct braid_error *error);
const struct braid_address *msg_endpoint_address(const struct msg_endpoint *endpoint);
void msg_endpoint_bind(struct msg_endpoint *endpoint, const struct msg_bindings *bindings);
/* Uses shared memory with local peers from now on, if msg_worker_open_shm() has succeeded. */
void msg_endpoint_use_shm(struct msg_endpoint *endpoint);
/*
 * Drops the operations that the application could have waited for, and starts to drain the rest.
 * Progress then leads to MSG_CLOSED.
 */
void msg_endpoint_shut_down(struct msg_endpoint *endpoint);
enum msg_state msg_endpoint_state(const struct msg_endpoint *endpoint);
/*
 * Drops all operations, without completions. Their buffers are untouched from then on. Unless
 * the state is MSG_CLOSED, peers take the endpoint for dead.
 */
void msg_endpoint_close(struct msg_endpoint *endpoint);

/* -EAGAIN from these three goes away with progress, and as completions are freed. */
int msg_send(struct msg_endpoint *endpoint, const struct msg_op_args *args);
int msg_receive(struct msg_endpoint *endpoint, const struct msg_op_args *args);
/* Posts a read, a write or an atomic. */
int msg_rma(struct msg_endpoint *endpoint, const struct msg_op_args *args);
/*
 * Completes with this status an operation that could not be posted. If memory is short, it is only
 * counted.
 */
void msg_fail(struct msg_endpoint *endpoint, const struct msg_op_args *args, bool is_receive,
	      enum msg_status status);
/* Cancels a receive or a send with that context, if one is still unmatched. */
void msg_cancel(struct msg_endpoint *endpoint, const void *context);
/* Returns whether an untagged receive waits for a message. */
bool msg_has_posted(const struct msg_endpoint *endpoint);
/* Ends every unmatched receive that was posted to this endpoint, with this status. */
void msg_posted_fail(struct msg_endpoint *endpoint, enum msg_status status);

#endif
