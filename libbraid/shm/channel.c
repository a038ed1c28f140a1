// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "libbraid/shm/channel.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "util/address.h"
#include "util/log.h"
#include "util/siphash.h"
#include "util/system.h"

/* Only a worker's first channels get large rings, so that 64 ranks need under 4 MiB each. */
#define LARGE_RINGS 8

/*
 * A running peer's progress thread accepts well within this time, even on a loaded host, so the
 * first message already avoids the NIC. A stopped peer costs this much once, and its messages use
 * the NIC until it accepts.
 */
#define ACCEPT_WAIT (500 * MSEC)
#define ACCEPT_POLL_INTERVAL (200 * USEC)

/* The kernel reports this uid for every user who is not mapped into our user namespace. */
#define OVERFLOW_UID 65534

#define MAX_EVENTS 64

union fd_cmsg {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(sizeof(int))];
};

bool shm_poller_open(struct shm_poller *poller)
{
	*poller = (struct shm_poller){ .owner = getpid(),
				       .uid = geteuid(),
				       .cookie = braid_random(NULL) };
	list_init(&poller->sockets);
	poller->fd = poller->uid == OVERFLOW_UID ? -1 : epoll_create1(EPOLL_CLOEXEC);
	return poller->fd >= 0;
}

void shm_poller_close(struct shm_poller *poller)
{
	close_fd(&poller->fd);
}

static struct shm_rx *rx_of(struct shm_socket *socket)
{
	return container_of(socket, struct shm_rx, socket);
}

void shm_poller_fork_child(struct shm_poller *poller)
{
	close_fd(&poller->fd);
	list_for_each(struct shm_socket, socket, &poller->sockets, entry) {
		close_fd(&socket->fd);
		socket->hung_up = true;
		if (socket->kind == SHM_RX)
			shm_mapping_detach(&rx_of(socket)->map);
		else if (socket->kind == SHM_TX)
			shm_mapping_detach(&container_of(socket, struct shm_tx, socket)->map);
	}
}

/* Anyone can list abstract sockets, so the name hides the nonce and the job key behind a hash. */
static socklen_t name_of(const struct braid_address *address, uint64_t job_key,
			 struct sockaddr_un *name)
{
	const uint64_t secret[2] = { address->nonce, job_key };
	struct braid_sockaddr host = address_sockaddr(address);
	char text[BRAID_SOCKADDR_TEXT];

	*name = (struct sockaddr_un){ .sun_family = AF_UNIX };
	return offsetof(struct sockaddr_un, sun_path) + 1 +
	       snprintf(name->sun_path + 1, sizeof(name->sun_path) - 1,
			"braid-shm-%d/%s/%016" PRIx64, SHM_VERSION,
			braid_format_sockaddr(&host, text), siphash(secret, address->qp));
}

static int new_socket(void)
{
	return keep_if_spare(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

static bool watch(struct shm_poller *poller, struct shm_socket *socket, int fd,
		  enum shm_socket_kind kind)
{
	struct epoll_event event = { .events = EPOLLIN, .data.ptr = socket };

	if (epoll_ctl(poller->fd, EPOLL_CTL_ADD, fd, &event))
		return false;
	*socket = (struct shm_socket){ .poller = poller, .fd = fd, .kind = kind };
	list_append(&poller->sockets, &socket->entry);
	return true;
}

/* Closing the descriptor is not enough, because a child process may hold a duplicate. */
static void close_socket(struct shm_socket *socket)
{
	epoll_ctl(socket->poller->fd, EPOLL_CTL_DEL, socket->fd, NULL);
	shutdown(socket->fd, SHUT_RDWR);
	close_fd(&socket->fd);
	list_remove(&socket->entry);
}

static bool is_same_user(const struct shm_poller *poller, int fd, pid_t *pid)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);

	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size))
		return false;
	*pid = peer.pid;
	return peer.uid == poller->uid;
}

/* If the socket is full, the other end has a signal to read already. */
never_inline void shm_signal(const struct shm_socket *socket, enum shm_signal signal)
{
	const uint8_t byte = signal;

	send(socket->fd, &byte, sizeof(byte), MSG_NOSIGNAL);
}

bool shm_listen(struct shm_poller *poller, struct shm_listener *listener,
		const struct braid_address *address, uint64_t job_key)
{
	struct sockaddr_un name;
	socklen_t size = name_of(address, job_key, &name);
	int fd = new_socket();

	if (fd >= 0 && !bind(fd, (struct sockaddr *)&name, size) && !listen(fd, SHM_MAX_CHANNELS) &&
	    watch(poller, &listener->socket, fd, SHM_LISTENER))
		return true;
	close_fd(&fd);
	return false;
}

