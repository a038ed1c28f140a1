// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The FI_BRAID_ variables, with stand-ins for libfabric and for the machine's devices. */
#include <rdma/fabric.h>
#include <rdma/providers/fi_prov.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "nic/link/faults.h"
#include "nic/link/interfaces.h"
#include "provider/device/soft.h"
#include "provider/fabric/settings.h"
#include "provider/warn.h"
#include "tests/fuzz/settings_readers.h"

static bool poll_nothing(struct braid_device *device)
{
	return false;
}

struct fi_provider braid_provider;
/* device_is_pci() tells the two apart by this. */
const struct braid_backend braid_soft_backend = { .poll = poll_nothing };
static const struct braid_backend pci_backend;

static bool has_pci, warned;

int fi_param_define(const struct fi_provider *provider, const char *param_name,
		    enum fi_param_type type, const char *help_string_fmt, ...)
{
	return 0;
}

int fi_param_get(struct fi_provider *provider, const char *param_name, void *value)
{
	char variable[64];

	snprintf(variable, sizeof(variable), "FI_BRAID_%s", param_name);
	*(char **)value = getenv(variable);
	return *(char **)value ? 0 : -ENODATA;
}

void braid_warn(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	warned = vsnprintf(NULL, 0, format, arguments) > 0;
	va_end(arguments);
}

int braid_soft_check_faults(const char *faults, struct braid_error *error)
{
	return braid_faults_parse(faults, &(struct braid_fault_spec){ 0 }, error);
}

int braid_uverbs_list(struct braid_device_info *infos, size_t room, struct braid_error *error)
{
	infos[0] = (struct braid_device_info){ .backend = &pci_backend, .name = "braid0" };
	return has_pci;
}

int braid_list_interfaces(struct braid_interface **list, struct braid_error *error)
{
	static const struct braid_interface interfaces[] = {
		{ "lo", { .ip.bytes[15] = 1, .prefix = 128 }, 65536, true, true },
		{ "net0", { .ip.bytes[0] = 0xfd, .prefix = 64 }, 1500, false, true },
		{ "net0",
		  { .ip.bytes = { [10] = 0xff, 0xff, 10 }, .prefix = 104 },
		  1500,
		  false,
		  true },
		{ "net1", { .ip.bytes[0] = 0xfc, .prefix = 64 }, 9000, false, false },
	};

	*list = memcpy(malloc(sizeof(interfaces)), interfaces, sizeof(interfaces));
	return ARRAY_SIZE(interfaces);
}

static void read_settings(void)
{
	struct settings settings;

	warned = false;
	if (!settings_read(&settings, true)) {
		assert(warned);
		return;
	}
	assert(settings.timeout_ms && settings.timeout_ms <= BRAID_MAX_TIMEOUT_MS);
	assert(settings.device_count > 0 && settings.device_count <= BRAID_MAX_DEVICES);
	/* Faults are never dropped in silence. */
	assert(!*settings.faults || !device_is_pci(settings.devices));
}

void read_environment(char **variables)
{
	char **real = environ;

	settings_define();
	environ = variables;
	has_pci = false;
	read_settings();
	has_pci = true;
	read_settings();
	environ = real;
}
