// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The second half of fi_getinfo(): the addresses, and an info for each NIC that suits them. */
#include <strings.h>
#include <unistd.h>

#include "provider/libfabric/name.h"

static int family_of(uint32_t format)
{
	return format == FI_SOCKADDR_IN	 ? AF_INET :
	       format == FI_SOCKADDR_IN6 ? AF_INET6 :
					   AF_UNSPEC;
}

/* The hints have been checked, so their names parse. */
static bool copy_name(uint32_t format, const void *hint, size_t hint_size, void **name,
		      size_t *size)
{
	struct braid_address address;

	return !hint || (braid_fi_name_parse(format, hint, hint_size, &address) &&
			 braid_fi_name_set(format, &address, name, size));
}

int braid_fi_set_addresses(struct fi_info *info, const char *node, const char *service,
			   uint64_t flags, const struct fi_info *hints)
{
	uint32_t format = info->addr_format;
	struct braid_address address;
	struct braid_sockaddr host;
	bool is_set;

	if (hints && (!copy_name(format, hints->src_addr, hints->src_addrlen, &info->src_addr,
				 &info->src_addrlen) ||
		      !copy_name(format, hints->dest_addr, hints->dest_addrlen, &info->dest_addr,
				 &info->dest_addrlen)))
		return -FI_ENOMEM;
	if (!node && !service)
		return 0;
	if (braid_fi_resolve(node, service, family_of(format), flags, &host))
		return -FI_ENODATA;
	address = braid_fi_well_known_address(&host);
	if (flags & FI_SOURCE)
		is_set = braid_fi_name_set(format, &address, &info->src_addr, &info->src_addrlen);
	else
		is_set = braid_fi_name_set(format, &address, &info->dest_addr, &info->dest_addrlen);
	return is_set ? 0 : -FI_ENOMEM;
}

bool braid_fi_names_device(const struct fi_info *info, const struct braid_device_info *device)
{
	const char *name = info->domain_attr ? info->domain_attr->name : NULL;
	int family = family_of(info->addr_format);
	struct braid_address source;

	if ((name && strcasecmp(name, device->name) != 0) ||
	    (family && family != (braid_is_ipv4(&device->ip) ? AF_INET : AF_INET6)))
		return false;
	return !info->src_addr || (braid_fi_name_parse(info->addr_format, info->src_addr,
						       info->src_addrlen, &source) &&
				   braid_fi_is_address_of(&source, device));
}

bool braid_fi_device_matches(uint32_t version, const struct fi_info *info,
			     const struct settings *settings,
			     const struct braid_device_info *device)
{
	if (!braid_fi_names_device(info, device))
		return false;
	if (info->caps & FI_HMEM && !(settings->hmem && device_is_pci(device))) {
		braid_log(BRAID_LOG_INFO, "cannot offer the FI_HMEM that was asked for");
		return false;
	}
	/* The device cannot fault pages in, so it could not tell a mapped page from a stale one. */
	if (info->caps & (FI_RMA | FI_ATOMIC) && device_is_pci(device) &&
	    !(braid_fi_mr_mode(version, info) & FI_MR_ALLOCATED)) {
		braid_log(BRAID_LOG_INFO, "remote access on a PCI NIC needs FI_MR_ALLOCATED");
		return false;
	}
	return true;
}

/* Only a port or a socket address asks for a well-known address. */
static struct fi_info *info_for_device(const struct fi_info *prov,
				       const struct braid_device_info *device)
{
	struct fi_info *info = fi_dupinfo(prov);
	struct braid_address source;

	if (!info)
		return NULL;
	if (!braid_fi_source_of(prov, &source) || !source.port)
		source = (struct braid_address){ .version = BRAID_WIRE_VERSION };
	memcpy(source.ip, device->ip.bytes, sizeof(source.ip));
	if (info->addr_format == FI_SOCKADDR)
		info->addr_format = braid_is_ipv4(&device->ip) ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6;
	free(info->domain_attr->name);
	info->domain_attr->name = strdup(device->name);
	info->fabric_attr->name = strdup(BRAID_NAME);
	info->nic = braid_fi_nic_describe(device);
	if (braid_fi_name_set(info->addr_format, &source, &info->src_addr, &info->src_addrlen) &&
	    info->fabric_attr->name && info->domain_attr->name && info->nic)
		return info;
	fi_freeinfo(info);
	return NULL;
}

