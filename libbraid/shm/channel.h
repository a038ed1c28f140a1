/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Sets up and tears down same-host channels. A channel carries records one way, from an endpoint to
 * another of the same user in the same network namespace.
 *
 * Each endpoint listens on an abstract Unix socket that is named after its address. A producer
 * connects, and passes a sealed memfd. The connection then stays open, to wake either end and to
 * show when the other is gone. Nothing has a name in any file system, so nothing can be left behind.
 * Any step may fail, and the caller then uses the NIC.
 *
 * The caller serialises all calls on a poller and its channels.
 */
#ifndef BRAID_LIBBRAID_SHM_CHANNEL_H
#define BRAID_LIBBRAID_SHM_CHANNEL_H

#include "libbraid/shm/cma.h"
#include "libbraid/shm/layout.h"
#include "libbraid/shm/mapping.h"
#include "util/list.h"

/* A poller has at most this many channels in each direction. */
#define SHM_MAX_CHANNELS 256

/* Watches the sockets of one worker. */
struct shm_poller {
	int fd; /* an epoll descriptor that is readable while a socket has an event, or -1 */
	pid_t owner;
	uid_t uid;
	uint64_t cookie;
	struct list sockets;
	uint32_t tx_count;
	uint32_t rx_count;
	bool saw_hangup; /* the caller clears it, and looks for channels that have hung_up set */
};

enum shm_socket_kind {
	SHM_LISTENER,
	SHM_HANDSHAKE, /* a struct shm_rx whose hello has not come yet */
	SHM_RX,
	SHM_TX,
};

struct shm_socket {
	struct list entry;
	struct shm_poller *poller;
	int fd;
	enum shm_socket_kind kind;
	bool hung_up;
	bool rejected; /* SHM_SIGNAL_REJECTED has come */
};

/* Positions count bytes since the channel opened. ring.h has the operations on both ends. */
struct shm_tx {
	struct shm_mapping map;
	uint64_t head; /* of the next record */
	uint64_t tail; /* the space before it is known to be free */
	uint64_t stale_until; /* before it, a line may begin with payload from the previous lap */
	struct shm_socket socket;
};

struct shm_rx {
	struct shm_mapping map;
	uint64_t position; /* of the next record */
	struct shm_process producer;
	bool has_cma;
	struct shm_listener *listener;
	struct shm_socket socket;
};

struct shm_listener {
	struct shm_socket socket;
	uint32_t features; /* SHM_FEATURE_RMA or zero */
	/* Takes over a new channel from that address, or returns false to refuse it. */
	bool (*accept)(struct shm_listener *listener, const struct braid_address *from,
		       struct shm_rx *rx);
};

/* Returns false, with poller->fd negative, if this process cannot use shared memory. */
bool shm_poller_open(struct shm_poller *poller);
/* Every listener and channel must be closed. */
void shm_poller_close(struct shm_poller *poller);
/* Closes a forked child's descriptors without affecting the parent. It is async-signal-safe. */
void shm_poller_fork_child(struct shm_poller *poller);
/* Accepts channels, and notes hang-ups. The caller must poll every incoming ring afterwards. */
void shm_handle_events(struct shm_poller *poller);

/* The caller has set the listener's features and accept. Returns whether it is listening. */
bool shm_listen(struct shm_poller *poller, struct shm_listener *listener,
		const struct braid_address *address, uint64_t job_key);
/* Does nothing if the listener is zeroed or closed. Accepted channels stay open. */
void shm_listener_close(struct shm_listener *listener);

/*
 * Offers a channel to the endpoint at that address, and waits briefly for it to be accepted. No
 * record may be written until the state is SHM_OPEN. Returns NULL if the endpoint is not local.
 */
struct shm_tx *shm_connect(struct shm_poller *poller, const struct braid_address *from,
			   const struct braid_address *to, uint64_t job_key);
/* Asks the consumer to handle the remaining records and then hang up. */
void shm_tx_shut_down(struct shm_tx *tx);
/* Sleeps until the consumer hangs up, or the deadline. */
void shm_tx_await_hangup(struct shm_tx *tx, uint64_t deadline);
void shm_tx_close(struct shm_tx *tx);
void shm_rx_close(struct shm_rx *rx);

void shm_signal(const struct shm_socket *socket, enum shm_signal signal);

static inline bool shm_is_listening(const struct shm_listener *listener)
{
	return listener->socket.poller;
}

#endif