void shm_rx_close(struct shm_rx *rx)
{
	rx->socket.poller->rx_count--;
	close_socket(&rx->socket);
	shm_mapping_close(&rx->map);
	free(rx);
}

void shm_listener_close(struct shm_listener *listener)
{
	struct shm_poller *poller = listener->socket.poller;

	if (!poller)
		return;
	close_socket(&listener->socket);
	listener->socket.poller = NULL;
	list_for_each(struct shm_socket, socket, &poller->sockets, entry) {
		if (socket->kind == SHM_HANDSHAKE && rx_of(socket)->listener == listener)
			shm_rx_close(rx_of(socket));
	}
}

/* Returns the descriptor that came with the hello, -EAGAIN, or -EPROTO. */
static int receive_hello(int socket, struct shm_hello *hello)
{
	struct iovec iov = { hello, sizeof(*hello) };
	union fd_cmsg cmsg = {};
	struct msghdr message = { .msg_iov = &iov,
				  .msg_iovlen = 1,
				  .msg_control = &cmsg,
				  .msg_controllen = CMSG_LEN(sizeof(int)) };
	ssize_t size = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
	int fd;

	if (size < 0 && errno == EAGAIN)
		return -EAGAIN;
	if (size < 0 || cmsg.header.cmsg_type != SCM_RIGHTS ||
	    cmsg.header.cmsg_len != CMSG_LEN(sizeof(fd)))
		return -EPROTO;
	memcpy(&fd, CMSG_DATA(&cmsg.header), sizeof(fd));
	if (size == sizeof(*hello))
		return fd;
	close(fd);
	return -EPROTO;
}

static void finish_handshake(struct shm_rx *rx)
{
	struct shm_hello hello;
	int fd = receive_hello(rx->socket.fd, &hello);
	bool mapped = fd >= 0 && shm_mapping_open(&rx->map, fd, hello.ring_size);
	struct shm_header *header = rx->map.header;

	if (fd == -EAGAIN)
		return;
	close_fd(&fd);
	if (!mapped || !rx->listener->accept(rx->listener, &hello.address, rx)) {
		shm_rx_close(rx);
		return;
	}
	rx->socket.kind = SHM_RX;
	rx->producer.cookie = hello.cookie;
	rx->producer.cookie_address = hello.cookie_address;
	rx->has_cma = cma_probe(&rx->producer);
	header->features = rx->listener->features | (rx->has_cma ? SHM_FEATURE_CMA : 0);
	header->notify_armed = true;
	__atomic_store_n(&header->state, SHM_OPEN, __ATOMIC_RELEASE);
	shm_signal(&rx->socket, SHM_SIGNAL_WAKE);
}

