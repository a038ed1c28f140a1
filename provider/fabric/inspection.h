/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * How braidctl looks into a process. A process with a domain open listens on the abstract
 * Unix socket braid/PID/RANDOM. A caller of the same user, or root, sends one byte and
 * reads one JSON object.
 */
#ifndef BRAID_FABRIC_INSPECTION_H
#define BRAID_FABRIC_INSPECTION_H

#include <pthread.h>

#include "lib/json.h"

#define INSPECTION_VERSION 1
#define INSPECTION_PREFIX "braid/"

enum inspection_request {
	INSPECT_NICS = 'n',
	INSPECT_PENDING = 'p', /* all of that, and what each endpoint waits for */
};

struct inspector;

/* Returns NULL if it cannot, and the process then goes unseen. describe() runs in its thread. */
struct inspector *inspector_start(void (*describe)(enum inspection_request, struct json *));
/* Both take NULL too. The second is for a forked child. */
void inspector_stop(struct inspector *inspector);
void inspector_forget(struct inspector *inspector);

#endif
