// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/libfabric/name.h"

#include <netdb.h>

/* fi_av_insert() is told no length, so a name with no process has this in place of its version. */
#define SHORT_NAME_VERSION (0x80 | BRAID_WIRE_VERSION)

bool braid_fi_is_sockaddr(uint32_t format)
{
	return format == FI_SOCKADDR || format == FI_SOCKADDR_IN || format == FI_SOCKADDR_IN6;
}

struct braid_address braid_fi_well_known_address(const struct braid_sockaddr *host)
{
	struct braid_address address = {
		.port = htole16(host->port),
		.qp = htole16(BRAID_ANY_QP),
		.version = BRAID_WIRE_VERSION,
		.features = MSG_ADDRESS_COUNTED,
		.nonce = htole64(BRAID_WELL_KNOWN_NONCE),
	};

	memcpy(address.ip, host->ip.bytes, sizeof(address.ip));
	return address;
}

struct braid_address braid_fi_reported_address(const struct braid_address *address)
{
	struct braid_address reported = address_is_well_known(address) ?
						unresolved_address(address) :
						*address;

	if (address_is_well_known(address))
		reported.nonce = htole64(BRAID_WELL_KNOWN_NONCE);
	reported.features |= MSG_ADDRESS_COUNTED;
	return reported;
}

static sa_family_t family_of(const void *name)
{
	sa_family_t family;

	memcpy(&family, name + offsetof(struct sockaddr, sa_family), sizeof(family));
	return family;
}

size_t braid_fi_name_size(uint32_t format, const void *name)
{
	if (!braid_fi_is_sockaddr(format))
		return ((const uint8_t *)name)[offsetof(struct braid_address, version)] ==
				       SHORT_NAME_VERSION ?
			       sizeof(struct braid_address) :
			       sizeof(struct braid_name);
	if (format == FI_SOCKADDR_IN6 || (format == FI_SOCKADDR && family_of(name) == AF_INET6))
		return sizeof(struct sockaddr_in6);
	return sizeof(struct sockaddr_in);
}

bool braid_fi_name_parse(uint32_t format, const void *name, size_t size,
			 struct braid_address *address)
{
	struct sockaddr_storage copy = {};
	struct braid_sockaddr host;

	if (!braid_fi_is_sockaddr(format)) {
		if (size < sizeof(*address) || size != braid_fi_name_size(format, name))
			return false;
		memcpy(address, name, sizeof(*address));
		if (size == sizeof(*address))
			address->version = BRAID_WIRE_VERSION;
		return true;
	}
	/* Applications may give the size of a struct sockaddr_storage. */
	if (size < sizeof(struct sockaddr_in) || size < braid_fi_name_size(format, name) ||
	    braid_fi_name_size(format, name) != braid_fi_name_size(FI_SOCKADDR, name))
		return false;
	memcpy(&copy, name, braid_fi_name_size(format, name));
	if (!braid_sockaddr_from_posix((const struct sockaddr *)&copy, &host))
		return false;
	*address = braid_fi_well_known_address(&host);
	return true;
}

int braid_fi_name_copy(uint32_t format, const struct braid_address *address,
		       const struct braid_process *process, void *name, size_t *size)
{
	struct braid_name native = { *address, process ? *process : (struct braid_process){} };
	struct braid_sockaddr host = address_sockaddr(address);
	bool is_sockaddr = braid_fi_is_sockaddr(format);
	struct sockaddr_storage posix;
	size_t buffer_size;

	if (!size || (*size && !name))
		return -FI_EINVAL;
	buffer_size = *size;
	*size = is_sockaddr ? braid_sockaddr_to_posix(&host, &posix) : sizeof(native);
	if (!is_sockaddr && buffer_size >= sizeof(*address) && buffer_size < sizeof(native)) {
		native.address.version = SHORT_NAME_VERSION;
		*size = sizeof(*address);
	}
	if (name)
		memcpy(name, is_sockaddr ? (const void *)&posix : &native,
		       min_u64(buffer_size, *size));
	return buffer_size < *size ? -FI_ETOOSMALL : 0;
}