/* Returns whether a list of providers, in the syntax of FI_PROVIDER, names this one. */
static bool asks_for_braid(const char *list)
{
	if (!list || *list == '^')
		return false;
	while (*list) {
		size_t length = strcspn(list, ",; ");

		if (length == strlen(BRAID_NAME) && !strncasecmp(list, BRAID_NAME, length))
			return true;
		list += length + !!list[length];
	}
	return false;
}

bool braid_fi_require_switch(const struct settings *settings)
{
	if (!settings->switch_address.port)
		braid_warn("FI_COLLECTIVE needs a switch (start braid-switch, and set "
			   "FI_BRAID_SWITCH to its HOST:PORT)");
	return settings->switch_address.port;
}

/* Asks the kernel which address it would send from. Connecting a UDP socket sends nothing. */
static bool route_source(struct braid_sockaddr host, struct braid_sockaddr *source)
{
	struct sockaddr_storage address;
	socklen_t size;
	bool found;
	int fd;

	host.port = host.port ?: 1;
	size = braid_sockaddr_to_posix(&host, &address);
	fd = socket(address.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return false;
	found = !connect(fd, (struct sockaddr *)&address, size) &&
		!getsockname(fd, (struct sockaddr *)&address, &size) &&
		braid_sockaddr_from_posix((struct sockaddr *)&address, source);
	close(fd);
	return found;
}

/*
 * Clears suits[] for the NICs that are unfit to reach a well-known destination: all but the one that
 * its route leaves from, or else those of the other IP family.
 */
static void keep_routed(const struct fi_info *prov, const struct settings *settings, bool *suits)
{
	struct braid_sockaddr host, source = {};
	struct braid_address destination;
	int routed = -1;

	if (!prov->dest_addr ||
	    !braid_fi_name_parse(prov->addr_format, prov->dest_addr, prov->dest_addrlen,
				 &destination) ||
	    !address_is_well_known(&destination))
		return;
	host = address_sockaddr(&destination);
	for (int i = route_source(host, &source) ? settings->device_count : 0; i--;) {
		if (suits[i] && !memcmp(&settings->devices[i].ip, &source.ip, sizeof(source.ip)))
			routed = i;
	}
	for (int i = 0; i < settings->device_count; i++)
		suits[i] &= routed >= 0 ? i == routed :
					  braid_is_ipv4(&settings->devices[i].ip) ==
						  braid_is_ipv4(&host.ip);
}

int braid_fi_list_devices(uint32_t version, const struct fi_info *prov, const struct fi_info *hints,
			  struct fi_info **infos)
{
	const char *hinted = hints && hints->fabric_attr ? hints->fabric_attr->prov_name : NULL;
	struct fi_info *first = NULL, **end = &first;
	bool suits[BRAID_MAX_DEVICES] = {};
	struct settings settings;

	if (!settings_read(&settings,
			   asks_for_braid(hinted) || asks_for_braid(getenv("FI_PROVIDER"))))
		return -FI_ENODATA;
	if (prov->caps & FI_COLLECTIVE && settings.device_count &&
	    !braid_fi_require_switch(&settings))
		return -FI_ENODATA;
	for (int i = 0; i < settings.device_count; i++)
		suits[i] = braid_fi_device_matches(version, prov, &settings, &settings.devices[i]);
	keep_routed(prov, &settings, suits);
	/*
	 * Open MPI and NCCL spread their ranks over every NIC listed, whether peers can reach it or
	 * not. So a fallback NIC is listed only if no better one matches the hints.
	 */
	for (int i = 0; i < settings.device_count && !(first && settings.devices[i].is_fallback);
	     i++) {
		if (!suits[i])
			continue;
		*end = info_for_device(prov, &settings.devices[i]);
		if (!*end) {
			fi_freeinfo(first);
			return -FI_ENOMEM;
		}
		end = &(*end)->next;
	}
	*infos = first;
	return first ? 0 : -FI_ENODATA;
}
