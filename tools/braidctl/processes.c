// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Finds the user's processes that have Braid open, and queries them. Each such process listens on
 * an abstract Unix socket, which /proc/net/unix lists, and replies to a one-byte request with JSON.
 */
#include <ctype.h>
#include <envz.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "util/peer_name.h"
#include "util/system.h"
#include "tools/braidctl/braidctl.h"

#define REPLY_TIMEOUT (5 * SEC)
#define MAX_REPLY_SIZE (64 * MIB)
/* The flags (__SO_ACCEPTCON) of a listening socket in /proc/net/unix. */
#define LISTENING " 00010000 "

/*
 * Replaces unprintable bytes and the JSON escapes that could encode them. Root may be reading
 * another user's reply, which must not send control sequences to root's terminal.
 */
static void sanitize(char *bytes, size_t length, bool *escaped)
{
	for (char *at = bytes; at < bytes + length; at++) {
		if (*escaped && *at != '"' && *at != '\\')
			*at = '/';
		else if (!isprint((unsigned char)*at))
			*at = ' ';
		*escaped = !*escaped && *at == '\\';
	}
}

/* Returns NULL if no complete reply arrives in time. */
static json_object *read_reply(int process)
{
	struct pollfd readable = { .fd = process, .events = POLLIN };
	uint64_t deadline = braid_now() + REPLY_TIMEOUT;
	json_tokener *parser = json_tokener_new();
	json_object *reply = NULL;
	char bytes[16 * KIB];
	bool escaped = false;
	ssize_t length;

	for (size_t total = 0; parser && !reply && total < MAX_REPLY_SIZE; total += length) {
		if (braid_poll_until(&readable, 1, deadline) <= 0)
			break;
		length = read(process, bytes, sizeof(bytes));
		if (length <= 0)
			break;
		sanitize(bytes, length, &escaped);
		reply = json_tokener_parse_ex(parser, bytes, (int)length);
	}
	json_tokener_free(parser);
	return reply;
}

struct environment {
	char *variables; /* an envz vector */
	size_t length;
};

static const char *get_variable(const char *name, void *from)
{
	const struct environment *environment = from;

	return envz_get(environment->variables, environment->length, name);
}

/* The rank is read from outside, since a stopped process cannot tell it. */
static void add_rank(json_object *process, pid_t pid)
{
	struct environment environment = {};
	char path[64], *variable = NULL;
	size_t size = 0;
	uint32_t rank;
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%d/environ", pid);
	file = fopen(path, "re");
	while (file && getdelim(&variable, &size, '\0', file) > 0)
		argz_add(&environment.variables, &environment.length, variable);
	if (braid_find_rank(get_variable, &environment, &rank))
		put_number(process, "rank", rank);
	free(environment.variables);
	free(variable);
	if (file)
		fclose(file);
}

static void query_process(json_object *process, int socket, pid_t pid, enum inspection_request what)
{
	json_object *reply = send(socket, &(char){ (char)what }, 1, MSG_NOSIGNAL) == 1 ?
				     read_reply(socket) :
				     NULL;

	put_number(process, "pid", pid);
	put_text(process, "command", read_line("/proc/%d/comm", pid));
	add_rank(process, pid);
	if (!reply) {
		put_text(process, "error", "it does not answer (is it stopped, or in a debugger?)");
	} else if (get_number(reply, "inspection") != INSPECTION_VERSION) {
		put_text(process, "error",
			 "it runs another release of Braid (use that one's braidctl)");
	} else {
		put_text(process, "version", get_text(reply, "version"));
		json_object_object_add(process, "domains",
				       json_object_get(json_object_object_get(reply, "domains")));
	}
	json_object_put(reply);
}

/*
 * Connects to a process and identifies it. Anybody can bind any abstract name, so the identity
 * comes from SO_PEERCRED. A stopped process's backlog soon fills, though, and then the pid in the
 * name is all that is known.
 */
static bool connect_to_process(int process, const struct sockaddr_un *address, socklen_t size,
			       struct ucred *owner)
{
	struct stat status;
	char path[32];

	if (!connect(process, (const struct sockaddr *)address, size))
		return !getsockopt(process, SOL_SOCKET, SO_PEERCRED, owner,
				   &(socklen_t){ sizeof(*owner) });
	if (errno != EAGAIN)
		return false;
	owner->pid = (pid_t)strtol(address->sun_path + 1 + strlen(INSPECTION_PREFIX), NULL, 10);
	snprintf(path, sizeof(path), "/proc/%d", owner->pid);
	if (stat(path, &status))
		return false;
	owner->uid = status.st_uid;
	return true;
}

static void add_process(json_object *processes, const char *name, pid_t pid,
			enum inspection_request what)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	size_t length = min_u64(strcspn(name, "\n"), sizeof(address.sun_path) - 2);
	int process = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct ucred owner;

	if (process < 0)
		return;
	memcpy(address.sun_path + 1, name, length);
	if (connect_to_process(process, &address,
			       offsetof(struct sockaddr_un, sun_path) + 1 + length, &owner) &&
	    (!geteuid() || owner.uid == geteuid()) && (!pid || owner.pid == pid))
		query_process(append_object(processes), process, owner.pid, what);
	close(process);
}

static int by_pid(const void *left, const void *right)
{
	return (int)get_number(*(json_object *const *)left, "pid") -
	       (int)get_number(*(json_object *const *)right, "pid");
}

bool add_processes(json_object *object, pid_t pid, enum inspection_request what)
{
	json_object *processes = put_list(object, "processes");
	FILE *sockets = fopen("/proc/net/unix", "re");
	char line[512];

	while (sockets && fgets(line, sizeof(line), sockets)) {
		const char *name = strstr(line, " @" INSPECTION_PREFIX);

		if (name && strstr(line, LISTENING))
			add_process(processes, name + strlen(" @"), pid, what);
	}
	if (sockets)
		fclose(sockets);
	json_object_array_sort(processes, by_pid);
	if (!pid || get_item(object, "processes", 0))
		return true;
	fprintf(stderr, "braidctl: process %d is not yours, or does not have Braid open\n", pid);
	return false;
}

void show_process(json_object *process)
{
	printf("process %" PRIu64 " (", get_number(process, "pid"));
	for (const char *at = get_text(process, "command"); *at; at++)
		putchar(isprint((unsigned char)*at) ? *at : '?');
	if (json_object_object_get(process, "rank"))
		printf(", rank %" PRIu64, get_number(process, "rank"));
	printf(")%s%s\n", *get_text(process, "error") ? ": " : "", get_text(process, "error"));
}
