// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Chooses the interfaces on which to offer soft NICs. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "lib/parse.h"
#include "nic/link/interfaces.h"
#include "provider/device/soft.h"

struct selector {
	char name[BRAID_HOST_TEXT]; /* or empty, to go by the subnet */
	struct braid_subnet subnet;
};

enum kind {
	KIND_HARDWARE,
	KIND_VIRTUAL,
	KIND_FOR_CONTAINERS,
	KIND_LOOPBACK,
};

static int parse_selector(const char *text, struct selector *selector, struct braid_error *error)
{
	int err;

	*selector = (struct selector){ 0 };
	if (!text || braid_is_word(text, ""))
		return 0;
	err = braid_parse_subnet(text, &selector->subnet, error);
	/* No interface has a slash in its name. */
	if (!err || strchr(text, '/'))
		return err;
	return braid_trim(text, strlen(text), selector->name, sizeof(selector->name)) ? 0 : err;
}

static bool selects(const struct selector *selector, const struct braid_interface *interface)
{
	if (!interface->running)
		return false;
	if (!selector->name[0])
		return braid_subnet_holds(&selector->subnet, &interface->address.ip);
	return !strcmp(selector->name, interface->name) ||
	       braid_is_word(selector->name, interface->name);
}

static enum kind kind_of(const struct braid_interface *interface)
{
	/* These lead nowhere else, and have the same address on every machine. */
	static const char *const bridges[] = { "docker", "br-",	  "podman",  "cni",
					       "lxcbr",	 "lxdbr", "incusbr", "virbr" };
	char path[64];

	if (interface->loopback)
		return KIND_LOOPBACK;
	for (size_t i = 0; i < ARRAY_SIZE(bridges); i++) {
		if (!strncmp(interface->name, bridges[i], strlen(bridges[i])))
			return KIND_FOR_CONTAINERS;
	}
	snprintf(path, sizeof(path), "/sys/class/net/%s/device", interface->name);
	return access(path, F_OK) ? KIND_VIRTUAL : KIND_HARDWARE;
}

static bool is_better(const struct braid_interface *a, const struct braid_interface *b)
{
	enum kind a_kind = kind_of(a), b_kind = kind_of(b);

	if (a_kind != b_kind)
		return a_kind < b_kind;
	if (a->mtu != b->mtu)
		return a->mtu > b->mtu;
	return braid_is_ipv4(&a->address.ip) && !braid_is_ipv4(&b->address.ip);
}

static bool is_listed(const struct braid_interface *interface,
		      const struct braid_device_info *infos, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (!strcmp(infos[i].name + strlen("soft:"), interface->name))
			return true;
	}
	return false;
}

static int choose(const struct selector *selector, const struct braid_interface *interfaces,
		  int count, struct braid_device_info *infos, size_t room)
{
	size_t chosen;

	for (chosen = 0; chosen < room; chosen++) {
		const struct braid_interface *best = NULL;

		for (const struct braid_interface *at = interfaces; at < interfaces + count; at++) {
			if (selects(selector, at) && !is_listed(at, infos, chosen) &&
			    (!best || is_better(at, best)))
				best = at;
		}
		if (!best)
			break;
		infos[chosen] = (struct braid_device_info){
			.backend = &braid_soft_backend,
			.ip = best->address.ip,
		};
		snprintf(infos[chosen].name, sizeof(infos[chosen].name), "soft:%s", best->name);
	}
	return (int)chosen;
}

static int no_match(const char *text, const struct braid_interface *interfaces, int count,
		    struct braid_error *error)
{
	const struct selector all = { 0 };
	struct braid_device_info infos[6];
	int found = choose(&all, interfaces, count, infos, ARRAY_SIZE(infos));
	char choices[sizeof(error->text)];
	size_t used = 0;

	if (!found)
		return braid_fail(
			error, -ENODEV,
			"no network interface is up with an IP address (\"ip link set lo up\" will do for one machine)");
	for (int i = 0; i < found && used < sizeof(choices); i++) {
		const struct braid_host host = { .ip = infos[i].ip };
		char address[BRAID_HOST_TEXT];

		used += snprintf(choices + used, sizeof(choices) - used, "%s%s (%s)", i ? ", " : "",
				 infos[i].name, braid_format_host(&host, address));
	}
	return braid_fail(
		error, -ENODEV,
		"no interface that is up with an IP address matches \"soft:%s\": choose from %s",
		text, choices);
}

int braid_soft_list(const char *selector, struct braid_device_info *infos, size_t room,
		    struct braid_error *error)
{
	struct braid_interface *interfaces;
	struct selector parsed;
	int count, result;

	result = parse_selector(selector, &parsed, error);
	if (result)
		return result;
	count = braid_list_interfaces(&interfaces, error);
	if (count < 0)
		return count;
	result = choose(&parsed, interfaces, count, infos, room);
	for (int i = 1; !selector && i < result; i++)
		infos[i].is_spare = true;
	if (!result && room)
		result = no_match(selector ? selector : "", interfaces, count, error);
	free(interfaces);
	return result;
}
