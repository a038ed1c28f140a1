/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The FI_BRAID_ environment variables, which all front ends share. fi_braid(7) describes them. */
#ifndef BRAID_LIBBRAID_RUNTIME_SETTINGS_H
#define BRAID_LIBBRAID_RUNTIME_SETTINGS_H

#include "libbraid/device/mr_store.h"
#include "libbraid/device/select.h"
#include "util/service.h"

/* The parsed values. The devices point into this structure, so it must not be copied. */
struct settings {
	char faults[256]; /* empty if there are none */
	char capture[1024]; /* FI_BRAID_PCAP */
	struct braid_subnets allowed;
	uint32_t timeout_ms;
	bool timeout_is_set;
	uint32_t workers; /* FI_BRAID_WORKERS */
	bool stats;
	bool hmem;
	bool hmem_is_asked_for; /* FI_BRAID_HMEM is on, and not only by default */
	bool buffered_sends;
	bool shm; /* FI_BRAID_SHM is on, and no other setting asks for packets */
	struct braid_service switch_address; /* its port is zero if there is no switch */
	struct mr_cache_limits cache;
	int device_count;
	struct braid_device_info devices[BRAID_MAX_DEVICES]; /* the usable NICs, best first */
};

/* How a front end reaches the variables. Names come without the FI_BRAID_ prefix. */
struct settings_source {
	/* Registers a variable with the front end's help, such as fi_info -e. It may be NULL. */
	void (*declare)(const char *name, const char *help);
	/* Returns the variable's value, or NULL if it is not set. */
	const char *(*lookup)(const char *name);
};

/* A front end calls this before settings_read(). The source must last as long as the process. */
void settings_init(const struct settings_source *source);

/*
 * Parses the variables and lists the NICs. If FI_BRAID_DEVICE is not set and there is no PCI NIC,
 * soft NICs are listed only with allow_soft. Returns false, after a warning, if a value is bad.
 */
bool settings_read(struct settings *settings, bool allow_soft);

/* Resolves FI_BRAID_SWITCH, preferring local_ip's family. Returns false after a warning. */
bool settings_resolve_switch(const struct settings *settings, const struct braid_ip *local_ip,
			     struct braid_sockaddr *address);

#endif
