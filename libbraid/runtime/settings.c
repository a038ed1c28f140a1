// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "libbraid/runtime/settings.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "util/log.h"
#include "util/parse.h"
#include "util/workers.h"

#define PREFIX "FI_BRAID_"

static const struct {
	const char *name;
	const char *help;
} definitions[] = {
	{ "DEVICE",
	  "The NIC to use: braid0, soft, soft:INTERFACE, soft:SUBNET or a list such as soft:eno1,eth0 (soft:lo for one machine). Default: the PCI NICs, or with none, the soft NIC for a caller who asks for braid by name" },
	{ "SHM",
	  "Whether peers on one host talk through shared memory, and not through the NIC. FI_BRAID_FAULTS and FI_BRAID_PCAP turn it off. Default: 1" },
	{ "FAULTS",
	  "Faults for the soft NIC to inject into the packets it sends, such as drop=1%,dup=0.5%,corrupt=0.1%,reorder=5%,delay=200us,seed=7. Default: none" },
	{ "PORTS", "The UDP ports that the soft NIC may use, such as 47000-47199. Default: any" },
	{ "MTU",
	  "The largest IP packet that the soft NIC sends, from 1280 to 65536. Default: auto, which is the route's MTU, or less if the path is narrower" },
	{ "PATHS",
	  "The most paths, which are UDP source ports, that the soft NIC uses to one peer, from 1 to 64. Default: 64" },
	{ "ALLOW",
	  "The only subnets that the soft NIC hears and reaches, such as 10.0.0.0/24,10.0.1.0/24. Default: any" },
	{ "KEY_FILE",
	  "The file of keys with which the soft NIC encrypts every packet, or none. Default: ~/.config/braid/key or /etc/braid/key, if one exists" },
	{ "PCAP",
	  "A file to which the soft NIC adds the packets that it sends and receives. Default: none" },
	{ "TIMEOUT",
	  "Silence after which a peer is given up, such as 30s or 5min. Default: 10min" },
	{ "BUFFERED_SENDS",
	  "Whether an eager send that names no completion level completes once it is copied, as on a socket. Default: 0, but 1 for Open MPI under braid-run" },
	{ "STATS",
	  "Whether to print the NIC's counters on standard error when a domain closes. Default: 0" },
	{ "HMEM",
	  "Whether the PCI NIC offers FI_HMEM, for dma-bufs in RAM. With 0, callers stage an accelerator's memory through the host's. Default: 1" },
	{ "SWITCH",
	  "HOST:PORT of the braid-switch that serves this process's collectives. Default: none, and so no FI_COLLECTIVE" },
	{ "WORKERS",
	  "How many threads may help soft NICs to move data, from 0 to 16. The NCCL plugin starts that many; elsewhere each NIC has one for long bursts, and that many may run at once. Default: auto, which is one for every three CPUs, and at most 8" },
	{ "CACHE_COUNT",
	  "How many idle registrations each worker of a domain keeps; 0 turns the cache off. Default: 1024" },
	{ "CACHE_SIZE",
	  "How much memory each worker's idle registrations may pin, such as 256MiB; never more than half of the locked-memory limit. Default: 1GiB" },
};

static const struct settings_source *variables;

