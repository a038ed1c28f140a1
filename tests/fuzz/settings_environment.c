// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Feeds the fuzzer's input to the parser of the FI_BRAID_ variables. The logger and the lists of
 * PCI devices and network interfaces are mocked, so that a run does not depend on the machine.
 */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "nic/link/faults.h"
#include "nic/link/interfaces.h"
#include "libbraid/device/soft.h"
#include "libbraid/runtime/settings.h"
#include "util/log.h"
#include "tests/fuzz/settings_readers.h"

const struct braid_backend braid_soft_backend;
static const struct braid_backend pci_backend = { .is_pci = true };

static bool has_pci, warned;

static const char *lookup_variable(const char *name)
{
	char variable[64];

	snprintf(variable, sizeof(variable), "FI_BRAID_%s", name);
	return getenv(variable);
}

/* Log lines are formatted and dropped, so that the sanitizers check their arguments. */
bool braid_log_enabled(enum braid_log_level level)
{
	return true;
}

void braid_log_write(enum braid_log_level level, const char *function, int line, const char *format,
		     ...)
{
	va_list arguments;

	va_start(arguments, format);
	assert(vsnprintf(NULL, 0, format, arguments) > 0);
	va_end(arguments);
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

int braid_uverbs_list(struct braid_device_info *infos, size_t max, struct braid_error *error)
{
	infos[0] = (struct braid_device_info){ .backend = &pci_backend, .name = "braid0" };
	return has_pci;
}

int braid_list_interfaces(struct braid_interface **list, struct braid_error *error)
{
	static const struct braid_interface interfaces[] = {
		{ .name = "lo",
		  .address = { .ip.bytes[15] = 1, .prefix = 128 },
		  .loopback = true,
		  .running = true,
		  .rank = BRAID_RANK_LOOPBACK },
		{ .name = "lo",
		  .address = { .ip.bytes[0] = 0xfb, .prefix = 128 },
		  .loopback = true,
		  .running = true },
		{ .name = "net0",
		  .address = { .ip.bytes[0] = 0xfd, .prefix = 64 },
		  .running = true },
		{ .name = "net0",
		  .address = { .ip.bytes = { [10] = 0xff, 0xff, 10 }, .prefix = 104 },
		  .running = true },
		{ .name = "net1", .address = { .ip.bytes[0] = 0xfc, .prefix = 64 }, .mtu = 9000 },
	};

	*list = memcpy(malloc(sizeof(interfaces)), interfaces, sizeof(interfaces));
	return ARRAY_SIZE(interfaces);
}

const char *braid_interface_problem(const char *name)
{
	return "does not exist";
}

static void read_settings(void)
{
	struct settings settings;

	warned = false;
	if (!settings_read(&settings, true)) {
		/* A refusal always tells the user why. */
		assert(warned);
		return;
	}
	assert(settings.timeout_ms && settings.timeout_ms <= BRAID_MAX_TIMEOUT_MS);
	assert(settings.device_count > 0 && settings.device_count <= BRAID_MAX_DEVICES);
	/* A PCI NIC cannot take FI_BRAID_FAULTS, so the setting must be refused, not ignored. */
	assert(!*settings.faults || !device_is_pci(settings.devices));
}

void read_environment(char **variables)
{
	static const struct settings_source source = { .lookup = lookup_variable };
	char **real = environ;

	settings_init(&source);
	environ = variables;
	has_pci = false;
	read_settings();
	has_pci = true;
	read_settings();
	environ = real;
}