bool braid_fi_name_set(uint32_t format, const struct braid_address *address, void **name,
		       size_t *size)
{
	static_assert(sizeof(struct braid_name) >= sizeof(struct sockaddr_in6),
		      "no name is longer");

	free(*name);
	*size = sizeof(struct braid_name);
	*name = malloc(*size);
	return *name && !braid_fi_name_copy(format, address, NULL, *name, size);
}

bool braid_fi_source_of(const struct fi_info *info, struct braid_address *source)
{
	struct braid_address address;

	if (!info->src_addr ||
	    !braid_fi_name_parse(info->addr_format, info->src_addr, info->src_addrlen, &address) ||
	    !address_is_well_known(&address))
		return false;
	*source = address;
	return true;
}

bool braid_fi_is_address_of(const struct braid_address *address,
			    const struct braid_device_info *device)
{
	static const struct braid_ip wildcard;
	struct braid_ip ip = address_sockaddr(address).ip;
	size_t start = braid_is_ipv4(&ip) ? BRAID_IPV4_AT : 0;

	return !memcmp(&ip, &device->ip, sizeof(ip)) ||
	       (address_is_well_known(address) &&
		!memcmp(ip.bytes + start, wildcard.bytes, sizeof(ip) - start));
}

int braid_fi_check_peer(const struct braid_address *address)
{
	struct braid_sockaddr host = address_sockaddr(address);
	char text[BRAID_SOCKADDR_TEXT];

	if (!address->qp || !address->port || !address->version || !braid_is_unicast(&host.ip)) {
		braid_warn("cannot use an address: it is not the name of a Braid endpoint "
			   "(pass what fi_getname gave, or one host's address with a port)");
		return -FI_EINVAL;
	}
	if (address->version != BRAID_WIRE_VERSION) {
		braid_warn("cannot talk to %s: it speaks version %d of the wire protocol, and this "
			   "end version %d (run the same release of Braid on both)",
			   braid_format_sockaddr(&host, text), address->version,
			   BRAID_WIRE_VERSION);
		return -FI_EINVAL;
	}
	return 0;
}

int braid_fi_resolve(const char *node, const char *service, int family, uint64_t flags,
		     struct braid_sockaddr *host)
{
	const struct addrinfo hints = {
		.ai_flags = (flags & FI_SOURCE ? AI_PASSIVE : 0) |
			    (flags & FI_NUMERICHOST ? AI_NUMERICHOST : 0),
		.ai_family = family,
		.ai_socktype = SOCK_DGRAM,
	};
	struct addrinfo *list, *best;
	int err;

	/* getaddrinfo() would silently take a number modulo 65536. */
	if (service && strtoull(service, NULL, 10) > UINT16_MAX)
		return REFUSE(-FI_ENODATA, "service %s is not a UDP port", service);
	err = getaddrinfo(node, service, &hints, &list);
	if (err)
		return REFUSE(-FI_ENODATA, "cannot resolve node %s and service %s: %s",
			      node ?: "(none)", service ?: "(none)", gai_strerror(err));
	/* A NIC has IPv6 only on an interface without IPv4. */
	best = list;
	while (best->ai_family != AF_INET && best->ai_next)
		best = best->ai_next;
	err = braid_sockaddr_from_posix((best->ai_family == AF_INET ? best : list)->ai_addr, host) ?
		      0 :
		      -FI_ENODATA;
	freeaddrinfo(list);
	return err;
}

void braid_fi_log_listening(const struct msg_endpoint *endpoint)
{
	const struct braid_address *address = msg_endpoint_address(endpoint);
	struct braid_sockaddr host = address_sockaddr(address);
	char text[BRAID_SOCKADDR_TEXT];

	if (unresolved_nonce(le64toh(address->nonce)) == BRAID_WELL_KNOWN_NONCE)
		braid_log(BRAID_LOG_INFO, "listening on %s", braid_format_sockaddr(&host, text));
}
