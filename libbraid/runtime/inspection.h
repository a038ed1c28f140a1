/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The server through which braidctl reads a process's counters and pending operations. A process
 * with an open domain listens on the abstract Unix socket braid/PID/RANDOM. A client of the same
 * user, or root, sends one request byte and reads one JSON object.
 */
#ifndef BRAID_LIBBRAID_RUNTIME_INSPECTION_H
#define BRAID_LIBBRAID_RUNTIME_INSPECTION_H

#include "util/json.h"

#define INSPECTION_VERSION 1
#define INSPECTION_PREFIX "braid/"

enum inspection_request {
	INSPECT_NICS = 'n', /* each domain's NIC, counters, peers and endpoints */
	INSPECT_PENDING = 'p', /* the same, and the operations that each endpoint waits for */
};

struct inspection_server;

/* Adds the answer to an open JSON object. It runs on the server's thread. */
typedef void inspection_handler(enum inspection_request request, struct json *json);

/* Returns NULL on failure. The process then works as usual, but braidctl cannot see it. */
struct inspection_server *inspection_server_start(inspection_handler *handler);
/* Ends the server's thread, and frees the server. It accepts NULL. */
void inspection_server_stop(struct inspection_server *server);
/* Frees a server that has no thread, as in a forked child. It accepts NULL. */
void inspection_server_free(struct inspection_server *server);

#endif
