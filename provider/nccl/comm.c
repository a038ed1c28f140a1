// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Connects and closes communicators, and handles the messages between their two ends. */
#include "provider/nccl/comm.h"

#include "provider/nccl/log.h"
#include "provider/nccl/request.h"

/* Further messages wait as unexpected ones, so this number matters only for speed. */
#define POSTED_RECEIVES 32
#define HEADER_SIZE offsetof(struct nccl_message, connect)

struct message_buffer {
	struct operation operation;
	struct comm *comm; /* of a send, or NULL */
	struct nccl_message message;
};

static struct hash_table comms_by_id;
/* Any rail's thread may look up a name, so this list and the peers in it change under rails_lock(). */
static struct list comms_with_peer = { &comms_with_peer, &comms_with_peer };

struct comm *comm_find(uint32_t id)
{
	hash_for_each_match(node, &comms_by_id, id)
		return container_of(node, struct comm, by_id);
	return NULL;
}

static bool has_peer_at(const struct comm *comm, const struct braid_address *address)
{
	for (uint32_t i = 0; i < comm->peer_rail_count; i++) {
		if (same_address(&comm->peer_rails[i], address))
			return true;
	}
	return same_address(&comm->peer.address, address);
}

const struct braid_process *comm_find_process(const void *unused,
					      const struct braid_address *address)
{
	list_for_each(struct comm, comm, &comms_with_peer, entry) {
		if (has_peer_at(comm, address))
			return &comm->peer.process;
	}
	return NULL;
}

static void set_peer(struct comm *comm, const struct braid_name *peer, uint32_t id)
{
	comm->peer = *peer;
	comm->peer_id = id;
	rails_lock();
	list_append(&comms_with_peer, &comm->entry);
	rails_unlock();
}

static void comm_put(struct comm *comm)
{
	if (!--comm->references)
		free(comm);
}

static void comm_fail(struct comm *comm, enum msg_status status)
{
	comm->failure = comm->failure ?: status;
}

enum nccl_result comm_report(const struct comm *comm, enum msg_status status)
{
	struct braid_sockaddr nic = address_sockaddr(&comm->peer.address);
	char peer[BRAID_PEER_TEXT];

	return nccl_fail(NCCL_REMOTE_ERROR, "%s %s: %s", comm->sends ? "send to" : "receive from",
			 braid_format_peer(&nic, &comm->peer.process, peer),
			 msg_status_text(status));
}

static void watch_ended(struct operation *watch, const struct msg_completion *completion)
{
	struct comm *comm = container_of(watch, struct comm, watch);

	if (completion->status != MSG_STATUS_CANCELED)
		comm_fail(comm, completion->status);
	comm_put(comm);
}

/* A directed receive gets keep-alives. No tagged message is ever sent, so it can only fail. */
void comm_watch(struct comm *comm, const struct braid_address *peer)
{
	const struct msg_op_args args = { .peer = peer,
					  .context = &comm->watch,
					  .flags = MSG_OP_TAGGED | MSG_OP_SIGNALED };

	if (!!peer == comm->is_watching)
		return;
	comm->is_watching = peer;
	if (!peer)
		msg_cancel(rails->endpoint, &comm->watch);
	else if (msg_receive(rails->endpoint, &args))
		comm_fail(comm, MSG_STATUS_NO_RESOURCES);
	else
		comm->references++;
}

static void message_sent(struct operation *operation, const struct msg_completion *completion)
{
	struct message_buffer *buffer = container_of(operation, struct message_buffer, operation);

	if (buffer->comm) {
		/* A peer that has all that it needs may close, and other operations report the rest. */
		if (completion->status != MSG_STATUS_REMOTE_CLOSED || buffer->comm->sends)
			comm_fail(buffer->comm, completion->status);
		buffer->comm->is_connected |= !completion->status;
		comm_put(buffer->comm);
	}
	free(buffer);
}

/* These are no injects, since an exit would then wait for a peer that the job has given up on. */
static bool send_message(struct comm *comm, const struct braid_address *to,
			 const struct nccl_message *message, size_t size)
{
	struct message_buffer *buffer = malloc(sizeof(*buffer));

	if (!buffer)
		return false;
	buffer->operation.done = message_sent;
	buffer->comm = comm;
	memcpy(&buffer->message, message, size);
	if (!msg_send(rails->endpoint,
		      &(struct msg_op_args){ .iov = &(struct iovec){ &buffer->message, size },
					     .iov_count = 1,
					     .length = size,
					     .peer = to,
					     .context = &buffer->operation,
					     .flags = MSG_OP_SIGNALED }))
		return true;
	free(buffer);
	return false;
}

void comm_send(struct comm *comm, struct nccl_message *message, size_t size)
{
	message->comm = htole32(comm->peer_id);
	if (send_message(comm, &comm->peer.address, message, size))
		comm->references++;
	else
		comm_fail(comm, MSG_STATUS_NO_RESOURCES);
}