/* Returns false after closing a listener that cannot accept, which would stay readable for ever. */
static bool accept_one(struct shm_listener *listener)
{
	struct shm_poller *poller = listener->socket.poller;
	int fd = accept4(listener->socket.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	struct shm_rx *rx;

	if (fd < 0 && errno == EAGAIN)
		return true;
	if (fd < 0) {
		braid_log(BRAID_LOG_INFO, "further local peers will use the NIC: %s",
			  strerror(errno));
		shm_listener_close(listener);
		return false;
	}
	fd = keep_if_spare(fd);
	rx = fd >= 0 && poller->rx_count < SHM_MAX_CHANNELS ? calloc(1, sizeof(*rx)) : NULL;
	if (!rx || !is_same_user(poller, fd, &rx->producer.pid) ||
	    !watch(poller, &rx->socket, fd, SHM_HANDSHAKE)) {
		braid_log(BRAID_LOG_INFO, "refused shared memory to a process");
		close_fd(&fd);
		free(rx);
		return true;
	}
	poller->rx_count++;
	rx->listener = listener;
	finish_handshake(rx);
	return true;
}

/* Reads one signal. If there are more, the socket stays readable. */
static void read_signal(struct shm_socket *socket)
{
	uint8_t byte;
	ssize_t size = recv(socket->fd, &byte, sizeof(byte), 0);

	if (size > 0) {
		socket->rejected |= byte == SHM_SIGNAL_REJECTED;
	} else if (!size || (errno != EAGAIN && errno != ECONNRESET)) {
		/* ECONNRESET is reported once, and comes before the signals that are queued. */
		epoll_ctl(socket->poller->fd, EPOLL_CTL_DEL, socket->fd, NULL);
		socket->hung_up = true;
		socket->poller->saw_hangup = true;
	}
}

/* Without with_rx, the events of open incoming channels are left. Returns whether any were. */
static bool handle_events(struct shm_poller *poller, bool with_rx)
{
	struct epoll_event events[MAX_EVENTS];
	int count = epoll_wait(poller->fd, events, MAX_EVENTS, 0);
	bool left = false;

	for (int i = 0; i < count; i++) {
		struct shm_socket *socket = events[i].data.ptr;

		if (socket->kind == SHM_LISTENER) {
			/* A failure frees sockets that the remaining events may refer to. */
			if (!accept_one(container_of(socket, struct shm_listener, socket)))
				return left;
		} else if (socket->kind == SHM_HANDSHAKE) {
			finish_handshake(rx_of(socket));
		} else if (socket->kind == SHM_TX) {
			read_signal(socket);
		} else if (!with_rx) {
			left = true;
		} else {
			read_signal(socket);
			__atomic_store_n(&rx_of(socket)->map.header->notify_armed, true,
					 __ATOMIC_RELAXED);
		}
	}
	return left;
}

void shm_handle_events(struct shm_poller *poller)
{
	handle_events(poller, true);
	/* This pairs with the fence in shm_tx_notify(). */
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
}

static bool send_hello(struct shm_poller *poller, struct shm_tx *tx, int socket,
		       const struct braid_address *from)
{
	int fd = shm_mapping_create(&tx->map,
				    poller->tx_count < LARGE_RINGS ? SHM_MAX_RING : SHM_MIN_RING);
	struct shm_hello hello = { *from, tx->map.size, poller->cookie,
				   (uintptr_t)&poller->cookie };
	struct iovec iov = { &hello, sizeof(hello) };
	union fd_cmsg cmsg = {};
	const struct msghdr message = { .msg_iov = &iov,
					.msg_iovlen = 1,
					.msg_control = &cmsg,
					.msg_controllen = sizeof(cmsg) };
	bool sent;

	cmsg.header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof(fd)),
					.cmsg_level = SOL_SOCKET,
					.cmsg_type = SCM_RIGHTS };
	memcpy(CMSG_DATA(&cmsg.header), &fd, sizeof(fd));
	sent = fd >= 0 && sendmsg(socket, &message, MSG_NOSIGNAL) >= 0;
	close_fd(&fd);
	return sent;
}

static bool is_connecting(const struct shm_tx *tx)
{
	return __atomic_load_n(&tx->map.header->state, __ATOMIC_RELAXED) == SHM_CONNECTING &&
	       !tx->socket.hung_up;
}

/* It accepts meanwhile, because the peer may be waiting for us, or may be on this same poller. */
static void await_accept(struct shm_poller *poller, const struct shm_tx *tx)
{
	struct pollfd events = { .fd = poller->fd, .events = POLLIN };
	struct pollfd own = { .fd = tx->socket.fd, .events = POLLIN };
	uint64_t deadline = braid_now() + ACCEPT_WAIT;

	while (is_connecting(tx) && braid_now() < deadline) {
		braid_poll_until(&events, 1, deadline);
		/* The events that are left keep the poller readable, so sleep on the socket alone. */
		if (handle_events(poller, false) && is_connecting(tx))
			braid_poll_until(&own, 1, braid_now() + ACCEPT_POLL_INTERVAL);
	}
}

struct shm_tx *shm_connect(struct shm_poller *poller, const struct braid_address *from,
			   const struct braid_address *to, uint64_t job_key)
{
	struct sockaddr_un name;
	socklen_t size = name_of(to, job_key, &name);
	int fd = poller->tx_count < SHM_MAX_CHANNELS ? new_socket() : -1;
	struct shm_tx *tx = NULL;
	pid_t pid;

	if (fd >= 0 && !connect(fd, (struct sockaddr *)&name, size) &&
	    is_same_user(poller, fd, &pid))
		tx = calloc(1, sizeof(*tx));
	if (tx && send_hello(poller, tx, fd, from) && watch(poller, &tx->socket, fd, SHM_TX)) {
		poller->tx_count++;
		await_accept(poller, tx);
		return tx;
	}
	if (tx)
		shm_mapping_close(&tx->map);
	free(tx);
	close_fd(&fd);
	return NULL;
}

void shm_tx_shut_down(struct shm_tx *tx)
{
	shutdown(tx->socket.fd, SHUT_WR);
}

void shm_tx_await_hangup(struct shm_tx *tx, uint64_t deadline)
{
	struct pollfd socket = { .fd = tx->socket.fd, .events = POLLIN };

	if (braid_poll_until(&socket, 1, deadline) > 0)
		read_signal(&tx->socket);
}

void shm_tx_close(struct shm_tx *tx)
{
	tx->socket.poller->tx_count--;
	close_socket(&tx->socket);
	shm_mapping_close(&tx->map);
	free(tx);
}
