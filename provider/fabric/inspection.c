// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/fabric/inspection.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "lib/system.h"

/* What one caller may take, so that it cannot hold up the closing of a domain for long. */
#define PATIENCE (2 * SEC)
#define BACKLOG 8

struct inspector {
	int listener;
	pthread_t thread;
	void (*describe)(enum inspection_request, struct json *);
};

static bool may_ask(int caller)
{
	struct ucred who;

	return !getsockopt(caller, SOL_SOCKET, SO_PEERCRED, &who, &(socklen_t){ sizeof(who) }) &&
	       (!who.uid || who.uid == geteuid());
}

static bool is_ready(int fd, short events, uint64_t deadline)
{
	return braid_poll_until(&(struct pollfd){ .fd = fd, .events = events }, 1, deadline) > 0 &&
	       braid_now() < deadline;
}

static void answer(const struct inspector *inspector, int caller)
{
	struct json json = {};
	char request, *text = NULL;
	size_t length, sent = 0;
	uint64_t deadline;

	if (!is_ready(caller, POLLIN, braid_now() + PATIENCE) || read(caller, &request, 1) != 1)
		return;
	json.file = open_memstream(&text, &length);
	if (!json.file)
		return;
	json_open(&json, NULL, '{');
	json_number(&json, "inspection", INSPECTION_VERSION);
	json_text(&json, "version", BRAID_VERSION);
	inspector->describe(request, &json);
	json_close(&json, '}');
	if (fclose(json.file))
		length = 0;

	deadline = braid_now() + PATIENCE;
	while (sent < length && is_ready(caller, POLLOUT, deadline)) {
		ssize_t step = send(caller, text + sent, length - sent, MSG_NOSIGNAL);

		if (step <= 0)
			break;
		sent += step;
	}
	free(text);
}

static void *serve(void *argument)
{
	const struct inspector *inspector = argument;
	struct pollfd listener = { .fd = inspector->listener, .events = POLLIN };

	pthread_setname_np(pthread_self(), "braid-inspect");
	/* Waiting in accept() would keep a descriptor's number from the program. */
	while (braid_poll_until(&listener, 1, NEVER) <= 0 || listener.revents == POLLIN) {
		int caller = accept4(listener.fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

		if (caller < 0) {
			if (errno != EAGAIN)
				braid_poll_until(NULL, 0, braid_now() + 100 * MSEC);
			continue;
		}
		if (may_ask(caller))
			answer(inspector, caller);
		/* A child that was forked meanwhile has a copy. */
		shutdown(caller, SHUT_RDWR);
		close(caller);
	}
	return NULL;
}

static bool listen_and_serve(struct inspector *inspector)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int length = snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1,
			      INSPECTION_PREFIX "%d/%" PRIx64, getpid(), braid_random(NULL));

	if (bind(inspector->listener, (struct sockaddr *)&address,
		 offsetof(struct sockaddr_un, sun_path) + 1 + length) ||
	    listen(inspector->listener, BACKLOG))
		return false;
	return !braid_start_thread(&inspector->thread, serve, inspector);
}

struct inspector *inspector_start(void (*describe)(enum inspection_request, struct json *))
{
	struct inspector *inspector = malloc(sizeof(*inspector));

	if (!inspector)
		return NULL;
	inspector->describe = describe;
	inspector->listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (inspector->listener >= 0 && listen_and_serve(inspector))
		return inspector;
	inspector_forget(inspector);
	return NULL;
}

void inspector_stop(struct inspector *inspector)
{
	if (!inspector)
		return;
	shutdown(inspector->listener, SHUT_RDWR);
	pthread_join(inspector->thread, NULL);
	inspector_forget(inspector);
}

void inspector_forget(struct inspector *inspector)
{
	if (inspector && inspector->listener >= 0)
		close(inspector->listener);
	free(inspector);
}
