/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The FI_BRAID_ environment variables. */
#ifndef BRAID_FABRIC_SETTINGS_H
#define BRAID_FABRIC_SETTINGS_H

#include "provider/device/cache.h"
#include "provider/device/select.h"

/* What the settings come to. */
struct settings {
	char faults[256];
	uint32_t timeout_ms;
	bool stats;
	bool hmem;
	struct cache_bounds cache;
	int device_count;
	struct braid_device_info devices[BRAID_MAX_DEVICES];
};

void settings_define(void);

/* Returns false, having told the user why, if they cannot be honoured. */
bool settings_read(struct settings *settings, bool soft_welcome);

#endif
