// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/nccl/plugin.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "libbraid/runtime/process.h"
#include "provider/nccl/comm.h"
#include "provider/nccl/log.h"
#include "provider/nccl/transfer.h"

/* NCCL assumes this of an interface that does not say, for its own sockets too. */
#define DEFAULT_SPEED_MBPS 10000
/* On a device much slower than this, NCCL finds no graph, and so turns CollNet off. */
#define MIN_SPEED_MBPS 1000

struct settings plugin_settings;
bool plugin_serves_rccl;
static char device_names[NCCL_DEVICES][sizeof(plugin_settings.devices->name) + 4];

static const char *look_up(const char *name)
{
	char variable[64];

	snprintf(variable, sizeof(variable), "FI_BRAID_%s", name);
	return getenv(variable);
}

/* The list has prefixes. A leading "^" excludes them, and a leading "=" asks for whole names. */
static bool is_listed(const char *interface, const char *list)
{
	bool excludes = *list == '^', is_exact = list[excludes] == '=';

	for (list += excludes + is_exact; *list; list += *list == ',') {
		size_t length = strcspn(list, ",");

		if (length && !strncmp(interface, list, length) &&
		    (!is_exact || !interface[length]))
			return !excludes;
		list += length;
	}
	return excludes;
}

/* NCCL's users name their fast network in this way, so the best interface that it lists is taken. */
static void follow_socket_ifname(struct settings *settings)
{
	const char *list = getenv("NCCL_SOCKET_IFNAME") ?: "";

	if (!*list || device_is_pci(settings->devices) || strchr(look_up("DEVICE") ?: "", ':'))
		return;
	for (int i = 0; i < settings->device_count; i++) {
		if (is_listed(strchr(settings->devices[i].name, ':') + 1, list)) {
			settings->devices[0] = settings->devices[i];
			settings->devices[0].is_fallback = false;
			settings->device_count = 1;
			return;
		}
	}
}

static bool start(nccl_logger *logger)
{
	static const struct rail_callbacks callbacks = { transfer_write_arrived,
							 comm_find_process };
	static const struct settings_source source = { .lookup = look_up };
	Dl_info caller;

	plugin_serves_rccl = dladdr(logger, &caller) && strstr(caller.dli_fname, "librccl");
	nccl_log_start(logger);
	settings_init(&source);
	if (process_init() || !settings_read(&plugin_settings, true))
		return false;
	follow_socket_ifname(&plugin_settings);
	for (int i = 0; i < NCCL_DEVICES; i++)
		snprintf(device_names[i], sizeof(device_names[i]), "%s/%d",
			 plugin_settings.devices->name, i);
	return comms_init() && rails_open(&plugin_settings, &callbacks) && comms_start();
}

enum nccl_result plugin_init(nccl_logger *logger)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static bool tried, started;

	pthread_mutex_lock(&lock);
	if (!tried)
		started = start(logger);
	tried = true;
	pthread_mutex_unlock(&lock);
	return started ? NCCL_SUCCESS : NCCL_SYSTEM_ERROR;
}

static __attribute__((destructor)) void plugin_exit(void)
{
	process_exit();
}

/*
 * NCCL takes this to mean that the NIC reaches the GPU's memory, and ends the job if it does not. The
 * PCI NIC reaches only dma-bufs in RAM, so the user must say that the GPU's are.
 */
bool plugin_takes_dmabufs(void)
{
	return device_is_pci(plugin_settings.devices) && plugin_settings.hmem_is_asked_for;
}

char *plugin_device_name(int device)
{
	return device_names[device];
}

static int interface_share(const struct braid_device_info *device)
{
	const char *interface = strchr(device->name, ':');
	char path[128], line[32];
	long speed = 0;
	FILE *file;

	snprintf(path, sizeof(path), "/sys/class/net/%s/speed", interface ? interface + 1 : "");
	file = fopen(path, "re");
	if (file && fgets(line, sizeof(line), file))
		speed = strtol(line, NULL, 10);
	if (file)
		fclose(file);
	return speed > 0 ? (int)max_u64(speed / NCCL_DEVICES, MIN_SPEED_MBPS) : DEFAULT_SPEED_MBPS;
}

int plugin_speed_mbps(void)
{
	uint32_t interfaces = 0;
	int sum = 0;

	for (uint32_t i = 0; i < rail_count; i++) {
		if (rails[i].interface == interfaces)
			sum += interface_share(&plugin_settings.devices[interfaces++]);
	}
	return sum;
}
