// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/fabric/settings.h"

#include <errno.h>
#include <stdio.h>
#include <strings.h>
#include <unistd.h>

#include "lib/parse.h"
#include "provider/fabric/objects.h"

#define PREFIX "FI_BRAID_"

static const struct {
	const char *name;
	const char *help;
} definitions[] = {
	{ "DEVICE",
	  "The NIC to use: braid0, soft, soft:INTERFACE or soft:SUBNET (soft:lo for one machine). Default: the PCI NICs, or with none, the soft NIC for a caller who asks for braid by name" },
	{ "FAULTS",
	  "Faults for the soft NIC to inject into the packets it sends, such as drop=1%,dup=0.5%,corrupt=0.1%,reorder=5%,delay=200us,seed=7. Default: none" },
	{ "PORTS", "The UDP ports that the soft NIC may use, such as 47000-47199. Default: any" },
	{ "PCAP",
	  "A file to which the soft NIC adds the packets that it sends and receives. Default: none" },
	{ "TIMEOUT", "Silence after which a peer is dead, such as 30s or 500ms. Default: 10s" },
	{ "STATS",
	  "Whether to print the NIC's counters on standard error when a domain closes. Default: 0" },
	{ "HMEM",
	  "Whether the PCI NIC offers FI_HMEM, for dma-bufs in RAM. With 0, callers stage an accelerator's memory through the host's. Default: 1" },
	{ "SWITCH",
	  "HOST:PORT of the braid-switch that serves this process's collectives. Default: none, and so no FI_COLLECTIVE" },
	{ "CACHE_COUNT",
	  "How many idle registrations a domain keeps; 0 turns the cache off. Default: 1024" },
	{ "CACHE_SIZE",
	  "How much memory a domain's idle registrations may pin, such as 256MiB; never more than half of the locked-memory limit. Default: 1GiB" },
};

void settings_define(void)
{
	/* All are strings to libfabric, whose own parsing would hide a mistake. */
	for (size_t i = 0; i < ARRAY_SIZE(definitions); i++)
		fi_param_define(&braid_provider, definitions[i].name, FI_PARAM_STRING, "%s",
				definitions[i].help);
}

static bool is_defined(const char *variable, size_t length)
{
	if (strncmp(variable, PREFIX, strlen(PREFIX)) != 0)
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(definitions); i++) {
		const char *name = definitions[i].name;

		if (length == strlen(PREFIX) + strlen(name) &&
		    !strncmp(variable + strlen(PREFIX), name, strlen(name)))
			return true;
	}
	return false;
}

static void warn_of_unknown(void)
{
	char names[ARRAY_SIZE(definitions) * 32];
	size_t used = 0;

	for (size_t i = 0; i < ARRAY_SIZE(definitions); i++)
		used += snprintf(names + used, sizeof(names) - used, "%s " PREFIX "%s",
				 i ? "," : "", definitions[i].name);
	for (char **variable = environ; variable && *variable; variable++) {
		size_t length = strcspn(*variable, "=");

		if (!strncasecmp(*variable, PREFIX, strlen(PREFIX)) &&
		    !is_defined(*variable, length))
			braid_warn("%.*s is not a setting, and is ignored (there are%s)",
				   (int)length, *variable, names);
	}
}

/* Copies a setting without the spaces around it. One that is not set is empty. */
static int get(const char *name, char *text, size_t size, struct braid_error *error)
{
	char *value = NULL;

	text[0] = '\0';
	if (fi_param_get(&braid_provider, name, &value) || !value)
		return 0;
	if (!braid_trim(value, strlen(value), text, size))
		return braid_fail(error, -EINVAL, PREFIX "%s: too long (at most %zu characters)",
				  name, size - 1);
	return 0;
}

static int read_timeout(struct settings *settings, struct braid_error *error)
{
	char text[64];

	settings->timeout_ms = BRAID_DEFAULT_TIMEOUT_MS;
	if (get("TIMEOUT", text, sizeof(text), error))
		return -EINVAL;
	if (*text && !braid_parse_timeout(text, &settings->timeout_ms))
		return braid_fail(error, -EINVAL,
				  "FI_BRAID_TIMEOUT=%s: not a time from 1 ms to 12 hours "
				  "(write it as 30s, 500ms or 2min)",
				  text);
	return 0;
}

static int read_switch(const char *name, bool otherwise, bool *on, struct braid_error *error)
{
	char text[64];

	*on = otherwise;
	if (get(name, text, sizeof(text), error))
		return -EINVAL;
	if (*text && !braid_parse_switch(text, on))
		return braid_fail(error, -EINVAL, PREFIX "%s=%s: neither on nor off (write 1 or 0)",
				  name, text);
	return 0;
}

