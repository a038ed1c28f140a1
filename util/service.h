/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* A server's address as people write it: HOST:PORT, where HOST is a name or an IP address. */
#ifndef BRAID_UTIL_SERVICE_H
#define BRAID_UTIL_SERVICE_H

#include "util/inet.h"

struct braid_service {
	char name[256];
	uint16_t port;
};

/*
 * Parses the text without resolving the name, and returns 0 or -EINVAL. With any_port, port 0 is
 * accepted. Without it, "none" is accepted and gives port 0.
 */
int braid_parse_service(const char *text, bool any_port, struct braid_service *service,
			struct braid_error *error);
/*
 * Resolves the name to its first address of the preferred family, or else to its first address.
 * Returns 0 or -EINVAL.
 */
int braid_resolve(const struct braid_service *service, bool prefer_ipv4,
		  struct braid_sockaddr *sockaddr, struct braid_error *error);

#endif
