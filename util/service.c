// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "util/service.h"

#include <errno.h>
#include <netdb.h>

#include "util/parse.h"

int braid_parse_service(const char *text, bool any_port, struct braid_service *service,
			struct braid_error *error)
{
	const char *colon = strrchr(text, ':');
	char *name = service->name;
	uint64_t port;
	size_t length;

	if (!any_port && braid_is_none(text)) {
		*service = (struct braid_service){ 0 };
		return 0;
	}
	if (!colon || !braid_trim(text, colon - text, name, sizeof(service->name)))
		*name = '\0';
	length = strlen(name);
	if (length > 2 && name[0] == '[' && name[length - 1] == ']') {
		memmove(name, name + 1, length - 2);
		name[length - 2] = '\0';
	} else if (strpbrk(name, ":[]")) {
		*name = '\0';
	}
	if (!*name || !braid_parse_number(colon + 1, &port) || port > UINT16_MAX ||
	    (!port && !any_port))
		return braid_fail(error, -EINVAL,
				  "\"%.80s\" is not HOST:PORT (write it as node0:4792, "
				  "10.0.0.1:4792 or [fd00::1]:4792)",
				  text);
	service->port = port;
	return 0;
}

int braid_resolve(const struct braid_service *service, bool prefer_ipv4,
		  struct braid_sockaddr *sockaddr, struct braid_error *error)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_DGRAM };
	struct addrinfo *all;
	bool found = false;
	int err = getaddrinfo(service->name, NULL, &hints, &all);

	if (err)
		return braid_fail(error, -EINVAL, "cannot look up %.80s: %s", service->name,
				  gai_strerror(err));
	for (const struct addrinfo *each = all; each; each = each->ai_next) {
		struct braid_sockaddr candidate;

		if (!braid_sockaddr_from_posix(each->ai_addr, &candidate) ||
		    !braid_is_unicast(&candidate.ip))
			continue;
		if (!found || (braid_is_ipv4(&sockaddr->ip) != prefer_ipv4 &&
			       braid_is_ipv4(&candidate.ip) == prefer_ipv4))
			*sockaddr = (struct braid_sockaddr){ candidate.ip, service->port };
		found = true;
	}
	freeaddrinfo(all);
	return found ? 0 :
		       braid_fail(error, -EINVAL, "%.80s is not the address of one machine",
				  service->name);
}