bool comm_notify(const struct braid_address *address, uint32_t id, enum nccl_message_type type)
{
	return send_message(NULL, address,
			    &(struct nccl_message){ .type = type, .comm = htole32(id) },
			    HEADER_SIZE);
}

static void on_connect(struct comm *comm, const struct nccl_message *connect)
{
	struct nccl_message accept = { .type = NCCL_ACCEPT, .count = rail_count };

	if (!comm || comm->sends || comm->is_connected || comm->collnet) {
		comm_notify(&connect->connect.name.address, le32toh(connect->connect.comm),
			    NCCL_CLOSE);
		return;
	}
	set_peer(comm, &connect->connect.name, le32toh(connect->connect.comm));
	comm->is_connected = true;
	for (uint32_t i = 0; i < rail_count; i++)
		accept.rails[i] = (struct nccl_wire_rail){
			.address = *msg_endpoint_address(rails[i].endpoint),
			.interface = rails[i].interface,
			.is_bulk = rails[i].is_bulk,
		};
	comm_send(comm, &accept, HEADER_SIZE + rail_count * sizeof(*accept.rails));
}

/* Pairs each rail with the peer's next on the interface of the same place, if it has that. */
static void on_accept(struct comm *comm, const struct nccl_message *accept)
{
	uint32_t theirs = 0;

	rails_lock();
	comm->peer_rail_count = accept->count;
	for (uint32_t i = 0; i < accept->count; i++)
		comm->peer_rails[i] = accept->rails[i].address;
	rails_unlock();
	for (uint32_t ours = 0; ours < rail_count; ours++) {
		for (uint32_t tries = 0; rails[ours].is_bulk && tries < accept->count; tries++) {
			theirs = (theirs + 1) % accept->count;
			if (accept->rails[theirs].is_bulk &&
			    accept->rails[theirs].interface == rails[ours].interface) {
				comm->pairs[comm->pair_count++] = (struct rail_pair){ ours,
										      theirs };
				break;
			}
		}
	}
	if (!comm->pair_count)
		comm_fail(comm, MSG_STATUS_BAD_PACKET);
}

static void on_cts(struct comm *comm, const struct nccl_message *message)
{
	struct posted_buffer *posted = malloc(sizeof(*posted));

	if (!posted) {
		comm_fail(comm, MSG_STATUS_NO_RESOURCES);
		return;
	}
	posted->cts = message->cts;
	list_append(&comm->posted_buffers, &posted->entry);
	comm->posted_count++;
}

static void handle_message(const struct nccl_message *message)
{
	struct comm *comm = comm_find(le32toh(message->comm));
	bool is_valid = comm && comm->sends && message->count <= MAX_RAILS;

	if (message->type == NCCL_CONNECT)
		on_connect(comm, message);
	else if (!comm || message->type > NCCL_JOINED)
		return;
	else if (message->type == NCCL_JOINED)
		comm->joined_messages++;
	else if (message->type == NCCL_CLOSE)
		comm_fail(comm, MSG_STATUS_REMOTE_CLOSED);
	else if (is_valid && message->type == NCCL_ACCEPT && !comm->peer_rail_count)
		on_accept(comm, message);
	else if (is_valid && message->type == NCCL_CTS && comm->pair_count &&
		 comm->posted_count < 1 << SLOT_BITS)
		on_cts(comm, message);
	else
		comm_fail(comm, MSG_STATUS_BAD_PACKET);
}

static int post_receive(struct message_buffer *buffer)
{
	const struct iovec iov = { &buffer->message, sizeof(buffer->message) };

	return msg_receive(rails->endpoint, &(struct msg_op_args){ .iov = &iov,
								   .iov_count = 1,
								   .length = iov.iov_len,
								   .context = &buffer->operation,
								   .flags = MSG_OP_SIGNALED });
}

static void message_arrived(struct operation *operation, const struct msg_completion *completion)
{
	struct message_buffer *buffer = container_of(operation, struct message_buffer, operation);

	if (!completion->status && completion->length >= HEADER_SIZE) {
		memset((char *)&buffer->message + completion->length, 0,
		       sizeof(buffer->message) - completion->length);
		handle_message(&buffer->message);
	}
	/* This fails only once the NIC is gone, which fails everything else too. */
	post_receive(buffer);
}

bool comms_init(void)
{
	return hash_init(&comms_by_id);
}

bool comms_start(void)
{
	static struct message_buffer buffers[POSTED_RECEIVES];
	int err = 0;

	plugin_lock();
	for (size_t i = 0; i < ARRAY_SIZE(buffers) && !err; i++) {
		buffers[i].operation.done = message_arrived;
		err = post_receive(&buffers[i]);
	}
	plugin_unlock();
	return !err;
}

