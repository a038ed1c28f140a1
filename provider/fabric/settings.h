/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The FI_BRAID_ environment variables. */
#ifndef BRAID_FABRIC_SETTINGS_H
#define BRAID_FABRIC_SETTINGS_H

#include "lib/service.h"
#include "provider/device/cache.h"
#include "provider/device/select.h"

/* What the settings come to. */
struct settings {
	char faults[256];
	char capture[1024];
	uint32_t timeout_ms;
	bool stats;
	bool hmem;
	struct braid_service its_switch; /* port zero if there is none */
	struct cache_bounds cache;
	int device_count;
	struct braid_device_info devices[BRAID_MAX_DEVICES];
};

void settings_define(void);

/* Returns false, having told the user why, if they cannot be honoured. */
bool settings_read(struct settings *settings, bool soft_welcome);

/* Both say why, if they return false. The second looks the switch's name up, in own_ip's family. */
bool settings_name_switch(const struct settings *settings);
bool settings_find_switch(const struct settings *settings, const struct braid_ip *own_ip,
			  struct braid_host *host);

#endif
