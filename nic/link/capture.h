/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Writes a link's packets to a pcap file, each behind made-up IP and UDP headers. */
#ifndef BRAID_LINK_CAPTURE_H
#define BRAID_LINK_CAPTURE_H

#include "lib/error.h"
#include "lib/network.h"

/* Each link stops adding to the file once it has written this much. */
#define CAPTURE_MOST GIB

struct capture {
	int fd; /* -1 if nothing is captured */
	uint64_t written;
};

/* path may be NULL. Many links may add to one file. Returns 0 or a negative errno. */
int capture_open(struct capture *capture, const char *path, struct braid_error *error);
void capture_close(struct capture *capture);
void capture_packet(struct capture *capture, const struct braid_host *from,
		    const struct braid_host *to, const void *packet, size_t length);

#endif
