/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Where a server listens, as people write it: HOST:PORT, with a name or an IP address. */
#ifndef BRAID_LIB_SERVICE_H
#define BRAID_LIB_SERVICE_H

#include "lib/inet.h"

struct braid_service {
	char name[256];
	uint16_t port;
};

/* Both return 0 or -EINVAL. The first looks nothing up, and takes port 0 only if any_port. */
int braid_parse_service(const char *text, bool any_port, struct braid_service *service,
			struct braid_error *error);
/* Of a name's addresses, it takes the first of the preferred family, or else the first. */
int braid_resolve(const struct braid_service *service, bool prefer_ipv4, struct braid_host *host,
		  struct braid_error *error);

#endif
