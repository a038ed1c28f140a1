/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Communicators, in the plugin interface's sense: one end of a one-way connection, or a rank's part
 * of a CollNet group. A listener becomes the communicator that it accepts.
 *
 * The functions that return an enum nccl_result take the plugin's lock. The others need it held.
 */
#ifndef BRAID_PROVIDER_NCCL_COMM_H
#define BRAID_PROVIDER_NCCL_COMM_H

#include "provider/nccl/rail.h"

#define MAX_COMMS (1 << 20)

struct collnet;
struct request;

/* A buffer that the receiver has posted. */
struct posted_buffer {
	struct list entry;
	struct nccl_cts cts;
};

/* One of this process's rails, and the peer's that it writes to. */
struct rail_pair {
	uint8_t ours, theirs;
};

struct comm {
	struct hash_node by_id; /* its hash is the id */
	struct list entry;
	uint32_t handles; /* that NCCL has yet to close */
	uint32_t references; /* one until then, and one for each operation */
	bool sends;
	bool is_connected; /* the listener's NIC has the CONNECT */
	struct braid_name peer; /* its port is zero in a listener, and with CollNet */
	uint32_t peer_id;
	enum msg_status failure;

	struct operation watch; /* see comm_watch() */
	bool is_watching;
	struct list requests;

	/* A receiver's outstanding requests, by slot. */
	struct request *slots[NCCL_MAX_REQUESTS];
	uint32_t unfinished_buffers;

	/* A sender's. */
	struct list posted_buffers; /* oldest first */
	uint32_t posted_count;
	struct braid_address peer_rails[MAX_RAILS];
	uint32_t peer_rail_count;
	struct rail_pair pairs[MAX_RAILS]; /* for long messages */
	uint32_t pair_count, next_pair;

	struct collnet *collnet; /* or NULL */
	struct list mrs; /* of CollNet: see struct nccl_mr */
	uint32_t joined_messages; /* that the previous rank has sent */
};

/* The first goes before rails_open(), and the second after. Both return false if memory is short. */
bool comms_init(void);
bool comms_start(void);

struct comm *comm_find(uint32_t id);
const struct braid_process *comm_find_process(const void *unused,
					      const struct braid_address *address);

enum nccl_result comm_listen(struct nccl_handle *handle, void **listener);
enum nccl_result comm_connect(void *bytes, void **connected);
enum nccl_result comm_accept(void *listener, void **accepted);
enum nccl_result comm_close(void *comm);
/* Copies a handle, which may be unaligned. Returns false, after a warning, if it is not Braid's. */
bool comm_read_handle(const void *bytes, struct nccl_handle *handle);

/* Fills in the message's comm, and sends so many bytes of it. A failure fails the communicator. */
void comm_send(struct comm *comm, struct nccl_message *message, size_t size);
/* Sends a message with no body to any process's communicator. Returns false if it cannot be posted. */
bool comm_notify(const struct braid_address *address, uint32_t id, enum nccl_message_type type);
/* Until this is called with NULL, that peer's death or lasting silence fails the communicator. */
void comm_watch(struct comm *comm, const struct braid_address *peer);
/* Logs why an operation failed, naming the peer. */
enum nccl_result comm_report(const struct comm *comm, enum msg_status status);

#endif
