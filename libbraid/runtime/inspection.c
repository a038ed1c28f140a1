// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "libbraid/runtime/inspection.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "util/log.h"
#include "util/system.h"

/* Closing the last domain waits for the server, so a slow client is dropped after this long. */
#define CLIENT_TIMEOUT (2 * SEC)
#define BACKLOG 8

struct inspection_server {
	int listener;
	pthread_t thread;
	inspection_handler *handler;
};

static bool is_authorized(int client)
{
	struct ucred peer;

	return !getsockopt(client, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) }) &&
	       (!peer.uid || peer.uid == geteuid());
}

static bool wait_for_fd(int fd, short events, uint64_t deadline)
{
	return braid_poll_until(&(struct pollfd){ .fd = fd, .events = events }, 1, deadline) > 0 &&
	       braid_now() < deadline;
}

static void serve_client(const struct inspection_server *server, int client)
{
	struct json json = {};
	char request, *text = NULL;
	size_t length, sent = 0;
	uint64_t deadline;

	if (!wait_for_fd(client, POLLIN, braid_now() + CLIENT_TIMEOUT) ||
	    read(client, &request, 1) != 1)
		return;
	json.file = open_memstream(&text, &length);
	if (!json.file)
		return;
	json_open(&json, NULL, '{');
	json_number(&json, "inspection", INSPECTION_VERSION);
	json_string(&json, "version", BRAID_VERSION);
	server->handler(request, &json);
	json_close(&json, '}');
	if (fclose(json.file))
		length = 0;

	deadline = braid_now() + CLIENT_TIMEOUT;
	while (sent < length && wait_for_fd(client, POLLOUT, deadline)) {
		ssize_t written = send(client, text + sent, length - sent, MSG_NOSIGNAL);

		if (written <= 0)
			break;
		sent += written;
	}
	free(text);
}

static void *server_thread(void *argument)
{
	const struct inspection_server *server = argument;
	struct pollfd listener = { .fd = server->listener, .events = POLLIN };

	pthread_setname_np(pthread_self(), "braid-inspect");
	/*
	 * A blocking accept() reserves the lowest free descriptor number, which the application may
	 * be counting on. So wait in poll(). The loop ends when the listener is shut down.
	 */
	while (braid_poll_until(&listener, 1, NEVER) <= 0 || listener.revents == POLLIN) {
		int client = accept4(listener.fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

		if (client < 0) {
			if (errno != EAGAIN)
				braid_poll_until(NULL, 0, braid_now() + 100 * MSEC);
			continue;
		}
		if (is_authorized(client))
			serve_client(server, client);
		/* close() alone sends no EOF if a child that was forked meanwhile has a copy. */
		shutdown(client, SHUT_RDWR);
		close(client);
	}
	return NULL;
}

static bool listen_and_serve(struct inspection_server *server)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int length = snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1,
			      INSPECTION_PREFIX "%d/%" PRIx64, getpid(), braid_random(NULL));

	if (bind(server->listener, (struct sockaddr *)&address,
		 offsetof(struct sockaddr_un, sun_path) + 1 + length) ||
	    listen(server->listener, BACKLOG))
		return false;
	return !braid_start_thread(&server->thread, server_thread, server);
}

struct inspection_server *inspection_server_start(inspection_handler *handler)
{
	struct inspection_server *server = malloc(sizeof(*server));

	if (!server)
		return NULL;
	server->handler = handler;
	server->listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (server->listener >= 0 && listen_and_serve(server))
		return server;
	braid_log(BRAID_LOG_WARN,
		  "cannot start the inspection server: braidctl will not see this process");
	inspection_server_free(server);
	return NULL;
}

void inspection_server_stop(struct inspection_server *server)
{
	if (!server)
		return;
	shutdown(server->listener, SHUT_RDWR);
	pthread_join(server->thread, NULL);
	inspection_server_free(server);
}

void inspection_server_free(struct inspection_server *server)
{
	if (server && server->listener >= 0)
		close(server->listener);
	free(server);
}