void settings_init(const struct settings_source *source)
{
	variables = source;
	for (size_t i = 0; source->declare && i < ARRAY_SIZE(definitions); i++)
		source->declare(definitions[i].name, definitions[i].help);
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

static void warn_of_unknown_names(void)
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

/* Copies a variable's value without the spaces around it. Unset or "default" gives "". */
static int get_text(const char *name, char *text, size_t size, struct braid_error *error)
{
	const char *value = variables->lookup(name);

	text[0] = '\0';
	if (!value || braid_is_default(value))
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
	if (get_text("TIMEOUT", text, sizeof(text), error))
		return -EINVAL;
	settings->timeout_is_set = *text;
	if (*text && !braid_parse_timeout(text, &settings->timeout_ms))
		return braid_fail(error, -EINVAL,
				  "FI_BRAID_TIMEOUT=%s: not a time from 1 ms to 12 hours "
				  "(write it as 30s, 500ms or 2min)",
				  text);
	return 0;
}

static int read_bool(const char *name, bool default_value, bool *on, struct braid_error *error)
{
	char text[64];

	*on = default_value;
	if (get_text(name, text, sizeof(text), error))
		return -EINVAL;
	if (*text && !braid_parse_bool(text, on))
		return braid_fail(error, -EINVAL, PREFIX "%s=%s: neither on nor off (write 1 or 0)",
				  name, text);
	return 0;
}

static int read_cache(struct settings *settings, struct braid_error *error)
{
	char count[64], size[64];

	settings->cache = MR_CACHE_DEFAULT_LIMITS;
	if (get_text("CACHE_COUNT", count, sizeof(count), error) ||
	    get_text("CACHE_SIZE", size, sizeof(size), error))
		return -EINVAL;
	if (braid_is_none(count))
		settings->cache.count = 0;
	else if (*count && !braid_parse_number(count, &settings->cache.count))
		return braid_fail(error, -EINVAL,
				  "FI_BRAID_CACHE_COUNT=%s: not a whole number (write it as 4096)",
				  count);
	if (braid_is_none(size))
		settings->cache.bytes = 0;
	else if (*size && !braid_parse_size(size, &settings->cache.bytes))
		return braid_fail(error, -EINVAL,
				  "FI_BRAID_CACHE_SIZE=%s: not a size (write it as 256MiB or 2G)",
				  size);
	return 0;
}

static int read_hmem(struct settings *settings, struct braid_error *error)
{
	return read_bool("HMEM", true, &settings->hmem, error) ?:
		       read_bool("HMEM", false, &settings->hmem_is_asked_for, error);
}

static int read_workers(struct settings *settings, struct braid_error *error)
{
	struct braid_error cause;
	char text[64];

	if (get_text("WORKERS", text, sizeof(text), error))
		return -EINVAL;
	if (braid_parse_workers(text, &settings->workers, &cause))
		return braid_fail(error, -EINVAL, "FI_BRAID_WORKERS: %s", cause.text);
	for (int i = 0; i < settings->device_count; i++)
		settings->devices[i].send_threads = settings->workers;
	return 0;
}

static int read_switch_address(struct settings *settings, struct braid_error *error)
{
	struct braid_error cause;
	char text[sizeof(settings->switch_address.name)];

	settings->switch_address.port = 0;
	if (get_text("SWITCH", text, sizeof(text), error))
		return -EINVAL;
	if (*text && braid_parse_service(text, false, &settings->switch_address, &cause))
		return braid_fail(error, -EINVAL, "FI_BRAID_SWITCH: %s", cause.text);
	return 0;
}

bool settings_resolve_switch(const struct settings *settings, const struct braid_ip *local_ip,
			     struct braid_sockaddr *address)
{
	struct braid_error error;

	if (!braid_resolve(&settings->switch_address, braid_is_ipv4(local_ip), address, &error))
		return true;
	braid_warn("FI_BRAID_SWITCH: %s", error.text);
	return false;
}

static int read_devices(struct settings *settings, bool allow_soft, struct braid_error *error)
{
	struct device_request request = { .allow_soft = allow_soft };
	char name[256];

	if (get_text("DEVICE", name, sizeof(name), error) ||
	    get_text("FAULTS", settings->faults, sizeof(settings->faults), error))
		return -EINVAL;
	if (braid_is_none(settings->faults))
		*settings->faults = '\0';
	request.name = name;
	request.faults = *settings->faults ? settings->faults : NULL;
	settings->device_count = device_select(&request, settings->devices, error);
	return settings->device_count < 0 ? settings->device_count : 0;
}

/* A PCI NIC's UDP link lives in braid-nic on the host, so this process cannot configure it. */
static int require_soft_nic(const struct settings *settings, const char *name, const char *option,
			    struct braid_error *error)
{
	if (!settings->device_count || !device_is_pci(settings->devices))
		return 0;
	return braid_fail(
		error, -EINVAL,
		PREFIX "%s: only the soft NIC takes it here; unset it, and for %s use braid-nic %s",
		name, settings->devices->name, option);
}

static int read_ports(struct settings *settings, struct braid_error *error)
{
	struct braid_ports ports = { 0 };
	struct braid_error cause;
	char text[64];

	if (get_text("PORTS", text, sizeof(text), error))
		return -EINVAL;
	if (*text && braid_parse_ports(text, &ports, &cause))
		return braid_fail(error, -EINVAL, "FI_BRAID_PORTS: %s", cause.text);
	for (int i = 0; i < settings->device_count; i++)
		settings->devices[i].ports = ports;
	return ports.first ? require_soft_nic(settings, "PORTS", "--ports", error) : 0;
}

static int read_mtu(struct settings *settings, struct braid_error *error)
{
	struct braid_error cause;
	uint32_t mtu = 0;
	char text[64];

	if (get_text("MTU", text, sizeof(text), error))
		return -EINVAL;
	if (*text && braid_parse_mtu(text, &mtu, &cause))
		return braid_fail(error, -EINVAL, "FI_BRAID_MTU: %s", cause.text);
	for (int i = 0; i < settings->device_count; i++)
		settings->devices[i].mtu = mtu;
	return mtu ? require_soft_nic(settings, "MTU", "--mtu", error) : 0;
}

static int read_paths(struct settings *settings, struct braid_error *error)
{
	uint32_t paths = BRAID_MAX_PATHS;
	struct braid_error cause;
	char text[64];

	if (get_text("PATHS", text, sizeof(text), error))
		return -EINVAL;
	if (*text && braid_parse_paths(text, &paths, &cause))
		return braid_fail(error, -EINVAL, "FI_BRAID_PATHS: %s", cause.text);
	for (int i = 0; i < settings->device_count; i++)
		settings->devices[i].paths = paths;
	return paths < BRAID_MAX_PATHS ? require_soft_nic(settings, "PATHS", "--paths", error) : 0;
}

static int read_allowed(struct settings *settings, struct braid_error *error)
{
	char text[BRAID_MAX_SUBNETS * BRAID_SOCKADDR_TEXT];
	struct braid_error cause;

	settings->allowed.count = 0;
	if (get_text("ALLOW", text, sizeof(text), error))
		return -EINVAL;
	if (!*text || braid_is_any(text))
		return 0;
	if (braid_parse_subnets(text, &settings->allowed, &cause))
		return braid_fail(error, -EINVAL, "FI_BRAID_ALLOW: %s", cause.text);
	for (int i = 0; i < settings->device_count; i++)
		settings->devices[i].allowed = &settings->allowed;
	return require_soft_nic(settings, "ALLOW", "--allow", error);
}

static int read_capture(struct settings *settings, struct braid_error *error)
{
	struct braid_error cause;
	const char *path = NULL;

	if (get_text("PCAP", settings->capture, sizeof(settings->capture), error))
		return -EINVAL;
	if (*settings->capture && braid_parse_file(settings->capture, &path, &cause))
		return braid_fail(error, -EINVAL, "FI_BRAID_PCAP: %s", cause.text);
	if (!path)
		return 0;
	for (int i = 0; i < settings->device_count; i++)
		settings->devices[i].capture = path;
	return require_soft_nic(settings, "PCAP", "--pcap (or braid-cluster run --pcap)", error);
}

/* The soft NIC reads this variable by itself, as braid-nic and braid-switch do. */
static int check_key_file(const struct settings *settings, struct braid_error *error)
{
	char text[PATH_MAX];

	if (get_text("KEY_FILE", text, sizeof(text), error))
		return -EINVAL;
	if (!*text || braid_is_none(text))
		return 0;
	return require_soft_nic(settings, "KEY_FILE", "--key-file", error);
}

static void log_settings(const struct settings *settings)
{
	for (int i = 0; i < settings->device_count; i++) {
		const struct braid_device_info *device = &settings->devices[i];
		char ip[BRAID_SOCKADDR_TEXT];

		braid_log(BRAID_LOG_INFO, "found NIC %s at %s%s", device->name,
			  braid_format_sockaddr(&(struct braid_sockaddr){ .ip = device->ip }, ip),
			  device->is_fallback ? ", but prefer another" : "");
	}
	if (!settings->device_count)
		braid_log(BRAID_LOG_INFO, "found no PCI NIC, and the soft NIC was not asked for");
	braid_log(BRAID_LOG_DEBUG,
		  "settings: timeout %u ms, MR cache of %" PRIu64 " entries and %" PRIu64
		  " bytes, HMEM %d, stats %d",
		  settings->timeout_ms, settings->cache.count, settings->cache.bytes,
		  settings->hmem, settings->stats);
}

bool settings_read(struct settings *settings, bool allow_soft)
{
	struct braid_error error;

	warn_of_unknown_names();
	/* The readers after read_devices() store their values in each device. */
	if (read_timeout(settings, &error) || read_bool("STATS", false, &settings->stats, &error) ||
	    read_hmem(settings, &error) || read_cache(settings, &error) ||
	    read_switch_address(settings, &error) || read_devices(settings, allow_soft, &error) ||
	    read_ports(settings, &error) || read_mtu(settings, &error) ||
	    read_paths(settings, &error) || read_allowed(settings, &error) ||
	    read_capture(settings, &error) || check_key_file(settings, &error) ||
	    read_workers(settings, &error) || read_bool("SHM", true, &settings->shm, &error) ||
	    read_bool("BUFFERED_SENDS", false, &settings->buffered_sends, &error)) {
		braid_warn("%s", error.text);
		return false;
	}
	if (*settings->faults || (settings->device_count && settings->devices->capture))
		settings->shm = false;
	log_settings(settings);
	return true;
}