static int read_cache(struct settings *settings, struct braid_error *error)
{
	char count[64], size[64];

	settings->cache = CACHE_DEFAULT_BOUNDS;
	if (get("CACHE_COUNT", count, sizeof(count), error) ||
	    get("CACHE_SIZE", size, sizeof(size), error))
		return -EINVAL;
	if (*count && !braid_parse_number(count, &settings->cache.count))
		return braid_fail(error, -EINVAL,
				  "FI_BRAID_CACHE_COUNT=%s: not a whole number (write it as 4096)",
				  count);
	if (*size && !braid_parse_size(size, &settings->cache.bytes))
		return braid_fail(error, -EINVAL,
				  "FI_BRAID_CACHE_SIZE=%s: not a size (write it as 256MiB or 2G)",
				  size);
	return 0;
}

static int read_service(struct settings *settings, struct braid_error *error)
{
	struct braid_error cause;
	char text[sizeof(settings->its_switch.name)];

	settings->its_switch.port = 0;
	if (get("SWITCH", text, sizeof(text), error))
		return -EINVAL;
	if (*text && braid_parse_service(text, false, &settings->its_switch, &cause))
		return braid_fail(error, -EINVAL, "FI_BRAID_SWITCH: %s", cause.text);
	return 0;
}

bool settings_name_switch(const struct settings *settings)
{
	if (!settings->its_switch.port)
		braid_warn("FI_COLLECTIVE needs a switch (start braid-switch, and set "
			   "FI_BRAID_SWITCH to its HOST:PORT)");
	return settings->its_switch.port;
}

bool settings_find_switch(const struct settings *settings, const struct braid_ip *own_ip,
			  struct braid_host *host)
{
	struct braid_error error;

	if (!settings_name_switch(settings))
		return false;
	if (!braid_resolve(&settings->its_switch, braid_is_ipv4(own_ip), host, &error))
		return true;
	braid_warn("FI_BRAID_SWITCH: %s", error.text);
	return false;
}

static int read_devices(struct settings *settings, bool soft_welcome, struct braid_error *error)
{
	struct device_request request = { .soft_welcome = soft_welcome };
	char name[128];

	if (get("DEVICE", name, sizeof(name), error) ||
	    get("FAULTS", settings->faults, sizeof(settings->faults), error))
		return -EINVAL;
	request.name = *name ? name : NULL;
	request.faults = *settings->faults ? settings->faults : NULL;
	settings->device_count = device_select(&request, settings->devices, error);
	return settings->device_count < 0 ? settings->device_count : 0;
}

/* After the devices. */
static int read_ports(struct settings *settings, struct braid_error *error)
{
	struct braid_ports ports;
	struct braid_error cause;
	char text[64];

	if (get("PORTS", text, sizeof(text), error))
		return -EINVAL;
	if (!*text)
		return 0;
	if (braid_parse_ports(text, &ports, &cause))
		return braid_fail(error, -EINVAL, "FI_BRAID_PORTS: %s", cause.text);
	for (int i = 0; i < settings->device_count; i++) {
		if (device_is_pci(&settings->devices[i]))
			return braid_fail(
				error, -EINVAL,
				"FI_BRAID_PORTS: only the soft NIC takes ports here; unset it, and for %s use braid-nic --ports",
				settings->devices[i].name);
		settings->devices[i].ports = ports;
	}
	return 0;
}

/* After the devices. */
static int read_capture(struct settings *settings, struct braid_error *error)
{
	if (get("PCAP", settings->capture, sizeof(settings->capture), error))
		return -EINVAL;
	for (int i = 0; *settings->capture && i < settings->device_count; i++) {
		if (device_is_pci(&settings->devices[i]))
			return braid_fail(
				error, -EINVAL,
				"FI_BRAID_PCAP: only the soft NIC captures here; unset it, and for %s use braid-nic --pcap (or braid-cluster run --pcap)",
				settings->devices[i].name);
		settings->devices[i].capture = settings->capture;
	}
	return 0;
}

bool settings_read(struct settings *settings, bool soft_welcome)
{
	struct braid_error error;

	warn_of_unknown();
	if (read_timeout(settings, &error) ||
	    read_switch("STATS", false, &settings->stats, &error) ||
	    read_switch("HMEM", true, &settings->hmem, &error) || read_cache(settings, &error) ||
	    read_service(settings, &error) || read_devices(settings, soft_welcome, &error) ||
	    read_ports(settings, &error) || read_capture(settings, &error)) {
		braid_warn("%s", error.text);
		return false;
	}
	return true;
}