static struct comm *comm_new(void)
{
	static uint32_t last_id;
	struct comm *comm = comms_by_id.count < MAX_COMMS ? calloc(1, sizeof(*comm)) : NULL;

	if (!comm) {
		nccl_fail(NCCL_SYSTEM_ERROR, "cannot open a communicator: %s",
			  comms_by_id.count < MAX_COMMS ? "out of memory" : "too many are open");
		return NULL;
	}
	do
		last_id = (last_id + 1) % (1U << ID_BITS);
	while (!last_id || comm_find(last_id));
	hash_insert(&comms_by_id, &comm->by_id, last_id);
	list_init(&comm->entry);
	list_init(&comm->requests);
	list_init(&comm->mrs);
	list_init(&comm->posted_buffers);
	comm->handles = comm->references = 1;
	comm->watch.done = watch_ended;
	return comm;
}

static void release_handle(struct comm *comm)
{
	if (--comm->handles)
		return;
	/* After these two failures the peer is alive, and would wait. */
	if (comm->peer.address.port &&
	    (!comm->failure || comm->failure == MSG_STATUS_NO_RESOURCES ||
	     comm->failure == MSG_STATUS_BAD_PACKET))
		comm_notify(&comm->peer.address, comm->peer_id, NCCL_CLOSE);
	comm_watch(comm, NULL);
	requests_abandon(comm);
	list_for_each(struct posted_buffer, posted, &comm->posted_buffers, entry)
		free(posted);
	hash_remove(&comms_by_id, &comm->by_id);
	rails_lock();
	list_remove(&comm->entry);
	rails_unlock();
	comm_put(comm);
}

static struct braid_name own_name(void)
{
	struct braid_name name = { .address = *msg_endpoint_address(rails->endpoint) };

	braid_identify_self(&name.process);
	return name;
}

enum nccl_result comm_listen(struct nccl_handle *handle, void **listener)
{
	struct comm *comm;

	plugin_lock();
	*listener = comm = comm_new();
	if (comm)
		*handle = (struct nccl_handle){ .magic = htole32(NCCL_MAGIC),
						.comm = htole32(comm->by_id.hash),
						.name = own_name() };
	plugin_unlock();
	return comm ? NCCL_SUCCESS : NCCL_SYSTEM_ERROR;
}

bool comm_read_handle(const void *bytes, struct nccl_handle *handle)
{
	memcpy(handle, bytes, sizeof(*handle));
	if (le32toh(handle->magic) == NCCL_MAGIC)
		return true;
	nccl_fail(NCCL_INVALID_USAGE, "another rank does not use Braid's plugin (start every rank "
				      "under braid-run, or with the same NCCL_NET_PLUGIN)");
	return false;
}

static struct comm *start_connecting(const struct nccl_handle *handle)
{
	struct nccl_message connect = { .type = NCCL_CONNECT };
	struct comm *comm = comm_new();

	if (!comm)
		return NULL;
	comm->sends = true;
	set_peer(comm, &handle->name, le32toh(handle->comm));
	connect.connect.name = own_name();
	connect.connect.comm = htole32(comm->by_id.hash);
	comm_send(comm, &connect, HEADER_SIZE + sizeof(connect.connect));
	return comm;
}

/* This waits only for the peer's NIC, so it ends whenever NCCL calls accept() there. */
enum nccl_result comm_connect(void *bytes, void **connected)
{
	enum nccl_result result = NCCL_SUCCESS;
	struct nccl_handle handle;
	struct comm *comm;

	*connected = NULL;
	if (!comm_read_handle(bytes, &handle))
		return NCCL_INVALID_USAGE;
	plugin_lock();
	comm = handle.connecting ? comm_find(handle.connecting) : start_connecting(&handle);
	rails_progress();
	handle.connecting = 0;
	if (!comm) {
		result = NCCL_SYSTEM_ERROR;
	} else if (comm->is_connected || comm->peer_rail_count) {
		*connected = comm;
	} else if (comm->failure) {
		result = comm_report(comm, comm->failure);
		release_handle(comm);
	} else {
		handle.connecting = comm->by_id.hash;
	}
	plugin_unlock();
	memcpy(bytes, &handle, sizeof(handle));
	return result;
}

enum nccl_result comm_accept(void *listener, void **accepted)
{
	struct comm *comm = listener;

	plugin_lock();
	rails_progress();
	comm->handles += comm->is_connected;
	*accepted = comm->is_connected ? comm : NULL;
	plugin_unlock();
	return NCCL_SUCCESS;
}

enum nccl_result comm_close(void *comm)
{
	if (!comm)
		return NCCL_SUCCESS;
	plugin_lock();
	release_handle(comm);
	rails_progress();
	plugin_unlock();
	return NCCL_SUCCESS;
}
