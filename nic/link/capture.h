/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Writes a link's packets to a pcap file, each with synthesized IP and UDP headers. */
#ifndef BRAID_NIC_LINK_CAPTURE_H
#define BRAID_NIC_LINK_CAPTURE_H

#include "util/error.h"
#include "nic/link/link.h"

/* Each link stops adding to the file once it has written this much. */
#define CAPTURE_MAX_SIZE GIB

struct capture {
	int fd; /* -1 if nothing is captured */
	uint64_t written;
};

/*
 * Opens the file for appending, or captures nothing if path is NULL. Several links may share one
 * file. Returns 0 or a negative errno.
 */
int capture_open(struct capture *capture, const char *path, struct braid_error *error);
void capture_close(struct capture *capture);
void capture_packet(struct capture *capture, const struct braid_sockaddr *from,
		    const struct braid_sockaddr *to, const void *packet, size_t length);

#endif
