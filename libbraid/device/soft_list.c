// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Chooses and orders the network interfaces on which soft NICs are offered. */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "util/parse.h"
#include "nic/link/interfaces.h"
#include "libbraid/device/soft.h"

#define PREFIX "soft:"

/* One item of the list in FI_BRAID_DEVICE=soft:LIST, which names an interface or a subnet. */
struct selector {
	char text[BRAID_SOCKADDR_TEXT];
	bool by_name; /* text is an interface's name, and subnet is unused */
	struct braid_subnet subnet;
};

/* The machine's interface addresses, and the NICs chosen from them so far. */
struct nic_list {
	const struct braid_interface *interfaces;
	int interface_count;
	struct braid_device_info *infos;
	size_t count;
	size_t max;
};

/* Its subnet has a prefix length of zero, which matches every address. */
static const struct selector match_all;

/* Parses the next item. Returns 1, or 0 at the end of the list, or -EINVAL. */
static int next_selector(const char **list, struct selector *selector, struct braid_error *error)
{
	char *text = selector->text;

	if (!braid_next_item(list, text, sizeof(selector->text)))
		return 0;
	if (!strncasecmp(text, PREFIX, strlen(PREFIX)))
		memmove(text, text + strlen(PREFIX), strlen(text) - strlen(PREFIX) + 1);
	selector->by_name = braid_parse_subnet(text, &selector->subnet, error);
	/* No interface name has a slash, so this is a malformed subnet. */
	return selector->by_name && strchr(text, '/') ? -EINVAL : 1;
}

/*
 * Hosts in a routed fabric keep their public address on lo. Such an address names its own NIC,
 * because soft:lo must mean a NIC that reaches only this machine.
 */
static bool is_named_by_address(const struct braid_interface *interface)
{
	return interface->loopback && !braid_is_loopback(&interface->address.ip);
}

static const char *name_of(const struct braid_interface *interface, char text[BRAID_SOCKADDR_TEXT])
{
	if (is_named_by_address(interface))
		return braid_format_sockaddr(
			&(struct braid_sockaddr){ .ip = interface->address.ip }, text);
	return interface->name;
}

static bool matches(const struct selector *selector, const struct braid_interface *interface)
{
	char text[BRAID_SOCKADDR_TEXT];
	const char *name;

	if (!interface->running)
		return false;
	if (!selector->by_name)
		return braid_subnet_holds(&selector->subnet, &interface->address.ip);
	name = name_of(interface, text);
	/* An alias such as lo:0 selects its address, even if the NIC is named by that address. */
	return !strcmp(selector->text, name) || braid_is_word(selector->text, name) ||
	       (strchr(interface->name, ':') && !strcmp(selector->text, interface->name));
}

static bool is_better(const struct braid_interface *a, const struct braid_interface *b)
{
	bool a_ipv4 = braid_is_ipv4(&a->address.ip), b_ipv4 = braid_is_ipv4(&b->address.ip);

	if (a->rank != b->rank)
		return a->rank < b->rank;
	if (a->mtu != b->mtu)
		return a->mtu > b->mtu;
	if (a_ipv4 != b_ipv4)
		return a_ipv4;
	return a->default_metric < b->default_metric;
}

static bool is_listed(const struct nic_list *nics, const struct braid_interface *interface)
{
	char text[BRAID_SOCKADDR_TEXT];
	const char *name = name_of(interface, text);

	for (size_t i = 0; i < nics->count; i++) {
		if (!strcmp(nics->infos[i].name + strlen(PREFIX), name))
			return true;
	}
	return false;
}

/*
 * An interface's IPv4 address is preferred, because IPv6 addresses and routes are autoconfigured
 * and so may differ between the hosts of one job.
 */
static bool has_ipv4_alternative(const struct nic_list *nics, const struct selector *selector,
				 const struct braid_interface *interface)
{
	if (braid_is_ipv4(&interface->address.ip) || is_named_by_address(interface))
		return false;
	for (int i = 0; i < nics->interface_count; i++) {
		const struct braid_interface *other = &nics->interfaces[i];

		if (braid_is_ipv4(&other->address.ip) && other->rank < BRAID_RANK_LINK_LOCAL &&
		    !is_named_by_address(other) && !strcmp(other->name, interface->name) &&
		    matches(selector, other))
			return true;
	}
	return false;
}

/* Adds the interfaces that match, best first. */
static void add_matches(struct nic_list *nics, const struct selector *selector, bool is_fallback)
{
	while (nics->count < nics->max) {
		struct braid_device_info *info = &nics->infos[nics->count];
		const struct braid_interface *best = NULL;
		char text[BRAID_SOCKADDR_TEXT];

		for (int i = 0; i < nics->interface_count; i++) {
			const struct braid_interface *at = &nics->interfaces[i];

			if (matches(selector, at) && (!best || is_better(at, best)) &&
			    !is_listed(nics, at) && !has_ipv4_alternative(nics, selector, at))
				best = at;
		}
		if (!best)
			return;
		*info = (struct braid_device_info){
			.backend = &braid_soft_backend,
			.ip = best->address.ip,
			.is_fallback = is_fallback && nics->count,
		};
		snprintf(info->name, sizeof(info->name), PREFIX "%s", name_of(best, text));
		nics->count++;
	}
}

static __attribute__((format(printf, 2, 3))) void append(struct braid_error *error,
							 const char *format, ...)
{
	size_t used = strlen(error->text);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(error->text + used, sizeof(error->text) - used, format, arguments);
	va_end(arguments);
}

static int explain_no_match(const struct nic_list *failed, const char *list,
			    struct braid_error *error)
{
	struct braid_device_info infos[6];
	struct nic_list all = { failed->interfaces, failed->interface_count, infos, 0,
				ARRAY_SIZE(infos) };
	struct selector selector;

	add_matches(&all, &match_all, true);
	if (!all.count)
		return braid_fail(
			error, -ENODEV,
			"no network interface is up with an IP address (\"ip link set lo up\" will do for one machine)");
	braid_fail(error, -ENODEV, "no interface matches \"" PREFIX "%.80s\": ", list);
	while (next_selector(&list, &selector, &(struct braid_error){ 0 }) > 0)
		append(error, "%s %s; ", selector.text,
		       selector.by_name ? braid_interface_problem(selector.text) :
					  "is on no interface that is up");
	for (size_t i = 0; i < all.count; i++) {
		const struct braid_sockaddr sockaddr = { .ip = infos[i].ip };
		char address[BRAID_SOCKADDR_TEXT];

		append(error, "%s %s (%s)", i ? "," : "choose from", infos[i].name,
		       braid_format_sockaddr(&sockaddr, address));
	}
	return -ENODEV;
}

/* The first selector that matches is the user's choice. NICs of later selectors are fallbacks. */
static int add_selected(struct nic_list *nics, const char *list, struct braid_error *error)
{
	struct selector selector;
	int found, items = 0;

	for (; (found = next_selector(&list, &selector, error)) > 0; items++)
		add_matches(nics, &selector, nics->count);
	if (!found && !items)
		add_matches(nics, &match_all, true);
	return found;
}

int braid_soft_list(const char *selectors, struct braid_device_info *infos, size_t max,
		    struct braid_error *error)
{
	struct braid_interface *interfaces;
	int count = braid_list_interfaces(&interfaces, error), err;
	struct nic_list nics = { interfaces, count, infos, 0, max };

	if (count < 0)
		return count;
	err = add_selected(&nics, selectors ?: "", error);
	if (!err && !nics.count && max)
		err = explain_no_match(&nics, selectors ?: "", error);
	free(interfaces);
	return err ?: (int)nics.count;
}
